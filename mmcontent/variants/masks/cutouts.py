"""Cutting the object out of its picture: by its mask, its transparency, or a plain backdrop."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from mmcontent.records.images import ORIENTATION_TAG, border, image_size, load_with_mask
from mmcontent.records.record import Record
from mmcontent.utils.cache import cache_get_or_compute, entry_path
from mmcontent.utils.files import atomic

PLAIN_BORDER = 0.8  # the share of the border that must have the backdrop's colour
MIN_AREA = 0.002  # of the image, for a mask to count
MAX_AREA = 0.97
LONGEST = 1024  # pixels of the picture that a mask is made from


class Source(NamedTuple):
    """A source image with its object's mask.

    Attributes:
        pixels: float32 [height, width, 3], from 0 to 1.
        mask: float32 [height, width], 1 on the object; or None if it was not cut out.
    """

    pixels: np.ndarray
    mask: np.ndarray | None

    @property
    def image(self) -> Image.Image:
        """The pixels as a new RGB image."""
        return Image.fromarray((self.pixels * 255).round().astype(np.uint8))

    def bounds(self) -> tuple[int, int, int, int]:
        """The object's left, top, width and height."""
        if self.mask is None:
            return 0, 0, self.pixels.shape[1], self.pixels.shape[0]
        return cv2.boundingRect((self.mask > 0.1).astype(np.uint8))

    def placement(self, width: int, height: int) -> np.ndarray:
        """The matrix from the unit square to the object's bounds, once the image is resized to this."""
        left, top, across, down = self.bounds()
        resize = np.diag([width / self.pixels.shape[1], height / self.pixels.shape[0], 1])
        return resize @ np.array([[across, 0, left], [0, down, top], [0, 0, 1]])

    def cutout(self) -> np.ndarray:
        """The object as premultiplied RGBA, cropped to its bounds. With no mask, the whole image."""
        mask = np.ones(self.pixels.shape[:2], np.float32) if self.mask is None else self.mask
        left, top, width, height = self.bounds()
        return np.dstack([self.pixels * mask[..., None], mask])[top : top + height, left : left + width]


def load_source(record: Record, longest: int) -> Source:
    """A record's image, at most `longest` pixels a side, cut out by its mask, transparency or plain backdrop."""
    image, given = load_with_mask(record.image, record.mask, longest)
    pixels = np.asarray(image)
    mask = backdrop_mask(pixels) if given is None else np.asarray(given, np.float32) / 255
    if mask is not None and not MIN_AREA < (mask > 0.5).mean() < MAX_AREA:
        mask = None
    return Source(pixels.astype(np.float32) / 255, mask)


def box_shares(record: Record) -> np.ndarray:
    """A record's box as shares of its image: left, top, right and bottom."""
    return (np.array(record.box) / np.tile(image_size(record.image), 2)).clip(0, 1)


def cached_mask(key: str, make: Callable[[], tuple[np.ndarray, float]], min_confidence: float) -> Path | None:
    """A mask's file in the cache, or None if its confidence is too low. `make` gives booleans and the confidence."""
    path = entry_path("masks", key, ".png")

    def make_and_save() -> float:
        mask, confidence = make()
        save_mask(cv2.GaussianBlur(mask.astype(np.uint8) * 255, (0, 0), 0.7), path)
        return confidence

    if cache_get_or_compute("masks", key, make_and_save) < min_confidence:
        return None
    if not path.exists():
        make_and_save()
    return path


def save_mask(alpha: np.ndarray, path: Path) -> None:
    """Save uint8 values as transparency and marked upright, so that reading neither inverts nor turns them."""
    exif = Image.Exif()
    exif[ORIENTATION_TAG] = 1
    with atomic(path) as draft:
        Image.fromarray(np.dstack([alpha, alpha])).save(draft, exif=exif)


def backdrop_mask(pixels: np.ndarray) -> np.ndarray | None:
    """The mask of whatever stands before a plain backdrop, or None if the backdrop is not plain."""
    if min(pixels.shape[:2]) < 16:
        return None
    smooth = cv2.GaussianBlur(pixels.astype(np.float32), (0, 0), 0.7)
    backdrop = np.median(border(smooth), axis=0)
    channels = np.stack(cv2.split(smooth))  # numpy is slow along a last axis of three
    distance = np.abs(channels - backdrop[:, None, None]).max(axis=0)
    noise = float(np.quantile(border(distance), PLAIN_BORDER))
    if noise > 10:
        return None
    faint = distance > 7 + 2 * noise
    clear = distance > 28 + 2 * noise
    shape = _solid(faint)
    if not shape.any():
        return None
    # Pale parts of an object, like a white carton's corners, melt into a white backdrop and leave a ragged
    # outline. Taking some backdrop along harms less than losing part of the object.
    inner = cv2.erode(shape, np.ones((7, 7), np.uint8)).astype(bool)
    if not inner.any() or (~clear[inner]).mean() > 0.08:
        shape = cv2.fillConvexPoly(shape, cv2.convexHull(cv2.findNonZero(shape)), 1)
    else:
        shape = _solid(clear)
        if np.ptp(backdrop) > 40:  # a vivid backdrop that shows inside the outline is a real hole
            shape &= faint
    shape = cv2.erode(shape, np.ones((3, 3), np.uint8))  # the outermost pixels are half backdrop
    return cv2.GaussianBlur(shape.astype(np.float32), (0, 0), 0.7)


def _solid(found: np.ndarray) -> np.ndarray:
    """Close small gaps, fill holes and drop specks."""
    padded = np.pad(found.astype(np.uint8), 4)
    closed = cv2.morphologyEx(padded, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))[4:-4, 4:-4].copy()
    outlines, _ = cv2.findContours(closed, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    largest = max(map(cv2.contourArea, outlines), default=0)
    kept = [outline for outline in outlines if cv2.contourArea(outline) > 0.005 * largest]
    return cv2.drawContours(np.zeros_like(closed), kept, -1, 1, cv2.FILLED)
