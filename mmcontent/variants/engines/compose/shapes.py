"""Media that keep an object's shape and little else. Each replaces the whole scene."""

from collections.abc import Sequence

import cv2
import numpy as np

from mmcontent.variants.engines.compose.canvas import Rng, blur, noise
from mmcontent.variants.engines.compose.layout import arrange


def silhouette(layer: np.ndarray, others: Sequence[np.ndarray], rng: Rng) -> np.ndarray:
    """`layer` is the object on an empty canvas, as premultiplied RGBA. `others` are cut-outs of unlike things."""
    return _inked(layer[..., 3], rng)


def outline(layer: np.ndarray, others: Sequence[np.ndarray], rng: Rng) -> np.ndarray:
    """The contour and the stronger inner edges."""
    picture = (255 * (layer[..., :3] + 1 - layer[..., 3:]).clip(0, 1)).astype(np.uint8)
    least = rng.uniform(40, 140)
    lines = cv2.Canny(blur(picture, rng.uniform(0.8, 1.8)), least, 2 * least)
    lines |= cv2.Canny((255 * (layer[..., 3] > 0.5)).astype(np.uint8), 100, 200)
    lines = cv2.dilate(lines, np.ones((int(rng.integers(1, 3)),) * 2, np.uint8))
    return _inked(blur(lines.astype(np.float32) / 255, 0.5), rng)


def retextured(layer: np.ndarray, others: Sequence[np.ndarray], rng: Rng) -> np.ndarray:
    """A texture made of another thing covers the picture, and follows the object's light and shade."""
    side = len(layer)
    texture = _texture(others[int(rng.integers(len(others)))], side, rng)
    tone = cv2.cvtColor(layer[..., :3], cv2.COLOR_RGB2GRAY)[..., None]
    is_light = tone.sum() / layer[..., 3].sum() > rng.uniform(0.55, 0.85)
    guide = (tone + (1 - layer[..., 3:]) * (0.0 if is_light else 1.0))[..., 0]
    detail = guide - blur(guide, side * rng.uniform(0.01, 0.04))
    shade = 1 + rng.uniform(0.12, 0.36) * ((guide - guide.mean()) / (guide.std() + 1e-6)).clip(-2, 2)
    return texture * shade[..., None] + rng.uniform(0.3, 0.9) * detail[..., None]


SHAPES = {medium.__name__: medium for medium in (silhouette, outline, retextured)}


def _inked(cover: np.ndarray, rng: Rng) -> np.ndarray:
    ink, paper = rng.uniform(0, 0.15), rng.uniform(0.92, 1)
    return np.repeat((paper + (ink - paper) * cover)[..., None], 3, axis=2)


def _texture(cutout: np.ndarray, side: int, rng: Rng) -> np.ndarray:
    """A pile of the thing, or its colours as fur or grain."""
    colours = cutout[cutout[..., 3] >= 0.9 * cutout[..., 3].max()][:, :3]
    if rng.random() < 0.8:
        ground = np.full((side, side, 3), 0.5 * colours.mean(axis=0), np.float32)
        return arrange(ground, cutout, "pile", None, rng)[0]
    along, across = max(2, side // int(rng.integers(4, 24))), max(2, side // int(rng.integers(2, 5)))
    ys, xs = np.indices((side, side), dtype=np.float32)
    sway = [0.04 * side * noise((side, side), (4, 4), rng)[..., 0] for _ in range(2)]
    streaks = noise((side, side), (along, across) if rng.random() < 0.5 else (across, along), rng)
    streaks = cv2.remap(streaks, xs + sway[0], ys + sway[1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
    return colours.mean(axis=0) * (1 + 0.3 * streaks[..., None] + 0.2 * noise((side, side), (8, 8), rng))
