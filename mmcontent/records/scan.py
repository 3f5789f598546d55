"""One pass over a data set's files, which finds unreadable pictures and duplicates."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from mmcontent.config.schema import MAX_UNREADABLE
from mmcontent.records import images
from mmcontent.records.downloads import download_failure
from mmcontent.records.duplicates import THUMBNAIL, duplicate_groups, signatures_of, thumbnail_of
from mmcontent.records.lazy import Crop
from mmcontent.records.record import Record
from mmcontent.utils.errors import UserError
from mmcontent.utils.grouping import linked_groups
from mmcontent.utils.hashing import digest, file_digest
from mmcontent.utils.logging import warn
from mmcontent.utils.progress import distributed_map
from mmcontent.utils.text import printable

MAX_WARNINGS = 20
DECODED_SIDE = 8 * THUMBNAIL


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
    """The usable records of a data set, and why the others were skipped.

    Attributes:
        seen: What was found in each file, and in each `record.picture` that is a boxed region.
    """

    records: list[Record]
    skipped: list[Skipped]
    seen: dict[Path | Crop, ImageInfo]
    is_decoded: bool = True

    @classmethod
    def of(cls, records: Sequence[Record], decode: bool = True) -> "DatasetScan":
        """Look at the files of some records. Without `decode` they are only looked for, and paths stand for digests."""
        crops: dict[Path, list[Crop]] = {path: [] for record in records for path in record.files}
        for picture in dict.fromkeys(record.picture for record in records if record.box):
            if isinstance(picture, Crop):
                crops[picture.path].append(picture)
        jobs = list(crops.items())
        found = distributed_map("Reading images", _look, jobs) if decode else map(_find, jobs)
        scan = cls([], [], {}, decode)
        faults = {}
        for (path, regions), outcome in zip(jobs, found, strict=True):
            if isinstance(outcome, str):
                faults[path] = outcome
            else:
                scan.seen.update(zip([path, *regions], outcome, strict=True))
        for record in records:
            if faults and (bad := next((path for path in record.files if path in faults), None)):
                scan.skipped.append(Skipped(record, faults[bad], faults[bad] == f"{bad} does not exist"))
            else:
                scan.records.append(record)
        return scan

    def require_usable(self, budget: float) -> None:
        """Refuse a missing file. Skip unreadable ones with a warning, up to the fraction `budget` but at least one."""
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
        """Warnings about files that decode well but show nothing."""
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
            return self.seen[value].digest if isinstance(value, Path | Crop) else value

        rows = (record.columns() | {"image": record.picture} for record in self.records)
        return digest([{name: portable(value) for name, value in row.items() if name != "source"} for row in rows])

    def signatures(self, pictures: Sequence[Path | Crop]) -> np.ndarray:
        """What `find_near_copies` compares, for pictures that were decoded: uint8 [n, 16, 16, 3]."""
        return signatures_of([one for picture in pictures if (one := self.seen[picture].thumbnail) is not None])

    def near_duplicates(self) -> list[list[str]]:
        """Groups of instances that share a source picture, exactly or after resizing or recompression."""
        sources = [record for record in self.records if record.source is None]
        distinct = list(dict.fromkeys(record.picture for record in sources))
        if self.is_decoded:
            thumbnails = [one for picture in distinct if (one := self.seen[picture].thumbnail) is not None]
            pictures = dict(zip(distinct, duplicate_groups(thumbnails).tolist(), strict=True))
        else:
            pictures = {picture: index for index, picture in enumerate(distinct)}

        instances = [record.instance for record in sources]
        numbers = linked_groups(instances, [pictures[record.picture] for record in sources])
        groups = defaultdict(set)
        for instance, number in zip(instances, numbers.tolist(), strict=True):
            groups[number].add(instance)
        return sorted(sorted(group) for group in groups.values() if len(group) > 1)


def _bad_name(path: Path) -> str | None:
    """No manifest or gallery could name a file whose name is not UTF-8."""
    return f"the name of {printable(str(path))} is not UTF-8" if re.search("[\ud800-\udfff]", str(path)) else None


def _find(job: tuple[Path, list[Crop]]) -> list[ImageInfo] | str:
    path, crops = job
    if fault := _bad_name(path):
        return fault
    if not os.path.isfile(path):  # noqa: PTH113 - never raises
        return download_failure(str(path)) or f"{path} does not exist"
    return [ImageInfo(str(picture), None) for picture in (path, *crops)]


def _look(job: tuple[Path, list[Crop]]) -> list[ImageInfo] | str:
    """What a file and its boxed regions show, or why it cannot be read."""
    path, crops = job
    if fault := _bad_name(path):
        return fault
    try:
        image = images.decode(path, DECODED_SIDE, keep_reduced=True).image
        found = [_info(file_digest(path), image)]
        if crops:
            scene = images.load_image(path)
            found += [_info(crop.cache_key, crop.cut_from(scene, scene.size)) for crop in crops]
    except images.UnreadableImage as error:
        return download_failure(str(path)) or str(error)
    return found


def _info(content: str, image: Image.Image) -> ImageInfo:
    is_clear = image.mode == "RGBA" and image.getbbox() is None
    image = images.on_white(image)
    return ImageInfo(content, thumbnail_of(image), is_clear, is_black=image.getbbox() is None)


def usable(records: Sequence[Record]) -> list[Record]:
    """The records whose image can be read. Too many unreadable ones are an error."""
    scan = scan_images(records)
    scan.require_usable(MAX_UNREADABLE)
    return [record for record in records if record.image in scan.seen]


def scan_images(records: Iterable[Record]) -> DatasetScan:
    """Decode the records' images. Masks and hard negatives play no part in scoring, so they are not looked at."""
    return DatasetScan.of([replace(record, mask=None, negative_images=()) for record in records])
