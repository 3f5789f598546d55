"""Generative processes for the identifiability simulations. Each samples positive pairs of latent vectors."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from scipy import stats
from torch import Tensor

POOL_SIZE = 200_000  # values that are sampled once and then drawn from


class LatentProcess(ABC):
    """A distribution over positive pairs. It decides which latents the two views of a pair share.

    Attributes:
        blocks: The named parts of a latent vector that are scored.
        latent_dim: The length of a latent vector.
        output_dim: The length of the encoder's output, which is the most that a pair can share.
        modalities: How many mixing functions and encoders there are.
        on_sphere: Whether latents and outputs are unit vectors.
        concentration: On the sphere, how close a positive lies to its anchor.
    """

    blocks: dict[str, slice]
    latent_dim: int
    output_dim: int
    modalities = 1
    on_sphere = False
    concentration = 1.0

    @abstractmethod
    def pairs(self, count: int) -> tuple[Tensor, Tensor]:
        """Sample anchors and their positives, each of shape [count, latent_dim]."""


class Sphere(LatentProcess):
    """Zimmermann et al. (2021): anchors are uniform on the sphere, and positives are von Mises-Fisher."""

    latent_dim = 10
    output_dim = 10
    on_sphere = True

    def __init__(self, rng: np.random.Generator, concentration: float) -> None:
        self.rng = rng
        self.concentration = concentration
        self.blocks = {"content": slice(None)}
        around_first_axis = stats.vonmises_fisher(np.eye(self.latent_dim)[0], concentration)
        self.cosines = around_first_axis.rvs(POOL_SIZE, random_state=rng)[:, :1]

    def pairs(self, count: int) -> tuple[Tensor, Tensor]:
        anchors, directions = _normalize(self.rng.standard_normal((2, count, self.latent_dim)))
        tangents = _normalize(directions - (directions * anchors).sum(axis=1, keepdims=True) * anchors)
        cosines = self.cosines[self.rng.integers(POOL_SIZE, size=count)]
        positives = cosines * anchors + np.sqrt(1 - cosines**2) * tangents
        return _concatenate(anchors), _concatenate(positives)


class ContentAndStyle(LatentProcess):
    """Von Kügelgen et al. (2021): a positive keeps the content and perturbs the style.

    Args:
        change_probability: The chance that each style dimension is perturbed.
        correlated: Whether the dimensions within a block are correlated.
        causal: Whether the content shifts the style.
    """

    latent_dim = 10
    output_dim = 5

    def __init__(self, rng: np.random.Generator, change_probability: float, correlated: bool, causal: bool) -> None:
        self.rng = rng
        self.change_probability = change_probability
        self.blocks = {"content": slice(5), "style": slice(5, 10)}
        self.content_factor = self._covariance_factor(correlated)
        self.style_factor = self._covariance_factor(correlated)
        self.change_factor = self._covariance_factor(correlated)
        strength = 1.0 if causal else 0.0
        self.style_offset = strength * rng.standard_normal(5)
        self.content_to_style = strength * rng.standard_normal((5, 5))

    def pairs(self, count: int) -> tuple[Tensor, Tensor]:
        content, style, change = self.rng.standard_normal((3, count, 5))
        content = content @ self.content_factor
        style = self.style_offset + content @ self.content_to_style + style @ self.style_factor
        is_changed = self.rng.random((count, 5)) < self.change_probability
        changed_style = np.where(is_changed, style + change @ self.change_factor, style)
        return _concatenate(content, style), _concatenate(content, changed_style)

    def _covariance_factor(self, correlated: bool) -> np.ndarray:
        if not correlated:
            return np.eye(5)
        return np.linalg.cholesky(stats.wishart.rvs(5, np.eye(5), random_state=self.rng)).T


class TwoModalities(ContentAndStyle):
    """Daunhawer et al. (2022): each modality also has private latents, and its own mixing function and encoder."""

    latent_dim = 15
    modalities = 2

    def __init__(self, rng: np.random.Generator) -> None:
        super().__init__(rng, change_probability=1, correlated=False, causal=False)
        self.blocks["private"] = slice(10, 15)

    def pairs(self, count: int) -> tuple[Tensor, Tensor]:
        anchors, positives = super().pairs(count)
        return self._with_private(anchors), self._with_private(positives)

    def _with_private(self, shared: Tensor) -> Tensor:
        return _concatenate(shared.numpy(), self.rng.standard_normal((len(shared), 5)))


class Objects(LatentProcess):
    """Objects with a class and an identity, seen in a style.

    Args:
        model: In "A" the class comes first, and shifts the identity and the style. In "B" the identity comes first:
            it decides the class and shifts the style.
        positives: What a pair shares: "class", "caption" or "instance". A caption gives the class and the signs of
            half the identity.
    """

    CLASSES = 8
    CLASS_DIM = 3
    IDENTITY_DIM = 4
    STYLE_DIM = 3
    EFFECT_SIZE = 0.5  # how far a cause shifts its effect

    latent_dim = 10
    output_dim = 7

    def __init__(self, rng: np.random.Generator, model: str, positives: str) -> None:
        self.rng = rng
        self.blocks = {"class": slice(3), "identity": slice(3, 7), "style": slice(7, 10)}
        self.blocks["content"] = self.blocks["class" if model == "A" else "identity"]
        bits = np.arange(self.CLASSES)[:, None] >> np.arange(self.CLASS_DIM) & 1
        class_vectors = 1 - 2 * bits  # the corners of a cube
        self.identities = rng.standard_normal((POOL_SIZE, self.IDENTITY_DIM))
        if model == "A":
            labels = rng.integers(self.CLASSES, size=POOL_SIZE)
            self.identities += self._effect_of(class_vectors[labels], self.IDENTITY_DIM)
        else:
            prototypes = _normalize(rng.standard_normal((self.CLASSES, self.IDENTITY_DIM)))
            labels = (self.identities @ prototypes.T).argmax(axis=1)
        self.classes = class_vectors[labels]
        self.mean_styles = self._effect_of(self.classes if model == "A" else self.identities, self.STYLE_DIM)
        captions = 4 * labels + (self.identities[:, :2] > 0) @ [1, 2]
        self.groups = {"class": labels, "caption": captions, "instance": np.arange(POOL_SIZE)}[positives]
        self.by_group = np.argsort(self.groups, kind="stable")
        self.group_sizes = np.bincount(self.groups)
        self.group_starts = np.cumsum(self.group_sizes) - self.group_sizes

    def pairs(self, count: int) -> tuple[Tensor, Tensor]:
        objects = self.rng.integers(POOL_SIZE, size=count)
        anchors = self._view(objects)
        groups = self.groups[objects]
        partners = self.by_group[self.group_starts[groups] + self.rng.integers(self.group_sizes[groups])]
        return anchors, self._view(partners)

    def _view(self, objects: np.ndarray) -> Tensor:
        styles = self.mean_styles[objects] + self.rng.standard_normal((len(objects), self.STYLE_DIM))
        return _concatenate(self.classes[objects], self.identities[objects], styles)

    def _effect_of(self, cause: np.ndarray, dim: int) -> np.ndarray:
        return self.EFFECT_SIZE * cause @ _normalize(self.rng.standard_normal((dim, cause.shape[1]))).T


def _normalize(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def _concatenate(*blocks: np.ndarray) -> Tensor:
    return torch.tensor(np.hstack(blocks), dtype=torch.float32)
