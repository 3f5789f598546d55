"""From records and their variants to a data set, for the settings of one run."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

from mmcontent.config.schema import TrainingSettings
from mmcontent.encoders.encoder import Encoder
from mmcontent.records.record import Record
from mmcontent.sampling.indexed import IndexedData
from mmcontent.sampling.requirements import require_positives, require_same_objects, require_styles
from mmcontent.sampling.streamed import StreamedData
from mmcontent.sampling.views import StyleIds, ViewBuilder
from mmcontent.utils.logging import info, warn
from mmcontent.variants.captions.prompts import content_words
from mmcontent.variants.engines.registry import ENGINES
from mmcontent.variants.generation import VariantSet
from mmcontent.variants.streams import StreamedVariants


def view_builder(
    settings: TrainingSettings,
    encoder: Encoder,
    variants: VariantSet | StreamedVariants | None = None,
) -> ViewBuilder:
    """A builder for these settings. Prompts are augmented only with `variants`, whose vocabulary they use."""
    styles = StyleIds(variants.vocabulary if variants else None, settings.style.properties)
    builder = ViewBuilder(settings.objective.positives, styles, has_texts=encoder.has_text)
    if encoder.has_text:
        builder.content_of = lru_cache(2**12)(partial(_content_as_read, encoder))
    if variants:
        builder.prompts = variants.settings.variants.prompts
        builder.seed = variants.settings.variants.seed
        builder.allowed = variants.allowed
    if isinstance(variants, VariantSet):
        builder.image = variants.image
    return builder


def build_indexed(
    name: str,
    records: Sequence[Record],
    near_duplicates: Sequence[Sequence[str]],
    builder: ViewBuilder,
    settings: TrainingSettings,
    is_fresh: bool,
    has_own_loss: bool,
) -> IndexedData:
    """The data set of these records, if the loss can learn from it."""
    require_same_objects([record.mode for record in records], settings.objective.positives)
    views = builder.build(records, near_duplicates)
    if not has_own_loss:
        require_positives(name, views, settings.objective, settings.train.views, is_fresh)
    require_styles(records, views, settings.style.properties)
    if near_duplicates:
        example = " and ".join(near_duplicates[0][:2])
        warn(f"{len(near_duplicates)} groups of instances share a picture, such as {example}.")
    if not builder.has_texts and any(record.caption for record in records):
        warn("The model has no text tower, so the captions do not train it.")
    info(f"The data has {len(views):,} images of {len({record.instance for record in records}):,} instances.")
    return IndexedData(name, views, settings.train, settings.seed, is_fresh)


def build_streamed(
    name: str, variants: StreamedVariants, builder: ViewBuilder, settings: TrainingSettings, is_fresh: bool
) -> StreamedData:
    info(f"Streaming {sum(source.count for source in variants.sources)} shards.")
    budget = variants.settings.max_unreadable
    return StreamedData(
        name, variants.sources, builder, settings.train, settings.seed, budget, variants.worded, is_fresh
    )


def counts_of(records: Sequence[Record]) -> dict[str, Any]:
    """How many real images, instances, and variants by each engine there are."""
    engines = {record.image: record.engine if record.source else None for record in records}
    made = Counter(engine if engine in ENGINES.names() else "other" for engine in engines.values() if engine)
    instances = len({record.instance for record in records})
    return {"images": len(engines) - made.total(), "instances": instances, "variants": dict(made)}


def _content_as_read(encoder: Encoder, subject: str) -> str:
    """`content_words`, but equal for two subjects that differ only where the model has stopped reading."""
    return f"cut to {encoder.text_key(subject)}" if encoder.is_truncated(subject) else content_words(subject)
