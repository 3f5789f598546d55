"""Collecting a batch from all processes so that gradients flow back to each. The losses need nothing more."""

from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.functional import pad

from mmcontent.losses.relations import Identities
from mmcontent.utils.distributed import host_group


class Views(NamedTuple):
    """Unit embeddings of images or of texts, and whose they are."""

    embeddings: Tensor
    identities: Identities


def processes() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def process() -> int:
    return dist.get_rank() if processes() > 1 else 0


def summed(values: Tensor) -> Tensor:
    """The sum over all processes, without gradient."""
    total = values.detach().clone()
    if processes() > 1:
        dist.all_reduce(total)
    return total


def gather(images: Views, texts: Views) -> tuple[Views, Views]:
    """The images and texts of all processes, which may hold any number of each, or none.

    Both kinds travel together, so the backward pass has one collective and its order cannot differ.
    """
    if processes() == 1:
        return images, texts
    tables = [views.identities.table for views in (images, texts)]
    shapes = torch.stack(_all_gather(torch.tensor([table.shape for table in tables]), host_group()))
    counts, width = shapes[:, :, 0].tolist(), int(shapes[:, :, 1].max())
    spare = max(map(sum, counts)) - sum(counts[process()])
    table = torch.cat([pad(table, (0, width - table.shape[1])) for table in tables])
    all_tables = _all_gather(pad(table, (0, 0, 0, spare)))
    all_embeddings = _Gather.apply(pad(torch.cat([images.embeddings, texts.embeddings]), (0, 0, 0, spare)))

    def collect(are_texts: bool) -> Views:
        spans = [slice(first, first + second) if are_texts else slice(first) for first, second in counts]
        table = torch.cat([all_tables[rank][span] for rank, span in enumerate(spans)])
        table = table[:, : int(shapes[:, int(are_texts), 1].max())]
        embeddings = torch.cat([all_embeddings[rank][span] for rank, span in enumerate(spans)])
        return Views(embeddings, Identities(table, are_texts, images.identities.styles))

    return collect(are_texts=False), collect(are_texts=True)


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        return torch.stack(_all_gather(values))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return summed(gradient.contiguous())[process()]


def _all_gather(values: Tensor, group: Any = None) -> list[Tensor]:
    parts = [torch.empty_like(values) for _ in range(processes())]
    dist.all_gather(parts, values.contiguous(), group)
    return parts
