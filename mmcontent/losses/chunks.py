"""Summing a function of rows a chunk at a time, in memory that does not grow with the number of chunks."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Score = Callable[[slice, Tensor, Tensor], Tensor]  # of which rows, those rows, and all columns


class SumOverChunks(torch.autograd.Function):
    """Each chunk is computed again in the backward pass. `parameters` are the others that `score` depends on.

    Checkpointing each chunk would do the same, but it leaves small objects between the large ones, and the
    allocator then cannot reuse their space.
    """

    @staticmethod
    def forward(ctx: Any, score: Score, size: int, rows: Tensor, columns: Tensor, *parameters: Tensor) -> Tensor:
        ctx.score = score
        ctx.parameters = parameters
        ctx.parts = [slice(start, start + size) for start in range(0, len(rows), size)]
        ctx.save_for_backward(rows, columns)
        total = score(ctx.parts[0], rows[ctx.parts[0]], columns)
        for part in ctx.parts[1:]:
            total += score(part, rows[part], columns)
        return total

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        rows, columns = (saved.detach() for saved in ctx.saved_tensors)
        shared = columns.requires_grad_(), *ctx.parameters
        of_rows, *of_shared = (torch.zeros_like(one) for one in (rows, *shared))
        for part in ctx.parts:
            with torch.enable_grad(), torch.autocast(rows.device.type, enabled=False):
                some = rows[part].requires_grad_()
                gradients = torch.autograd.grad(ctx.score(part, some, columns), (some, *shared), grad_output)
            for total, gradient in zip((of_rows[part], *of_shared), gradients, strict=True):
                total += gradient
            del gradients, gradient
        return None, None, of_rows, *of_shared
