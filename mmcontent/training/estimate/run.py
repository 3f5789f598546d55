"""The time, disk and memory that a run will need. `estimate_default_run` loads neither a model nor torch."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from mmcontent.config.defaults import DataSize, ModelSize, complete, steps_per_epoch, total_steps
from mmcontent.config.schema import Recipe
from mmcontent.records.record import Record
from mmcontent.records.scan import DatasetScan
from mmcontent.training.estimate.costs import Estimate, Rates, TowerRates, Workload, distinct_draws, predict
from mmcontent.training.estimate.timing import cpu_flops, host_speed
from mmcontent.utils import cache, distributed
from mmcontent.utils.hashing import digest
from mmcontent.variants.engines.registry import ENGINES
from mmcontent.variants.planning import (
    MAX_HELD_OUT,
    VariantPlan,
    choose_storage,
    default_views,
    held_out_each,
    plan_variants,
)
from mmcontent.variants.settings import VariantSettings

if TYPE_CHECKING:
    from mmcontent.encoders.model import Model

SCORINGS = 4  # of the validation data: at the first and the last step, and of both models for the report
SWEEP_POINTS = {"cheap": 7, "auto": 11}
DRIFT_IMAGES = 32
DRIFT_TEXTS = 128
WHITENED_IMAGES = 4096
GATE_RETRIES = 1.05  # attempts for each variant that the gate judges
SAMPLED_IMAGES = 4

# SigLIP B/16 with its heads trained, in matrix-product FLOPs that take as long.
IMAGE_FLOPS = TowerRates(frozen=42e9, forward=0.03e9, train=0.12e9, row_bytes=196 * 768 * 2)
TEXT_FLOPS = TowerRates(frozen=13e9, forward=0.002e9, train=0.005e9, row_bytes=768 * 2)
GATE_FLOPS = 3.5e9
TRAINED_BYTES = 31_000_000
# The compose engine at its default size, in seconds where `host_speed` is 1.
LOAD_SECONDS = 0.004
LOOK_SECONDS = 0.015
PAINT_SECONDS = 0.03
VARIANT_BYTES = 30_000
GATED_SHARE = 0.5


class Progress(NamedTuple):
    """What is there before a run starts.

    Attributes:
        new_sources: Source images that are not in the cache.
        new_validation: The same for validation images.
        has_variants: Whether an earlier run made the variants.
        has_activations: Whether it also left their activations in the cache.
        steps: Steps already taken.
    """

    new_sources: int
    new_validation: int = 0
    has_variants: bool = False
    has_activations: bool = False
    steps: int = 0


def estimate_run(
    recipe: Recipe,
    base: "Model",
    scan: DatasetScan | None,
    validation_images: Sequence[Any] = (),
    steps_done: int = 0,
    is_fresh: bool = False,
) -> Estimate:
    """Count the work that remains, time a little of each kind, and predict. All processes must call it.

    Args:
        recipe: With its defaults filled in.
        base: The model, cut for tuning. Neither it nor any random generator is changed.
        scan: The data before variants are made, or None for a stream.
        validation_images: The real images that the run is scored on.
        steps_done: Those of a run that resumes.
        is_fresh: Whether images are augmented at every step, apart from `train.augment`.
    """
    from mmcontent.training.estimate.rates import Painting, measure_painting, measure_rates, spread
    from mmcontent.training.memory import micro_batch

    settings = VariantSettings.of(recipe)
    sources = list(dict.fromkeys(record.image for record in scan.records)) if scan else []
    plan = plan_variants(scan, settings) if scan else _stream_plan(recipe)
    listed = len(sources) - plan.images  # variants that the data already holds
    painting = measure_painting(scan, settings, plan.variants) if scan else Painting()
    images = [*spread(sources, SAMPLED_IMAGES), *painting.images]
    rates = measure_rates(recipe, base, images, painting, micro_batch(recipe, base.encoder, base))

    views = len(sources) + plan.variants
    has_room = recipe.cache is True or views * rates.image.row_bytes < cache.room()
    is_cached = bool(scan and base.images.folder and has_room and not (is_fresh or recipe.train.augment))
    progress = _progress(recipe, base, scan, sources, validation_images, is_cached)._replace(steps=steps_done)
    plan = plan._replace(images=plan.images + max(0, listed), texts=plan.texts if base.has_text else 0)
    work = count_work(recipe, plan, progress, len(validation_images), is_cached, painting.gated_share)
    if scan is None:  # each step tokenizes and encodes its own texts
        rates = replace(rates, text=replace(rates.text, train=rates.text.train + rates.text.frozen + rates.text.load))
        work = replace(work, sources=0, text_share=float(base.has_text))
    return replace(predict(work, rates), omitted=_omitted(recipe, settings, is_streamed=scan is None))


def estimate_default_run(records: Sequence[Record]) -> dict[str, float]:
    """Of a first run on these records with the default settings, on this machine's CPU, without automatic masks."""
    views = Counter(instance for _, instance in {(str(record.image), record.instance) for record in records})
    if not views:
        return {"variants": 0, "disk_gb": 0.0, "cpu_minutes": 0.0}
    defaults = Recipe()
    enough = defaults.variants.enough_views or default_views(len(views))
    variants = sum(count * math.ceil(max(0, enough - count) / count) for count in views.values())
    captions = len({record.caption for record in records if record.caption})
    held_out = min(views.total(), MAX_HELD_OUT)
    plan = VariantPlan(
        images=views.total(),
        instances=len(views),
        variants=variants,
        held_out=held_out * held_out_each(held_out),
        masks=0,
        texts=captions * (1 + defaults.variants.prompts) + (variants if captions else 0),
        storage="files",
    )
    several = sum(count > 1 for count in views.values()) / len(views)
    recipe = complete(defaults, DataSize(len(views), plan.images + variants, several), ModelSize())
    is_cached = (plan.images + variants) * IMAGE_FLOPS.row_bytes < cache.room()
    work = count_work(recipe, plan, Progress(plan.images), 0, is_cached, GATED_SHARE)
    estimate = predict(work, _default_rates())
    return {
        "variants": variants,
        "disk_gb": round(estimate.disk_bytes / 1e9, 2),
        "cpu_minutes": round(estimate.seconds / 60, 1),
    }


