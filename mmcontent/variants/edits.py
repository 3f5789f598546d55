"""Edits: sets of style properties, drawn from a vocabulary that users can replace."""

import math
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field

from mmcontent.config.documents import read_yaml, validate
from mmcontent.config.fields import Section, Texts
from mmcontent.config.sections.variants import VOCABULARIES
from mmcontent.utils.errors import UserError
from mmcontent.utils.files import asset, own_or_shipped
from mmcontent.utils.hashing import digest, stable_hash

Trait = Literal["colour", "texture", "orientation"]

SCENE = "scene"  # the property whose choices are the named styles of `general`
BORROWED = "borrowed"  # the background that is a photo of a real place
PRIMES = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37)


class Choice(Section):
    """One value of a style property.

    Attributes:
        words: Ways to say it in a caption.
        weight: Its share of the property's draws, relative to the other choices.
        effect: How the compose engine paints it.
        removes: The traits that it erases. It is withheld from an instance whose identity needs one of them.
        hides: The properties that no longer show, and so go unsaid.
        colours: For a painted background.
        images: A folder of background photos.
        name: What the `when` of later choices may call it.
        when: It is drawn only after one of the choices with these names. If empty, after any.
    """

    words: Texts = Field(default_factory=list)
    weight: Annotated[float, Field(gt=0)] = 1.0
    effect: str | None = None
    removes: list[Trait] = Field(default_factory=list)
    hides: Texts = Field(default_factory=list)
    colours: list[Annotated[str, Field(pattern="^#[0-9a-fA-F]{6}$")]] = Field(default_factory=list)
    images: str | None = None
    name: str | None = None
    when: Texts = Field(default_factory=list)

    @property
    def changes_medium(self) -> bool:
        """Whether the result is no longer a photo."""
        return any(trait != "orientation" for trait in self.removes)


class Edit(NamedTuple):
    """A choice for each property that changes, and the words picked to say so."""

    choices: Mapping[str, Choice]
    style: Mapping[str, str]

    @property
    def changes_medium(self) -> bool:
        """Whether the result is no longer a photo."""
        return any(choice.changes_medium for choice in self.choices.values())

    def effect(self, name: str) -> str | None:
        """The effect chosen for a property, if any."""
        return self.choices[name].effect if name in self.choices else None


class Vocabulary(Section):
    """The choices for each style property, and the nouns (`cues`) that give away style words in a free caption."""

    format: int = 1
    properties: Annotated[dict[str, Annotated[list[Choice], Field(min_length=1)]], Field(min_length=1)]
    cues: dict[str, Texts] = Field(default_factory=dict)

    def allowed(self, protected: Collection[Trait]) -> dict[str, list[Choice]]:
        """The choices that leave the `protected` traits intact."""
        kept = {
            name: [choice for choice in choices if not set(choice.removes) & set(protected)]
            for name, choices in self.properties.items()
        }
        return {name: choices for name, choices in kept.items() if choices}

    def fingerprint(self) -> str:
        """A hash of the contents, which a run stores. Keys that a file does not use leave it unchanged."""
        return digest(self.model_dump(exclude_defaults=True))

    def with_backgrounds(self, folder: str) -> "Vocabulary":
        """The vocabulary in which `borrowed` backgrounds are the photos in `folder`."""
        choices = self.properties.get("background", [])
        if not any(choice.effect == BORROWED for choice in choices):
            raise UserError(f"The vocabulary has no '{BORROWED}' background. Add one, or unset variants.backgrounds.")
        photos = {"effect": None, "images": folder}
        choices = [choice.model_copy(update=photos) if choice.effect == BORROWED else choice for choice in choices]
        return self.model_copy(update={"properties": self.properties | {"background": choices}})


def load_vocabulary(name: str = "general") -> Vocabulary:
    """Read a built-in vocabulary or a YAML file."""
    file = asset(VOCABULARIES[name]) if name in VOCABULARIES else own_or_shipped(Path(name))
    if not file.exists() and not file.suffix:
        raise UserError(f"There is no vocabulary '{name}'. Use {', '.join(VOCABULARIES)} or a YAML file.")
    vocabulary = validate(Vocabulary, read_yaml(file), f"{file}: ")
    _check_names(vocabulary, file)
    for choices in vocabulary.properties.values():
        for index, choice in enumerate(choices):
            if choice.images:
                choices[index] = choice.model_copy(update={"images": str(file.parent / choice.images)})
    return vocabulary


def draw_edit(allowed: Mapping[str, Sequence[Choice]], series: int, index: int) -> Edit:
    """Edit number `index` of the endless series with the seed `series`.

    Each property steps through its choices by an irrational stride rather than at random, so that even a
    few edits of one image cover the vocabulary in about the right proportions. If no allowed choice has a name,
    `when` is ignored, so that an engine with no use for scenes draws from all of them.
    """
    rng = np.random.default_rng([series, index])
    has_names = any(choice.name for options in allowed.values() for choice in options)
    choices: dict[str, Choice] = {}
    style = {}
    for position, (name, options) in enumerate(allowed.items()):
        if has_names:
            drawn = {choice.name for choice in choices.values()}
            options = [option for option in options if not option.when or drawn & set(option.when)]
        if not options:
            continue
        stride = math.sqrt(PRIMES[position % len(PRIMES)])
        point = (stable_hash(series, name) / 2**60 + index * stride) % 1
        bounds = np.cumsum([option.weight for option in options])
        choice = options[int(np.searchsorted(bounds, point * bounds[-1]))]
        choices[name] = choice
        if choice.words:
            style[name] = choice.words[rng.integers(len(choice.words))]
    hidden = {name for choice in choices.values() for name in choice.hides}
    return Edit(choices, {name: words for name, words in style.items() if name not in hidden})


def _check_names(vocabulary: Vocabulary, file: Path) -> None:
    earlier: set[str | None] = set()
    for name, choices in vocabulary.properties.items():
        if name != name.lower().strip():
            raise UserError(f"{file}: '{name}' becomes a manifest column. Write it in lower case.")
        for wanted in (wanted for choice in choices for wanted in choice.when):
            if wanted not in earlier:
                raise UserError(f"{file}: {name} has 'when: {wanted}'. Give that name to a choice of a property above.")
        earlier.update(choice.name for choice in choices)
