"""Count and pose: where the copies of an object go, and how the camera sees them.

Nothing is ever mirrored, since that would reverse print and turn a left shoe into a right one.
"""

from typing import NamedTuple

import cv2
import numpy as np

from mmcontent.variants.engines.compose.canvas import Rng, Spot, centred, log_uniform, motion, paste, resized


class Pose(NamedTuple):
    zoom: tuple[float, float] = (0.9, 1.1)
    degrees: tuple[float, float] = (0, 6)
    slant: tuple[float, float] = (0, 0.15)


class Copy(NamedTuple):
    """One copy of the object. Positions are in canvas widths from the centre."""

    x: float
    y: float
    degrees: float = 0
    scale: float = 1
    gain: float = 1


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


Layout = tuple[float, list[Copy]]  # the object's longest side in canvas widths, and its copies back to front

POSES = {
    "tilted": Pose(degrees=(12, 45)),
    "close": Pose(zoom=(1.25, 1.6), degrees=(0, 15)),
    "far": Pose(zoom=(0.6, 0.75), degrees=(0, 15)),
    "slanted": Pose(degrees=(0, 20), slant=(0.35, 0.7)),
    "small": Pose(zoom=(0.38, 0.6), degrees=(0, 10)),
    "tiny": Pose(zoom=(0.24, 0.42), degrees=(0, 20), slant=(0, 0.4)),
    # A single copy in these two poses is cropped to its bounds instead, by `frame_object`.
    "tight": Pose(zoom=(1.05, 1.2)),
    "partial": Pose(zoom=(1.4, 1.9)),
}
FRAMINGS = ("tight", "partial")
MAX_ASPECT = 4.0  # of such a crop


def one(sprite: np.ndarray, zoom: float, rng: Rng) -> Layout:
    size = zoom * rng.uniform(0.68, 0.9)
    reach = max(0.1, 0.33 - size / 2)  # a small object may stand far from the centre
    return size, [Copy(*rng.uniform(-reach, reach, 2))]


def few(sprite: np.ndarray, zoom: float, rng: Rng) -> Layout:
    count, start = int(rng.integers(2, 6)), rng.uniform(0, 2 * np.pi)
    turns = start + np.linspace(0, 2 * np.pi, count, endpoint=False)
    reach = 0.26 * zoom
    copies = [
        Copy(reach * np.cos(turn), reach * np.sin(turn), rng.normal(0, 30), *rng.uniform(0.85, 1.05, 2))
        for turn in turns
    ]
    return zoom * rng.uniform(0.45, 0.6), sorted(copies, key=lambda copy: copy.y)


def row(sprite: np.ndarray, zoom: float, rng: Rng) -> Layout:
    height, width = np.array(sprite.shape[:2]) / max(sprite.shape[:2])
    size = zoom * rng.uniform(0.6, 0.95) * (1 if width < 0.7 else 0.6)
    step, centre = max(size * width, 0.08) * rng.uniform(0.92, 1.1), rng.uniform(-0.05, 0.15)
    half = int(min(rng.uniform(0.35, 0.9) / step + 0.5, 6)) or 1
    copies = []
    for depth in reversed(range(int(rng.integers(1, 4)))):
        shift, y = rng.uniform(-0.4, 0.4), centre - depth * size * height * (0.22 if width < 0.7 else 0.6)
        for column in sorted(range(-half, half + 1), key=abs, reverse=True):
            x, gain = (column + shift) * step, 0.8**depth * rng.uniform(0.9, 1.05)
            copies.append(Copy(x, y + rng.normal(0, 0.01), rng.normal(0, 3), 0.93**depth, gain))
    return size, copies


def pile(sprite: np.ndarray, zoom: float, rng: Rng) -> Layout:
    share = sprite[..., 3].sum() / max(sprite.shape[:2]) ** 2  # of its bounding square that the object fills
    size = zoom**0.6 * np.exp(rng.uniform(np.log(0.17), np.log(0.4))) / max(share, 0.15) ** 0.7
    spacing = size * max(share, 0.15) ** 0.5
    extent = rng.uniform(0.4, 0.8, 2)
    copies = []
    for gain, kept in ((0.6, 1.0), (0.9, 0.75), (1.05, 0.3)):  # deeper layers lie in shade
        xs, ys = (np.arange(-reach + rng.uniform(0, spacing) / 2, reach, spacing) for reach in extent)
        places = rng.permutation([(x, y) for x in xs for y in ys])
        for point in places[: max(1, round(kept * len(places)))]:
            x, y = point + rng.normal(0, 0.2 * spacing, 2)
            copies.append(Copy(x, y, rng.uniform(0, 360), rng.uniform(0.85, 1.1), gain * rng.uniform(0.85, 1.08)))
    return size, [*copies, Copy(rng.uniform(-0.2, 0.2), rng.uniform(-0.2, 0.2), rng.normal(0, 40))]


