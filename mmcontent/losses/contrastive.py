"""Losses over all pairs of two batches of views. A relation tells each which pairs are positive or ignored.

Every process scores its own rows against the columns of all processes. It returns its part of the loss: the sum
of the parts over all processes is the loss of the whole batch.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from mmcontent.losses.gather import Embeddings, all_reduce_sum, group_size
from mmcontent.losses.relations import Pairs, Relation, relate

PAIRS_AT_ONCE = 2**23  # bounds memory at any batch size

ChunkLoss = Callable[[slice, Tensor, Tensor], Tensor]  # takes the span of some rows, those rows, and all columns


class PairLoss(nn.Module, ABC):
    """A mean over pairs or anchors, computed a chunk of rows at a time.

    Args:
        log_scale: The logarithm of the factor from cosines to logits, which is 1 / temperature.
        bias: What the sigmoid loss adds to each logit.
        learned: Whether the scale trains.
        relation: Says which pairs are positive and which are ignored.
    """

    def __init__(self, log_scale: float, bias: float = 0.0, learned: bool = False, relation: Relation = relate) -> None:
        super().__init__()
        self.relation = relation
        self.logit_scale = nn.Parameter(torch.tensor(log_scale), requires_grad=learned)
        self.logit_bias = nn.Parameter(torch.tensor(bias), requires_grad=False)

    def forward(self, rows: Embeddings, columns: Embeddings) -> Tensor:
        """This process's part of the loss, a scalar."""
        total, count = self.sum_over_chunks(rows, columns)
        return total / all_reduce_sum(count).clamp(min=1)

    @abstractmethod
    def sums(self, rows: Tensor, columns: Tensor, pairs: Pairs) -> Tensor:
        """For one chunk of rows: the summed loss and what to divide it by, stacked."""

    def logits(self, rows: Tensor, columns: Tensor) -> Tensor:
        return (self.logit_scale.exp() * rows) @ columns.T

    def sum_over_chunks(self, rows: Embeddings, columns: Embeddings) -> Tensor:
        def score(part: slice, some: Tensor, everyone: Tensor) -> Tensor:
            return self.sums(some, everyone, self.relation(rows.identities[part], columns.identities))

        size = max(1, PAIRS_AT_ONCE // max(1, len(columns.embeddings)))
        if size >= len(rows.embeddings):
            return score(slice(None), rows.embeddings, columns.embeddings)
        learned = [parameter for parameter in self.parameters() if parameter.requires_grad]
        return SumOverChunks.apply(score, size, rows.embeddings, columns.embeddings, *learned)


class ContrastiveLoss(PairLoss):
    """InfoNCE with several positives, as in SupCon (Khosla et al., 2020) and StableRep (Tian et al., 2023).

    It is the cross-entropy between an anchor's softmax over all pairs that are not ignored and a uniform target on
    its positives, averaged over the anchors that have one.
    """

    def sums(self, rows: Tensor, columns: Tensor, pairs: Pairs) -> Tensor:
        logits = self.logits(rows, columns)
        positives = pairs.positive.sum(dim=1)
        everything = _logsumexp_without(logits, pairs.ignored)
        return _sum_over(everything - (logits * pairs.positive).sum(dim=1) / positives.clamp(min=1), positives > 0)


class DecoupledLoss(PairLoss):
    """InfoNCE in which each positive meets the negatives alone, as in SINCERE (Feeney and Hughes, 2023).

    `ContrastiveLoss` is lowest when an anchor's positives all score alike. This leaves their order free.
    """

    def sums(self, rows: Tensor, columns: Tensor, pairs: Pairs) -> Tensor:
        logits = self.logits(rows, columns)
        positives = pairs.positive.sum(dim=1)
        negatives = _logsumexp_without(logits, pairs.positive | pairs.ignored)
        losses = softplus(negatives[:, None] - logits).masked_fill(~pairs.positive, 0)
        return _sum_over(losses.sum(dim=1) / positives.clamp(min=1), positives > 0)


class SigmoidLoss(PairLoss):
    """SigLIP's loss (Zhai et al., 2023), summed over the pairs that are not ignored, for each anchor."""

    def __init__(self, log_scale: float, bias: float = 0.0, learned: bool = True, relation: Relation = relate) -> None:
        super().__init__(log_scale, bias, learned, relation)
        self.logit_bias.requires_grad_(learned)

    def sums(self, rows: Tensor, columns: Tensor, pairs: Pairs) -> Tensor:
        logits = self.logits(rows, columns) + self.logit_bias
        losses = softplus(torch.where(pairs.positive, -logits, logits)).masked_fill(pairs.ignored, 0)
        return _sum_over(losses.sum(dim=1), pairs.positive.any(dim=1))


class AlignUniformLoss(PairLoss):
    """Wang and Isola (2020): the mean of d² over positives, plus the log of the mean of exp(-2 d²) over negatives."""

    def forward(self, rows: Embeddings, columns: Embeddings) -> Tensor:
        sums = self.sum_over_chunks(rows, columns)
        distance, _, potential, _ = sums
        _, positives, all_potential, negatives = all_reduce_sum(sums)
        all_potential = torch.where(negatives > 0, all_potential, 1)
        # A logarithm does not split into a sum over processes, but these two have its gradient and its value.
        gradient = (potential - potential.detach()) / all_potential
        value = (all_potential / negatives.clamp(min=1)).log() / group_size()
        return distance / positives.clamp(min=1) + (gradient + value)

    def sums(self, rows: Tensor, columns: Tensor, pairs: Pairs) -> Tensor:
        negative = ~(pairs.positive | pairs.ignored)
        distances = 2 - 2 * rows @ columns.T
        parts = [distances * pairs.positive, pairs.positive, (-2 * distances).exp() * negative, negative]
        return torch.stack([part.sum().to(distances) for part in parts])


class AlignmentLoss(PairLoss):
    """The half of InfoNCE that pulls together: minus the mean logit of positive pairs."""

    def sums(self, rows: Tensor, columns: Tensor, pairs: Pairs) -> Tensor:
        logits = self.logits(rows, columns)
        return torch.stack([-(logits * pairs.positive).sum(), pairs.positive.sum().to(logits)])


class UniformityLoss(PairLoss):
    """The half of InfoNCE that pushes apart: the mean over anchors of the log-sum-exp of their negatives' logits."""

    def sums(self, rows: Tensor, columns: Tensor, pairs: Pairs) -> Tensor:
        not_negative = pairs.positive | pairs.ignored
        return _sum_over(_logsumexp_without(self.logits(rows, columns), not_negative), ~not_negative.all(dim=1))


class SumOverChunks(torch.autograd.Function):
    """Sums `score` over chunks of rows, in memory that does not grow with the number of chunks.

    Each chunk is computed again in the backward pass. `parameters` are the other tensors that `score` depends on.
    Checkpointing each chunk would do the same, but it leaves small objects between the large ones, and the
    allocator then cannot reuse their space.
    """

    @staticmethod
    def forward(ctx: Any, score: ChunkLoss, size: int, rows: Tensor, columns: Tensor, *parameters: Tensor) -> Tensor:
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


def _logsumexp_without(logits: Tensor, left_out: Tensor) -> Tensor:
    """A finite floor, unlike -inf, keeps the gradient of a row that is wholly left out a number."""
    return logits.masked_fill(left_out, torch.finfo(logits.dtype).min).logsumexp(dim=1)


def _sum_over(losses: Tensor, counts: Tensor) -> Tensor:
    """The sum of the `losses` of the anchors that count, and their number."""
    return torch.stack([losses.masked_fill(~counts, 0).sum(), counts.sum().to(losses)])
