"""A user's loss module as a term of the loss."""

import inspect

import torch
from torch import Tensor, nn

from mmcontent.config.sections.objective import Objective
from mmcontent.losses.gather import Views
from mmcontent.losses.terms import LossInputs, LossTerm


class ModuleTerm(LossTerm):
    """Calls `module(embeddings, labels)` on the images of all processes, as metric-learning libraries expect.

    If its `forward` has the parameters `texts` and `text_instances`, it gets the text embeddings and their labels too.

    Args:
        settings: The recipe's `objective` section.
        module: Returns a scalar.
        instances: The sorted ids of all instances, if known. Labels are then their indices, and else the ids.
    """

    def __init__(self, settings: Objective, module: nn.Module, instances: Tensor | None) -> None:
        super().__init__(settings)
        self.module = module
        self.instances = instances
        self.accepted = set(inspect.signature(module.forward).parameters)

    def forward(self, inputs: LossInputs) -> Tensor:
        offered = {"texts": inputs.all_texts.embeddings, "text_instances": self._labels(inputs.all_texts)}
        keywords = {name: value for name, value in offered.items() if name in self.accepted}
        return self.module(inputs.all_images.embeddings, self._labels(inputs.all_images), **keywords)

    def _labels(self, views: Views) -> Tensor:
        ids = views.identities.same.contiguous()
        return ids if self.instances is None else torch.searchsorted(self.instances, ids)
