"""The forms that one term of the loss can take. Each only consumes a relation's answer."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from mmcontent.losses.chunks import SumOverChunks
from mmcontent.losses.gather import Views, processes, summed
from mmcontent.losses.relations import Identities, relate

Relation = Callable[[Identities, Identities], tuple[Tensor, Tensor]]  # which pairs are positive, and which ignored

PAIRS_AT_ONCE = 2**23  # bounds memory at any batch size


class ContrastiveLoss(nn.Module):
    """One contrastive term. Each process scores its own rows against everyone's columns."""

    def __init__(
        self,
        log_scale: float,
        form: str = "softmax",
        bias: float = 0.0,
        learned: bool = False,
        relation: Relation = relate,
    ) -> None:
        super().__init__()
        self.form, self.relation = form, relation
        self.logit_scale = nn.Parameter(torch.tensor(log_scale), requires_grad=learned)
        self.logit_bias = nn.Parameter(torch.tensor(bias), requires_grad=learned and form == "sigmoid")

    def forward(self, rows: Views, columns: Views) -> Tensor:
        loss, anchors = self._sums(rows, columns)
        return loss / summed(anchors).clamp(min=1)

    def _sums(self, rows: Views, columns: Views) -> Tensor:
        size = max(1, PAIRS_AT_ONCE // max(1, len(columns.embeddings)))

        def score(part: slice, some: Tensor, everyone: Tensor) -> Tensor:
            return self._score(some, rows.identities[part], everyone, columns.identities)

        if size >= len(rows.embeddings):
            return score(slice(None), rows.embeddings, columns.embeddings)
        learned = [parameter for parameter in self.parameters() if parameter.requires_grad]
        return SumOverChunks.apply(score, size, rows.embeddings, columns.embeddings, *learned)

    def _score(self, rows: Tensor, row_ids: Identities, columns: Tensor, column_ids: Identities) -> Tensor:
        """The summed loss of the rows that have a positive, and their number."""
        positive, ignored = self.relation(row_ids, column_ids)
        positives = positive.sum(dim=1)
        logits = (self.logit_scale.exp() * rows) @ columns.T
        if self.form == "sigmoid":
            logits = logits + self.logit_bias
            losses = softplus(torch.where(positive, -logits, logits)).masked_fill(ignored, 0).sum(dim=1)
        else:
            # A finite floor, unlike -inf, keeps the gradient of a wholly ignored row a number.
            everything = logits.masked_fill(ignored, torch.finfo(logits.dtype).min).logsumexp(dim=1)
            losses = everything - (logits * positive).sum(dim=1) / positives.clamp(min=1)
        return torch.stack([losses.masked_fill(positives == 0, 0).sum(), positives.count_nonzero().to(losses)])


class AlignUniformLoss(ContrastiveLoss):
    """Wang and Isola (2020): the mean of d² over positives, plus the log of the mean of exp(-2 d²) over negatives."""

    def forward(self, rows: Views, columns: Views) -> Tensor:
        sums = self._sums(rows, columns)
        _, positives, crowding, negatives = summed(sums)
        # A logarithm does not split into a sum over processes, but this has its value and its gradient.
        crowding = torch.where(negatives > 0, crowding, 1)
        uniformity = (sums[2] - sums[2].detach()) / crowding + (crowding / negatives.clamp(min=1)).log() / processes()
        return sums[0] / positives.clamp(min=1) + uniformity

    def _score(self, rows: Tensor, row_ids: Identities, columns: Tensor, column_ids: Identities) -> Tensor:
        positive, ignored = self.relation(row_ids, column_ids)
        negative, distances = ~(positive | ignored), 2 - 2 * rows @ columns.T
        parts = distances * positive, positive, (-2 * distances).exp() * negative, negative
        return torch.stack([part.sum().to(distances) for part in parts])


class AlignmentLoss(ContrastiveLoss):
    """The half of the softmax form that pulls: minus the mean logit of positive pairs."""

    def _score(self, rows: Tensor, row_ids: Identities, columns: Tensor, column_ids: Identities) -> Tensor:
        positive, _ = self.relation(row_ids, column_ids)
        logits = (self.logit_scale.exp() * rows) @ columns.T
        return torch.stack([-(logits * positive).sum(), positive.sum().to(logits)])


class UniformityLoss(ContrastiveLoss):
    """The half that pushes: the mean over rows of the log-sum-exp of their negatives' logits."""

    def _score(self, rows: Tensor, row_ids: Identities, columns: Tensor, column_ids: Identities) -> Tensor:
        positive, ignored = self.relation(row_ids, column_ids)
        negative, logits = ~(positive | ignored), (self.logit_scale.exp() * rows) @ columns.T
        losses, counts = (
            logits.masked_fill(~negative, torch.finfo(logits.dtype).min).logsumexp(dim=1),
            negative.any(dim=1),
        )
        return torch.stack([losses.masked_fill(~counts, 0).sum(), counts.sum().to(losses)])
