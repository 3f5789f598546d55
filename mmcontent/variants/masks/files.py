"""Masks that we make are files in the cache."""

from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from mmcontent.records.images import ORIENTATION_TAG, load_image
from mmcontent.utils.cache import cache_get_or_compute, entry_path
from mmcontent.utils.files import atomic

LONGEST = 1024  # pixels of the picture that a mask is made from


def load_for_masking(path: Path) -> Image.Image:
    image = load_image(path, at_least=LONGEST)
    image.thumbnail((LONGEST, LONGEST))
    return image


def cached_mask(key: str, make: Callable[[], tuple[np.ndarray, float]], min_confidence: float) -> Path | None:
    """The file of a mask, or None if its confidence is too low. `make` gives a boolean mask and its confidence."""
    path = entry_path("masks", key, ".png")

    def make_and_save() -> float:
        mask, confidence = make()
        _save(mask, path)
        return confidence

    if cache_get_or_compute("masks", key, make_and_save) < min_confidence:
        return None
    if not path.exists():
        make_and_save()
    return path


def _save(mask: np.ndarray, path: Path) -> None:
    """As transparency and marked upright, so that it is neither taken for its reverse nor turned with its image."""
    exif = Image.Exif()
    exif[ORIENTATION_TAG] = 1
    alpha = cv2.GaussianBlur(mask.astype(np.uint8) * 255, (0, 0), 0.7)
    with atomic(path) as draft:
        Image.fromarray(np.dstack([alpha, alpha])).save(draft, exif=exif)
