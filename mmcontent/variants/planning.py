"""Planning variants: checking the settings, and deciding how many variants each image gets."""

import math
from collections import Counter
from collections.abc import Callable, Sequence

from mmcontent.config.sections.variants import Diffusion, Variants
from mmcontent.records.record import Record
from mmcontent.utils.errors import UserError
from mmcontent.utils.hashing import stable_hash
from mmcontent.variants.engines.base import ENGINES
from mmcontent.variants.engines.compose.engine import check_vocabulary
from mmcontent.variants.settings import VariantSettings
from mmcontent.variants.sources import source_rows

MAX_VARIANTS = 16  # for an instance with one image, by default
MIN_VARIANTS = 2
SMALL_CATALOGUE = 500  # instances; beyond it, the variants of each fall with the square root of their number
MAX_HELD_OUT = 160


def check_settings(settings: VariantSettings, data: Sequence[str] = ()) -> None:
    """Raise a `UserError` for settings that cannot work on `data`. No weights are loaded."""
    check_vocabulary(settings.vocabulary, settings.variants.vocabulary)
    for name in settings.engines:
        ENGINES.get(name).check(settings)
    names_generator = settings.diffusion.generator != Diffusion().generator
    generates_objects = any(str(name).startswith("words:") for name in data)
    uses_generator = any(ENGINES.get(name).uses_generator for name in settings.variants.engine)
    if names_generator and not generates_objects and not uses_generator:
        raise UserError(
            f"A generator is named, but the engine is {', '.join(settings.variants.engine)}. "
            "Add --engine diffusion or variants.engine=diffusion."
        )


def engine_modes(settings: VariantSettings) -> list[str]:
    """The modes in which the engines will paint."""
    return [mode for name in settings.engines for mode in ENGINES.get(name).modes(settings) if mode]


def default_views(instances: int) -> int:
    """The default of `variants.enough_views` for a catalogue of this size."""
    share = min(1.0, math.sqrt(SMALL_CATALOGUE / max(instances, 1)))
    return 1 + max(MIN_VARIANTS, round(MAX_VARIANTS * share))


def resolve_views(records: Sequence[Record], variants: Variants) -> Variants:
    """The section with `enough_views` filled in, for a run to store."""
    if variants.enough_views is not None:
        return variants
    return variants.model_copy(update={"enough_views": default_views(len(_views(records)))})


def variant_counts(
    records: Sequence[Record], variants: Variants, digest_of: Callable[[Record], str] = repr
) -> dict[int, int]:
    """For each source to vary, by its index in `source_rows`: `per_image` variants, or what its instance lacks.

    `digest_of` hashes a record's picture. With `variants.fraction` it decides which sources are varied.
    """
    sources = [rows[0] for rows in source_rows(records)]
    views = _views(records)
    pictures = Counter(source.instance for source in sources)
    enough = variants.enough_views or default_views(len(views))
    chosen = list(range(len(sources)))
    if variants.fraction < 1:  # by content, so that a larger fraction adds to a smaller one
        chosen.sort(key=lambda index: stable_hash(variants.seed, digest_of(sources[index])))
        chosen = sorted(chosen[: math.ceil(variants.fraction * len(sources) - 1e-9)])
    counts = {}
    for index in chosen:
        instance = sources[index].instance
        top_up = math.ceil(max(0, enough - views[instance]) / pictures[instance])
        counts[index] = top_up if variants.per_image is None else variants.per_image
    return {index: count for index, count in counts.items() if count}


def _views(records: Sequence[Record]) -> Counter[str]:
    """How many pictures each instance has, variants included."""
    pictures = {(record.instance, record.image, record.box) for record in records if not record.unknown}
    return Counter(instance for instance, _, _ in pictures)


def held_out_counts(digests: Sequence[str]) -> dict[int, int]:
    """Held-out variants for some of the sources with these digests: up to four each, and `MAX_HELD_OUT` in all."""
    chosen = sorted(range(len(digests)), key=digests.__getitem__)[:MAX_HELD_OUT]
    return {index: min(4, MAX_HELD_OUT // len(chosen)) for index in sorted(chosen)}
