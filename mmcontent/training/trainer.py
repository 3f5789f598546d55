"""The trainer for notebooks and scripts: a model and data in, a model out, with no run folder."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from torch import nn

from mmcontent.config.defaults import DataSize, complete
from mmcontent.config.schema import MAX_UNREADABLE, Recipe, TrainingSettings
from mmcontent.config.settings import build_settings, merge, named_settings
from mmcontent.encoders.lineage import TrainedRun
from mmcontent.encoders.loading import load_encoder
from mmcontent.encoders.model import Model, wrap
from mmcontent.evaluation.overlap import training_contents
from mmcontent.losses.terms import OwnLoss
from mmcontent.records.reading import read_training_data
from mmcontent.records.scan import DatasetScan
from mmcontent.sampling.building import build_indexed, counts_of, require_two_groups
from mmcontent.sampling.indexed import with_unlisted_sources
from mmcontent.sampling.negatives import background_crops
from mmcontent.training.loader import Augmentation
from mmcontent.training.loop import Callback, TrainingLoop
from mmcontent.training.preparation import cut_for_tuning, fill_cache, model_size, with_python_parts
from mmcontent.utils import distributed
from mmcontent.utils.errors import UserError


class Trainer(TrainingLoop):
    """Fine-tunes a model on data as it is. `mmcontent.train` also makes variants, evaluates, and keeps a run.

    Args:
        model: A model's name, or what `load` or `wrap` returned. It is not changed.
        data: Anything that a recipe's `data` may name, a DataFrame or a `datasets.Dataset`. For variants, give the
            manifest that `make_variants` wrote.
        settings: A `Recipe` or a mapping, with any of `tune`, `tune_text`, `seed`, `cache` and the sections `train`,
            `objective`, `style`, `lora`, `whitening` and `log`.
        loss: In place of the built-in loss: an `InstanceLoss`, a `LossTerm`, or any module or function that takes
            embeddings [batch, width] and integer labels [batch].
        augment: `train.augment`: True for a fresh random crop of each image at every step, or your own function from a
            PIL image to another in its place.
        callbacks: Hooks into the loop.

    Attributes:
        step: How many steps have been taken.
        steps: How many there are to take.
        should_stop: A callback may set it to end training.
    """

    def __init__(
        self,
        model: str | Path | Model | nn.Module,
        data: Any,
        settings: Recipe | Mapping[str, Any] | None = None,
        *,
        loss: OwnLoss | None = None,
        augment: bool | Augmentation | None = None,
        callbacks: Iterable[Callback] = (),
    ) -> None:
        recipe = _trainer_settings(with_python_parts(merge(named_settings(settings)), loss, augment))
        name = str(data) if isinstance(data, str | Path) else "The data"
        with distributed.init_distributed():
            scan = DatasetScan.of(with_unlisted_sources(read_training_data([data])))
            scan.require_usable(MAX_UNREADABLE)
            require_two_groups(name, scan.records, recipe.objective.positives)
            encoder = (load_encoder(model) if isinstance(model, str | Path) else wrap(model).encoder).merged_copy()
            recipe = complete(recipe, DataSize.of(scan.records), model_size(encoder))
            base = cut_for_tuning(encoder, recipe)
            backgrounds = background_crops(scan, [*scan.records, *(skip.record for skip in scan.skipped)])
            dataset = build_indexed(name, scan, backgrounds, None, encoder, recipe, has_own_loss=loss is not None)
            fill_cache(base, dataset, recipe)
            contents = training_contents(scan)
            self._as_ancestor = TrainedRun(name="a Trainer", trained_on=contents, counts=counts_of(scan.records))
            function = augment if callable(augment) else None
            super().__init__(base, dataset, recipe, loss=loss, augment=function, callbacks=callbacks)

    def train(self) -> Model:
        """Take all steps, and return the model, interpolated by `train.interpolate`. `export_model` saves it."""
        with distributed.init_distributed():
            model = self.base.tuned(self.fit(), self.alpha)
        model.encoder.lineage = model.lineage.model_copy(update={"runs": (*model.lineage.runs, self._as_ancestor)})
        return model


def _trainer_settings(named: Mapping[str, Any]) -> Recipe:
    recipe = build_settings(named)
    for key in named:
        if key.partition(".")[0] not in TrainingSettings.model_fields or key == "log.trackers":
            raise UserError(f"Trainer has no use for {key}. Leave it out, or call mmcontent.train for the whole job.")
    if recipe.train.interpolate == "auto":
        raise UserError("Trainer has no validation data for train.interpolate=auto. Give a number from 0 to 1.")
    return recipe
