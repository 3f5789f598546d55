"""From records to the views that training draws: each image and its texts, with the identity that the loss needs."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mmcontent.config.sections.objective import Positives
from mmcontent.losses.relations import NOTHING, Identity
from mmcontent.records.record import Record
from mmcontent.utils.hashing import stable_hash
from mmcontent.variants.captions.prompts import Prompt, augment, content_words
from mmcontent.variants.edits import Choice, Vocabulary


class Text(NamedTuple):
    """A text, and the fields of `Identity` in which it differs from its image."""

    words: str
    content: int
    style: tuple[int, ...] = ()
    setting: tuple[int, ...] = ()
    is_class_name: bool = False

    def identity(self, of_image: Identity) -> Identity:
        return of_image._replace(
            view=stable_hash(self.words),
            content=(self.content,),
            style=self.style,
            setting=self.setting,
            is_class_name=self.is_class_name,
        )


class Caption(NamedTuple):
    """One caption of an image, and its instance's other prompts with the same content."""

    own: Text
    prompts: Sequence[Text]


@dataclass
class View:
    """One image of one instance."""

    image: Any  # a path, or whatever `ViewBuilder.image` makes of a record
    identity: Identity
    group: Hashable = None  # what a batch draws several views of: the instance, or a file for `positives=image`
    label: str | None = None
    is_variant: bool = False
    captions: list[Caption] = field(default_factory=list)
    negative_images: list[tuple[Path, Identity]] = field(default_factory=list)
    negative_texts: list[tuple[str, Identity]] = field(default_factory=list)

    def draw_text(self, rng: np.random.Generator) -> Text:
        """Half the time the image's own caption, else another prompt for its instance."""
        caption = self.captions[rng.integers(len(self.captions))]
        if caption.prompts and rng.random() < 0.5:
            return caption.prompts[int(rng.integers(len(caption.prompts)))]
        return caption.own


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
        """`Identity.style`."""
        return tuple(self._id(name, style[name]) if style.get(name) else NOTHING for name in self.heads)

    def of_setting(self, prompt: Prompt) -> tuple[int, ...]:
        """`Identity.setting`."""
        setting = prompt.setting
        return tuple(self._id(name, words) for name, words in prompt.style.items() if words in setting)

    def _id(self, name: str, words: str) -> int:
        return stable_hash(content_words(self._first_words.get((name, content_words(words)), words)))


@dataclass
class ViewBuilder:
    """Turns records into views.

    Attributes:
        positives: What makes two views the same.
        styles: Ids for style words.
        prompts: How many augmented prompts each caption of an instance gets.
        allowed: The style choices that an instance's prompts may use.
        seed: Of the prompts.
        content_of: What a subject says, in a form that is equal for two that the model cannot tell apart.
        image: What stands for a record's pixels.
        has_texts: Whether the model reads texts.
    """

    positives: Positives = "instance"
    styles: StyleIds = field(default_factory=StyleIds)
    prompts: int = 0
    allowed: Callable[[str], Mapping[str, Sequence[Choice]]] = lambda instance: {}
    seed: int = 0
    content_of: Callable[[str], str] = content_words
    image: Callable[[Record], Any] = lambda record: record.image
    has_texts: bool = True

    def build(self, records: Sequence[Record], near_duplicates: Sequence[Sequence[str]] = ()) -> list[View]:
        """One view for each image of each instance. `near_duplicates` are groups of instances that share a picture."""
        first_of_group = {instance: group[0] for group in near_duplicates for instance in group}
        prompts = [Prompt.of(record) for record in records]
        contents = [self.content_of(prompt.subject) if prompt else "" for prompt in prompts]
        truths = _truths(records, contents)
        source_contents: dict[tuple[Path, str], str] = {}
        pools: dict[tuple[str, str], list[Text]] = {}
        views: dict[tuple[Path, str], View] = {}
        for record, prompt, content in zip(records, prompts, contents, strict=True):
            key = record.image, record.instance
            if key not in views:
                source_content = source_contents.setdefault((record.original, record.instance), content)
                shared_picture = first_of_group.get(record.instance, record.instance)
                views[key] = self._view(record, source_content, shared_picture, truths[record.instance])
            if prompt and self.has_texts:
                if (record.instance, content) not in pools:
                    pools[record.instance, content] = self._pool(record, prompt, content)
                own = self._text(record, prompt, content)
                view = views[key]
                view.captions.append(Caption(own, pools[record.instance, content]))
                view.identity = view.identity._replace(setting=tuple(sorted({*view.identity.setting, *own.setting})))
        self._add_negatives(records, contents, views)
        return list(views.values())

    def _view(self, record: Record, source_content: str, shared_picture: str, truths: tuple[int, ...]) -> View:
        shared = {"instance": None, "class": record.label, "caption": source_content, "image": record.original}
        instance = stable_hash(record.instance)
        identity = Identity(
            same=stable_hash(self.positives, shared[self.positives]) if shared[self.positives] else instance,
            instance=instance,
            near_duplicates=stable_hash(shared_picture),
            view=stable_hash(record.image, record.instance),
            content=truths,
            style=self.styles.of_heads(record.style),
        )
        group = (record.original, record.instance) if self.positives == "image" else record.instance
        return View(self.image(record), identity, group, record.label, is_variant=record.engine is not None)

    def _text(self, record: Record, prompt: Prompt, content: str) -> Text:
        style = self.styles.of_heads(prompt.style)
        setting = self.styles.of_setting(prompt)
        return Text(str(prompt), stable_hash(content), style, setting, prompt.is_class_name(record.label))

    def _pool(self, record: Record, prompt: Prompt, content: str) -> list[Text]:
        if not self.prompts:
            return []
        rng = np.random.default_rng(stable_hash(self.seed, content))
        choices = self.allowed(record.instance)
        return [self._text(record, augment(prompt, choices, rng), content) for _ in range(self.prompts)]

    def _add_negatives(
        self, records: Sequence[Record], contents: Sequence[str], views: Mapping[tuple[Path, str], View]
    ) -> None:
        """A hard negative is nobody's positive. If it is also in the data, it is no negative for its own instance."""
        owners = {record.image: views[record.image, record.instance].identity for record in records}
        known = {record.caption: content for record, content in zip(records, contents, strict=True)}
        no_style = self.styles.of_heads({})
        for record in records:
            view = views[record.image, record.instance]
            for path in record.negative_images:
                own = stable_hash("negative", path)
                owner = owners.get(path, Identity(own, own, own, own, ()))
                view.negative_images.append((path, Identity(own, own, owner.near_duplicates, own, (), no_style)))
            for words in record.negative_captions if self.has_texts else ():
                own = stable_hash("negative", words)
                content = stable_hash(known.get(words) or self.content_of(words))
                view.negative_texts.append((words, Identity(own, own, own, stable_hash(words), (content,), no_style)))


def _truths(records: Sequence[Record], contents: Sequence[str]) -> dict[str, tuple[int, ...]]:
    """For each instance, the content words that are true of it: those of its captions, and its class."""
    said: dict[str, set[str]] = defaultdict(set)
    for record, content in zip(records, contents, strict=True):
        said[record.instance].update([content, content_words(record.label or "")])
    return {instance: tuple(sorted(stable_hash(one) for one in words if one)) for instance, words in said.items()}
