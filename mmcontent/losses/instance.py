"""The objective: three contrastive terms that consume `relate`'s answer, and a term that keeps the base."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from mmcontent.config.documents import validate
from mmcontent.config.sections.objective import Objective
from mmcontent.losses.contrastive import AlignUniformLoss, ContrastiveLoss
from mmcontent.losses.gather import Views, gather, process, processes, summed
from mmcontent.losses.relations import plain_identities
from mmcontent.losses.style import StyleLoss
from mmcontent.utils.errors import UserError

SIGMOID_THRESHOLD = 0.5  # the cosine at which a new sigmoid term starts out undecided


class Loss(NamedTuple):
    """`total` is this process's part: its mean over processes is the loss, which is what DDP expects."""

    total: Tensor
    terms: dict[str, Tensor]  # unweighted, over all processes, without gradient


class InstanceLoss(nn.Module):
    """The objective as a module, for one process or many. Takes any of the recipe's `objective.*` keys.

    `model_logits` holds a pretrained model's `logit_scale` and `logit_bias`, the start for
    `image_text_temperature="model"`.
    """

    def __init__(self, model_logits: Mapping[str, Tensor] | None = None, **settings: Any) -> None:
        super().__init__()
        self.settings = chosen = validate(Objective, settings, "InstanceLoss: ")
        self.style: StyleLoss | None = None  # if set, embeddings hold the style spaces too
        self.image_image, self.text_text = (self._contrast(chosen.temperature) for _ in range(2))
        if chosen.image_text_temperature != "model":
            self.image_text = self._contrast(chosen.image_text_temperature)
        elif chosen.form == "align_uniform":
            raise UserError("The form align_uniform has no temperature to learn. Unset image_text_temperature.")
        elif model_logits:
            log_scale = model_logits["logit_scale"].item()
            # CLIP has no bias. Its matching pairs lie at cosines above about 0.25.
            bias = model_logits["logit_bias"].item() if "logit_bias" in model_logits else -math.exp(log_scale) / 4
            self.image_text = ContrastiveLoss(log_scale, chosen.form, bias, learned=True)
        else:
            raise UserError("image_text_temperature='model' has no model. Pass model_logits, or a number.")

    def forward(
        self,
        images: Tensor,
        instances: Sequence[Hashable] | Tensor,
        texts: Tensor | None = None,
        text_instances: Sequence[Hashable] | Tensor | None = None,
        *,
        captions: Sequence[str] | None = None,
        base_images: Tensor | None = None,
        base_texts: Tensor | None = None,
    ) -> Loss:
        """The loss of image and text embeddings, given the instance of each.

        Texts belong to the images in order unless `text_instances` says otherwise. With `captions`, equal
        texts are not pushed apart. The keep term needs the base model's embeddings, and a `keep` weight.
        """
        if texts is None:
            texts, text_instances = images[:0], []
        owners = [
            ids.tolist() if hasattr(ids, "tolist") else list(ids)
            for ids in (instances, instances if text_instances is None else text_instances)
        ]
        if (len(images), len(texts)) != tuple(map(len, owners)) or len(captions or texts) != len(texts):
            raise UserError(
                f"InstanceLoss got {len(images)} images and {len(texts)} texts, but instances for "
                f"{len(owners[0])} and {len(owners[1])}. Give one instance, and one caption if any, for each."
            )
        image_ids, text_ids = plain_identities(owners[0], owners[1], captions, process())
        return self.score(
            Views(normalize(images.float(), dim=1), image_ids.to(images.device)),
            Views(normalize(texts.float(), dim=1), text_ids.to(images.device)),
            base_images,
            base_texts,
        )

    def score(self, images: Views, texts: Views, base_images: Tensor | None, base_texts: Tensor | None) -> Loss:
        """The loss of unit embeddings whose identities are known in full."""
        with torch.autocast(images.embeddings.device.type, enabled=False):
            all_images, all_texts = gather(images, texts)
            parts, weights = {}, self.settings.model_dump()
            if self.style:
                parts["style"], weights["style"] = (
                    self.style(images, texts, all_images, all_texts),
                    self.style.settings.weight,
                )
                images, texts, all_images, all_texts = (
                    Views(self.content(points), ids) for points, ids in (images, texts, all_images, all_texts)
                )
            if self.settings.image_image:
                parts["image_image"] = self.image_image(images, all_images)
            if self.settings.image_text:
                parts["image_text"] = self.image_text(images, all_texts)
                if self.settings.form == "softmax":
                    parts["image_text"] = (parts["image_text"] + self.image_text(texts, all_images)) / 2
            if self.settings.text_text:
                parts["text_text"] = self.text_text(texts, all_texts)
            towers = ((images, all_images, base_images), (texts, all_texts, base_texts))
            drifts = [
                (1 - (mine.embeddings * normalize(base.detach().float(), dim=1)).sum(dim=1)).sum() / count
                for mine, everyone, base in towers
                if self.settings.keep and base is not None and (count := len(everyone.embeddings))
            ]
            if drifts:
                parts["keep"] = torch.stack(drifts).mean()
        total = torch.stack([weights[name] * part for name, part in parts.items()]).sum()
        terms = summed(torch.stack(list(parts.values())))
        return Loss(total * processes(), dict(zip(parts, terms, strict=True)))

    def content(self, embeddings: Tensor) -> Tensor:
        return self.style.content(embeddings) if self.style else embeddings

    def model_logits(self) -> dict[str, Tensor]:
        """What training made of the model's own scale and bias, if it used them."""
        if self.settings.image_text_temperature != "model":
            return {}
        return {name: value.detach() for name, value in self.image_text.named_parameters()}

    def _contrast(self, temperature: float) -> ContrastiveLoss:
        form = self.settings.form
        kind = AlignUniformLoss if form == "align_uniform" else ContrastiveLoss
        return kind(-math.log(temperature), form, -SIGMOID_THRESHOLD / temperature, form == "sigmoid")
