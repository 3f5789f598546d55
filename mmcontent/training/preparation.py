"""Setting up training: choosing the trained layers, filling the activation cache and building the loss."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch

from mmcontent.config.defaults import ModelSize
from mmcontent.config.schema import TrainingSettings
from mmcontent.config.sections.objective import Objective, Style
from mmcontent.encoders.cache import Activations
from mmcontent.encoders.encoder import Encoder
from mmcontent.encoders.loading import apply_tuning
from mmcontent.encoders.model import Model
from mmcontent.losses.instance import InstanceLoss
from mmcontent.losses.style import StyleLoss
from mmcontent.losses.terms import LossTerm, ModuleTerm, OwnLoss
from mmcontent.sampling.dataset import TrainingData
from mmcontent.sampling.indexed import IndexedData
from mmcontent.utils import distributed
from mmcontent.utils.devices import best_device, choose_precision
from mmcontent.utils.errors import UserError
from mmcontent.utils.logging import warn


def model_size(encoder: Encoder) -> ModelSize:
    layout = encoder.image.layout
    head_pools_patches = layout is not None and layout.can_drop and layout.last_stage == -1
    return ModelSize(len(encoder.image.blocks), encoder.has_text, head_pools_patches)


def cut_for_tuning(encoder: Encoder, settings: TrainingSettings) -> Model:
    """The base model of a run: `encoder` on its device, with every weight frozen that the settings do not train."""
    apply_tuning(encoder, settings)
    if settings.train.patch_dropout and encoder.image.patches is None:
        raise UserError(
            f"With tune={settings.tune}, no trained layer of this model sees patch tokens. Set train.patch_dropout=0."
        )
    device = best_device()
    precision = choose_precision(device, settings.train.precision)
    if precision == "fp16" and device.type == "cpu":
        raise UserError("Training in fp16 needs a GPU. On a CPU, set train.precision to bf16 or fp32.")
    return Model.of(encoder.to(device), settings.cache is not False, precision)


def fill_cache(base: Model, data: TrainingData, settings: TrainingSettings, also: Sequence[Any] = ()) -> None:
    """Find look-alikes, and run the frozen stages over what the steps will draw and over the images `also`."""
    if not isinstance(data, IndexedData):  # streamed samples are seen once, so they are not cached
        base.images.folder = None
        base.texts.folder = None
        return
    if not settings.train.augment:
        _fill(base.images, [one.image.item for one in data.examples if not one.is_variant], "photos", settings)
    data.find_lookalikes(base.embed_images)
    images, texts = data.drawn()
    _fill(base.images, [*also] if settings.train.augment else [*images, *also], "images", settings)
    if cut := sum(map(base.encoder.is_truncated, texts)):
        warn(f"{cut} of {len(texts)} texts ({cut / len(texts):.0%}) are too long and lose their end.")
    _fill(base.texts, texts, "texts", settings)


def _fill(activations: Activations, items: Sequence[Any], kind: str, settings: TrainingSettings) -> None:
    if settings.cache == "auto" and not all(distributed.on_all(partial(activations.fits, items))):
        warn(f"The {kind} would not fit in the cache, so each step encodes them. See MMCONTENT_CACHE.")
        activations.folder = None
    activations.fill(items, f"Encoding {kind}")


def with_python_parts(named: Mapping[str, Any], loss: OwnLoss | None, augment: object) -> dict[str, Any]:
    """The dotted settings, with the keys added that `loss=` and `augment=` imply."""
    named = dict(named) if augment is None else {**named, "train.augment": True if callable(augment) else augment}
    if loss is None:
        return named
    if given := [key for key in named if key.startswith("objective.") and key != "objective.positives"]:
        raise UserError(f"{given[0]} would have no effect on your own loss. Leave out one of the two.")
    own = loss.settings.model_dump(exclude_unset=True) if isinstance(loss, InstanceLoss) else {}
    return {f"objective.{key}": value for key, value in ({"setting": 0} | own).items()} | named


def build_loss(
    base: Model, data: TrainingData, objective: Objective, style: Style, own: OwnLoss | None
) -> InstanceLoss:
    """The loss that the recipe's sections describe, or the user's `own` in its place, on the model's device."""
    device = base.encoder.image.device
    if own is None:
        loss = InstanceLoss(base.encoder.logit_parameters(), **objective.model_dump())
    elif isinstance(own, InstanceLoss):
        loss = own
    else:
        loss = InstanceLoss(image_image=0, image_text=0)
        ids = sorted({example.image.same for example in data.examples})
        instances = torch.tensor(ids, device=device) if ids else None
        loss.add_term("custom", own if isinstance(own, LossTerm) else ModuleTerm(objective, own, instances))
    loss.style = StyleLoss(style) if style.properties else None
    for term in loss.terms.values():
        assert isinstance(term, LossTerm)
        term.prepare(base)
    return loss.to(device)