def count_work(
    recipe: Recipe, plan: VariantPlan, progress: Progress, validation_images: int, is_cached: bool, gated_share: float
) -> Workload:
    """The work that remains of a run. `is_cached` says whether its images' activations will be."""
    train = recipe.train
    views = plan.images + plan.variants
    all_steps = total_steps(train, steps_per_epoch(train, DataSize(plan.instances, views, 0)))
    steps = max(0, all_steps - progress.steps)
    batch_size = min(train.batch_size or views, plan.instances * train.views)
    if not train.augment:
        batch_size = min(batch_size, views)
    draws = all_steps * batch_size

    has_queries = bool(recipe.validation.queries or recipe.validation.holdout)
    held_out = 0 if has_queries or (validation_images and not recipe.validation.zeroshot) else plan.held_out
    has_drift = recipe.validation.drift and not recipe.validation.zeroshot and plan.texts > 0
    scored = validation_images + (held_out + plan.images if held_out else 0) + (DRIFT_IMAGES if has_drift else 0)
    whitened = min(views, WHITENED_IMAGES) if recipe.whitening.strength else 0

    used_variants = max(distinct_draws(plan.variants, draws), min(plan.variants, whitened))
    if progress.has_activations:
        images = progress.new_validation
        texts = 0
    else:
        images = progress.new_validation + held_out + (DRIFT_IMAGES if has_drift else 0)
        images += progress.new_sources + used_variants if is_cached else 2 * (scored - images) + whitened
        texts = distinct_draws(plan.texts, draws) + (DRIFT_TEXTS if has_drift else 0)

    scorings = SCORINGS + (all_steps // recipe.validation.every if recipe.validation.every else 0)
    if train.interpolate == "auto" or (recipe.trains_no_block and is_cached):
        scorings += SWEEP_POINTS["auto" if train.interpolate == "auto" else "cheap"]
    to_paint = 0 if progress.has_variants else plan.variants
    gated = round(gated_share * to_paint * GATE_RETRIES) if recipe.gate.enabled else 0
    micro_batch = train.micro_batch or (batch_size if recipe.trains_no_block else 16)
    is_split = batch_size / distributed.world_size() > micro_batch
    return Workload(
        sources=plan.images,
        views=views,
        masks=0 if progress.has_variants else plan.masks,
        variants=to_paint + (0 if progress.has_variants else held_out) + round(gated * (1 - 1 / GATE_RETRIES)),
        gated=gated,
        storage=choose_storage(plan.variants, VariantSettings.of(recipe), on_the_fly=not is_cached),
        images=images,
        texts=texts,
        cached_images=plan.images + used_variants + scored if is_cached else validation_images,
        is_cached=is_cached,
        steps=steps,
        batch_size=batch_size,
        text_share=min(1.0, plan.texts / batch_size),
        passes=int(is_split) + int(recipe.objective.keep > 0),
        scored_images=scorings * scored + whitened + (plan.images if recipe.objective.bank else 0),
        scored_texts=scorings * min(plan.texts, plan.instances),
        checkpoints=math.ceil(steps / train.save_every),
        exports=recipe.export,
        processes=distributed.world_size(),
    )


def _stream_plan(recipe: Recipe) -> VariantPlan:
    """As if every sample that the steps draw were an instance of its own."""
    samples = recipe.train.batch_size or 1
    return VariantPlan(images=samples, instances=samples, variants=0, held_out=0, masks=0, texts=0, storage="files")


def _progress(
    recipe: Recipe,
    base: "Model",
    scan: DatasetScan | None,
    sources: Sequence[Path],
    validation_images: Sequence[Any],
    is_cached: bool,
) -> Progress:
    """Variants have no names until they are planned, so a note in the cache tells that a run like this one began.

    A run encodes its sources once it has its variants, so if the cache holds those too, that run got that far.
    """
    new_sources = len(base.images.missing(sources))
    new_validation = len(base.images.missing(validation_images))
    has_variants = (Path(recipe.output) / "variants/contact_sheet.png").exists()
    if not (scan and base.images.folder and is_cached):
        return Progress(new_sources, new_validation, has_variants)
    sections = [recipe.variants, recipe.gate, recipe.masks, recipe.captions, recipe.diffusion]
    key = digest(scan.fingerprint(), base.images.folder.name, [section.model_dump() for section in sections])
    is_repeat = new_sources == 0 and cache.cache_get("estimates", key) is not None
    distributed.on_main(lambda: cache.cache_set("estimates", key, True))
    return Progress(new_sources, new_validation, has_variants or is_repeat, is_repeat)


def _default_rates() -> Rates:
    flops = cpu_flops()
    speed = host_speed()

    def in_seconds(tower: TowerRates, load: float) -> TowerRates:
        return TowerRates(load, tower.frozen / flops, tower.forward / flops, tower.train / flops, tower.row_bytes)

    return Rates(
        image=in_seconds(IMAGE_FLOPS, LOAD_SECONDS / speed),
        text=in_seconds(TEXT_FLOPS, 0.0),
        host_speed=speed,
        look=LOOK_SECONDS / speed,
        paint=PAINT_SECONDS / speed,
        gate=GATE_FLOPS / flops,
        variant_bytes=VARIANT_BYTES,
        trained_bytes=TRAINED_BYTES,
    )


def _omitted(recipe: Recipe, settings: VariantSettings, is_streamed: bool) -> list[str]:
    """Work whose model would have to load before it could be timed."""
    omitted = [f"the {name} engine" for name in settings.engines if not ENGINES.get(name).is_cheap]
    if recipe.captions.model or recipe.captions.captioner:
        omitted.append("the caption models")
    if is_streamed:
        omitted.append("reading and varying the shards")
    return omitted
