"""The directions along which one property varies, to keep or to take away."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mmcontent.encoders.model import Model
from mmcontent.utils.errors import UserError
from mmcontent.utils.grouping import codes

SUBJECTS = ("an object", "an animal", "a person", "a product")  # a phrase is embedded with each
EXPLAINED_VARIANCE = 0.99  # of that between the property's values


@dataclass(frozen=True)
class Subspace:
    """The directions along which a property, such as the background, moves an embedding.

    Attributes:
        basis: Orthonormal rows, [directions, d].
    """

    basis: Tensor

    @classmethod
    def from_labels(cls, embeddings: Tensor, labels: Sequence[Hashable]) -> "Subspace":
        """The principal directions of the labels' mean embeddings.

        Args:
            embeddings: [n, d].
            labels: The property's value in each row. None marks an unlabelled row.
        """
        if len(labels) != len(embeddings) or len(set(labels) - {None}) < 2:
            raise UserError("A subspace needs a label for each embedding, and at least two different ones.")
        rows = [row for row, label in enumerate(labels) if label is not None]
        groups = torch.from_numpy(codes([labels[row] for row in rows]))
        points = embeddings[rows].double()
        sums = points.new_zeros(int(groups.max()) + 1, points.shape[1]).index_add(0, groups, points)
        means = sums / groups.bincount()[:, None]
        _, values, directions = torch.linalg.svd(means - means.mean(dim=0), full_matrices=False)
        if values[0] < 1e-6:
            raise UserError("The model embeds all those values alike, so they span nothing. Give others.")
        explained = values.square().cumsum(0) / values.square().sum()
        return cls(directions[: int((explained < EXPLAINED_VARIANCE).sum()) + 1].float())

    @classmethod
    def from_words(cls, model: Model, phrases: Sequence[str]) -> "Subspace":
        """From a property's values, such as "on a beach" and "in the snow", or "a sketch of" and "a photo of"."""
        pairs = [(phrase, thing) for phrase in phrases for thing in SUBJECTS]
        texts = [_sentence(phrase, thing) for phrase, thing in pairs]
        return cls.from_labels(model.embed_texts(texts), [phrase for phrase, _ in pairs])

    def onto(self, embeddings: Tensor) -> Tensor:
        """Only what lies in the subspace, as unit vectors of the same width."""
        return normalize(embeddings @ self.basis.T @ self.basis, dim=-1)

    def away(self, embeddings: Tensor) -> Tensor:
        """All but what lies in the subspace, as unit vectors."""
        return normalize(embeddings - embeddings @ self.basis.T @ self.basis, dim=-1)


def _sentence(phrase: str, thing: str) -> str:
    return f"{phrase} {thing}" if phrase.endswith(" of") else f"a photo of {thing}, {phrase}"
