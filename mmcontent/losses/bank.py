"""A bank of instance embeddings, which gives a small batch every instance as a negative."""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mmcontent.config.sections.objective import Objective
from mmcontent.losses.contrastive import ContrastiveLoss
from mmcontent.losses.gather import Views, world_size
from mmcontent.losses.terms import LossInputs, LossTerm


class BankTerm(LossTerm):
    """InfoNCE between each image and a running mean embedding of every instance (OIM; Xiao et al., 2017).

    Args:
        settings: The recipe's `objective` section.
        start: One embedding and identity for each instance, ordered by `Identity.same`.
    """

    embeddings: Tensor

    def __init__(self, settings: Objective, start: Views) -> None:
        super().__init__(settings)
        self.loss = ContrastiveLoss(-math.log(settings.temperature))
        self.identities = start.identities
        self.register_buffer("embeddings", start.embeddings.clone())

    def forward(self, inputs: LossInputs) -> Tensor:
        loss = self.loss(inputs.images, Views(self.embeddings, self.identities)) * world_size()
        if self.training:
            self.embeddings = self._moved_towards(inputs.all_images)  # a new tensor: the backward pass needs the old
        return loss

    @torch.no_grad()
    def _moved_towards(self, images: Views) -> Tensor:
        """The bank after this batch. All processes see the same images, so their banks stay equal."""
        keys = self.identities.same.contiguous()
        wanted = images.identities.same.contiguous()
        rows = torch.searchsorted(keys, wanted).clamp(max=len(keys) - 1)
        counts = (keys[rows] == wanted) & images.embeddings.isfinite().all(dim=1)  # a hard negative has no row
        sums = torch.zeros_like(self.embeddings).index_add_(0, rows, images.embeddings.where(counts[:, None], 0))
        moved = normalize(self.embeddings.lerp(normalize(sums, dim=1), 1 - self.settings.bank_momentum), dim=1)
        return moved.where(sums.any(dim=1, keepdim=True), self.embeddings)
