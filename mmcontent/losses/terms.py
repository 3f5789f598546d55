"""The terms that can be added to the contrastive loss: their interface, two built-in ones, and the registry."""

import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor, nn

from mmcontent.config.sections.objective import Objective
from mmcontent.losses.contrastive import DecoupledLoss
from mmcontent.losses.gather import Embeddings, group_size
from mmcontent.losses.relations import relate_by_setting
from mmcontent.utils.registry import Registry

if TYPE_CHECKING:
    from mmcontent.encoders.model import Model

SETTING_TEMPERATURE = 0.015

OwnLoss = Callable[..., Any]  # what a user may pass as `loss=`


class LossInputs(NamedTuple):
    """One step's unit embeddings, with their identities.

    Attributes:
        images: This process's images.
        texts: This process's texts.
        all_images: The images of all processes. Gradients flow back to each.
        all_texts: The texts of all processes.
        base_images: The base model's embeddings of `images`, from the same crops and patches, if a term sets
            `needs_base`.
        base_texts: The same for `texts`.
    """

    images: Embeddings
    texts: Embeddings
    all_images: Embeddings
    all_texts: Embeddings
    base_images: Tensor | None = None
    base_texts: Tensor | None = None


class LossTerm(nn.Module, ABC):
    """One summand of the loss. Its parameters train, and checkpoints hold them and its buffers.

    Args:
        settings: The recipe's `objective` section.
    """

    needs_base = False
    """Whether `forward` reads `base_images` or `base_texts`, which cost a pass through the base model at each step."""

    def __init__(self, settings: Objective) -> None:
        super().__init__()
        self.settings = settings

    def prepare(self, base: "Model") -> None:
        """Called on every process before training, to compute what the term needs from the base model.

        Store tensors with `register_buffer`, so that they move to the device with the term.
        """

    @abstractmethod
    def forward(self, inputs: LossInputs) -> Tensor:
        """A scalar, whose mean over all processes is the term.

        Computing the whole term from `all_images` and `all_texts` on every process is therefore right.
        """


class SettingTerm(LossTerm):
    """Among the views of one instance, a text prefers the images that show the setting it names, and the reverse.

    The image-text term puts all of them above other instances, so the two give a ranking in three levels, as in
    RINCE (Hoffmann et al., 2022).
    """

    def __init__(self, settings: Objective) -> None:
        super().__init__(settings)
        self.loss = DecoupledLoss(-math.log(SETTING_TEMPERATURE), relation=relate_by_setting)

    def forward(self, inputs: LossInputs) -> Tensor:
        of_texts = self.loss(inputs.texts, inputs.all_images)
        of_images = self.loss(inputs.images, inputs.all_texts)
        return (of_texts + of_images) / 2 * group_size()


class ModuleTerm(LossTerm):
    """Calls `module(embeddings, labels)` on the images of all processes, as metric-learning libraries expect.

    If it has the parameters `texts` and `text_instances`, it gets the text embeddings and their labels too.

    Args:
        settings: The recipe's `objective` section.
        module: A module or a function that returns a scalar.
        instances: The sorted ids of all instances, if known. Labels are then their indices, and else the ids.
    """

    def __init__(self, settings: Objective, module: Callable[..., Tensor], instances: Tensor | None) -> None:
        super().__init__(settings)
        self.module = module
        self.instances = instances
        self.accepted = set(inspect.signature(module.forward if isinstance(module, nn.Module) else module).parameters)

    def forward(self, inputs: LossInputs) -> Tensor:
        offered = {"texts": inputs.all_texts.embeddings, "text_instances": self._labels(inputs.all_texts)}
        keywords = {name: value for name, value in offered.items() if name in self.accepted}
        return self.module(inputs.all_images.embeddings, self._labels(inputs.all_images), **keywords)

    def _labels(self, views: Embeddings) -> Tensor:
        ids = views.identities.same.contiguous()
        return ids if self.instances is None else torch.searchsorted(self.instances, ids)


LOSS_TERMS: Registry[LossTerm] = Registry(
    "loss term",
    LossTerm,
    {
        "keep": "mmcontent.losses.base_model:KeepTerm",
        "distill": "mmcontent.losses.base_model:DistillTerm",
        "setting": "mmcontent.losses.terms:SettingTerm",
    },
)


def require_terms(settings: Objective) -> None:
    """Refuse a term that cannot be imported, before any work is done."""
    for name in settings.named_terms():
        LOSS_TERMS.get(name)
