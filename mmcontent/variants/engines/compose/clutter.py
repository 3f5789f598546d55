"""Clutter: other things in the picture, behind the object.

A model learns to overlook whatever serves as clutter. So `scatter` paints things that are in no catalogue, and only
`surround`, which is for general models, pastes other objects of the data.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from mmcontent.variants.engines.compose.backgrounds import cloth, grain, jumble
from mmcontent.variants.engines.compose.canvas import Rng, blur, motion, paste, resized

THING_SIZE = 96  # pixels


def scatter(canvas: np.ndarray, rng: Rng) -> np.ndarray:
    """Rows of made-up things, dimmed and out of focus."""
    side = len(canvas)
    for _ in range(rng.integers(2, 6)):
        sprite = resized(_made_up_thing(rng), side * rng.uniform(0.18, 0.38))
        x, y = rng.uniform(0, side, 2)
        degrees = rng.normal(0, 20)
        for step in range(-1, int(rng.integers(0, 4))):
            matrix = motion(x, y, degrees) @ motion(step * sprite.shape[1], 0)
            paste(canvas, sprite, matrix, gain=rng.uniform(0.45, 0.85))
    return blur(canvas, side * rng.uniform(0.005, 0.014))


def surround(canvas: np.ndarray, cutouts: Sequence[np.ndarray], rng: Rng) -> np.ndarray:
    """Other objects, large and cut off by the frame, as furniture and neighbouring things are in a real photo."""
    side = len(canvas)
    for cutout in cutouts[: rng.integers(1, len(cutouts) + 1)]:
        size = side * rng.uniform(0.6, 1.5)
        turn = rng.uniform(0, 2 * np.pi)
        x, y = side / 2 + side * rng.uniform(0.35, 0.65) * np.array([np.cos(turn), np.sin(turn)])
        paste(canvas, resized(cutout, size), motion(x, y, rng.normal(0, 10)), gain=rng.uniform(0.7, 1))
    return canvas


def _made_up_thing(rng: Rng) -> np.ndarray:
    """A box or a rounded shape in muted colours, as premultiplied RGBA."""
    surface = np.full((THING_SIZE, THING_SIZE, 3), rng.uniform(0.4, 1, 3), np.float32)
    (jumble, cloth, grain)[rng.integers(3)](surface, rng)
    width = int(THING_SIZE * rng.uniform(0.35, 1))
    cover = np.ones((THING_SIZE, width), np.float32)
    if rng.random() < 0.5:
        centre = (width // 2, THING_SIZE // 2)
        cover[:] = 0
        cv2.ellipse(cover, centre, centre, 0, 0, 360, (1,), cv2.FILLED)
    return np.dstack([surface[:, :width] * cover[..., None], cover])
