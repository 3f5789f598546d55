"""Describing the object in a picture, so that its setting, pose and light count for little."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import cv2
import numpy as np
from PIL import Image

from mmcontent.variants.masks.cutouts import Source
from mmcontent.variants.store import GeneratedImage

if TYPE_CHECKING:
    from mmcontent.encoders.cache import Activations

SIDE = 112
GREY = 0.5
WEIGHTS = 1.0, 0.5, 3.0  # of the backbone's features, the local pattern and the mean colour; chosen on ETH-80's train


def outline(source: Source) -> np.ndarray:
    """The mask of a source, stretched to fill a square."""
    return cv2.resize(source.cutout()[..., 3], (SIDE, SIDE), interpolation=cv2.INTER_AREA)


def as_generated(source: Source) -> GeneratedImage:
    """A source as if an engine had painted it unchanged."""
    height, width = source.pixels.shape[:2]
    return GeneratedImage((source.pixels * 255).round().astype(np.uint8), source.placement(width, height))


def object_view(mask: np.ndarray, image: GeneratedImage) -> np.ndarray:
    """Whatever lies where the object should be, with the placement undone, as premultiplied RGBA."""
    large = 2 * SIDE
    pixels = cv2.warpPerspective(
        np.dstack([image.pixels, np.full(image.pixels.shape[:2], 255, np.uint8)]),
        image.placement @ np.diag([1 / large, 1 / large, 1]),
        (large, large),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
    )
    return cv2.resize(pixels, (SIDE, SIDE), interpolation=cv2.INTER_AREA) / np.float32(255) * mask[..., None]


def flattened(view: np.ndarray) -> np.ndarray:
    """The same shape in one flat colour."""
    return view[..., 3:] * view.sum(axis=(0, 1)) / max(view[..., 3].sum(), 1)


def describe(views: Sequence[np.ndarray], backbone: "Activations") -> np.ndarray:
    """A unit vector for each result of `object_view`."""
    on_grey = [view[..., :3] + GREY * (1 - view[..., 3:]) for view in views]
    rows = backbone.rows([Image.fromarray((one.clip(0, 1) * 255).round().astype(np.uint8)) for one in on_grey])
    vectors = []
    for view, row in zip(views, rows, strict=True):
        parts = _unit(row.float().cpu().numpy()), _unit(_pattern(view), 0.3), _unit(view[..., :3].sum(axis=(0, 1)))
        vectors.append(_unit(np.concatenate([weight**0.5 * part for weight, part in zip(WEIGHTS, parts, strict=True)])))
    return np.array(vectors, np.float32)


def _pattern(view: np.ndarray) -> np.ndarray:
    """Each place's colour relative to its surroundings, which uneven or tinted light hardly changes."""
    small = cv2.resize(view, (32, 32), interpolation=cv2.INTER_AREA)
    around = cv2.blur(small, (9, 9), borderType=cv2.BORDER_CONSTANT)
    local = around[..., :3] / (around[..., 3:] + 1e-3)
    contrast = (small[..., :3] - local * small[..., 3:]) / (local + 0.1)
    return cv2.resize(contrast, (16, 16), interpolation=cv2.INTER_AREA).ravel()


def _unit(vector: np.ndarray, floor: float = 1e-6) -> np.ndarray:
    """Shorter than `floor` stays short, so that the noise on a plain surface is not taken for a pattern."""
    return vector / max(float(np.linalg.norm(vector)), floor)
