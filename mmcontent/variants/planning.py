"""How many variants each image gets and where they are kept, decided before any is made."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mmcontent.config.sections.variants import Storage, Variants
from mmcontent.records.images import UnreadableImage
from mmcontent.records.record import Record
from mmcontent.records.scan import DatasetScan
from mmcontent.utils.errors import UserError
from mmcontent.utils.hashing import stable_hash
from mmcontent.variants.captions.wording import mark_words
from mmcontent.variants.engines.registry import ENGINES
from mmcontent.variants.masks.automatic import needs_model
from mmcontent.variants.masks.cutouts import load_source
from mmcontent.variants.settings import VariantSettings
from mmcontent.variants.sources import source_rows

MAX_VARIANTS = 16  # for an instance with one image, by default
MIN_VARIANTS = 2
SMALL_CATALOGUE = 500  # instances; beyond it, the variants of each fall with the square root of their number
MAX_FILES = 10_000  # variants that `storage=auto` keeps as single files
MAX_HELD_OUT = 160
MASK_SAMPLE = 64


class VariantPlan(NamedTuple):
    """The work that some data and settings ask for.

    Attributes:
        images: Source images.
        instances: Their instances.
        variants: Training variants, if the gate rejects none for good.
        held_out: Further variants, for a run with no validation data.
        masks: Images that models must cut out unless the cache has their masks, estimated from a sample.
        texts: An upper bound on the distinct captions and prompts.
        storage: Where the variants are kept if their activations are cached.
    """

    images: int
    instances: int
    variants: int
    held_out: int
    masks: int
    texts: int
    storage: Storage


def plan_variants(scan: DatasetScan, settings: VariantSettings) -> VariantPlan:
    """Count the work without doing it. No model is loaded, and at most 64 pictures are opened."""
    rows = source_rows(scan.records)
    counts = variant_counts(scan.records, settings.variants, lambda path: scan.seen[path].digest)
    captions = len({(record.instance, record.caption) for record in scan.records if record.caption})
    described = sum(count for index, count in counts.items() if rows[index][0].caption and settings.variants.describe)
    held_out = min(len(rows), MAX_HELD_OUT)
    return VariantPlan(
        images=len(rows),
        instances=len({record.instance for record in scan.records}),
        variants=sum(counts.values()),
        held_out=held_out * held_out_each(held_out),
        masks=_estimate_masks([rows[index][0] for index in counts], settings),
        texts=captions * (1 + settings.variants.prompts) + described,
        storage=choose_storage(sum(counts.values()), settings),
    )


def default_views(instances: int) -> int:
    """The default of `variants.enough_views` for a catalogue of this size."""
    share = min(1.0, math.sqrt(SMALL_CATALOGUE / max(instances, 1)))
    return 1 + max(MIN_VARIANTS, round(MAX_VARIANTS * share))


def resolve_views(records: Sequence[Record], variants: Variants) -> Variants:
    """The section with `enough_views` filled in, for a run to store."""
    if variants.enough_views is not None:
        return variants
    return variants.model_copy(update={"enough_views": default_views(len({record.instance for record in records}))})


def variant_counts(
    records: Sequence[Record], variants: Variants, digest_of: Callable[[Path], str] = str
) -> dict[int, int]:
    """For each source to vary, by its index in `source_rows`: `per_image` variants, or what its instance lacks.

    `digest_of` names an image's contents. With `variants.fraction` it decides which images are varied.
    """
    sources = [rows[0] for rows in source_rows(records)]
    views = Counter(instance for _, instance in {(record.image, record.instance) for record in records})
    pictures = Counter(source.instance for source in sources)
    enough = variants.enough_views or default_views(len(views))
    chosen = list(range(len(sources)))
    if variants.fraction < 1:  # by content, so that a larger fraction adds to a smaller one
        chosen.sort(key=lambda index: stable_hash(variants.seed, digest_of(sources[index].image)))
        chosen = sorted(chosen[: math.ceil(variants.fraction * len(sources) - 1e-9)])
    counts = {}
    for index in chosen:
        instance = sources[index].instance
        top_up = math.ceil(max(0, enough - views[instance]) / pictures[instance])
        counts[index] = top_up if variants.per_image is None else variants.per_image
    return {index: count for index, count in counts.items() if count}


def held_out_each(sources: int) -> int:
    """Held-out variants for each of this many sources."""
    return min(4, max(1, MAX_HELD_OUT // max(sources, 1)))


def choose_storage(count: int, settings: VariantSettings, on_the_fly: bool = False) -> Storage:
    """Where `count` variants are kept. `on_the_fly` says that their activations will not be cached."""
    storage = settings.variants.storage
    if storage == "files" or storage == "shards":
        return storage
    if storage == "auto" and count <= MAX_FILES:
        return "files"
    costly = [name for name in settings.engines if not ENGINES.get(name).is_cheap]
    if storage == "none" and costly:
        raise UserError(f"The engine {costly[0]} is too slow to paint on the fly. Set variants.storage=shards.")
    return "none" if storage == "none" or (on_the_fly and not costly) else "shards"


def _estimate_masks(varied: Sequence[Record], settings: VariantSettings) -> int:
    if not (varied and settings.masks.auto and any(ENGINES.get(name).needs_masks for name in settings.engines)):
        return 0
    sample = varied[:: math.ceil(len(varied) / MASK_SAMPLE)]
    needed = 0
    for record in mark_words(sample, settings, lambda _: True):
        with suppress(UnreadableImage):
            is_cut_out = bool(record.mask) or load_source(record, 256).mask is not None
            needed += needs_model(record, is_cut_out, settings.masks)
    return round(needed * len(varied) / len(sample))