COUNTS = {layout.__name__: layout for layout in (few, row, pile)}


def arrange(
    canvas: np.ndarray, cutout: np.ndarray, count: str | None, pose: str | None, rng: Rng
) -> tuple[np.ndarray, Spot]:
    """Set copies of the cut-out into the scene, and say where the foremost one is."""
    side = len(canvas)
    zoom, degrees, view = _camera(pose, side, rng)
    size, copies = (COUNTS[count] if count else one)(cutout, zoom, rng)
    sprite = _shaded(resized(cutout, size * side), rng.uniform(0.3, 0.8) if count == "pile" else rng.uniform(0, 0.4))
    canvas = cv2.warpPerspective(
        canvas, view @ motion(-side / 2, -side / 2), (side, side), borderMode=cv2.BORDER_REFLECT
    )
    for copy in copies:
        matrix = view @ motion(copy.x * side, copy.y * side, copy.degrees, copy.scale)
        paste(canvas, sprite, matrix, copy.gain)
    x, y = matrix[:2, 2] / matrix[2, 2]
    return canvas, Spot(x, y, sprite.shape[1], sprite.shape[0], degrees + copy.degrees, matrix @ centred(sprite))


def reframe(pixels: np.ndarray, pose: str | None, side: int, rng: Rng) -> tuple[np.ndarray, Spot]:
    """Pose for an image that cannot be cut out. It crops little, because the object may be anywhere."""
    zoom, degrees, view = _camera(pose, side, rng)
    pixels = resized(pixels, side * zoom**0.5)
    width, height = (round(length / zoom**0.5) or 1 for length in pixels.shape[1::-1])
    shift = rng.uniform(-0.05, 0.05, 2) * (width, height) + ((width - side) / 2, (height - side) / 2)
    matrix = motion(*shift) @ view @ motion(-pixels.shape[1] / 2, -pixels.shape[0] / 2)
    canvas = cv2.warpPerspective(pixels, matrix, (width, height), borderValue=pixels.mean(axis=(0, 1)).tolist())
    placement = motion(*shift) @ view @ centred(pixels)
    return canvas, Spot(width / 2, height / 2, 0.6 * width, 0.6 * height, degrees, placement)


def frame_object(canvas: np.ndarray, cutout: np.ndarray, framing: str, rng: Rng) -> tuple[np.ndarray, Spot]:
    """Paste one upright copy of the cut-out, and crop the canvas to about its bounds, as a detector's box does."""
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


def place(cutout: np.ndarray, pose: str | None, side: int, rng: Rng) -> np.ndarray:
    """The placement of a single copy that leaves room for a scene around it."""
    zoom, _, view = _camera(pose, side, rng)
    scale = zoom * rng.uniform(0.45, 0.7) * side / max(cutout.shape[:2])
    x, y = side * rng.uniform(-0.12, 0.12, 2)
    return view @ motion(x, y, scale=scale) @ centred(cutout)


def _camera(name: str | None, side: int, rng: Rng) -> tuple[float, float, np.ndarray]:
    """The zoom, the roll, and the matrix from the scene's centre to the canvas."""
    pose = POSES[name] if name else Pose()
    degrees = rng.uniform(*pose.degrees) * rng.choice([-1, 1])
    slant, towards = rng.uniform(*pose.slant), rng.choice([0, 90, 90, 180]) + rng.normal(0, 15)
    lean = np.array([[1 - 0.35 * slant, 0, 0], [0, 1, 0], [slant / side, 0, 1]])
    view = motion(side / 2, side / 2, degrees + towards) @ lean @ motion(0, 0, -towards)
    return rng.uniform(*pose.zoom), degrees, view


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


def _shaded(sprite: np.ndarray, depth: float) -> np.ndarray:
    """Darken the rim, which studio light leaves bright. Without this, copies look like paper cut-outs."""
    reach = 0.09 * min(sprite.shape[:2])
    inside = cv2.GaussianBlur(sprite[..., 3], (0, 0), reach, borderType=cv2.BORDER_CONSTANT)
    sprite[..., :3] *= (1 - depth * (1 - inside))[..., None]
    return sprite
