"""Light, medium and camera faults, which apply to the whole picture.

Light works on a canvas, and tints no more than a camera's white balance. The others take and give uint8 RGB.
"""

from typing import NamedTuple

import cv2
import numpy as np

from mmcontent.variants.engines.compose.canvas import Rng, blur, log_uniform, noise, to_bytes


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


class Exposure(NamedTuple):
    gain: tuple[float, float]
    has_glare: bool = False


EXPOSURES = {
    "ambient": Exposure((0.75, 1.1)),
    "underexposed": Exposure((0.4, 0.75)),
    "dark": Exposure((0.13, 0.4)),
    "overexposed": Exposure((1.2, 1.9)),
    "glare": Exposure((0.55, 1.0), has_glare=True),
}


def expose(canvas: np.ndarray, name: str, rng: Rng) -> np.ndarray:
    """Change saturation, tone curve, contrast, exposure and white balance. Hues shift, but do not swap."""
    exposure = EXPOSURES[name]
    grey = cv2.cvtColor(canvas, cv2.COLOR_RGB2GRAY)[..., None]
    canvas = grey + (canvas - grey) * rng.uniform(0.55, 1.1)
    canvas = canvas.clip(0, None) ** log_uniform(0.8, 1.4, rng)
    canvas *= 1 + rng.uniform(0, 0.3) * np.tanh(noise(canvas.shape, (3, 3), rng))
    if exposure.has_glare:
        canvas += _glare(canvas.shape, rng)
    haze = rng.uniform(0, 0.2)
    warmth = rng.uniform(-0.2, 0.3)
    gains = log_uniform(*exposure.gain, rng) * np.array([1 + warmth / 2, rng.normal(1, 0.03), 1 - warmth])
    return (canvas * (1 - haze) + 0.6 * haze) * gains.astype(np.float32)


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


def noisy(pixels: np.ndarray, rng: Rng) -> np.ndarray:
    """A sharp picture with sensor noise."""
    return _recorded(pixels.astype(np.float32), 1.0, rng)


def low_resolution(pixels: np.ndarray, rng: Rng) -> np.ndarray:
    """An object that is 30 to 90 pixels across in the camera's frame, as a detector would crop it."""
    scale = _scale(pixels, log_uniform(30, 90, rng))
    return _recorded(blur(pixels.astype(np.float32), rng.uniform(0.1, 0.6) / scale), scale, rng)


def motion_blur(pixels: np.ndarray, rng: Rng) -> np.ndarray:
    """A frame from a moving camera, which pans more often than it tilts."""
    length = max(3, int(_side(pixels) * log_uniform(0.025, 0.09, rng)) | 1)
    middle = length // 2
    streak = np.zeros((length, length), np.float32)
    streak[middle] = 1
    streak = cv2.warpAffine(streak, cv2.getRotationMatrix2D((middle, middle), rng.normal(0, 40), 1), streak.shape)
    smeared = cv2.filter2D(pixels.astype(np.float32), -1, streak / streak.sum())
    return _recorded(smeared, _scale(pixels, log_uniform(72, 200, rng)), rng)


def defocus(pixels: np.ndarray, rng: Rng) -> np.ndarray:
    """A lens that focused on something else."""
    soft = blur(pixels.astype(np.float32), _side(pixels) * log_uniform(0.006, 0.018, rng))
    return _recorded(soft, _scale(pixels, log_uniform(56, 160, rng)), rng)


CAMERAS = {camera.__name__: camera for camera in (noisy, low_resolution, motion_blur, defocus)}
MEDIA = {medium.__name__: medium for medium in (snapshot, sketch, painting, cartoon)} | CAMERAS


def _glare(shape: tuple[int, ...], rng: Rng) -> np.ndarray:
    down, across = (
        ((np.linspace(0, 1, length) - rng.uniform(0.2, 0.8)) / log_uniform(0.06, 0.35, rng)) ** 2
        for length in shape[:2]
    )
    return (rng.uniform(0.4, 0.9) * np.exp(-down[:, None, None] - across[None, :, None])).astype(np.float32)


def _side(pixels: np.ndarray) -> float:
    return float(np.sqrt(pixels.shape[0] * pixels.shape[1]))


def _scale(pixels: np.ndarray, side: float) -> float:
    return min(1.0, side / _side(pixels))


def _recorded(values: np.ndarray, scale: float, rng: Rng) -> np.ndarray:
    """Sample at `scale`, add noise that grows with the light, compress half the time, and enlarge again."""
    size = values.shape[1::-1]
    small = cv2.resize(values, [max(2, round(scale * length)) for length in size], interpolation=cv2.INTER_AREA)
    spread = log_uniform(0.8, 5, rng) * min(1.0, float(small.mean()) / 128) ** 0.5
    pixels = to_bytes(small + spread * rng.standard_normal(small.shape, dtype=np.float32))
    if rng.random() < 0.5:
        _, jpeg = cv2.imencode(".jpg", pixels[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(55, 95))])
        pixels = np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR))[..., ::-1].copy()
    return cv2.resize(pixels, size, interpolation=cv2.INTER_CUBIC)
