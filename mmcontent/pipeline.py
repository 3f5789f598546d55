"""The whole job: variants, training, evaluation, and the report."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor

from mmcontent.config.defaults import ModelSize, complete
from mmcontent.config.resolve import resolve_recipe
from mmcontent.config.run import Run
from mmcontent.config.schema import Recipe
from mmcontent.config.settings import merge, read_settings
from mmcontent.encoders.cache import Item
from mmcontent.encoders.loading import load_base, trained_weights
from mmcontent.encoders.model import Model
from mmcontent.evaluation.identity import IdentityTask
from mmcontent.evaluation.report.comparison import Comparison
from mmcontent.evaluation.report.writing import write_report
from mmcontent.evaluation.sweep import COARSE, FINE, best_alpha, sweep
from mmcontent.evaluation.validation import Validation
from mmcontent.records.shards import streamed
from mmcontent.records.spec import anchored
from mmcontent.sampling.indexed import IndexedData
from mmcontent.sampling.streamed import StreamedData
from mmcontent.training.metrics_logger import require_trackers
from mmcontent.utils import distributed
from mmcontent.utils.errors import UserError
from mmcontent.utils.files import write_json
from mmcontent.utils.hashing import digest
from mmcontent.utils.logging import info, warn
from mmcontent.variants.planning import vocabulary_of

MAX_EMBEDDED = 200_000  # images whose base embeddings each process keeps in memory


def train(recipe: str | Path | Mapping[str, Any] | None = None, /, **settings: Any) -> dict[str, Any]:
    """Run or resume a recipe, given as a YAML file or a mapping. Keywords override it.

    Keys may be dotted or nested: `train={"steps": 50}`. Returns what the run's `results.json` holds.
    """
    named = read_settings(Path(recipe)) if isinstance(recipe, str | Path) else recipe or {}
    return run_recipe(resolve_recipe(merge(named, settings), anchored))


def run_recipe(recipe: Recipe) -> dict[str, Any]:
    run = Run.of(recipe)
    with distributed.init_distributed():
        require_trackers(recipe)
        vocabulary = digest(vocabulary_of(recipe.variants).model_dump())
        data, validation = _open_data(recipe), Validation.read(recipe)
        if recipe.train.interpolate == "auto":
            validation.require_real_queries()
        if run.folder.exists() and not run.exists() and any(run.folder.glob("[!.]*")):
            raise UserError(f"output={run.folder} exists and is not a run. Choose a new or empty folder.")
        run.require_same("data", data.fingerprint(), data.name)
        run.require_same("vocabulary", vocabulary, recipe.variants.vocabulary or "the built-in one")
        if recipe.train.interpolate is None:
            recipe = recipe.changed("train", interpolate=data.usual_alpha())
        recipe = complete(recipe, None, ModelSize())
        with run.held():
            data.make_views(run.folder / "variants")
            if validation.identity is None:
                held_out = data.held_out(run.folder / "held_out")
                validation.identity = IdentityTask.of(*held_out) if held_out else None
                validation.synthetic = True
            facts = {"data": data.fingerprint(), "vocabulary": vocabulary, "counts": data.counts}
            base = _train(recipe, data, validation, facts)
            return _report(recipe, base, validation)


def _open_data(recipe: Recipe) -> IndexedData | StreamedData:
    if sources := streamed(recipe.data, recipe.stream):
        return StreamedData(recipe, sources)
    generates = any(name.startswith("words:") for name in recipe.data)  # the only kind that reading writes
    with Run.of(recipe).held() if generates else nullcontext():
        return IndexedData(recipe)


def _train(recipe: Recipe, data: IndexedData | StreamedData, validation: Validation, facts: dict[str, Any]) -> Model:
    """Bring the run to its last step, and return the base model."""
    from mmcontent.training.trainer import Trainer, make_accelerator

    run, accelerator = Run.of(recipe), make_accelerator(recipe)
    info(f"Loading {recipe.model}")
    encoder, fingerprint = load_base(recipe, run)
    base = Model.of(encoder.to(accelerator.device), recipe.cache is not False, recipe.train.precision)
    is_finished = run.weights_file.exists()
    distributed.on_main(lambda: run.record(recipe, model=fingerprint, **facts))
    if is_finished:
        info(f"{run.folder} is already trained.")
        return base

    if isinstance(data, IndexedData):
        distributed.on_main(partial(write_json, run.folder / "trained_on.json", data.contents()))
    texts = data.texts()
    if truncated := sum(map(encoder.is_truncated, texts)):
        warn(f"{truncated} of {len(texts)} texts ({truncated / len(texts):.0%}) are too long and lose their end.")
    _fill_cache(base, recipe, [*([] if recipe.train.augment else data.images()), *validation.images()], texts)
    sampler, steps = data.sampler(base)
    trainer = Trainer(accelerator, base, recipe, steps)
    if not recipe.train.augment and len(data.images()) <= min(MAX_EMBEDDED, steps * (recipe.train.batch_size or 192)):
        trainer.gradients.embed_base(data.images(), texts)

    def validate(weights: dict[str, Tensor]) -> dict[str, float]:
        if not (validation.identity or validation.zeroshot):
            return {}
        return validation.figures(base.tuned(weights, _alpha(recipe)) if weights else base)

    trainer.train(sampler, validate)
    accelerator.free_memory()
    return base


def _fill_cache(base: Model, recipe: Recipe, images: Sequence[Item], texts: Sequence[str]) -> None:
    for activations, items, kind in ((base.images, images, "images"), (base.texts, texts, "texts")):
        if recipe.cache == "auto" and not all(distributed.all_gather_object(partial(activations.fits, items))):
            warn(f"The {kind} would not fit in the cache, so each step encodes them. See MMCONTENT_CACHE.")
            activations.folder = None
        activations.fill(items, f"Encoding {kind}")


def _report(recipe: Recipe, base: Model, validation: Validation) -> dict[str, Any]:
    run = Run.of(recipe)
    weights, alpha, points = trained_weights(run), _alpha(recipe), []
    is_auto = recipe.train.interpolate == "auto"
    if is_auto or (recipe.trains_no_block and base.images.folder):  # where it costs next to nothing
        tasks: Any = [[task] if task else [] for task in (validation.identity, validation.zeroshot)]
        points = sweep(partial(base.tuned, weights), FINE if is_auto else [*COARSE, alpha], *tasks)
    if is_auto:
        alpha = best_alpha(points)
        distributed.on_main(lambda: write_json(run.facts_file, run.facts() | {"interpolate": alpha}))
    before, after = base.remembering(), base.tuned(weights, alpha).remembering()
    results = validation.compare(before, after, run.folder / "searches.png") | {"interpolate": alpha}
    comparison = Comparison(run.folder.resolve().name, validation.test_sets(), validation.notes(is_auto), log=run.log())
    comparison.add("before", before)
    comparison.add("after", after, origin=None if validation.synthetic else run.folder)
    comparison.sweeps += [{"model": "", "alpha": alpha, "points": points}] if points else []
    distributed.on_main(lambda: write_json(run.folder / "results.json", results))
    distributed.on_main(lambda: write_report(run.folder, comparison))
    if recipe.export:
        from mmcontent.export.api import Options, write_export

        encoder = after.encoder.cpu()
        distributed.on_main(
            lambda: write_export(encoder, recipe.output, run.folder / "export", Options(encoder.library))
        )
    return results


def _alpha(recipe: Recipe) -> float:
    """Until `auto` has chosen, scores are taken half-way."""
    return recipe.train.interpolate if isinstance(recipe.train.interpolate, float) else 0.5
