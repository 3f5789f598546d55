"""The whole loss: three contrastive terms on the pairs that `relate` finds, and any further terms."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from mmcontent.config.documents import validate
from mmcontent.config.sections.objective import Objective
from mmcontent.losses.contrastive import AlignUniformLoss, ContrastiveLoss, DecoupledLoss, PairLoss, SigmoidLoss
from mmcontent.losses.gather import Embeddings, all_reduce_sum, gather, group_rank, group_size
from mmcontent.losses.relations import plain_views
from mmcontent.losses.style import StyleLoss
from mmcontent.losses.terms import LOSS_TERMS, LossInputs, LossTerm
from mmcontent.utils.errors import UserError

SIGMOID_THRESHOLD = 0.5  # the cosine at which a new sigmoid term starts out undecided
CLIP_THRESHOLD = 0.25  # CLIP has no bias; its matching pairs lie at cosines above this

Ids = Sequence[Hashable] | Tensor


class Loss(NamedTuple):
    """What `InstanceLoss` returns.

    Attributes:
        total: The weighted sum, to call `backward` on. Its mean over processes is the loss, as DDP expects.
        terms: Each term by name, unweighted, over all processes and without gradient.
    """

    total: Tensor
    terms: dict[str, Tensor]


class InstanceLoss(nn.Module):
    """A contrastive loss whose positives are the views of one instance, for one process or many.

    It has an image-image, an image-text and a text-text term, each in the form of InfoNCE with several positives
    (Khosla et al., 2020), of SigLIP (Zhai et al., 2023), or of alignment plus uniformity (Wang and Isola, 2020).

    Args:
        model_logits: A pretrained model's `logit_scale` and `logit_bias`, from which
            `image_text_temperature="model"` starts.
        **settings: Any of a recipe's `objective.*` keys.
    """

    def __init__(self, model_logits: Mapping[str, Tensor] | None = None, **settings: Any) -> None:
        super().__init__()
        self.settings = validate(Objective, settings, "InstanceLoss: ")
        self.style: StyleLoss | None = None  # if set, embeddings hold the style spaces too
        self.image_image = self._fixed_loss(self.settings.temperature)
        self.text_text = self._fixed_loss(self.settings.temperature)
        self.image_text = self._image_text_loss(model_logits)
        self.terms = nn.ModuleDict()
        self.weights = {name: getattr(self.settings, name) for name in ("image_image", "image_text", "text_text")}
        for name, weight in self.settings.named_terms().items():
            self.add_term(name, LOSS_TERMS.get(name)(self.settings), weight)

    def add_term(self, name: str, term: LossTerm, weight: float = 1.0) -> None:
        """Add `weight` times `term` to the loss. Logs show it under `name`, less any module path."""
        name = name.rpartition(":")[2].replace(".", "_")
        if name in self.weights:
            raise UserError(f"The loss has two terms called {name}. Drop one, or rename its class.")
        self.terms[name] = term
        self.weights[name] = weight

    @property
    def needs_base(self) -> bool:
        """Whether a term reads the base model's embeddings."""
        return any(term.needs_base for term in self.terms.values())

    def forward(
        self,
        images: Tensor,
        instances: Ids,
        texts: Tensor | None = None,
        text_instances: Ids | None = None,
        *,
        captions: Sequence[str] | None = None,
        base_images: Tensor | None = None,
        base_texts: Tensor | None = None,
    ) -> Loss:
        """The loss of a batch of embeddings, which need not be normalised.

        Args:
            images: Image embeddings, [images, width].
            instances: The instance of each image: any hashable values, or a tensor.
            texts: Text embeddings, [texts, width].
            text_instances: The instance of each text. By default texts belong to the images, in order.
            captions: The texts as written, so that equal ones are not pushed apart.
            base_images: The base model's embeddings of the images, for the keep term.
            base_texts: The same for the texts.
        """
        self._require_plain_settings(has_base=base_images is not None or base_texts is not None)
        if texts is None:
            texts = images[:0]
            text_instances = []
        image_owners = _as_list(instances)
        text_owners = image_owners if text_instances is None else _as_list(text_instances)
        if len(images) != len(image_owners) or len(texts) != len(text_owners) or len(captions or texts) != len(texts):
            raise UserError(
                f"InstanceLoss got {len(images)} images and {len(texts)} texts, but instances for "
                f"{len(image_owners)} and {len(text_owners)}. Give one instance, and one caption if any, for each."
            )
        of_images, of_texts = plain_views(image_owners, text_owners, captions, group_rank())
        image_views = Embeddings.of(normalize(images.float(), dim=1), of_images, are_texts=False)
        text_views = Embeddings.of(normalize(texts.float(), dim=1), of_texts, are_texts=True)
        return self.score(image_views, text_views, base_images, base_texts)

    def score(
        self, images: Embeddings, texts: Embeddings, base_images: Tensor | None = None, base_texts: Tensor | None = None
    ) -> Loss:
        """The loss of unit embeddings with all their ids, as the trainer has them. `LossInputs` describes the rest."""
        if self.settings.freeze_class_names:
            is_class_name = texts.identities.is_class_name.bool()[:, None]
            texts = Embeddings(texts.embeddings.detach().where(is_class_name, texts.embeddings), texts.identities)
        values = {}
        weights = dict(self.weights)
        with torch.autocast(images.embeddings.device.type, enabled=False):
            views = [images, texts, *gather(images, texts)]
            if self.style:
                values["style"] = self.style(*views) * group_size()
                weights["style"] = self.style.settings.weight
                views = [Embeddings(self.content(embeddings), identities) for embeddings, identities in views]
            images, texts, all_images, all_texts = views
            inputs = LossInputs(images, texts, all_images, all_texts, base_images, base_texts)
            values |= {name: part * group_size() for name, part in self._contrastive_parts(inputs).items()}
            values |= {name: term(inputs) for name, term in self.terms.items()}
        total = torch.stack([weights[name] * value for name, value in values.items()]).sum()
        means = all_reduce_sum(torch.stack(list(values.values()))) / group_size()
        return Loss(total, dict(zip(values, means, strict=True)))

    def content(self, embeddings: Tensor) -> Tensor:
        """The embeddings without their style spaces."""
        return self.style.content(embeddings) if self.style else embeddings

    def model_logits(self) -> dict[str, Tensor]:
        """The trained logit scale and bias, if training started from the model's own."""
        if self.settings.image_text_temperature != "model":
            return {}
        return {name: value.detach() for name, value in self.image_text.named_parameters()}

    def _contrastive_parts(self, inputs: LossInputs) -> dict[str, Tensor]:
        parts = {}
        if self.weights["image_image"]:
            parts["image_image"] = self.image_image(inputs.images, inputs.all_images)
        if self.weights["image_text"]:
            parts["image_text"] = self.image_text(inputs.images, inputs.all_texts)
            if self.settings.form == "softmax":
                parts["image_text"] = (parts["image_text"] + self.image_text(inputs.texts, inputs.all_images)) / 2
        if self.weights["text_text"]:
            parts["text_text"] = self.text_text(inputs.texts, inputs.all_texts)
        return parts

    def _fixed_loss(self, temperature: float, softmax: type[PairLoss] = ContrastiveLoss) -> PairLoss:
        forms: dict[str, Any] = {"softmax": softmax, "sigmoid": SigmoidLoss, "align_uniform": AlignUniformLoss}
        return forms[self.settings.form](-math.log(temperature), -SIGMOID_THRESHOLD / temperature)

    def _image_text_loss(self, model_logits: Mapping[str, Tensor] | None) -> PairLoss:
        # A uniform target on an instance's views would undo the order that the setting term gives them.
        softmax = DecoupledLoss if self.settings.setting else ContrastiveLoss
        if self.settings.image_text_temperature != "model":
            return self._fixed_loss(self.settings.image_text_temperature, softmax)
        if self.settings.form == "align_uniform":
            raise UserError("The form align_uniform has no temperature to learn. Unset image_text_temperature.")
        if not model_logits:
            raise UserError("image_text_temperature='model' has no model. Pass model_logits, or a number.")
        log_scale = model_logits["logit_scale"].item()
        bias = -CLIP_THRESHOLD * math.exp(log_scale)
        if "logit_bias" in model_logits:
            bias = model_logits["logit_bias"].item()
        form = SigmoidLoss if self.settings.form == "sigmoid" else softmax
        return form(log_scale, bias, learned=True)

    def _require_plain_settings(self, has_base: bool) -> None:
        """Refuse the settings that need more than embeddings and ids, since they would do nothing."""
        if self.settings.positives != "instance":
            raise UserError(
                f"InstanceLoss cannot know each view's {self.settings.positives}. "
                "Leave positives unset, and pass the ids that should be positives as the instances."
            )
        for key in ("setting", "distill"):
            if getattr(self.settings, key):
                raise UserError(f"InstanceLoss: {key} needs the trainer. Unset it, or pass this loss to Trainer.")
        if self.needs_base and not has_base:
            raise UserError("InstanceLoss has a keep term but no base embeddings. Pass base_images, or set keep=0.")


def _as_list(ids: Ids) -> list[Hashable]:
    return ids.tolist() if hasattr(ids, "tolist") else list(ids)
