"""Backgrounds: painted from a colour and a seed, or taken from the user's photos."""

import colorsys
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from PIL import ImageColor, ImageOps

from mmcontent.records.folders import read_folder
from mmcontent.records.images import load_image
from mmcontent.utils.errors import UserError
from mmcontent.variants.edits import BORROWED, Choice
from mmcontent.variants.engines.compose.canvas import Rng, blur, log_uniform, noise


def paint_background(choice: Choice | None, size: int, rng: Rng) -> np.ndarray:
    if choice and choice.images:
        photos = background_photos(choice.images)
        photo = load_image(photos[rng.integers(len(photos))], at_least=2 * size)
        crop = ImageOps.fit(photo, (size, size), bleed=rng.uniform(0, 0.15), centering=(rng.random(), rng.random()))
        return np.asarray(crop, np.float32) / 255
    colour = _muted(rng)
    if choice and choice.colours:
        colour = np.array(ImageColor.getrgb(rng.choice(choice.colours))) / 255 * rng.uniform(0.85, 1.15)
    canvas = np.full((size, size, 3), colour, np.float32)
    if choice and choice.effect:
        BACKGROUNDS[choice.effect](canvas, rng)
    canvas *= 1 + 0.07 * noise(canvas.shape, (3, 3), rng)
    return blur(canvas, rng.uniform(0.001, 0.006) * size)


@cache
def background_photos(folder: str) -> list[Path]:
    if photos := [record.image for record in read_folder(Path(folder), "", ())]:
        return photos
    raise UserError(f"The background folder {folder} holds no images. Name a folder of photos.")


def wall(canvas: np.ndarray, rng: Rng) -> None:
    canvas[int(len(canvas) * rng.uniform(0.55, 0.85)) :] = _muted(rng) * 0.8


def grain(canvas: np.ndarray, rng: Rng) -> None:
    for cells in (6, 24, 120):
        canvas *= 1 + 0.06 * noise(canvas.shape, (cells, cells), rng)


def planks(canvas: np.ndarray, rng: Rng) -> None:
    canvas *= 1 + 0.09 * noise(canvas.shape, (90, 4), rng)
    for top in _lines(canvas, 0.15, 0.35, rng):
        canvas[top:] *= rng.uniform(0.9, 1.1)
        canvas[top : top + 2] *= 0.5


def tiles(canvas: np.ndarray, rng: Rng) -> None:
    grain(canvas, rng)
    for line in _lines(canvas, 0.15, 0.4, rng):
        canvas[line : line + 2] *= 0.6
        canvas[:, line : line + 2] *= 0.6


def cloth(canvas: np.ndarray, rng: Rng) -> None:
    stripes = np.sin(np.linspace(0, rng.uniform(20, 70), len(canvas), dtype=np.float32)) > 0
    canvas += rng.uniform(0.03, 0.2) * (stripes[:, None, None] * 1.0 + stripes[None, :, None] * rng.integers(2))
    canvas *= 1 + 0.1 * noise(canvas.shape, (3, 9), rng)


def landscape(canvas: np.ndarray, rng: Rng) -> None:
    grain(canvas, rng)
    canvas *= 1 + 0.08 * noise(canvas.shape, (50, 140), rng)
    horizon = int(len(canvas) * rng.uniform(0.05, 0.45))
    canvas[:horizon] = np.linspace((0.45, 0.63, 0.88), (0.8, 0.87, 0.93), horizon)[:, None]


def shelves(canvas: np.ndarray, rng: Rng) -> None:
    size = len(canvas)
    canvas *= rng.uniform(0.1, 0.6)
    edge, thickness = rng.uniform(0.45, 0.9), size // 16
    for top in _lines(canvas, 0.3, 0.55, rng):
        left = -int(rng.integers(size // 8))
        while left < size:  # nondescript goods
            width, height = (size * rng.uniform((0.06, 0.12), (0.16, 0.26))).astype(int)
            colour = _muted(rng) * rng.uniform(0.3, 0.9)
            cv2.rectangle(canvas, (left, top - height), (left + width, top), colour.tolist(), cv2.FILLED)
            left += int(width * rng.uniform(1.05, 1.6))
        canvas[top : top + thickness] = edge
        for left in rng.integers(0, size, 3):
            canvas[top + 1 : top + thickness - 1, left : left + size // 8] = 0.92


def crate(canvas: np.ndarray, rng: Rng) -> None:
    size = len(canvas)
    grain(canvas, rng)
    inset = (size * rng.uniform(0.02, 0.2, 4)).astype(int)
    canvas[inset[0] : size - inset[1], inset[2] : size - inset[3]] *= 0.55
    for line in _lines(canvas, 0.03, 0.08, rng):
        canvas[: inset[0], line : line + 2] += 0.12
        canvas[size - inset[1] :, line : line + 2] += 0.12
    cv2.rectangle(canvas, inset[[2, 0]].tolist(), (size - inset[[3, 1]]).tolist(), (0.4, 0.4, 0.4), 2)


def jumble(canvas: np.ndarray, rng: Rng) -> None:
    """Blurred shapes of all sizes: the dead-leaves model of natural images (Lee, Mumford and Huang, 2001)."""
    size = len(canvas)
    palette = [_muted(rng) * rng.uniform(0.2, 1.3) for _ in range(4)]
    for radius in sorted((log_uniform(0.015, 0.4, rng) for _ in range(60)), reverse=True):
        colour = (palette[rng.integers(len(palette))] * rng.uniform(0.7, 1.2)).tolist()
        centre = rng.integers(0, size, 2)
        reach = (size * radius * rng.uniform(0.15, 1, 2)).astype(int)
        if rng.random() < 0.5:
            cv2.rectangle(canvas, (centre - reach).tolist(), (centre + reach).tolist(), colour, cv2.FILLED)
        else:
            cv2.ellipse(canvas, centre.tolist(), reach.tolist(), rng.uniform(0, 180), 0, 360, colour, cv2.FILLED)
    canvas[:] = blur(canvas * (1 + 0.1 * noise(canvas.shape, (24, 24), rng)), size * rng.uniform(0.003, 0.02))


BACKGROUNDS = {
    paint.__name__: paint for paint in (wall, grain, planks, tiles, cloth, landscape, shelves, crate, jumble)
} | {BORROWED: jumble}  # unless `variants.backgrounds` names photos


def _muted(rng: Rng) -> np.ndarray:
    return np.array(colorsys.hsv_to_rgb(rng.random(), rng.uniform(0, 0.5), rng.uniform(0.35, 0.9)))


def _lines(canvas: np.ndarray, least: float, most: float, rng: Rng) -> range:
    gap = max(2, int(len(canvas) * rng.uniform(least, most)))
    return range(int(rng.integers(gap)), len(canvas), gap)
