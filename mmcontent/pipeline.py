"""The training job in five stages: read the data, make variants, build the data set, train, and evaluate."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor

from mmcontent.config.defaults import DataSize, complete
from mmcontent.config.run import Run
from mmcontent.config.schema import Recipe, TrainingSettings
from mmcontent.encoders.encoder import Encoder
from mmcontent.encoders.loading import start_run, trained_weights
from mmcontent.encoders.model import Model
from mmcontent.encoders.tuning import require_modes
from mmcontent.estimate import estimate_run
from mmcontent.evaluation.overlap import training_contents
from mmcontent.evaluation.report.run import report_run
from mmcontent.evaluation.splits import split_records
from mmcontent.evaluation.validation import Validation
from mmcontent.losses.terms import OwnLoss, require_terms
from mmcontent.records.lazy import Crop
from mmcontent.records.reading import read_training_data
from mmcontent.records.scan import DatasetScan
from mmcontent.records.shards import Shards, streamed
from mmcontent.records.spec import input_paths
from mmcontent.sampling.building import (
    build_indexed,
    build_streamed,
    counts_of,
    require_same_objects,
    require_two_groups,
)
from mmcontent.sampling.dataset import TrainingData
from mmcontent.sampling.indexed import with_unlisted_sources
from mmcontent.sampling.negatives import background_crops
from mmcontent.training.callbacks import MetricsLogger, Validate, require_trackers
from mmcontent.training.checkpoints import save_tensors
from mmcontent.training.loader import Augmentation
from mmcontent.training.loop import Callback, TrainingLoop
from mmcontent.training.preparation import cut_for_tuning, fill_cache, model_size
from mmcontent.utils import distributed
from mmcontent.utils.errors import UserError
from mmcontent.utils.files import write_json
from mmcontent.utils.hashing import digest
from mmcontent.utils.logging import info
from mmcontent.variants.generation import VariantSet, generate_objects, generate_variants
from mmcontent.variants.planning import check_settings, engine_modes, resolve_views, variant_counts
from mmcontent.variants.settings import VariantSettings
from mmcontent.variants.streams import StreamedVariants, generate_streamed_variants


@dataclass(frozen=True)
class Parts:
    """The objects that a caller in Python may add to a recipe. `mmcontent.train` describes them."""

    encoder: Encoder | None = None
    loss: OwnLoss | None = None
    augment: Augmentation | None = None
    callbacks: Sequence[Callback] = ()

    def names(self) -> dict[str, str]:
        """The names of the parts that shape the weights. A run cannot store the parts, so it checks these."""
        parts = {"loss": self.loss, "augment": self.augment}
        return {key: getattr(one, "__name__", type(one).__name__) for key, one in parts.items() if one is not None}


class Data(NamedTuple):
    """The training data: scanned records and their background crops, or shards to stream."""

    name: str
    fingerprint: str
    scan: DatasetScan | None
    shards: Sequence[Shards] = ()
    backgrounds: Sequence[Crop] = ()


def run_recipe(recipe: Recipe, parts: Parts | None = None, overwrite: bool = False) -> dict[str, Any]:
    """Run or resume a resolved recipe, on all processes. Returns what the run's `results.json` holds."""
    parts = parts or Parts()
    run = Run.of(recipe)
    scored = recipe.validation
    inputs = input_paths(*recipe.data, scored.queries, scored.gallery, scored.zeroshot)
    with distributed.init_distributed(), run.held(inputs, overwrite):
        require_trackers(recipe.log)
        require_modes(recipe.tune, recipe.tune_text)
        require_terms(recipe.objective)
        data, validation = read_data(recipe, overwrite)
        recipe, base = start(recipe, data, parts)
        is_trained = run.weights_file.exists()
        if validation.needs_variants or not is_trained:
            variants = add_variants(data, recipe, validation, run, overwrite)
        if validation.needs_variants and isinstance(variants, VariantSet):
            sources = [record for record in variants.records if record.source is None and not record.unknown]
            validation = validation.with_variants(variants.held_out, sources)
        if is_trained:
            info(f"{run.folder} is already trained.")
            weights = trained_weights(run)
        else:
            dataset = build_dataset(data, variants, recipe, base.encoder, parts, run)
            weights = train_model(base, dataset, validation, recipe, parts, run)
        results = evaluate_model(base, weights, validation, recipe, run, overwrite)
        if recipe.export:
            from mmcontent.export.api import export_run  # imported late, because it loads transformers

            distributed.on_main(lambda: export_run(run, base.tuned(weights, results["interpolate"]).encoder.cpu()))
    return results


