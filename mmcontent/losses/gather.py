"""Collecting a batch from all processes so that gradients flow back to each."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.functional import pad

from mmcontent.losses.relations import Identities, View
from mmcontent.utils.distributed import host_group, is_alone


class Embeddings(NamedTuple):
    """Unit embeddings of images or of texts, of the shape [batch, width], and the ids of their views."""

    embeddings: Tensor
    identities: Identities

    @classmethod
    def of(cls, embeddings: Tensor, views: Sequence[View], are_texts: bool, styles: int = 0) -> "Embeddings":
        """The embeddings with the ids of `views`, on one device. `styles` is the number of style heads."""
        return cls(embeddings, Identities.of(views, are_texts, styles).to(embeddings.device))


def group_size() -> int:
    """The size of torch's default process group. Losses follow it in the user's own loop too."""
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() and not is_alone() else 1


def group_rank() -> int:
    return dist.get_rank() if group_size() > 1 else 0


def all_reduce_sum(values: Tensor) -> Tensor:
    """The sum over all processes, without gradient."""
    total = values.detach().clone()
    if group_size() > 1:
        dist.all_reduce(total)
    return total


def gather(images: Embeddings, texts: Embeddings) -> tuple[Embeddings, Embeddings]:
    """The images and texts of all processes, which may hold any number of each, or none.

    Both kinds travel together, so the backward pass has one collective and its order cannot differ.
    """
    if group_size() == 1:
        return images, texts
    mine = images.identities.joined(texts.identities)
    shape = torch.tensor([len(images.identities), len(mine), *mine.widths])
    shapes = torch.stack(_all_gather(shape, host_group()))
    image_counts = shapes[:, 0].tolist()
    totals = shapes[:, 1].tolist()
    widths = shapes[:, 2:].amax(dim=0).tolist()
    padding = (0, 0, 0, max(totals) - len(mine))
    tables = _all_gather(pad(mine.pack(widths), padding))
    embeddings = _AllGatherWithGrad.apply(pad(torch.cat([images.embeddings, texts.embeddings]), padding))

    def collect(spans: list[slice], are_texts: bool) -> Embeddings:
        table = torch.cat([tables[process][span] for process, span in enumerate(spans)])
        points = torch.cat([embeddings[process][span] for process, span in enumerate(spans)])
        return Embeddings(points, Identities.unpack(table, widths, are_texts))

    all_images = collect([slice(count) for count in image_counts], are_texts=False)
    all_texts = collect([slice(*ends) for ends in zip(image_counts, totals, strict=True)], are_texts=True)
    return all_images, all_texts


class _AllGatherWithGrad(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        return torch.stack(_all_gather(values))

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> Tensor:
        return all_reduce_sum(grad_output.contiguous())[group_rank()]


def _all_gather(values: Tensor, group: Any = None) -> list[Tensor]:
    parts = [torch.empty_like(values) for _ in range(group_size())]
    dist.all_gather(parts, values.contiguous(), group)
    return parts
