"""From records and their variants to a data set, and refusing data from which the loss could learn nothing."""

from collections import Counter
from collections.abc import Collection, Sequence
from functools import lru_cache, partial
from typing import Any

from mmcontent.config.schema import TrainingSettings
from mmcontent.config.sections.objective import Objective, Positives
from mmcontent.config.sections.training import Train
from mmcontent.encoders.encoder import Encoder
from mmcontent.losses.relations import NOTHING
from mmcontent.records.lazy import Crop
from mmcontent.records.record import Record
from mmcontent.records.scan import DatasetScan
from mmcontent.sampling.dataset import Example
from mmcontent.sampling.indexed import IndexedData
from mmcontent.sampling.streamed import StreamedData
from mmcontent.sampling.views import StyleIds, ViewBuilder
from mmcontent.utils.errors import UserError
from mmcontent.utils.logging import info, warn
from mmcontent.variants.captions.prompts import content_words
from mmcontent.variants.engines.base import ENGINES
from mmcontent.variants.generation import VariantSet
from mmcontent.variants.streams import StreamedVariants


def build_indexed(
    name: str,
    scan: DatasetScan,
    backgrounds: Sequence[Crop],
    variants: VariantSet | None,
    encoder: Encoder,
    settings: TrainingSettings,
    has_own_loss: bool,
) -> IndexedData:
    """The data set of these records and their variants, if the loss can learn from it.

    Records that are marked unknown become negatives, as do the crops in `backgrounds`.
    """
    records = _known(variants.records + variants.variants if variants else scan.records)
    require_same_objects([record.mode for record in records], settings.objective.positives)
    near_duplicates = scan.near_duplicates()
    builder = _view_builder(settings, encoder, variants)
    examples = builder.build(records, near_duplicates)
    unknown = list(dict.fromkeys(record.picture for record in scan.records if record.unknown))
    negatives = [builder.negative(picture, picture) for picture in (*unknown, *backgrounds)]
    if not has_own_loss:
        _require_positives(name, examples, settings.objective, settings.train)
    _require_styles(records, examples, settings.style.properties)
    if near_duplicates:
        example = " and ".join(near_duplicates[0][:2])
        warn(f"{len(near_duplicates)} groups of instances share a picture, such as {example}.")
    if not encoder.has_text and any(record.caption for record in records):
        warn("The model has no text tower, so the captions do not train it.")
    info(f"The data has {len(examples):,} images of {len({record.instance for record in records}):,} instances.")
    if negatives:
        info(f"{len(unknown):,} pictures marked unknown and {len(backgrounds):,} background crops train as negatives.")
    return IndexedData(name, examples, settings.train, settings.seed, negatives)


def build_streamed(name: str, variants: StreamedVariants, encoder: Encoder, settings: TrainingSettings) -> StreamedData:
    """The data set of these shards."""
    info(f"Streaming {sum(source.count for source in variants.sources)} shards.")
    builder = _view_builder(settings, encoder, variants)
    budget = variants.settings.max_unreadable
    return StreamedData(name, variants.sources, builder, settings.train, settings.seed, budget, variants.worded)


def counts_of(records: Sequence[Record]) -> dict[str, Any]:
    """How many real images, instances, and variants by each engine there are."""
    records = _known(records)
    engines = {record.picture: record.engine if record.source else None for record in records}
    made = Counter(engine if engine in ENGINES.names() else "other" for engine in engines.values() if engine)
    instances = len({record.instance for record in records})
    return {"images": len(engines) - made.total(), "instances": instances, "variants": dict(made)}


def require_two_groups(name: str, records: Sequence[Record], positives: Positives) -> None:
    """Refuse data with fewer than two groups of positives, since it would have no negatives."""
    records = _known(records)
    groups: dict[str, set[Any]] = {
        "instance": {record.instance for record in records},
        "class": {record.label for record in records} - {None},
        "caption": {record.caption for record in records} - {None},
        "image": {record.source or record.picture for record in records},
    }
    if len(groups[positives]) < 2:
        raise UserError(
            f"{name} has {'only one' if groups[positives] else 'no'} {positives}, and "
            f"objective.positives={positives} needs two to tell apart. Add more."
        )


def require_same_objects(modes: Collection[str | None], positives: Positives) -> None:
    """Refuse variants that show other objects as positives for an instance."""
    if "caption" in modes and positives in ("instance", "image"):
        raise UserError(
            "Variants of the mode 'caption' show other objects than their source, so they are no positives for it. "
            "Set objective.positives=caption, which is the StableRep baseline."
        )


def _require_positives(name: str, examples: Sequence[Example], objective: Objective, train: Train) -> None:
    """Refuse settings under which no term of the loss would have a positive pair."""
    has_several = train.augment or max(Counter(example.group for example in examples).values()) > 1
    has_pairs = objective.positives in ("class", "caption") or (train.views > 1 and has_several)
    has_texts = any(example.captions for example in examples)
    terms = [
        objective.image_image and has_pairs,
        objective.image_text and has_texts,
        objective.text_text and has_texts and has_pairs,
        objective.terms,
    ]
    if not any(terms):
        raise UserError(
            f"With these settings {name} gives no positive pair to learn from. "
            "Add captions, or allow variants and keep train.views at 2 or more."
        )


def _require_styles(records: Sequence[Record], examples: Sequence[Example], properties: Sequence[str]) -> None:
    """Refuse a style head whose property has fewer than two values in the data."""
    for index, name in enumerate(properties):
        if len({example.image.style[index] for example in examples} - {NOTHING}) < 2:
            known = ", ".join(dict.fromkeys(one for record in records for one in record.style)) or "none"
            raise UserError(
                f"style.properties names '{name}', but the images show fewer than two values of it. "
                f"Add a column style.{name}, or name a property that they have: {known}."
            )


def _view_builder(
    settings: TrainingSettings,
    encoder: Encoder,
    variants: VariantSet | StreamedVariants | None,
) -> ViewBuilder:
    """Prompts are augmented only with `variants`, whose vocabulary they use."""
    styles = StyleIds(variants.vocabulary if variants else None, settings.style.properties)
    builder = ViewBuilder(settings.objective.positives, styles, has_texts=encoder.has_text)
    if encoder.has_text:
        builder.content_of = lru_cache(2**12)(partial(_content_as_read, encoder))
    if variants:
        builder.prompts = variants.settings.variants.prompts
        builder.seed = variants.settings.variants.seed
        builder.allowed = variants.allowed
    return builder


def _known(records: Sequence[Record]) -> list[Record]:
    return [record for record in records if not record.unknown]


def _content_as_read(encoder: Encoder, subject: str) -> str:
    """`content_words`, but equal for two subjects that differ only where the model has stopped reading."""
    return f"cut to {encoder.text_key(subject)}" if encoder.is_truncated(subject) else content_words(subject)
