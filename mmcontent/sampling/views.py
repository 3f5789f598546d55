"""The views that training draws from: each image and prompt, with the identity that the objective needs."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmcontent.config.sections.objective import Positives
from mmcontent.encoders.cache import Item
from mmcontent.losses.relations import NOTHING, Identity
from mmcontent.records.record import Record
from mmcontent.utils.errors import UserError
from mmcontent.utils.hashing import stable_hash
from mmcontent.variants.captions.prompts import Prompt, augment, content_words
from mmcontent.variants.edits import Choice, Vocabulary

Allowed = Callable[[str], Mapping[str, Sequence[Choice]]]  # an instance's style choices
Values = Callable[[Mapping[str, str]], tuple[int, ...]]  # from style words to `Identity.style`


class Worded(NamedTuple):
    text: str
    style: tuple[int, ...]


class Caption(NamedTuple):
    """One caption of an image, and its instance's other prompts with the same content."""

    own: Worded
    content: int
    prompts: Sequence[Worded]


@dataclass
class View:
    image: Item
    identity: Identity
    is_variant: bool
    captions: list[Caption] = field(default_factory=list)

    def draw_text(self, rng: np.random.Generator) -> tuple[str, Identity]:
        """Half the time the image's own caption, else another prompt for its instance."""
        caption = self.captions[rng.integers(len(self.captions))]
        text, style = caption.own
        if caption.prompts and rng.random() < 0.5:
            text, style = caption.prompts[int(rng.integers(len(caption.prompts)))]
        return text, self.identity._replace(view=stable_hash(text), content=(caption.content,), style=style)


@dataclass
class InstanceGroup:
    """What a batch draws `train.views` images of: an instance, or one source file for `positives=image`."""

    label: str | None
    views: list[View] = field(default_factory=list)

    def texts(self) -> list[str]:
        return [text for view in self.views for one in view.captions for text, _ in (one.own, *one.prompts)]


def build_groups(
    records: Sequence[Record],
    positives: Positives,
    near_duplicates: Sequence[Sequence[str]],
    allowed: Allowed,
    prompts_each: int,
    seed: int,
    values: Values = lambda _: (),
) -> list[InstanceGroup]:
    require_instances([record.mode for record in records], positives)
    twin_of = {instance: group[0] for group in near_duplicates for instance in group}
    prompts = [Prompt.of(record) for record in records]
    truths = _truths(records, prompts)
    pools: dict[tuple[str, str], list[Worded]] = {}
    source_words: dict[tuple[Path, str], str] = {}
    units: dict[object, InstanceGroup] = {}
    views: dict[tuple[Path, str], View] = {}
    for record, prompt in zip(records, prompts, strict=True):
        source, words = record.original, content_words(prompt.subject) if prompt else ""
        if (record.image, record.instance) not in views:
            shared = {
                "instance": None,
                "class": record.label,
                "caption": source_words.setdefault((source, record.instance), words),
                "image": source,
            }[positives]
            instance = stable_hash(record.instance)
            identity = Identity(
                same=stable_hash(positives, shared) if shared else instance,
                instance=instance,
                near_duplicates=stable_hash(twin_of.get(record.instance, record.instance)),
                view=stable_hash(record.image, record.instance),
                content=truths[record.instance],
                style=values(record.style),
            )
            views[record.image, record.instance] = view = View(record.image, identity, record.engine is not None)
            key = (source, record.instance) if positives == "image" else record.instance
            units.setdefault(key, InstanceGroup(record.label)).views.append(view)
        if prompt:
            if (record.instance, words) not in pools:
                rng = np.random.default_rng(stable_hash(seed, words))
                choices = allowed(record.instance) if prompts_each else {}
                others = [augment(prompt, choices, rng) for _ in range(prompts_each)]
                pools[record.instance, words] = [Worded(str(one), values(one.style)) for one in others]
            caption = Caption(
                Worded(str(prompt), values(prompt.style)), stable_hash(words), pools[record.instance, words]
            )
            views[record.image, record.instance].captions.append(caption)
    return list(units.values())


def style_values(vocabulary: Vocabulary, properties: Sequence[str]) -> Values:
    """All ways to say one choice of the vocabulary are one value. Other words are each a value of their own."""
    first = {
        (name, content_words(words)): choice.words[0]
        for name in properties
        for choice in vocabulary.properties.get(name, ())
        for words in choice.words
    }

    def value(name: str, words: str | None) -> int:
        return stable_hash(content_words(first.get((name, content_words(words)), words))) if words else NOTHING

    return lambda style: tuple(value(name, style.get(name)) for name in properties)


def require_instances(modes: Collection[str | None], positives: Positives) -> None:
    if "caption" in modes and positives in ("instance", "image"):
        raise UserError(
            "Variants of the mode 'caption' show other objects than their source, so they are no positives for it. "
            "Set objective.positives=caption, which is the StableRep baseline."
        )


def _truths(records: Sequence[Record], prompts: Sequence[Prompt | None]) -> dict[str, tuple[int, ...]]:
    """For each instance, the content words that are true of it: those of its captions, and its class."""
    truths: dict[str, set[int]] = defaultdict(set)
    for record, prompt in zip(records, prompts, strict=True):
        said = (prompt.subject if prompt else None, record.label)
        truths[record.instance].update(stable_hash(content_words(words)) for words in said if words)
    return {instance: tuple(sorted(contents)) for instance, contents in truths.items()}
