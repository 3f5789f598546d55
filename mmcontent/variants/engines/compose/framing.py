"""Tight and partial crops: the object fills the frame and stays upright, as in a detector's box."""

from typing import NamedTuple

import cv2
import numpy as np

from mmcontent.variants.engines.compose.canvas import Rng, Spot, centred, log_uniform, motion, paste, resized

FRAMINGS = ("tight", "partial")
MAX_ASPECT = 4.0


class Window(NamedTuple):
    """What the camera sees of a sprite."""

    size: tuple[int, int]  # width and height in pixels
    sprite: np.ndarray
    matrix: np.ndarray  # from the sprite's centre to the window
    degrees: float

    def spot(self) -> Spot:
        x, y = self.matrix[:2, 2] / self.matrix[2, 2]
        width, height = self.size
        return Spot(x, y, width, height, self.degrees, self.matrix @ centred(self.sprite))


def frame_object(canvas: np.ndarray, cutout: np.ndarray, framing: str, rng: Rng) -> tuple[np.ndarray, Spot]:
    """Paste one copy of the cut-out, and crop the square canvas to about its bounds."""
    if framing == "partial":
        span = rng.permutation([rng.uniform(0.5, 0.85), rng.uniform(0.75, 1.1)])
    else:
        span = rng.uniform(1.0, 1.35) * rng.uniform(0.93, 1.07, 2)
    window = _window(cutout, span, len(canvas), rng)
    width, height = window.size
    canvas = canvas[:height, :width] * np.float32(log_uniform(0.35, 1.6, rng))  # the two are seldom lit alike
    paste(canvas, window.sprite, window.matrix, shadow=rng.uniform(0, 0.5))
    return canvas, window.spot()


def frame_photo(pixels: np.ndarray, framing: str, side: int, rng: Rng) -> tuple[np.ndarray, Spot]:
    """The same for an image that cannot be cut out. It crops less, because the object may be anywhere."""
    span = rng.uniform(0.65, 0.9, 2) if framing == "partial" else rng.uniform(0.85, 1, 2)
    window = _window(pixels, span, side, rng)
    corner = motion(-window.sprite.shape[1] / 2, -window.sprite.shape[0] / 2)
    canvas = cv2.warpPerspective(window.sprite, window.matrix @ corner, window.size, borderMode=cv2.BORDER_REPLICATE)
    return canvas, window.spot()


def _window(picture: np.ndarray, span: np.ndarray, side: int, rng: Rng) -> Window:
    """A window whose longer side is `side`, over the shares `span` of the picture's width and height."""
    extent = span * picture.shape[1::-1]
    extent = np.maximum(extent, extent.max() / MAX_ASPECT)
    scale = side / extent.max()
    sprite = resized(picture, scale * max(picture.shape[:2]))
    bounds = np.array(sprite.shape[1::-1])
    width, height = (max(2, round(scale * length)) for length in extent)
    play = np.abs(1 - span) * (0.6 if span.min() > 1 else 1) + 0.06
    x, y = rng.uniform(-0.5, 0.5, 2) * play * bounds
    degrees = rng.normal(0, 4) * np.sqrt(bounds.min() / bounds.max())
    slant = np.eye(3)
    slant[2, :2] = rng.normal(0, 0.12, 2).clip(-0.4, 0.4) / bounds
    slant[0, 1] = rng.normal(0, 0.04) * bounds[0] / bounds[1]
    return Window((width, height), sprite, motion(width / 2 + x, height / 2 + y, degrees) @ slant, degrees)
