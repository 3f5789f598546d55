"""Light and medium, which apply to the whole picture. Light tints no more than a camera's white balance."""

from typing import NamedTuple

import cv2
import numpy as np

from mmcontent.variants.engines.compose.canvas import Rng, blur, noise, to_bytes


class Light(NamedTuple):
    exposure: tuple[float, float] = (0.9, 1.1)
    warmth: tuple[float, float] = (-0.02, 0.04)
    unevenness: float = 0.06


LIGHTS = {
    "warm": Light(exposure=(0.82, 1.05), warmth=(0.06, 0.16)),
    "cool": Light(exposure=(0.82, 1.05), warmth=(-0.11, -0.04)),
    "dim": Light(exposure=(0.58, 0.8), warmth=(-0.02, 0.1), unevenness=0.12),
    "bright": Light(exposure=(1.08, 1.25)),
    "shadow": Light(exposure=(0.78, 1.0), unevenness=0.3),
}


def relight(canvas: np.ndarray, name: str | None, rng: Rng) -> np.ndarray:
    light = LIGHTS[name] if name else Light()
    warmth = rng.uniform(*light.warmth)
    tint = (rng.uniform(*light.exposure) * np.array([1 + warmth / 2, 1, 1 - warmth])).astype(np.float32)
    grey = cv2.cvtColor(canvas, cv2.COLOR_RGB2GRAY)[..., None]
    canvas = grey + (canvas - grey) * rng.uniform(0.75, 1.1)
    return canvas * tint * (1 + light.unevenness * np.tanh(1.5 * noise(canvas.shape, (3, 3), rng)))


def snapshot(pixels: np.ndarray, rng: Rng) -> np.ndarray:
    """A phone's soft focus, haze, grain and compression."""
    soft = blur(pixels.astype(np.float32), max(pixels.shape[:2]) * rng.uniform(0.001, 0.0045))
    haze = rng.uniform(0, 0.12)
    soft = soft * (1 - haze) + 128 * haze + rng.uniform(1, 6) * rng.standard_normal(soft.shape, dtype=np.float32)
    quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(35, 80))]
    return cv2.imdecode(cv2.imencode(".jpg", to_bytes(soft), quality)[1], cv2.IMREAD_COLOR)


def sketch(pixels: np.ndarray, rng: Rng) -> np.ndarray:
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY).astype(np.float32) + 8
    strokes = (grey / blur(grey, len(pixels) * rng.uniform(0.01, 0.025))).clip(0, 1) ** rng.uniform(2, 4)
    paper = 245 + 4 * noise(pixels.shape, (100, 100), rng)
    return to_bytes(np.repeat(strokes[..., None] * paper, 3, axis=2))


def painting(pixels: np.ndarray, rng: Rng) -> np.ndarray:
    """Short brush strokes that follow the edges."""
    height, width = pixels.shape[:2]
    brush = max(1, round(max(height, width) / 90))
    painted = cv2.medianBlur(pixels, 2 * brush + 1)
    grey = blur(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY).astype(np.float32), brush)
    along = np.arctan2(cv2.Sobel(grey, -1, 0, 1), cv2.Sobel(grey, -1, 1, 0)) + np.pi / 2
    ys, xs = rng.integers(height, size=3000), rng.integers(width, size=3000)
    reach = 1.5 * brush * np.stack([np.cos(along[ys, xs]), np.sin(along[ys, xs])], axis=1)
    starts, ends = ((np.stack([xs, ys], axis=1) + sign * reach).round().astype(int).tolist() for sign in (-1, 1))
    colours = (painted[ys, xs] * rng.uniform(0.93, 1.1, (len(xs), 1))).tolist()
    for start, end, colour in zip(starts, ends, colours, strict=True):
        cv2.line(painted, start, end, colour, brush)
    return painted


def cartoon(pixels: np.ndarray, rng: Rng) -> np.ndarray:
    """Flat shades inside dark outlines. Only lightness is banded, so hues stay."""
    smooth = cv2.bilateralFilter(cv2.medianBlur(pixels, 3), 7, 50, 7)
    lab, band = cv2.cvtColor(smooth, cv2.COLOR_RGB2Lab), int(rng.integers(28, 44))
    lab[..., 0] = to_bytes((lab[..., 0] // band + 0.7) * band)
    flat = cv2.cvtColor(lab, cv2.COLOR_Lab2RGB)
    flat[cv2.Canny(smooth, 70, 160) > 0] //= 5
    return flat


MEDIA = {finish.__name__: finish for finish in (snapshot, sketch, painting, cartoon)}
