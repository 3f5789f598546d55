"""Looking at every file of a data set once: what cannot be read, and which pictures are the same."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import groupby, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mmcontent.records import images
from mmcontent.records.downloads import download_failure
from mmcontent.records.duplicates import THUMBNAIL, connected_groups, duplicate_groups, signatures_of, thumbnail_of
from mmcontent.records.record import Record
from mmcontent.utils.errors import UserError
from mmcontent.utils.hashing import digest, file_digest
from mmcontent.utils.logging import warn
from mmcontent.utils.progress import distributed_map

WORTH_LISTING = 8  # files of one folder
MAX_WARNINGS = 20


class ImageInfo(NamedTuple):
    digest: str
    thumbnail: np.ndarray | None
    is_clear: bool = False  # wholly transparent
    is_black: bool = False


class Skipped(NamedTuple):
    record: Record
    reason: str
    is_missing: bool


@dataclass
class DatasetScan:
    """The usable records of a data set, what became of the others, and what was seen of each file."""

    records: list[Record]
    skipped: list[Skipped]
    seen: dict[Path, ImageInfo]
    is_decoded: bool = True

    @classmethod
    def of(cls, records: Sequence[Record], decode: bool = True, keep_reduced: bool = True) -> "DatasetScan":
        """Look at the images, masks and negatives of some records.

        Args:
            decode: If false, files are only looked for, and their paths stand in for their digests.
            keep_reduced: Whether to leave a reduced copy of each very large picture in the cache.
        """
        paths = list({str(path): path for record in records for path in _files(record)}.values())
        found = distributed_map("Reading images", partial(_look, keep_reduced), paths) if decode else _find(paths)
        outcomes: dict[Path, Any] = dict(zip(paths, found, strict=True))
        if all(isinstance(seen, ImageInfo) for seen in outcomes.values()):
            return cls(list(records), [], outcomes, decode)
        scan = cls([], [], {path: seen for path, seen in outcomes.items() if isinstance(seen, ImageInfo)}, decode)
        for record in records:
            if bad := next((path for path in _files(record) if path not in scan.seen), None):
                reason = str(outcomes[bad])
                scan.skipped.append(Skipped(record, reason, reason == f"{bad} does not exist"))
            else:
                scan.records.append(record)
        return scan

    def require_usable(self, budget: float) -> None:
        """Refuse a missing file. Skip unreadable ones aloud, up to the fraction `budget` but at least one."""
        if missing := [skip for skip in self.skipped if skip.is_missing]:
            more = f" ({len(missing) - 1} more; `mmcontent check` lists them)" if missing[1:] else ""
            raise UserError(
                f"{missing[0].record.origin}: {missing[0].reason}{more}. Correct the path or delete the row."
            )
        unreadable = {skip.reason: skip for skip in self.skipped}
        total = len({record.image for record in self.records}) + len(unreadable)
        if unreadable and (not self.records or len(unreadable) > max(budget * total, budget > 0)):
            raise UserError(
                f"{len(unreadable)} of {total} images are unreadable, more than the {budget:.0%} allowed: "
                f"{self.skipped[0].reason}. Replace or remove them; `mmcontent check` lists all."
            )
        for skip in islice(unreadable.values(), MAX_WARNINGS):
            warn(f"{skip.record.origin}: skipped, because {skip.reason}.")
        if len(unreadable) > MAX_WARNINGS:
            warn(f"{len(unreadable) - MAX_WARNINGS:,} more images are skipped. `mmcontent check` lists them.")
        for warning in self.blank_warnings():
            warn(warning)

    def blank_warnings(self) -> Iterator[str]:
        """Of files that decode well, and show nothing."""
        if not self.is_decoded:
            return
        if clear := list(dict.fromkeys(one.image for one in self.records if self.seen[one.image].is_clear)):
            yield f"{len(clear)} images are wholly transparent, so they show nothing, first {clear[0]}. Replace them."
        masks = dict.fromkeys(record.mask for record in self.records if record.mask)
        if empty := [mask for mask in masks if self.seen[mask].is_clear or self.seen[mask].is_black]:
            yield f"{len(empty)} masks are empty, first {empty[0]}. Draw the object in white, or clear that cell."

    def fingerprint(self) -> str:
        """A hash of the pixels and labels, wherever the files lie."""

        def portable(value: Any) -> Any:
            if isinstance(value, tuple):
                return list(map(portable, value))
            return self.seen[value].digest if isinstance(value, Path) else value

        rows = (record.columns().items() for record in self.records)
        return digest([{name: portable(value) for name, value in row if name != "source"} for row in rows])

    def signatures(self, images: Sequence[Path]) -> np.ndarray:
        """What `find_near_copies` compares, for images that were decoded: uint8 [n, 16, 16, 3]."""
        return signatures_of([one for image in images if (one := self.seen[image].thumbnail) is not None])

    def near_duplicates(self) -> list[list[str]]:
        """Groups of instances that share a source picture, exactly or after resizing or recompression."""
        sources = [record for record in self.records if record.source is None]
        paths = {str(record.image): record.image for record in sources}
        if self.is_decoded:
            thumbnails = [one for path in paths.values() if (one := self.seen[path].thumbnail) is not None]
            pictures = dict(zip(paths, duplicate_groups(thumbnails).tolist(), strict=True))
        elif len(paths) < len(sources):
            pictures = {name: index for index, name in enumerate(paths)}
        else:
            return []
        numbers: dict[str, int] = {}
        first_owners: dict[int, int] = {}
        links = []
        for record in sources:
            number = numbers.setdefault(record.instance, len(numbers))
            owner = first_owners.setdefault(pictures[str(record.image)], number)
            if owner != number:
                links.append((owner, number))
        if not links:
            return []
        groups = defaultdict(list)
        for instance, group in zip(numbers, connected_groups(len(numbers), np.array(links)).tolist(), strict=True):
            groups[group].append(instance)
        return sorted(sorted(group) for group in groups.values() if group[1:])


def _files(record: Record) -> tuple[Path, ...]:
    return ((record.image, record.mask) if record.mask else (record.image,)) + record.negative_images


def _find(paths: Sequence[Path]) -> Iterator[ImageInfo | str]:
    """From the listing of each folder that many of them share, which is quicker than asking after each file."""
    for folder, group in groupby(map(str, paths), key=lambda name: name.rpartition(os.sep)[0]):
        names = list(group)
        listed = set()
        if len(names) >= WORTH_LISTING:
            with suppress(OSError, ValueError), os.scandir(folder) as entries:
                listed = {entry.path for entry in islice(entries, 4 * len(names)) if entry.is_file()}
        for name in names:
            if name in listed or os.path.isfile(name):  # noqa: PTH113 - never raises
                yield ImageInfo(name, None)
            else:
                yield download_failure(name) or f"{name} does not exist"


def _look(keep_reduced: bool, path: Path) -> ImageInfo | str:
    try:
        image = images.decode(path, at_least=8 * THUMBNAIL, keep_reduced=keep_reduced).image
    except images.UnreadableImage as error:
        return download_failure(str(path)) or str(error)
    is_clear = image.mode == "RGBA" and image.getbbox() is None
    image = images.on_white(image)
    return ImageInfo(file_digest(path), thumbnail_of(image), is_clear, is_black=image.getbbox() is None)
