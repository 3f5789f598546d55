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

IMAGE_SIZE = 32
CLASSES = len(SHAPES)
BACKGROUNDS = {
    "grass": "#4f8a3a",
    "sand": "#d9c398",
    "sea": "#3a74b0",
    "brick": "#a8503c",
    "snow": "#e4e8ee",
    "night": "#22243a",
}
LIGHTS = {"plain": (1, 1, 1), "warm": (1.08, 1, 0.85), "cool": (0.85, 1, 1.08), "dim": (0.75, 0.75, 0.75)}
WORD_COUNTS = (CLASSES, len(COLOURS), len(PATTERNS), len(COLOURS))  # of each thing that a caption can reveal, in order
TRAITS = 8  # three for each of the two colours, and two for the pattern
CLASS_SHIFT = 1.2  # how far a class moves the traits in model A
TRAIN_OBJECTS = 2000
TEST_OBJECTS = 600
ALL_OBJECTS = 30_000  # the rest are what a generator draws from
PATTERN_PERIOD = 26
TEXTURES = 128


@dataclass(frozen=True)
class WorldConfig:
    """How a world is generated.

    Attributes:
        model: "A" if the class causes the traits, or "B" if the traits cause the class.
        tie: The chance that a training photo has its class's own background, which is a spurious correlation.
        reveal: How many of colour, pattern and second colour a caption gives, besides the class.
    """

    model: str
    tie: float
    reveal: int


class Scenes(NamedTuple):
    """The latents of a batch of images. A pose holds the object's angle, size and position, each from -1 to 1."""

    objects: np.ndarray
    backgrounds: np.ndarray
    textures: np.ndarray
    lights: np.ndarray
    poses: np.ndarray

    def select(self, rows: np.ndarray) -> "Scenes":
        return Scenes(*(values[rows] for values in self))


