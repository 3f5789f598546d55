"""Processes that give positive pairs of latents. Each decides what a pair shares."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from scipy import stats
from torch import Tensor

POOL = 200_000


class Process(ABC):
    blocks: dict[str, slice]  # the parts of a latent that are scored
    size: int
    outputs: int  # of the encoder: as many as a pair can share
    modalities = 1
    on_sphere = False
    concentration = 1.0  # of a positive around its anchor, on the sphere

    @abstractmethod
    def pairs(self, count: int) -> tuple[Tensor, Tensor]: ...


class Sphere(Process):
    """Zimmermann et al. (2021): uniform on the sphere, with a von Mises-Fisher positive."""

    size = outputs = 10
    on_sphere = True

    def __init__(self, rng: np.random.Generator, concentration: float) -> None:
        self.rng, self.concentration, self.blocks = rng, concentration, {"content": slice(None)}
        self.cosines = stats.vonmises_fisher(np.eye(self.size)[0], concentration).rvs(POOL, random_state=rng)[:, :1]

    def pairs(self, count: int) -> tuple[Tensor, Tensor]:
        first, aside = _unit(self.rng.standard_normal((2, count, self.size)))
        aside = _unit(aside - (aside * first).sum(axis=1, keepdims=True) * first)
        cosines = self.cosines[self.rng.integers(POOL, size=count)]
        return _tensor(first), _tensor(cosines * first + np.sqrt(1 - cosines**2) * aside)


class ContentAndStyle(Process):
    """Von Kügelgen et al. (2021): a positive keeps the content, and changes each style dimension by `chance`."""

    size, outputs = 10, 5

    def __init__(self, rng: np.random.Generator, chance: float, statistical: bool, causal: bool) -> None:
        self.rng, self.chance = rng, chance
        self.blocks = {"content": slice(5), "style": slice(5, 10)}
        self.of_content, self.of_style, self.of_change = (
            np.linalg.cholesky(stats.wishart.rvs(5, np.eye(5), random_state=rng)).T if statistical else np.eye(5)
            for _ in range(3)
        )
        self.offset, self.cause = (causal * rng.standard_normal(shape) for shape in (5, (5, 5)))

    def pairs(self, count: int) -> tuple[Tensor, Tensor]:
        content, style, change = self.rng.standard_normal((3, count, 5))
        content = content @ self.of_content
        style = self.offset + content @ self.cause + style @ self.of_style
        changed = style + (self.rng.random((count, 5)) < self.chance) * (change @ self.of_change)
        return _tensor(content, style), _tensor(content, changed)


class TwoModalities(ContentAndStyle):
    """Daunhawer et al. (2022): each side also has latents of its own, and its own mixing and encoder."""

    size, modalities = 15, 2

    def __init__(self, rng: np.random.Generator) -> None:
        super().__init__(rng, chance=1, statistical=False, causal=False)
        self.blocks["private"] = slice(10, 15)

    def pairs(self, count: int) -> tuple[Tensor, Tensor]:
        first, second = (
            _tensor(shared.numpy(), self.rng.standard_normal((count, 5))) for shared in super().pairs(count)
        )
        return first, second


class Objects(Process):
    """Objects with a class and an identity, seen in a style.

    In model A the class comes first, and shifts the identity and the style. In model B the identity comes first:
    it decides the class and shifts the style. A caption gives the class and the signs of half the identity.
    """

    CLASSES, CLASS, IDENTITY, STYLE = 8, 3, 4, 3
    size, outputs = 10, 7
    SHIFT = 0.5

    def __init__(self, rng: np.random.Generator, model: str, positives: str) -> None:
        self.rng = rng
        self.blocks = {"class": slice(3), "identity": slice(3, 7), "style": slice(7, 10)}
        self.blocks["content"] = self.blocks["class" if model == "A" else "identity"]
        corners = np.array([[1 - 2 * (label >> bit & 1) for bit in range(self.CLASS)] for label in range(self.CLASSES)])
        self.identities = rng.standard_normal((POOL, self.IDENTITY))
        if model == "A":
            labels = rng.integers(self.CLASSES, size=POOL)
            self.identities += self._caused_by(corners[labels], self.IDENTITY)
        else:
            labels = (self.identities @ _unit(rng.standard_normal((self.CLASSES, self.IDENTITY))).T).argmax(axis=1)
        self.classes = corners[labels]
        self.usual_styles = self._caused_by(self.classes if model == "A" else self.identities, self.STYLE)
        captions = 4 * labels + (self.identities[:, :2] > 0) @ [1, 2]
        self.keys = {"class": labels, "caption": captions, "instance": np.arange(POOL)}[positives]
        self.by_key, self.counts = np.argsort(self.keys, kind="stable"), np.bincount(self.keys)
        self.starts = np.cumsum(self.counts) - self.counts

    def pairs(self, count: int) -> tuple[Tensor, Tensor]:
        first = self.rng.integers(POOL, size=count)
        keys = self.keys[first]
        return self._seen(first), self._seen(self.by_key[self.starts[keys] + self.rng.integers(self.counts[keys])])

    def _seen(self, objects: np.ndarray) -> Tensor:
        styles = self.usual_styles[objects] + self.rng.standard_normal((len(objects), self.STYLE))
        return _tensor(self.classes[objects], self.identities[objects], styles)

    def _caused_by(self, cause: np.ndarray, size: int) -> np.ndarray:
        return self.SHIFT * cause @ _unit(self.rng.standard_normal((size, cause.shape[1]))).T


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def _tensor(*blocks: np.ndarray) -> Tensor:
    return torch.tensor(np.hstack(blocks), dtype=torch.float32)
