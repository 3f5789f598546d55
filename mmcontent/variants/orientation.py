"""Finding the instances that look like another one when turned, as arrows do, so that no edit turns them."""

from collections.abc import Sequence

import cv2
import numpy as np

from mmcontent.variants.neighbours import nearest_neighbours

SIDE = 64
RINGS = 8
ANGLES = 48
MIN_TURN = 3  # in steps of 7.5 degrees; every edit may tilt by less
CANDIDATES = 6
SAME_PATTERN = 0.7  # the correlation of two pictures once one is turned
MIN_GAIN = 0.2  # over their correlation as they stand
SAME_COLOUR = 0.15  # the root mean square difference of their rings, in RGB from 0 to 1
MIN_CONTRAST = 0.05  # around the rings; an orange has less, and looks the same however it lies


def polar_map(cutout: np.ndarray) -> np.ndarray:
    """A cut-out on grey, sampled as `[ANGLES, RINGS, 3]` in fp16. Turning the object rolls the first axis."""
    scale = SIDE / max(cutout.shape[:2])
    size = [max(1, round(scale * length)) for length in cutout.shape[1::-1]]
    small = cv2.resize(cutout, size, interpolation=cv2.INTER_AREA)
    margins = [(room // 2, room - room // 2) for room in SIDE - np.array(small.shape[:2])]
    square = np.pad(small, [*margins, (0, 0)])
    picture = cv2.GaussianBlur(square[..., :3] + 0.5 * (1 - square[..., 3:]), (0, 0), 1.5)
    angles = np.linspace(0, 2 * np.pi, ANGLES, endpoint=False)[:, None]
    radii = np.linspace(0.1, 0.9, RINGS) * SIDE / 2
    xs, ys = (((SIDE - 1) / 2 + radii * wave(angles)).astype(np.float32) for wave in (np.cos, np.sin))
    return cv2.remap(picture, xs, ys, cv2.INTER_LINEAR).astype(np.float16)


def turned_lookalikes(maps: Sequence[np.ndarray], instances: Sequence[str]) -> set[str]:
    """The instances with an image that, turned, matches another instance's far better than it does upright.

    Candidates are neighbours in the magnitudes of each ring's Fourier series, which no turn changes.
    Each is then tried at every angle.

    Args:
        maps: The `polar_map` of each image.
        instances: The instance of each image.
    """
    if len(maps) < 2:
        return set()
    spectra = np.array([np.abs(np.fft.rfft(one.astype(np.float32), axis=0)[:6]).ravel() for one in maps])
    found: set[str] = set()
    for index, near in enumerate(nearest_neighbours(spectra, spectra, CANDIDATES + 1)):
        for other in near[near >= 0]:
            if instances[other] != instances[index] and _match_when_turned(maps[index], maps[other]):
                found.update((instances[index], instances[other]))
    return found


def _match_when_turned(first: np.ndarray, second: np.ndarray) -> bool:
    pair = np.array([first, second], np.float32)
    rings = pair.mean(axis=1, keepdims=True)
    patterns = pair - rings
    contrasts = patterns.std(axis=(1, 2, 3))
    if contrasts.min() < MIN_CONTRAST or np.sqrt(np.mean((rings[0] - rings[1]) ** 2)) > SAME_COLOUR:
        return False
    spectra = np.fft.rfft(patterns, axis=1)
    correlations = np.fft.irfft((spectra[0] * spectra[1].conj()).sum(axis=(1, 2))) / (first.size * contrasts.prod())
    turned = correlations[MIN_TURN : ANGLES - MIN_TURN + 1].max()
    upright = correlations[np.arange(1 - MIN_TURN, MIN_TURN)].max()
    return bool(turned > SAME_PATTERN and turned > upright + MIN_GAIN)
