"""Pictures that show none of the user's objects. Training uses them as negatives for every instance."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mmcontent.records.images import image_size
from mmcontent.records.lazy import Box, Crop
from mmcontent.records.record import Record
from mmcontent.records.scan import DatasetScan
from mmcontent.utils.hashing import stable_hash

MIN_CROPS = 2  # of one scene, which otherwise gets as many as it has boxes
MAX_CROPS = 8
ATTEMPTS = 10  # to place each crop
MARGIN = 0.1  # of a box's width and height, by which a crop stays clear of it


def background_crops(scan: DatasetScan, all_records: Sequence[Record]) -> list[Crop]:
    """Regions of the training scenes that lie away from every box, and have about the sizes of the boxes.

    A photo gets none unless all its objects are known to be boxed. So it must have no row that labels the whole
    photo, and no box that still waits for review. The crops depend on the photo's contents alone.

    Args:
        scan: The training data.
        all_records: The data before any was held out, since a held-out box is not background either.
    """
    rows: dict[Path, list[Record]] = defaultdict(list)
    for record in all_records:
        rows[record.image].append(record)
    photos = [record for record in scan.records if record.source is None]
    all_boxes = [record.box for record in photos if record.box]
    crops = []
    for path in dict.fromkeys(record.image for record in photos) if all_boxes else ():
        if all((row.box or row.unknown) and not row.partly_reviewed for row in rows[path]):
            boxes = list(dict.fromkeys(row.box for row in rows[path] if row.box))
            rng = np.random.default_rng(stable_hash(scan.seen[path].digest))
            crops += [Crop(path, box) for box in _free_boxes(image_size(path), boxes, boxes or all_boxes, rng)]
    return crops


def _free_boxes(size: tuple[int, int], taken: list[Box], models: list[Box], rng: np.random.Generator) -> list[Box]:
    """Boxes inside an image of `size` that touch none of `taken`. Each is about as large as one of `models`."""
    count = min(max(len(taken), MIN_CROPS), MAX_CROPS)
    starts, ends = np.array(taken, dtype=float).reshape(-1, 2, 2).transpose(1, 0, 2)
    margins = MARGIN * (ends - starts)
    found: list[Box] = []
    for _ in range(ATTEMPTS * count):
        left, top, right, bottom = models[rng.integers(len(models))]
        extent = np.clip(np.round(np.array([right - left, bottom - top]) * 2 ** rng.uniform(-0.5, 0.5)), 1, size)
        start = np.floor(rng.random(2) * (size - extent))
        end = start + extent
        if not ((start < ends + margins) & (end > starts - margins)).all(axis=1).any():
            found.append(tuple(np.concatenate([start, end]).tolist()))
        if len(found) == count:
            break
    return list(dict.fromkeys(found))
