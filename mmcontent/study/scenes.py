"""The demo's objects with known latents, rendered small and in batches: a world to train encoders in from scratch."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image, ImageColor
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, interpolate

from mmcontent.records.world import COLOURS, PATTERNS, SHAPES, fabric, sprite

SIDE, CLASSES = 32, len(SHAPES)
BACKGROUNDS = {
    "grass": "#4f8a3a", "sand": "#d9c398", "sea": "#3a74b0", "brick": "#a8503c", "snow": "#e4e8ee", "night": "#22243a",
}  # fmt: skip
LIGHTS = {"plain": (1, 1, 1), "warm": (1.08, 1, 0.85), "cool": (0.85, 1, 1.08), "dim": (0.75, 0.75, 0.75)}
WORDS = (CLASSES, len(COLOURS), len(PATTERNS), len(COLOURS))  # what a caption can reveal, in order
TRAITS, SHIFT = 8, 1.2  # three traits for each colour and two for the pattern; how far a class moves them in model A
TRAINING, UNSEEN, OBJECTS = 2000, 600, 30_000  # the rest are what a generator draws from
PERIOD, TEXTURES = 26, 128


@dataclass(frozen=True)
class Laws:
    model: str  # A: the class causes the traits. B: the traits cause the class
    tie: float  # the chance that a training photo has its class's own background
    reveal: int  # how many of colour, pattern and second colour a caption gives, besides the class


class Shots(NamedTuple):
    """The latents of some pictures. A place holds the angle, size and position of the object, each in -1 to 1."""

    objects: np.ndarray
    backgrounds: np.ndarray
    textures: np.ndarray
    lights: np.ndarray
    places: np.ndarray

    def at(self, rows: np.ndarray) -> "Shots":
        return Shots(*(values[rows] for values in self))


class World:
    """Objects 0 to `TRAINING` have one photo each. The next `UNSEEN` are for tests."""

    def __init__(self, laws: Laws, seed: int) -> None:
        self.laws, rng = laws, np.random.default_rng([seed, 3])
        directions = np.linalg.qr(rng.standard_normal((TRAITS, CLASSES)))[0].T
        self.traits = rng.standard_normal((OBJECTS, TRAITS))
        if laws.model == "A":
            self.labels = rng.integers(CLASSES, size=OBJECTS)
            self.traits += SHIFT * directions[self.labels]
        else:
            self.labels = (self.traits @ directions.T).argmax(axis=1)
        self.colours = 1 / (1 + np.exp(-1.5 * self.traits[:, :6].reshape(-1, 2, 3)))
        self.patterns = (np.arctan2(*self.traits[:, 6:].T) / (2 * np.pi) % 1 * len(PATTERNS)).astype(int)
        named = np.linalg.norm(self.colours[:, :, None] - _rgb(*COLOURS.values()), axis=-1).argmin(axis=-1)
        self.words = np.stack([self.labels, named[:, 0], self.patterns, named[:, 1]], axis=1)[:, : 1 + laws.reveal]
        self.captions = np.unique(self.words, axis=0, return_inverse=True)[1].ravel()
        self.photos = self.shots(np.arange(TRAINING), rng, laws.tie)
        self._members = [np.flatnonzero(self.captions == one) for one in range(self.captions.max() + 1)]

    def shots(self, objects: np.ndarray, rng: np.random.Generator, tie: float = 0, swapped: bool = False) -> Shots:
        """In new settings. If the tie is `swapped`, each class has the background that another had in training."""
        count, own = len(objects), (self.labels[objects] + swapped * CLASSES // 2) % CLASSES
        backgrounds = np.where(rng.random(count) < tie, own, rng.integers(len(BACKGROUNDS), size=count))
        textures, lights = rng.integers(TEXTURES, size=count), rng.integers(len(LIGHTS), size=count)
        return Shots(objects, backgrounds, textures, lights, rng.uniform(-1, 1, (count, 4)))

    def from_captions(self, objects: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """What a perfect generator makes of their captions: any objects that fit the words, but for the unseen."""
        drawn = np.array(
            [some[rng.integers(len(some))] for some in map(self._members.__getitem__, self.captions[objects])]
        )
        return np.where((drawn >= TRAINING) & (drawn < TRAINING + UNSEEN), objects, drawn)

    def render(self, shots: Shots) -> Tensor:
        angle, size, *position = _tensor(shots.places).T
        layers = _warped(
            _layers()[self.labels[shots.objects], self.patterns[shots.objects]],
            0.5 * angle,
            1.2 + 0.15 * size,
            position,
            0.12,
            "zeros",
        )
        fixed, inks, cover = layers.split([3, 2, 1], dim=1)
        objects = fixed + torch.einsum("bihw,bic->bchw", inks, _tensor(self.colours[shots.objects]))
        behind = _tensor(_rgb(*BACKGROUNDS.values())[shots.backgrounds])[..., None, None] + _textures()[shots.textures]
        light = _tensor(np.array(list(LIGHTS.values()))[shots.lights])[..., None, None]
        return (light * (objects + (1 - cover) * behind)).clamp(0, 1)


def cropped(pictures: Tensor, rng: np.random.Generator) -> Tensor:
    """A small change of framing and brightness, which every kind of positives gets."""
    angle, size, brightness, *position = _tensor(rng.uniform(-1, 1, (5, len(pictures))))
    return _warped(pictures, 0.2 * angle, 0.9 + 0.1 * size, position, 0.1, "border") * (
        1 + 0.15 * brightness.view(-1, 1, 1, 1)
    )


def _warped(pictures: Tensor, angle: Tensor, span: Tensor, position: list[Tensor], reach: float, edge: str) -> Tensor:
    cos, sin = span * angle.cos(), span * angle.sin()
    matrices = torch.stack([cos, -sin, reach * position[0], sin, cos, reach * position[1]], dim=1).view(-1, 2, 3)
    grid = affine_grid(matrices, list(pictures.shape), align_corners=False)
    return grid_sample(pictures, grid, padding_mode=edge, align_corners=False)


@cache
def _layers() -> Tensor:
    """For each class and pattern: the parts of fixed colour, where each of the two colours shows, and the cover."""

    def drawn(label: str, pattern: str, *colours: str) -> np.ndarray:
        picture = sprite(label, fabric(pattern, colours[0], colours[1], PERIOD, 0)).convert("RGBa")
        return np.asarray(picture.resize((SIDE, SIDE), Image.Resampling.BOX)).transpose(2, 0, 1) / 255

    def layers(label: str, pattern: str) -> np.ndarray:
        dark, lit = drawn(label, pattern, "black", "black"), drawn(label, pattern, "red", "lime")
        return np.concatenate([dark[:3], (lit - dark)[:2], dark[3:]])

    return _tensor(np.array([[layers(label, pattern) for pattern in PATTERNS] for label in SHAPES]))


@cache
def _textures() -> Tensor:
    blobs = 0.07 * np.random.default_rng(0).standard_normal((TEXTURES, 3, 5, 5))
    return interpolate(_tensor(blobs), SIDE, mode="bicubic")


def _rgb(*colours: str) -> np.ndarray:
    return np.array([ImageColor.getrgb(colour) for colour in colours]) / 255


def _tensor(values: np.ndarray) -> Tensor:
    return torch.tensor(values, dtype=torch.float32)
