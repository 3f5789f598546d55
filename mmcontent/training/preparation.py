"""What a trainer is made from: a model cut for tuning, a data set with its activations cached, and a loss."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn.functional import normalize

from mmcontent.config.defaults import ModelSize
from mmcontent.config.schema import TrainingSettings
from mmcontent.encoders.cache import Activations
from mmcontent.encoders.encoder import Encoder
from mmcontent.encoders.loading import apply_tuning, best_device
from mmcontent.encoders.model import Model
from mmcontent.losses.bank import BankTerm
from mmcontent.losses.custom import ModuleTerm
from mmcontent.losses.gather import Views
from mmcontent.losses.instance import InstanceLoss
from mmcontent.losses.relations import Identities
from mmcontent.losses.style import StyleLoss
from mmcontent.losses.terms import LossTerm
from mmcontent.sampling.dataset import TrainingData
from mmcontent.sampling.indexed import IndexedData
from mmcontent.sampling.views import View
from mmcontent.utils import cache, distributed
from mmcontent.utils.errors import UserError
from mmcontent.utils.hashing import stable_hash
from mmcontent.utils.logging import warn


def model_size(encoder: Encoder) -> ModelSize:
    layout = encoder.image.layout
    head_pools_patches = layout is not None and layout.can_drop and layout.last_stage == -1
    return ModelSize(len(encoder.image.blocks), encoder.has_text, head_pools_patches)


def cut_for_tuning(encoder: Encoder, settings: TrainingSettings) -> Model:
    """The base model of a run: `encoder` on its device, with all frozen that the settings do not train."""
    apply_tuning(encoder, settings)
    if settings.train.patch_dropout and encoder.image.patches is None:
        raise UserError(
            f"With tune={settings.tune}, no trained layer of this model sees patch tokens. Set train.patch_dropout=0."
        )
    return Model.of(encoder.to(best_device()), settings.cache is not False, settings.train.precision)


def will_cache(base: Model, example: Any, images: int) -> bool:
    """Whether the activations of so many images like `example` have room on the disk, for all processes."""

    def fits() -> bool:
        return base.images.folder is not None and images * base.images.row_bytes(example) < cache.room()

    return all(distributed.all_gather_object(fits))


def fill_cache(base: Model, data: TrainingData, settings: TrainingSettings, also: Sequence[Any] = ()) -> None:
    """Find look-alikes, and run the frozen stages over what the steps will draw and over the images `also`."""
    if not isinstance(data, IndexedData):  # a stream is too long to come again
        base.images.folder = None
        base.texts.folder = None
        return
    if not data.is_fresh:
        _fill(base.images, [view.image for view in data.views if not view.is_variant], "photos", settings)
    data.find_lookalikes(base.embed_images)
    images, texts = data.drawn()
    _fill(base.images, [*also] if data.is_fresh else [*images, *also], "images", settings)
    if cut := sum(map(base.encoder.is_truncated, texts)):
        warn(f"{cut} of {len(texts)} texts ({cut / len(texts):.0%}) are too long and lose their end.")
    _fill(base.texts, texts, "texts", settings)


def _fill(activations: Activations, items: Sequence[Any], kind: str, settings: TrainingSettings) -> None:
    if settings.cache == "auto" and not all(distributed.all_gather_object(partial(activations.fits, items))):
        warn(f"The {kind} would not fit in the cache, so each step encodes them. See MMCONTENT_CACHE.")
        activations.folder = None
    activations.fill(items, f"Encoding {kind}")


def with_own_loss(named: Mapping[str, Any], loss: nn.Module | None) -> dict[str, Any]:
    """Dotted settings whose `objective` describes a user's loss, so that the data set and the stored recipe suit it."""
    if loss is None:
        return dict(named)
    if given := [key for key in named if key.startswith("objective.") and key != "objective.positives"]:
        raise UserError(f"{given[0]} would have no effect on your own loss. Leave out one of the two.")
    own = loss.settings.model_dump(exclude_unset=True) if isinstance(loss, InstanceLoss) else {}
    return {f"objective.{key}": value for key, value in ({"bank": 0, "setting": 0} | own).items()} | dict(named)


def build_loss(base: Model, views: Sequence[View], settings: TrainingSettings, own: nn.Module | None) -> InstanceLoss:
    """The loss that the settings describe, or the user's `own` in its place."""
    if own is None:
        loss = InstanceLoss(base.encoder.logit_parameters(), **settings.objective.model_dump())
    elif isinstance(own, InstanceLoss):
        loss = own
    else:
        loss = InstanceLoss(image_image=0, image_text=0)
        ids = torch.tensor(sorted({view.identity.same for view in views}), device=best_device()) if views else None
        loss.add_term("custom", own if isinstance(own, LossTerm) else ModuleTerm(settings.objective, own, ids))
    if loss.settings.bank and "bank" not in loss.terms:
        loss.add_term("bank", BankTerm(loss.settings, _bank_start(base, views)), loss.settings.bank)
    loss.style = StyleLoss(settings.style) if settings.style.properties else None
    return loss.to(best_device())


def _bank_start(base: Model, views: Sequence[View]) -> Views:
    """The mean base embedding of each instance's real images, or of its variants if it has none."""
    if not views:
        raise UserError("objective.bank needs to know every instance, and a stream does not. Set it to 0.")
    with_real = {view.identity.same for view in views if not view.is_variant}
    chosen = [view for view in views if not view.is_variant or view.identity.same not in with_real]
    by_id = dict(sorted((view.identity.same, view.identity) for view in chosen))
    row_of = {same: row for row, same in enumerate(by_id)}
    embeddings = base.embed_images([view.image for view in chosen])
    sums = torch.zeros(len(by_id), embeddings.shape[1])
    sums.index_add_(0, torch.tensor([row_of[view.identity.same] for view in chosen]), embeddings)
    identities = [identity._replace(view=stable_hash("bank", same)) for same, identity in by_id.items()]
    return Views(normalize(sums, dim=1), Identities.of(identities, are_texts=False).to(best_device()))
