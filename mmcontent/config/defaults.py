"""Defaults that depend on the data and the model. A run stores their values."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeVar

from mmcontent.config.schema import TrainingSettings
from mmcontent.config.sections.training import Train
from mmcontent.utils.errors import UserError

S = TypeVar("S", bound=TrainingSettings)

IMAGE_ONLY_BLOCKS = 2  # that `tune=auto` trains in a model with no text tower, whose head is only a norm
DEFAULT_LR = {"head": 5e-4, "clap": 5e-4, "lora": 2e-4, "last": 3e-5, "full": 1e-5}
OTHER_LR = 1e-4  # for a user's own tuning mode
STREAM_ALPHA = 0.5
HEAD_PATCH_DROPOUT = 0.5
SETTING_WEIGHT = 0.2
DEFAULT_EPOCHS = 10
MIN_EPOCHS = 2
FULL_EPOCHS_UP_TO = 20_000  # images; beyond that, epochs fall with the square root of the size


class DataSize(NamedTuple):
    """The properties of indexed data on which defaults depend."""

    instances: int
    images: int  # real ones and variants
    several_photos: float  # the share of the instances that have more than one real image

    @classmethod
    def of(cls, records: Iterable[Any], further_variants: int = 0) -> "DataSize":
        """The size of these records, once `further_variants` have been made."""
        pictures = {(record.picture, record.instance): record for record in records if not record.unknown}.values()
        photos = Counter(record.instance for record in pictures if record.source is None)
        several = sum(count > 1 for count in photos.values()) / max(1, len(photos))
        return cls(len({record.instance for record in pictures}), len(pictures) + further_variants, several)


class ModelSize(NamedTuple):
    """The properties of the model on which defaults depend. The default values are those of SigLIP B/16."""

    image_blocks: int = 12
    has_text: bool = True
    head_pools_patches: bool = True  # CLIP's reads one token


class Schedule(NamedTuple):
    """A learning rate, and the length of training and the interpolation that suit it."""

    lr: float
    min_steps: int = 100
    alphas: tuple[float, float] = (0.4, 0.6)  # if each instance has one real image, and if each has several

    def alpha(self, data: DataSize) -> float:
        """Several real images of an instance teach more than variants of one, so α rises with their share."""
        low, high = self.alphas
        return round(low + (high - low) * data.several_photos, 2)


# Many small steps gain as much as a few large ones and forget less. They are cheap for a head on cached activations.
CACHED_HEAD = Schedule(lr=1e-4, min_steps=500, alphas=(0.6, 1.0))


def complete(settings: S, data: DataSize | None, model: ModelSize) -> S:
    """`settings` with a value for each key that the user left unset. `data` is None for a stream."""
    settings = _with_tuning_modes(settings, model)
    schedule = _schedule(settings, data)
    train: dict[str, Any] = {
        "lr": schedule.lr,
        "patch_dropout": HEAD_PATCH_DROPOUT if settings.tune == "head" and model.head_pools_patches else 0.0,
        "interpolate": schedule.alpha(data) if data else STREAM_ALPHA,
    }
    if data and settings.train.epochs is None:
        train["steps"] = max(schedule.min_steps, _default_steps(settings.train, data))
    has_text_term = model.has_text and settings.objective.image_text > 0 and settings.objective.positives == "instance"
    objective = {"setting": SETTING_WEIGHT if has_text_term else 0.0}
    return _filled(_filled(settings, "train", train), "objective", objective)


def total_steps(train: Train, steps_per_epoch: float) -> int:
    """The length of a run, whether its settings give steps or epochs."""
    return train.steps or max(1, math.ceil((train.epochs or DEFAULT_EPOCHS) * steps_per_epoch - 1e-9))


def steps_per_epoch(train: Train, data: DataSize) -> float:
    """About how many steps draw as many images as there are."""
    instances = min(data.instances, train.batch_size // train.views)
    views = min(train.views, data.images / data.instances)
    return data.images / (instances * views)


def _with_tuning_modes(settings: S, model: ModelSize) -> S:
    """A text head fitted to a few captions reads other sentences worse, so `tune=head` leaves it frozen by default."""
    tune, tune_text, train = settings.tune, settings.tune_text, settings.train
    if tune == "auto":
        tune = "head" if model.has_text else f"last:{min(IMAGE_ONLY_BLOCKS, model.image_blocks)}"
    has_text_settings = settings.objective.text_text > 0 or train.text_lr is not None
    if tune_text is None and tune == "head" and not has_text_settings:
        tune_text = "frozen"
    if train.text_lr and (tune_text or tune) == "frozen":
        raise UserError("train.text_lr is set, but the text tower is frozen. Unset it, or set tune_text=head.")
    return settings.model_copy(update={"tune": tune, "tune_text": tune_text})


def _schedule(settings: TrainingSettings, data: DataSize | None) -> Schedule:
    train = settings.train
    has_fixed_views = data is not None and not train.augment
    if settings.tune == "head" and has_fixed_views and train.lr is None:
        return CACHED_HEAD
    mode = (settings.tune_text or "") if settings.tune == "frozen" else settings.tune
    return Schedule(DEFAULT_LR.get(mode.partition(":")[0], OTHER_LR))


def _default_steps(train: Train, data: DataSize) -> int:
    epochs = max(MIN_EPOCHS, DEFAULT_EPOCHS * min(1, math.sqrt(FULL_EPOCHS_UP_TO / data.images)))
    return math.ceil(epochs * steps_per_epoch(train, data) - 1e-9)


def _filled(settings: S, section: str, defaults: dict[str, Any]) -> S:
    given = getattr(settings, section)
    return settings.changed(section, **{key: value for key, value in defaults.items() if getattr(given, key) is None})
