"""Other things in the picture: clutter behind the object, and occluders that hide a part of it.

A model learns to overlook whatever serves as clutter. So `scatter` paints things that are in no catalogue, and only
`surround`, which is for general models, pastes other objects of the data.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from mmcontent.variants.engines.compose.backgrounds import cloth, grain, jumble
from mmcontent.variants.engines.compose.canvas import Rng, Spot, blur, motion, noise, paste, resized

THING_SIZE = 96  # pixels
LIGHT_SKIN, DARK_SKIN = np.array([0.93, 0.73, 0.63]), np.array([0.42, 0.27, 0.19])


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
    for cutout in cutouts[: int(rng.integers(1, len(cutouts) + 1))]:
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


def hand(canvas: np.ndarray, spot: Spot, rng: Rng) -> None:
    """A forearm, a palm and a thumb that reaches over the object's edge."""
    shape = np.zeros((200, 400), np.uint8)
    cv2.line(shape, (0, 175), (140, 125), 255, 44)
    cv2.ellipse(shape, (165, 108), (40, 30), -35, 0, 360, 255, cv2.FILLED)
    cv2.line(shape, (180, 100), (int(rng.integers(220, 240)), int(rng.integers(70, 100))), 255, 19)
    for finger in range(int(rng.integers(1, 4))):
        cv2.line(shape, (165 + 8 * finger, 95), (178 + 13 * finger, 42 + 7 * finger), 255, 15)
    cover = blur(shape.astype(np.float32) / 255, 1)[..., None]
    roundness = 0.35 + 0.7 * blur(cover, 5)[..., None] + 0.04 * noise(shape.shape, (10, 20), rng)
    skin = (LIGHT_SKIN + rng.random() ** 2 * (DARK_SKIN - LIGHT_SKIN)) * roundness
    skin[:, : rng.integers(40, 120)] = rng.uniform(0.05, 0.4) * rng.uniform(0.6, 1, 3)  # a sleeve
    sprite = np.dstack([skin * cover, cover]).astype(np.float32)
    side = rng.choice([-1, -1, 1])
    sprite = resized(sprite[:, ::-side].copy(), 1.9 * np.sqrt(spot.width * spot.height))
    grip = motion(side * spot.width * 0.5, spot.height * rng.uniform(0.05, 0.3), rng.normal(0, 12))
    paste(canvas, sprite, motion(spot.x, spot.y, spot.degrees) @ grip)


def tag(canvas: np.ndarray, spot: Spot, rng: Rng) -> None:
    sprite = np.ones((40, 64, 4), np.float32)
    sprite[..., :3] = (0.93, 0.92, 0.88) if rng.random() < 0.7 else (0.95, 0.85, 0.3)
    sprite[6:9, 6 : rng.integers(25, 58), :3] = 0.25
    sprite[18:34, rng.choice(np.arange(6, 58), 24), :3] = 0.15  # a bar code
    x, y = rng.uniform(0.25, 0.45, 2) * rng.choice([-1, 1], 2) * (spot.width, spot.height)
    place = motion(spot.x, spot.y, spot.degrees) @ motion(x, y, rng.normal(0, 15))
    paste(canvas, resized(sprite, np.sqrt(spot.width * spot.height) * rng.uniform(0.3, 0.45)), place)


def bars(canvas: np.ndarray, spot: Spot, rng: Rng) -> None:
    side = max(canvas.shape[:2])
    sprite = np.ones((max(2, int(side * rng.uniform(0.012, 0.025))), 2 * side, 4), np.float32)
    sprite[..., :3] = rng.uniform(0.3, 0.9) * np.linspace(1, 0.6, len(sprite))[:, None, None]
    gap, degrees = side * rng.uniform(0.2, 0.4), rng.choice([0, 90]) + spot.degrees + rng.normal(0, 8)
    for offset in np.arange(-side + rng.uniform(0, gap), side, gap):
        paste(canvas, sprite, motion(spot.x, spot.y, degrees) @ motion(0, offset), shadow=0.3)


OCCLUDERS = {draw.__name__: draw for draw in (hand, tag, bars)}
