"""Drawing on a canvas, which is an RGB array of floats in 0..1."""

from typing import NamedTuple

import cv2
import numpy as np

Rng = np.random.Generator


class Spot(NamedTuple):
    """Where the foremost copy of the object lies, in pixels."""

    x: float
    y: float
    width: float
    height: float
    degrees: float
    placement: np.ndarray  # maps the unit square to the copy's bounds


def noise(shape: tuple[int, ...], cells: tuple[int, int], rng: Rng) -> np.ndarray:
    """Smooth noise of about unit spread, with `cells` bumps down and across, as one channel."""
    coarse = rng.standard_normal(cells, dtype=np.float32)
    return cv2.resize(coarse, (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC)[..., None]


def log_uniform(low: float, high: float, rng: Rng) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def to_bytes(values: np.ndarray) -> np.ndarray:
    """Values from 0 to 255 as uint8."""
    return values.clip(0, 255).round().astype(np.uint8)


def blur(values: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(values, (0, 0), max(sigma, 0.01))


def motion(x: float, y: float, degrees: float = 0, scale: float = 1) -> np.ndarray:
    """The matrix that scales and turns about the origin, then moves the origin to (x, y)."""
    cos = scale * np.cos(np.radians(degrees))
    sin = scale * np.sin(np.radians(degrees))
    return np.array([[cos, -sin, x], [sin, cos, y], [0, 0, 1]])


def centred(sprite: np.ndarray) -> np.ndarray:
    """The matrix from the unit square to a sprite's bounds about the origin."""
    height, width = sprite.shape[:2]
    return np.array([[width, 0, -width / 2], [0, height, -height / 2], [0, 0, 1]])


def resized(sprite: np.ndarray, longest: float) -> np.ndarray:
    factor = longest / max(sprite.shape[:2])
    size = [max(2, round(side * factor)) for side in sprite.shape[1::-1]]
    return cv2.resize(sprite, size, interpolation=cv2.INTER_AREA if factor < 1 else cv2.INTER_CUBIC).clip(0, 1)


def paste(canvas: np.ndarray, sprite: np.ndarray, matrix: np.ndarray, gain: float = 1, shadow: float = 0.5) -> None:
    """Lay premultiplied RGBA on the canvas, over a soft shadow. `matrix` places the sprite's centre."""
    height, width = sprite.shape[:2]
    matrix = matrix @ motion(-width / 2, -height / 2)
    corners = np.array([[0, 0, 1], [width, 0, 1], [0, height, 1], [width, height, 1]]) @ matrix.T
    if (corners[:, 2] < 0.1).any():  # behind the camera
        return
    corners = corners[:, :2] / corners[:, 2:]
    reach = max(1.0, 0.04 * min(width, height))
    left, top = np.maximum(corners.min(axis=0) - 4 * reach, 0).astype(int)
    right, bottom = np.minimum(corners.max(axis=0) + 4 * reach, canvas.shape[1::-1]).astype(int)
    if right - left < 2 or bottom - top < 2:
        return
    size = (int(right - left), int(bottom - top))
    layer = cv2.warpPerspective(sprite, motion(-left, -top) @ matrix, size)
    cover = np.ascontiguousarray(layer[..., 3])
    shade = cv2.blur(cv2.warpAffine(cover, motion(0, reach)[:2], size), (int(4 * reach) | 1,) * 2)
    window = canvas[top:bottom, left:right]
    window *= cv2.merge([(1 - shadow * shade) * (1 - cover)] * 3)  # numpy is slow along a last axis of three
    window += cv2.cvtColor(layer, cv2.COLOR_RGBA2RGB) * np.float32(gain)
