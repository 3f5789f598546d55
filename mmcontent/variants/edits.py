"""Edits: sets of style properties, drawn from a vocabulary that users can replace."""

import math
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field

from mmcontent.config.documents import read_yaml, validate
from mmcontent.config.fields import Section, Texts
from mmcontent.utils.errors import UserError
from mmcontent.utils.files import asset, own_or_shipped
from mmcontent.utils.hashing import stable_hash

Trait = Literal["colour", "texture"]

PRIMES = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37)


class Choice(Section):
    """One value of a style property: ways to say it, and how `compose` paints it."""

    words: Texts = Field(default_factory=list)
    weight: Annotated[float, Field(gt=0)] = 1.0
    effect: str | None = None
    removes: list[Trait] = Field(default_factory=list)
    hides: Texts = Field(default_factory=list)  # properties that no longer show, so go unsaid
    colours: list[Annotated[str, Field(pattern="^#[0-9a-fA-F]{6}$")]] = Field(default_factory=list)
    images: str | None = None  # a folder of background photos


class Edit(NamedTuple):
    """A choice for each property that changes, and the words picked to say so."""

    choices: Mapping[str, Choice]
    style: Mapping[str, str]

    @property
    def changes_medium(self) -> bool:
        """Whether the result is no longer a photo."""
        return any(choice.removes for choice in self.choices.values())


class Vocabulary(Section):
    format: int = 1
    properties: Annotated[dict[str, Annotated[list[Choice], Field(min_length=1)]], Field(min_length=1)]
    cues: dict[str, Texts] = Field(default_factory=dict)  # nouns that give away style words in a free caption

    def allowed(self, protected: Collection[Trait]) -> dict[str, list[Choice]]:
        """The choices that leave the `protected` traits intact."""
        kept = {
            name: [choice for choice in choices if not set(choice.removes) & set(protected)]
            for name, choices in self.properties.items()
        }
        return {name: choices for name, choices in kept.items() if choices}


def load_vocabulary(path: str | None = None) -> Vocabulary:
    file = own_or_shipped(Path(path)) if path else asset("data/edits.yaml")
    vocabulary = validate(Vocabulary, read_yaml(file), f"{file}: ")
    for name, choices in vocabulary.properties.items():
        if name != name.lower().strip():
            raise UserError(f"{file}: '{name}' becomes a manifest column. Write it in lower case.")
        for index, choice in enumerate(choices):
            if choice.images:
                choices[index] = choice.model_copy(update={"images": str(file.parent / choice.images)})
    return vocabulary


def draw_edit(allowed: Mapping[str, Sequence[Choice]], series: int, index: int) -> Edit:
    """Edit number `index` of the endless series with the seed `series`.

    Each property steps through its choices by an irrational stride rather than at random, so that even a
    few edits of one image cover the vocabulary in about the right proportions.
    """
    rng = np.random.default_rng([series, index])
    choices, style = {}, {}
    for position, (name, options) in enumerate(allowed.items()):
        stride = math.sqrt(PRIMES[position % len(PRIMES)])
        point = (stable_hash(series, name) / 2**60 + index * stride) % 1
        bounds = np.cumsum([option.weight for option in options])
        choices[name] = choice = options[int(np.searchsorted(bounds, point * bounds[-1]))]
        if choice.words:
            style[name] = choice.words[rng.integers(len(choice.words))]
    hidden = {name for choice in choices.values() for name in choice.hides}
    return Edit(choices, {name: words for name, words in style.items() if name not in hidden})
