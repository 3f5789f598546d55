"""The objective: three contrastive terms that consume `relate`'s answer, and a term that keeps the base."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, softplus

from mmcontent.errors import UserError
from mmcontent.objectives.chunks import SumOverChunks
from mmcontent.objectives.gather import Views, gather, process, processes, summed
from mmcontent.objectives.relations import Identities, plain_identities, relate
from mmcontent.recipe.documents import validate
from mmcontent.recipe.schema import Objective

PAIRS_AT_ONCE = 2**23  # bounds memory at any batch size
SIGMOID_THRESHOLD = 0.5  # the cosine at which a new sigmoid term starts out undecided


class Loss(NamedTuple):
    """`total` is this process's part: its mean over processes is the loss, which is what DDP expects."""

    total: Tensor
    terms: dict[str, Tensor]  # unweighted, over all processes, without gradient


class Contrast(nn.Module):
    """One contrastive term. Each process scores its own rows against everyone's columns."""

    def __init__(self, form: str, log_scale: float, bias: float, learned: bool) -> None:
        super().__init__()
        self.form = form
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
        positive, ignored = relate(row_ids, column_ids)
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


class AlignUniform(Contrast):
    """Wang and Isola (2020): the mean of d² over positives, plus the log of the mean of exp(-2 d²) over negatives."""

    def forward(self, rows: Views, columns: Views) -> Tensor:
        sums = self._sums(rows, columns)
        _, positives, crowding, negatives = summed(sums)
        # A logarithm does not split into a sum over processes, but this has its value and its gradient.
        crowding = torch.where(negatives > 0, crowding, 1)
        uniformity = (sums[2] - sums[2].detach()) / crowding + (crowding / negatives.clamp(min=1)).log() / processes()
        return sums[0] / positives.clamp(min=1) + uniformity

    def _score(self, rows: Tensor, row_ids: Identities, columns: Tensor, column_ids: Identities) -> Tensor:
        positive, ignored = relate(row_ids, column_ids)
        negative, distances = ~(positive | ignored), 2 - 2 * rows @ columns.T
        parts = distances * positive, positive, (-2 * distances).exp() * negative, negative
        return torch.stack([part.sum().to(distances) for part in parts])


class InstanceLoss(nn.Module):
    """The objective as a module, for one process or many. Takes any of the recipe's `objective.*` keys.

    `model_logits` holds a pretrained model's `logit_scale` and `logit_bias`, the start for
    `image_text_temperature="model"`.
    """

    def __init__(self, model_logits: Mapping[str, Tensor] | None = None, **settings: Any) -> None:
        super().__init__()
        self.settings = chosen = validate(Objective, settings, "InstanceLoss: ")
        self.image_image, self.text_text = (self._contrast(chosen.temperature) for _ in range(2))
        if chosen.image_text_temperature != "model":
            self.image_text = self._contrast(chosen.image_text_temperature)
        elif chosen.form == "align_uniform":
            raise UserError("The form align_uniform has no temperature to learn. Unset image_text_temperature.")
        elif model_logits:
            log_scale = model_logits["logit_scale"].item()
            # CLIP has no bias. Its matching pairs lie at cosines above about 0.25.
            bias = model_logits["logit_bias"].item() if "logit_bias" in model_logits else -math.exp(log_scale) / 4
            self.image_text = Contrast(chosen.form, log_scale, bias, learned=True)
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
        texts are not pushed apart. With the base model's embeddings, the keep term applies.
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
            parts = {}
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
        total = torch.stack([getattr(self.settings, name) * part for name, part in parts.items()]).sum()
        terms = summed(torch.stack(list(parts.values())))
        return Loss(total * processes(), dict(zip(parts, terms, strict=True)))

    def model_logits(self) -> dict[str, Tensor]:
        """What training made of the model's own scale and bias, if it used them."""
        if self.settings.image_text_temperature != "model":
            return {}
        return {name: value.detach() for name, value in self.image_text.named_parameters()}

    def _contrast(self, temperature: float) -> Contrast:
        form = self.settings.form
        kind = AlignUniform if form == "align_uniform" else Contrast
        return kind(form, -math.log(temperature), -SIGMOID_THRESHOLD / temperature, form == "sigmoid")
