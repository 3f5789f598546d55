"""The time and disk that a run will need, so that a user can choose a smaller one or a faster machine.

It counts the passes through the model, which take most of a run. Masks, the gate and generators come on top.
"""

import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mmcontent.config.defaults import DataSize, ModelSize, complete, steps_per_epoch, total_steps
from mmcontent.config.schema import Recipe
from mmcontent.records.record import Record
from mmcontent.utils import cache, distributed
from mmcontent.variants.planning import variant_counts

if TYPE_CHECKING:
    from mmcontent.encoders.cache import Activations
    from mmcontent.encoders.model import Model

EXAMPLE_TEXT = "a photo of a blue enamel mug on a kitchen table, in warm light"
CPU_SAMPLE = 2  # items that are timed on a CPU; an accelerator needs a full batch to reach its speed


class Costs(NamedTuple):
    """What one image or one text costs in a tower."""

    frozen: float = 0.0  # seconds in the frozen layers
    trained: float = 0.0  # seconds in the trained layers, forward and backward
    cached_bytes: int = 0  # 0 if it is not cached


# SigLIP B/16 with the default settings, with floating-point operations in place of seconds.
DEFAULT_IMAGE_COSTS = Costs(frozen=42e9, trained=0.12e9, cached_bytes=196 * 768 * 2)
DEFAULT_TEXT_COSTS = Costs(frozen=13e9, trained=0.002e9, cached_bytes=768 * 2)


class Estimate(NamedTuple):
    """What a run needs if it starts with an empty cache."""

    variants: int
    encoding_seconds: float
    training_seconds: float
    cache_bytes: int

    def __str__(self) -> str:
        training = f"training will take about {_duration(self.training_seconds)}"
        if not self.cache_bytes:
            return f"Nothing is cached, and {training}."
        encoding = f"{_duration(self.encoding_seconds)} and {max(0.1, self.cache_bytes / 1e9):,.1f} GB of disk"
        return f"Filling the cache will take up to {encoding}, and {training}."


def estimate_run(records: Sequence[Record], recipe: Recipe, base: "Model") -> Estimate:
    """Time a few passes through the run's own model, and scale them up. `recipe` has its defaults filled in."""
    image = _measure(base.images, records[0].picture, share=1 - (recipe.train.patch_dropout or 0))
    text = _measure(base.texts, EXAMPLE_TEXT) if base.has_text else Costs()
    return _estimate(records, recipe, image, text)


def estimate_default_run(records: Sequence[Record]) -> dict[str, float]:
    """For `check`: a run with the default settings on this machine's CPU. It loads neither a model nor torch."""
    if all(record.unknown for record in records):
        return {"variants": 0, "disk_gb": 0.0, "cpu_minutes": 0.0}
    size = DataSize.of(records, sum(variant_counts(records, Recipe().variants).values()))
    estimate = _estimate(records, complete(Recipe(), size, ModelSize()), DEFAULT_IMAGE_COSTS, DEFAULT_TEXT_COSTS)
    matrix = np.ones((1024, 1024), np.float32)
    flops = 2 * 1024**3 / min(_seconds(lambda: matrix @ matrix) for _ in range(3))
    return {
        "variants": estimate.variants,
        "disk_gb": round(estimate.cache_bytes / 1e9, 2),
        "cpu_minutes": round((estimate.encoding_seconds + estimate.training_seconds) / flops / 60, 1),
    }


def _estimate(records: Sequence[Record], recipe: Recipe, image: Costs, text: Costs) -> Estimate:
    train = recipe.train
    variants = sum(variant_counts(records, recipe.variants).values())
    size = DataSize.of(records, variants)
    per_epoch = steps_per_epoch(train, size)
    draws = total_steps(train, per_epoch) * size.images / per_epoch
    captions = len({record.caption for record in records if record.caption})
    texts = captions * (1 + recipe.variants.prompts) + (variants if captions and recipe.variants.describe else 0)
    if train.augment or (recipe.cache == "auto" and size.images * image.cached_bytes > cache.room()):
        image = image._replace(cached_bytes=0)
    encoding = training = 0.0
    cache_bytes = 0
    for costs, count in ((image, size.images), (text, texts)):
        if count and costs.cached_bytes:
            encoding += min(count, draws) * costs.frozen
            training += draws * costs.trained
            cache_bytes += round(min(count, draws)) * costs.cached_bytes
        elif count:
            training += draws * (costs.frozen + costs.trained)
    return Estimate(variants, encoding / distributed.world_size(), training / distributed.world_size(), cache_bytes)


def _measure(activations: "Activations", item: Any, share: float = 1.0) -> Costs:
    """`share` is that of the item's tokens that train. Nothing is cached, and no random generator moves."""
    tower = activations.tower
    count = CPU_SAMPLE if tower.device.type == "cpu" else activations.batch_size
    inputs = [activations.reader.prepare(item)] * count
    rows = tower.run_frozen(inputs[:1]) * count  # first calls are slow, so this one is not timed
    frozen = _seconds(lambda: tower.run_frozen(inputs)[0].cpu())
    forward = min(_seconds(lambda: tower.embed(rows)) for _ in range(2))
    passes = 3 if any(weight.requires_grad for weight in tower.parameters()) else 1  # backward costs twice as much
    cached_bytes = rows[0].half().nbytes if activations.folder else 0
    return Costs(frozen / count, share * passes * forward / count, cached_bytes)


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _duration(seconds: float) -> str:
    return f"{max(1, round(seconds / 60))} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"
