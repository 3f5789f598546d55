"""From records to examples: each image and its texts as views, with the ids that the loss needs."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from mmcontent.config.sections.objective import Positives
from mmcontent.losses.relations import NOTHING, View
from mmcontent.records.lazy import Crop
from mmcontent.records.record import Record
from mmcontent.sampling.dataset import Example
from mmcontent.utils.hashing import stable_hash
from mmcontent.variants.captions.prompts import Prompt, augment, content_words
from mmcontent.variants.edits import Choice, Vocabulary


class StyleIds:
    """Ids for style words. All ways to say one choice of the vocabulary share an id; other words each have their own.

    Args:
        vocabulary: Says which words mean the same.
        heads: The properties that have a style head.
    """

    def __init__(self, vocabulary: Vocabulary | None = None, heads: Sequence[str] = ()) -> None:
        self.heads = heads
        self._first_words = {
            (name, content_words(words)): choice.words[0]
            for name, choices in (vocabulary.properties if vocabulary else {}).items()
            for choice in choices
            for words in choice.words
        }

    def of_heads(self, style: Mapping[str, str]) -> tuple[int, ...]:
        """`View.style`."""
        return tuple(self._id(name, style[name]) if style.get(name) else NOTHING for name in self.heads)

    def of_setting(self, prompt: Prompt) -> tuple[int, ...]:
        """`View.setting`."""
        setting = prompt.setting
        return tuple(self._id(name, words) for name, words in prompt.style.items() if words in setting)

    def _id(self, name: str, words: str) -> int:
        return stable_hash(content_words(self._first_words.get((name, content_words(words)), words)))


@dataclass
class ViewBuilder:
    """Turns records into examples.

    Attributes:
        positives: What makes two views the same.
        styles: Ids for style words.
        prompts: How many augmented prompts each caption of an instance gets.
        allowed: The style choices that an instance's prompts may use.
        seed: Of the prompts.
        content_of: What a subject says, in a form that is equal for two that the model cannot tell apart.
        image: Gives the picture of a record, in a form that a model takes.
        has_texts: Whether the model reads texts.
    """

    positives: Positives = "instance"
    styles: StyleIds = field(default_factory=StyleIds)
    prompts: int = 0
    allowed: Callable[[str], Mapping[str, Sequence[Choice]]] = lambda instance: {}
    seed: int = 0
    content_of: Callable[[str], str] = content_words
    image: Callable[[Record], Any] = lambda record: record.picture
    has_texts: bool = True

    def build(self, records: Sequence[Record], near_duplicates: Sequence[Sequence[str]] = ()) -> list[Example]:
        """One example for each picture of each instance. `near_duplicates` are groups of instances that share one."""
        first_of_group = {instance: group[0] for group in near_duplicates for instance in group}
        prompts = [Prompt.of(record) for record in records]
        contents = [self.content_of(prompt.subject) if prompt else "" for prompt in prompts]
        truths = _truths(records, contents)
        photos = {(record.image, record.instance): record for record in reversed(records) if record.source is None}
        source_contents: dict[tuple[Path, str], str] = {}
        pools: dict[tuple[str, str], list[View]] = {}
        examples: dict[tuple[Path | Crop, str], Example] = {}
        for record, prompt, content in zip(records, prompts, contents, strict=True):
            key = record.picture, record.instance
            if key not in examples:
                origin = record.original, record.instance
                source = photos.get(origin, record) if record.source else record
                original = source.picture if source.box else record.original
                image = View(
                    same=self._same(record, original, source_contents.setdefault(origin, content)),
                    instance=stable_hash(record.instance),
                    near_duplicates=stable_hash(first_of_group.get(record.instance, record.instance)),
                    key=stable_hash(*key),
                    content=truths[record.instance],
                    style=self.styles.of_heads(record.style),
                    item=self.image(record),
                )
                group = (original, record.instance) if self.positives == "image" else record.instance
                examples[key] = Example(image, group, record.label, is_variant=record.engine is not None)
            if prompt and self.has_texts:
                if (record.instance, content) not in pools:
                    pools[record.instance, content] = self._prompts(record, prompt, content)
                caption = self._text(record, prompt, content)
                example = examples[key]
                example.captions.append((caption, pools[record.instance, content]))
                example.image = example.image._replace(
                    setting=tuple(sorted({*example.image.setting, *caption.setting}))
                )
        self._add_hard_negatives(records, contents, examples)
        return list(examples.values())

    def negative(self, item: Any, name: Hashable) -> View:
        """A view whose ids no other view shares, so that it is a negative for all and a positive for none."""
        own = stable_hash("negative", name)
        return View(own, own, own, own, style=self.styles.of_heads({}), item=item)

    def _same(self, record: Record, original: Path | Crop, source_content: str) -> int:
        shared = {"instance": None, "class": record.label, "caption": source_content, "image": original}
        value = shared[self.positives]
        return stable_hash(self.positives, value) if value else stable_hash(record.instance)

    def _text(self, record: Record, prompt: Prompt, content: str) -> View:
        """A text of an instance. When it is drawn, it takes `same` and `near_duplicates` from its image."""
        instance = stable_hash(record.instance)
        return View(
            same=instance,
            instance=instance,
            near_duplicates=instance,
            key=stable_hash(str(prompt)),
            content=(stable_hash(content),),
            style=self.styles.of_heads(prompt.style),
            setting=self.styles.of_setting(prompt),
            is_class_name=prompt.is_class_name(record.label),
            item=str(prompt),
        )

    def _prompts(self, record: Record, prompt: Prompt, content: str) -> list[View]:
        if not self.prompts:
            return []
        rng = np.random.default_rng(stable_hash(self.seed, content))
        choices = self.allowed(record.instance)
        return [self._text(record, augment(prompt, choices, rng), content) for _ in range(self.prompts)]

    def _add_hard_negatives(
        self, records: Sequence[Record], contents: Sequence[str], examples: Mapping[tuple[Path | Crop, str], Example]
    ) -> None:
        """A hard negative that is also in the data is not a negative for its own instance."""
        owners = {record.picture: examples[record.picture, record.instance].image for record in records}
        known = {record.caption: content for record, content in zip(records, contents, strict=True)}
        for record in records:
            example = examples[record.picture, record.instance]
            for path in record.negative_images:
                view = self.negative(path, path)
                example.negative_images.append(view._replace(near_duplicates=owners.get(path, view).near_duplicates))
            for words in record.negative_captions if self.has_texts else ():
                content = (stable_hash(known.get(words) or self.content_of(words)),)
                example.negative_texts.append(
                    self.negative(words, words)._replace(key=stable_hash(words), content=content)
                )


def _truths(records: Sequence[Record], contents: Sequence[str]) -> dict[str, tuple[int, ...]]:
    """For each instance, the content words that are true of it: those of its captions, and its class."""
    said: dict[str, set[str]] = defaultdict(set)
    for record, content in zip(records, contents, strict=True):
        said[record.instance].update([content, content_words(record.label or "")])
    return {instance: tuple(sorted(stable_hash(one) for one in words if one)) for instance, words in said.items()}
