"""Folding a linear code of the pooled vector into a stock SigLIP, where no text embedding can see it.

SigLIP's image head ends in `h + fc2(gelu(fc1(norm(h))))`. Its text head leaves some output directions almost unused,
and `fc1` has hidden units that do almost nothing. Those units are rewired to pass the code on, `fc2` writes it into
those directions, and the text head is projected off them. Image-text dot products then stay as they were.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

PREFIX = "whitening."  # of its entries among a run's weights
LINEAR_FROM = 6.0  # GELU is the identity around this input, for a code of unit spread
FULL_FROM = 0.25  # the α below which the code fades, so that α = 0 is the base model
MAX_TEXT_SHARE = 0.015  # of the text head's squared weights, in the directions that it gives up


class Whitener(NamedTuple):
    """The changes to the weights, for a code of size `k` in a model of width `d`.

    Attributes:
        units: `[k]`, the hidden units that carry the code.
        reader: `[k, d]`, their weights, which give each a unit spread on the training images.
        centre: `[d]`, the mean of their input.
        gains: `[k]`, the scale at which each is written.
        offset: `[k]`, added to that.
        basis: `[d, k]`, the orthonormal directions that it is written to.
        unit_means: `[k]`, the mean of what the units gave before, which moves into the bias.
        log_growth: The logarithm of the factor by which embeddings grow. The logit scale makes up for it.
    """

    units: Tensor
    reader: Tensor
    centre: Tensor
    gains: Tensor
    offset: Tensor
    basis: Tensor
    unit_means: Tensor
    log_growth: Tensor

    def as_weights(self) -> dict[str, Tensor]:
        return {PREFIX + name: value.cpu().contiguous() for name, value in self._asdict().items()}


def heads_of(model: Any) -> tuple[Any, nn.Linear] | None:
    """The image head and the text head of a transformers SigLIP, or None for any other model."""
    if getattr(getattr(model, "config", None), "model_type", None) != "siglip":
        return None
    return model.vision_model.head, model.text_model.head


def spare_directions(model: Any, count: int | None) -> Tensor:
    """The `count` output directions that the text head uses least, `[width, count]`.

    By default there are as many as it can give up, to at most an eighth of the width.
    """
    weight = model.text_model.head.weight * model.text_model.final_layer_norm.weight
    weight = weight.detach().cpu().double()
    energies, directions = torch.linalg.eigh(weight @ weight.T)
    if count is None:
        count = min(len(weight) // 8, int((energies.cumsum(0) <= MAX_TEXT_SHARE * energies.sum()).sum()))
    return directions[:, :count]


def spare_units(head: Any, count: int) -> Tensor:
    """The hidden units of the image head whose weights, in and out, are smallest."""
    sizes = (head.mlp.fc1.weight * head.layernorm.weight).norm(dim=1) * head.mlp.fc2.weight.norm(dim=0)
    return sizes.detach().cpu().argsort(stable=True)[:count]


@torch.no_grad()
def fold_whitening(model: Any, weights: Mapping[str, Tensor], alpha: float) -> None:
    """Write the `Whitener` among a run's `weights`, if there is one, into the interpolated transformers `model`."""
    if PREFIX + "units" not in weights or alpha == 0:
        return
    code = Whitener(*(weights[PREFIX + name].cpu().double() for name in Whitener._fields))
    units = code.units.long()
    share = min(1.0, alpha / FULL_FROM)
    mlp = model.vision_model.head.mlp
    text_head = model.text_model.head
    others = torch.eye(len(code.basis), dtype=torch.float64) - code.basis @ code.basis.T

    weight, bias = _copy_of(mlp.fc1)
    weight[units] = code.reader
    bias[units] = LINEAR_FROM - code.reader @ code.centre
    _replace(mlp.fc1, weight=weight, bias=bias)

    weight, bias = _copy_of(mlp.fc2)
    bias += weight[:, units] @ code.unit_means
    kept = (1 - share) * torch.eye(len(others), dtype=torch.float64) + share * others
    weight = kept @ weight
    weight[:, units] = share * code.basis * code.gains
    bias = kept @ bias + share * code.basis @ (code.offset - LINEAR_FROM * code.gains)
    _replace(mlp.fc2, weight=weight, bias=bias)

    weight, bias = _copy_of(text_head)
    _replace(text_head, weight=others @ weight, bias=others @ bias)
    _replace(model, logit_scale=model.logit_scale.cpu() + share * code.log_growth)


def _copy_of(layer: nn.Linear) -> tuple[Tensor, Tensor]:
    """In double precision, so that the rounded result does not depend on the machine's order of sums."""
    return layer.weight.detach().cpu().double(), layer.bias.detach().cpu().double()


def _replace(module: nn.Module, **values: Tensor) -> None:
    """Copies of a model share their frozen parameters, so none is changed in place."""
    for name, value in values.items():
        old = getattr(module, name)
        setattr(module, name, nn.Parameter(value.to(old), requires_grad=old.requires_grad))
