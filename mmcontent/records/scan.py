"""Looking at every file of a data set once: what cannot be read, and which pictures are the same."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from mmcontent.records.duplicates import signatures_of
from mmcontent.records.images import UnreadableImage, load_image
from mmcontent.records.record import Record
from mmcontent.utils.errors import UserError
from mmcontent.utils.hashing import digest, file_digest
from mmcontent.utils.logging import warn
from mmcontent.utils.progress import distributed_map

THUMBNAIL = 32
NEARLY_EQUAL = 12  # the most that any value of two thumbnails may differ, out of 255
WORTH_LISTING = 8


class ImageInfo(NamedTuple):
    digest: str
    thumbnail: np.ndarray | None


class Skipped(NamedTuple):
    record: Record
    reason: str
    is_missing: bool


@dataclass
class DatasetScan:
    """The usable records of a data set, and what became of the others."""

    records: list[Record]
    skipped: list[Skipped]
    seen: dict[Path, ImageInfo]
    is_decoded: bool = True

    @classmethod
    def of(cls, records: Sequence[Record], decode: bool = True) -> "DatasetScan":
        """Without `decode`, files are only looked for, and their paths stand in for their digests."""
        paths = list({str(path): path for record in records for path in _files(record)}.values())
        outcomes: dict[Path, Any] = dict(
            zip(paths, distributed_map("Reading images", _look, paths) if decode else _find(paths), strict=True)
        )
        if all(isinstance(seen, ImageInfo) for seen in outcomes.values()):
            return cls(list(records), [], outcomes, decode)
        scan = cls([], [], {path: seen for path, seen in outcomes.items() if isinstance(seen, ImageInfo)}, decode)
        for record in records:
            if bad := next((path for path in _files(record) if path not in scan.seen), None):
                reason = str(outcomes[bad])
                scan.skipped.append(Skipped(record, reason, reason.endswith("does not exist")))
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
        for skip in unreadable.values():
            warn(f"{skip.record.origin}: skipped, because {skip.reason}.")

    def fingerprint(self) -> str:
        """Names the pixels and labels, wherever the files lie."""
        return digest(
            [
                {
                    name: self.seen[value].digest if isinstance(value, Path) else value
                    for name, value in record.columns().items()
                    if name != "source"
                }
                for record in self.records
            ]
        )

    def signatures(self, images: Sequence[Path]) -> np.ndarray:
        """What `find_near_copies` compares, for images that were decoded: uint8 [n, 16, 16, 3]."""
        return signatures_of([one for image in images if (one := self.seen[image].thumbnail) is not None])

    def near_duplicates(self) -> list[list[str]]:
        """Groups of instances that share a source picture, exactly or after resizing or recompression."""
        if not self.is_decoded and len({str(record.image) for record in self.records}) == len(self.records):
            return []
        owners: dict[Path, list[str]] = defaultdict(list)
        for record in self.records:
            if record.source is None:
                owners[record.image].append(record.instance)
        paths = list(owners)
        links = [names for names in owners.values() if names[1:]]
        thumbnails = [one for path in paths if (one := self.seen[path].thumbnail) is not None]
        links += [owners[paths[a]] + owners[paths[b]] for a, b in _nearly_equal(thumbnails)]
        groups: dict[str, frozenset[str]] = {}
        for link in links:
            if len(set(link)) > 1:
                merged = frozenset(link).union(*(groups.get(name, ()) for name in link))
                groups |= dict.fromkeys(merged, merged)
        return sorted(map(sorted, set(groups.values())))


def _files(record: Record) -> list[Path]:
    return [record.image, record.mask] if record.mask else [record.image]


def _find(paths: Sequence[Path]) -> Iterator[ImageInfo | str]:
    """From the listing of each folder that many of them share, which is quicker than asking after each file."""
    for folder, group in groupby(map(str, paths), key=lambda name: name.rpartition(os.sep)[0]):
        names, listed = list(group), set()
        if len(names) >= WORTH_LISTING:
            with suppress(OSError, ValueError), os.scandir(folder) as entries:
                listed = {entry.path for entry in islice(entries, 4 * len(names)) if entry.is_file()}
        for name in names:
            is_there = name in listed or os.path.isfile(name)  # noqa: PTH113 - never raises
            yield ImageInfo(name, None) if is_there else f"{name} does not exist"


def _look(path: Path) -> ImageInfo | str:
    try:
        image = load_image(path, at_least=8 * THUMBNAIL)
    except UnreadableImage as error:
        return str(error)
    return ImageInfo(file_digest(path), np.asarray(image.resize((THUMBNAIL, THUMBNAIL), Image.Resampling.BILINEAR)))


def _nearly_equal(thumbnails: Sequence[np.ndarray]) -> Iterator[tuple[int, int]]:
    """Index pairs. A k-d tree over the mean colours of nine regions finds the candidates."""
    if not thumbnails:
        return
    from scipy.spatial import KDTree

    regions = np.stack([t[1:-1, 1:-1].reshape(3, 10, 3, 10, 3).mean(axis=(1, 3)).ravel() for t in thumbnails])
    tree = KDTree(regions)
    for index, region in enumerate(regions):
        mine = thumbnails[index].astype(np.int16)
        for other in tree.query_ball_point(region, NEARLY_EQUAL / 4, p=np.inf):
            if other > index and np.abs(mine - thumbnails[other]).max() <= NEARLY_EQUAL:
                yield index, other
