"""Giving each boxed object of a photo a picture of its own, in which no other catalogue object is recognisable."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from PIL import Image

from mmcontent.records.images import DECODING, image_size, load_with_mask
from mmcontent.records.record import Box, Record
from mmcontent.utils.cache import entry_path
from mmcontent.utils.files import atomic
from mmcontent.utils.hashing import digest
from mmcontent.variants.masks.cutouts import LONGEST, save_mask

MARGIN = 0.15  # of a box's size, on each side: the segmenter needs to see where the object ends


def isolate(record: Record, others: Sequence[Box], files_digest: str) -> Record:
    """The record with its image, mask and box replaced by those of a crop around its box, which lies in the cache.

    The crop is taken at the photo's own resolution, so that a small object keeps what detail it has.

    Args:
        record: A row of a photo. With no box, its object is the whole photo.
        others: The boxes of the photo's other instances, which are painted out.
        files_digest: A hash of the contents of its image and its mask.
    """
    photo_size = np.array(image_size(record.image))
    box = np.array(record.box or (0, 0, *photo_size), float).reshape(2, 2)  # two corners
    margin = MARGIN * (box[1] - box[0])
    region = np.array([np.floor(box[0] - margin), np.ceil(box[1] + margin)]).clip(0, photo_size)
    scale = min(1.0, LONGEST / (region[1] - region[0]).max())
    size = np.maximum(1, np.round(scale * (region[1] - region[0]))).astype(int)

    def in_crop(corners: np.ndarray) -> np.ndarray:
        return (scale * (corners - region[0])).clip(0, size)

    key = digest("isolated", DECODING, files_digest, record.box, sorted(others))
    image_file = entry_path("masks", key, ".png")
    mask_file = entry_path("masks", key, ".mask.png")
    if not image_file.exists():
        photo, photo_mask = load_with_mask(record.image, record.mask, math.ceil(scale * photo_size.max()))
        window = tuple((region * photo.size / photo_size).ravel().tolist())
        pixels = np.array(photo.resize(size.tolist(), Image.Resampling.LANCZOS, window))
        inside = _filled(in_crop(box), size)
        hidden = np.zeros_like(inside)
        for other in np.reshape(others, (-1, 2, 2)):
            covered = _filled(in_crop(other), size)
            hidden |= covered if _stands_in_front(other, box) else covered & ~inside
        surroundings = pixels[~inside & ~hidden]
        pixels[hidden] = np.median(surroundings, axis=0) if len(surroundings) else 128
        if photo_mask:  # it may cover other objects of the same class too
            alpha = np.asarray(photo_mask.resize(size.tolist(), Image.Resampling.BILINEAR, window))
            save_mask(alpha * (inside & ~hidden), mask_file)
        with atomic(image_file) as draft:
            Image.fromarray(pixels).save(draft, compress_level=1)
    new_box = tuple(in_crop(box).ravel().tolist()) if record.box else None
    return replace(record, image=image_file, mask=mask_file if mask_file.exists() else None, box=new_box)


def _stands_in_front(other: np.ndarray, box: np.ndarray) -> bool:
    """Whether most of the other box lies inside this one, and yet covers less than half of it.

    Where boxes overlap in any other way, the shared pixels are as likely to be this object's, so they stay.
    """
    overlap = (np.minimum(other[1], box[1]) - np.maximum(other[0], box[0])).clip(0).prod()
    return bool((other[1] - other[0]).prod() < 2 * overlap < (box[1] - box[0]).prod())


def _filled(corners: np.ndarray, size: np.ndarray) -> np.ndarray:
    """A boolean picture of a box."""
    (left, top), (right, bottom) = corners.round().astype(int)
    filled = np.zeros(size[::-1], bool)
    filled[top:bottom, left:right] = True
    return filled
