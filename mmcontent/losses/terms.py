"""The interface of a loss term, and the terms that recipes can name."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from torch import Tensor, nn

from mmcontent.config.sections.objective import Objective
from mmcontent.losses.gather import Views
from mmcontent.utils.registry import Registry


class LossInputs(NamedTuple):
    """One step's unit embeddings, with their identities.

    Attributes:
        images: This process's images.
        texts: This process's texts.
        all_images: The images of all processes. Gradients flow back to each.
        all_texts: The texts of all processes.
        base_images: The base model's embeddings of `images`, if a term asks for them.
        base_texts: The same for `texts`.
    """

    images: Views
    texts: Views
    all_images: Views
    all_texts: Views
    base_images: Tensor | None = None
    base_texts: Tensor | None = None


class LossTerm(nn.Module, ABC):
    """One summand of the loss. Its parameters train, and checkpoints hold them and its buffers.

    Args:
        settings: The recipe's `objective` section.
    """

    needs_base = False
    """Whether `forward` reads the base model's embeddings, which cost a pass through it."""

    def __init__(self, settings: Objective) -> None:
        super().__init__()
        self.settings = settings

    @abstractmethod
    def forward(self, inputs: LossInputs) -> Tensor:
        """A scalar, whose mean over all processes is the term.

        Computing the whole term from `all_images` and `all_texts` on every process is therefore right.
        """


LOSS_TERMS: Registry[LossTerm] = Registry(
    "loss term",
    LossTerm,
    {
        "keep": "mmcontent.losses.keep:KeepTerm",
        "setting": "mmcontent.losses.setting:SettingTerm",
    },
)
