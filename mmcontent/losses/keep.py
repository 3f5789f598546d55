"""The term that holds embeddings near the base model's."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mmcontent.losses.gather import world_size
from mmcontent.losses.terms import LossInputs, LossTerm


class KeepTerm(LossTerm):
    """The mean of 1 - cos between each embedding and the base model's, averaged over the two towers."""

    needs_base = True

    def forward(self, inputs: LossInputs) -> Tensor:
        towers = [
            (inputs.images, inputs.all_images, inputs.base_images),
            (inputs.texts, inputs.all_texts, inputs.base_texts),
        ]
        drifts = []
        for mine, everyone, base in towers:
            if base is not None and len(everyone.embeddings):
                cosines = (mine.embeddings * normalize(base.detach().float(), dim=1)).sum(dim=1)
                drifts.append((1 - cosines).sum() / len(everyone.embeddings))
        return torch.stack(drifts).mean() * world_size()