class World:
    """A population of objects. The first `TRAIN_OBJECTS` have one photo each; the next `TEST_OBJECTS` are for tests."""

    def __init__(self, config: WorldConfig, seed: int) -> None:
        self.config = config
        rng = np.random.default_rng([seed, 3])
        class_directions = np.linalg.qr(rng.standard_normal((TRAITS, CLASSES)))[0].T
        self.traits = rng.standard_normal((ALL_OBJECTS, TRAITS))
        if config.model == "A":
            self.labels = rng.integers(CLASSES, size=ALL_OBJECTS)
            self.traits += CLASS_SHIFT * class_directions[self.labels]
        else:
            self.labels = (self.traits @ class_directions.T).argmax(axis=1)
        self.colours = 1 / (1 + np.exp(-1.5 * self.traits[:, :6].reshape(-1, 2, 3)))
        turns = np.arctan2(*self.traits[:, 6:].T) / (2 * np.pi) % 1
        self.patterns = (turns * len(PATTERNS)).astype(int)
        colour_words = np.linalg.norm(self.colours[:, :, None] - _rgb(*COLOURS.values()), axis=-1).argmin(axis=-1)
        words = np.stack([self.labels, colour_words[:, 0], self.patterns, colour_words[:, 1]], axis=1)
        self.words = words[:, : 1 + config.reveal]
        self.captions = np.unique(self.words, axis=0, return_inverse=True)[1].ravel()
        self.photos = self.sample_scenes(np.arange(TRAIN_OBJECTS), rng, config.tie)
        self._by_caption = [np.flatnonzero(self.captions == caption) for caption in range(self.captions.max() + 1)]

    def sample_scenes(
        self, objects: np.ndarray, rng: np.random.Generator, tie: float = 0, swapped: bool = False
    ) -> Scenes:
        """Put objects in new settings. If the tie is `swapped`, each class has another class's background."""
        count = len(objects)
        own_backgrounds = (self.labels[objects] + (CLASSES // 2 if swapped else 0)) % CLASSES
        is_tied = rng.random(count) < tie
        backgrounds = np.where(is_tied, own_backgrounds, rng.integers(len(BACKGROUNDS), size=count))
        textures = rng.integers(TEXTURES, size=count)
        lights = rng.integers(len(LIGHTS), size=count)
        return Scenes(objects, backgrounds, textures, lights, rng.uniform(-1, 1, (count, 4)))

    def sample_by_caption(self, objects: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """What a perfect generator makes of the objects' captions: any object that fits the words, but no test one."""
        candidates = [self._by_caption[caption] for caption in self.captions[objects]]
        drawn = np.array([fitting[rng.integers(len(fitting))] for fitting in candidates])
        is_test_object = (drawn >= TRAIN_OBJECTS) & (drawn < TRAIN_OBJECTS + TEST_OBJECTS)
        return np.where(is_test_object, objects, drawn)

    def render(self, scenes: Scenes) -> Tensor:
        """The images, of shape [batch, 3, IMAGE_SIZE, IMAGE_SIZE], with values from 0 to 1."""
        angle, size, *position = _tensor(scenes.poses).T
        sprites = _sprite_layers()[self.labels[scenes.objects], self.patterns[scenes.objects]]
        layers = _warp(sprites, 0.5 * angle, 1.2 + 0.15 * size, position, max_shift=0.12, padding="zeros")
        fixed_colours, colour_masks, alpha = layers.split([3, 2, 1], dim=1)
        objects = fixed_colours + torch.einsum("bihw,bic->bchw", colour_masks, _tensor(self.colours[scenes.objects]))
        background_colours = _tensor(_rgb(*BACKGROUNDS.values())[scenes.backgrounds])
        backgrounds = background_colours[..., None, None] + _textures()[scenes.textures]
        light = _tensor(np.array(list(LIGHTS.values()))[scenes.lights])[..., None, None]
        return (light * (objects + (1 - alpha) * backgrounds)).clamp(0, 1)


def augment(images: Tensor, rng: np.random.Generator) -> Tensor:
    """A small change of framing and brightness, which every kind of positives gets."""
    angle, size, brightness, *position = _tensor(rng.uniform(-1, 1, (5, len(images))))
    cropped = _warp(images, 0.2 * angle, 0.9 + 0.1 * size, position, max_shift=0.1, padding="border")
    return cropped * (1 + 0.15 * brightness.view(-1, 1, 1, 1))


def _warp(
    images: Tensor, angle: Tensor, scale: Tensor, position: list[Tensor], max_shift: float, padding: str
) -> Tensor:
    cos = scale * angle.cos()
    sin = scale * angle.sin()
    matrices = torch.stack([cos, -sin, max_shift * position[0], sin, cos, max_shift * position[1]], dim=1)
    grid = affine_grid(matrices.view(-1, 2, 3), list(images.shape), align_corners=False)
    return grid_sample(images, grid, padding_mode=padding, align_corners=False)


@cache
def _sprite_layers() -> Tensor:
    """For each class and pattern: the parts of fixed colour, where each of the two colours shows, and alpha."""

    def draw(label: str, pattern: str, first: str, second: str) -> np.ndarray:
        image = sprite(label, fabric(pattern, first, second, PATTERN_PERIOD, 0)).convert("RGBa")
        return np.asarray(image.resize((IMAGE_SIZE, IMAGE_SIZE), Image.Resampling.BOX)).transpose(2, 0, 1) / 255

    def layers(label: str, pattern: str) -> np.ndarray:
        black = draw(label, pattern, "black", "black")
        coloured = draw(label, pattern, "red", "lime")
        return np.concatenate([black[:3], (coloured - black)[:2], black[3:]])

    return _tensor(np.array([[layers(label, pattern) for pattern in PATTERNS] for label in SHAPES]))


@cache
def _textures() -> Tensor:
    blobs = 0.07 * np.random.default_rng(0).standard_normal((TEXTURES, 3, 5, 5))
    return interpolate(_tensor(blobs), IMAGE_SIZE, mode="bicubic")


def _rgb(*colours: str) -> np.ndarray:
    return np.array([ImageColor.getrgb(colour) for colour in colours]) / 255


def _tensor(values: np.ndarray) -> Tensor:
    return torch.tensor(values, dtype=torch.float32)
