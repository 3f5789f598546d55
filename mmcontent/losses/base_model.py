"""The terms that hold a model near the base model that it started from."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn.functional import kl_div, normalize

from mmcontent.losses.gather import group_size
from mmcontent.losses.terms import LossInputs, LossTerm
from mmcontent.utils.files import asset

if TYPE_CHECKING:
    from mmcontent.encoders.model import Model

WORDS = "data/general_words.txt"
TEMPERATURE = 0.01  # about that of pretrained CLIP and SigLIP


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
        return torch.stack(drifts).mean() * group_size()


class DistillTerm(LossTerm):
    """Self-distillation: each image should score general words as it does under the base model.

    The term is the KL divergence between the two softmaxes over the words, as in Learning without Forgetting (Li and
    Hoiem, 2016). Unlike `KeepTerm`, it leaves an embedding free to move in ways that change no word's probability.
    """

    needs_base = True
    words: Tensor  # the base model's embeddings, [words, width]

    def prepare(self, base: "Model") -> None:
        words = asset(WORDS).read_text(encoding="utf-8").splitlines()
        self.register_buffer("words", base.embed_texts([f"a photo of a {word}." for word in words]), persistent=False)

    def forward(self, inputs: LossInputs) -> Tensor:
        assert inputs.base_images is not None
        student = (inputs.images.embeddings @ self.words.T / TEMPERATURE).log_softmax(dim=1)
        teacher = (inputs.base_images @ self.words.T / TEMPERATURE).log_softmax(dim=1)
        divergence = kl_div(student, teacher, reduction="sum", log_target=True)
        return divergence / len(inputs.all_images.embeddings) * group_size()