def read_data(recipe: Recipe, overwrite: bool) -> tuple[Data, Validation]:
    """Stage 1: read and check the data, so that its errors are reported before a model loads."""
    name = ", ".join(recipe.data)
    settings = VariantSettings.of(recipe)
    check_settings(settings, recipe.data)
    require_same_objects(engine_modes(settings), recipe.objective.positives)
    if shards := streamed(recipe.data, recipe.stream):
        _require_streamable(recipe, name)
        data = Data(name, digest("streamed", [source.fingerprint for source in shards]), None, shards)
        validation = Validation.read(recipe.validation)
    else:
        names = generate_objects(recipe.data, settings, Run.of(recipe).folder, overwrite)
        records = read_training_data(names, recipe.folders)
        records = with_unlisted_sources(records)
        split = split_records(records, recipe.validation)
        scan = DatasetScan.of(split.train)
        scan.require_usable(recipe.max_unreadable)
        if not (recipe.objective.positives == "caption" and recipe.captions.captioner):
            require_two_groups(name, scan.records, recipe.objective.positives)
        data = Data(name, scan.fingerprint(), scan, backgrounds=background_crops(scan, records))
        validation = Validation.read(recipe.validation, split)
    if recipe.train.interpolate == "auto":
        validation.require_real_queries()
    return data, validation


def start(named: Recipe, data: Data, parts: Parts) -> tuple[Recipe, Model]:
    """Load the base model, fill in the defaults, and store the recipe. No later stage changes a setting."""
    run = Run.of(named)
    vocabulary = VariantSettings.of(named).vocabulary.fingerprint()
    run.require_same("data", data.fingerprint, data.name)
    run.require_same("vocabulary", vocabulary, named.variants.vocabulary or "the built-in one")
    run.require_same_parts(parts.names())
    info(f"Loading {named.model}")
    encoder, fingerprint = start_run(named.model, run, parts.encoder)
    recipe = named
    size = None
    if data.scan:
        recipe = recipe.model_copy(update={"variants": resolve_views(data.scan.records, recipe.variants)})
        size = DataSize.of(data.scan.records, sum(variant_counts(data.scan.records, recipe.variants).values()))
    recipe = complete(recipe, size, model_size(encoder))
    base = cut_for_tuning(encoder, recipe)
    facts = {"data": data.fingerprint, "vocabulary": vocabulary, "model": fingerprint, "parts": parts.names()}
    distributed.on_main(partial(run.record, named, recipe, facts))
    if data.scan and not run.has_weights():
        info(str(estimate_run(data.scan.records, recipe, base)))
    return recipe, base


def add_variants(
    data: Data, recipe: Recipe, validation: Validation, run: Run, overwrite: bool
) -> VariantSet | StreamedVariants:
    """Stage 2: make the variants, and held-out ones if there is no validation data."""
    settings = VariantSettings.of(recipe)
    folder = run.folder / "variants"
    if data.scan is None:
        return generate_streamed_variants(data.shards, settings, folder, overwrite=overwrite)
    return generate_variants(
        data.scan,
        settings,
        folder,
        held_out_folder=run.folder / "held_out" if validation.needs_variants else None,
        overwrite=overwrite,
    )


def build_dataset(
    data: Data,
    variants: VariantSet | StreamedVariants,
    settings: TrainingSettings,
    encoder: Encoder,
    parts: Parts,
    run: Run,
) -> TrainingData:
    """Stage 3: build the data set, and record its contents for the model card and for overlap checks."""
    if isinstance(variants, StreamedVariants):
        return build_streamed(data.name, variants, encoder, settings)
    assert data.scan is not None
    distributed.on_main(partial(run.add_facts, counts=counts_of(variants.records + variants.variants)))
    distributed.on_main(partial(write_json, run.folder / "trained_on.json", training_contents(data.scan)))
    return build_indexed(data.name, data.scan, data.backgrounds, variants, encoder, settings, parts.loss is not None)


def train_model(
    base: Model, dataset: TrainingData, validation: Validation, settings: Recipe, parts: Parts, run: Run
) -> dict[str, Tensor]:
    """Stage 4: train, and save and return the trained weights."""
    fill_cache(base, dataset, settings, also=validation.images())
    callbacks = [MetricsLogger(run), Validate(validation.metrics, settings.validation.every), *parts.callbacks]
    loop = TrainingLoop(base, dataset, settings, loss=parts.loss, augment=parts.augment, callbacks=callbacks, run=run)
    weights = loop.fit()
    distributed.on_main(partial(save_tensors, run.weights_file, weights))
    return weights


def evaluate_model(
    base: Model,
    weights: dict[str, Tensor],
    validation: Validation,
    settings: TrainingSettings,
    run: Run,
    overwrite: bool,
) -> dict[str, Any]:
    """Stage 5: score the base and the tuned model, and write the report."""
    assert settings.train.interpolate is not None
    with run.reporting(overwrite):
        return report_run(run, base, weights, validation, alpha=settings.train.interpolate)


def _require_streamable(recipe: Recipe, name: str) -> None:
    if recipe.train.steps is None:
        raise UserError(f"{name} is streamed, so its length is unknown. Set train.steps, or stream=false.")
    if recipe.cache is True:
        raise UserError(f"{name} is streamed, with no cache. Set cache=auto, or stream=false.")
    if recipe.validation.holdout:
        raise UserError(f"{name} is streamed, so none of it can be held out. Set validation.queries, or stream=false.")
