"""Prompts: a subject, which never changes, and style words around it, which do."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from mmcontent.records.record import Record
from mmcontent.variants.captions.words import ARTICLE, PREPOSITION, RELATION, VERB, without_article, word_set
from mmcontent.variants.edits import Choice

INSTANCE = "instance"  # the column `content.instance` holds the words of a caption that name the instance
SETTING = "background"  # the style property that holds the rest of a sentence
IRREGULAR = re.compile(r"(?:[^aeiou][yo]|fe?|s|man|child|person|foot|tooth|goose|mouse|fish|sheep|deer)$")


@dataclass(frozen=True)
class Prompt:
    """A caption, split into the instance's words and style words. `str(prompt)` is the text to encode.

    Attributes:
        subject: The words for the instance, such as "a blue mug".
        style: The words for each style property, such as `{"background": "on a shelf"}`.
        is_parsed: Whether the subject is known to be a noun phrase, so that it can be fitted into a sentence.
        sentence: The caption as it was written, for as long as no edit has changed it.
    """

    subject: str
    style: Mapping[str, str] = field(default_factory=dict)
    is_parsed: bool = False
    sentence: str | None = None

    @classmethod
    def of(cls, record: Record) -> "Prompt | None":
        """Split a record's caption, or return None if it has no words.

        The subject is what `content.instance` names, or else all that no `style.*` column marks.
        """
        columns = [value for name, value in record.content.items() if name != INSTANCE]
        if record.caption is None:
            words = [*record.content.values(), record.label or ""]
            return cls(" ".join(words).strip(), record.style) if record.content else None
        named = instance_words(record)
        subject = named or _without_style(record.caption, list(record.style.values()), record.label)
        unsaid = [value for value in columns if not word_set(value) <= word_set(subject)]
        prompt = cls(", ".join([subject, *unsaid]), record.style, is_parsed=named is not None)
        says_all = word_set(" ".join([*columns, *record.style.values()])) <= word_set(f"{record.caption} with it")
        return replace(prompt, sentence=record.caption) if named and says_all else prompt

    @property
    def setting(self) -> str:
        """The style words that follow the subject. Empty for a bare name, even under "a photo of"."""
        return ", ".join(words for words in self.style.values() if not words.endswith(" of"))

    def is_class_name(self, label: str | None) -> bool:
        """Whether the subject says no more than the class `label`."""
        return label is not None and content_words(self.subject) == content_words(label)

    def restyled(self, style: Mapping[str, str], replacing: Sequence[str] = ()) -> "Prompt":
        """This prompt with new style words, and without the old ones for the `replacing` properties."""
        kept = {name: words for name, words in self.style.items() if name not in replacing}
        if not style and kept == self.style:
            return self
        return Prompt(self.subject, kept | dict(style), self.is_parsed)

    def __str__(self) -> str:
        """Phrases that end in "of" come before the subject, the medium first. The rest follow it."""
        if self.sentence is not None:
            return self.sentence
        openers = [name for name, words in self.style.items() if words.endswith(" of")]
        openers.sort(key=lambda name: (name != "medium", name == "count"))
        clauses = [name for name in self.style if name not in openers]
        subject = self.subject
        if "count" in openers:
            subject = _several(subject) if self.is_parsed else re.sub(r"^an?\s+(?=[a-z])", "", subject)
        if self.is_parsed and SETTING in clauses:
            clauses.remove(SETTING)
            joint = " " if _can_follow(subject, self.style[SETTING]) else ", "
            subject += joint + self.style[SETTING]
        opening = " ".join([*(self.style[name] for name in openers), subject])
        return ", ".join([opening, *(self.style[name] for name in clauses)])


def instance_words(record: Record) -> str | None:
    """The record's `content.instance`, provided that its caption holds those words."""
    words = record.content.get(INSTANCE)
    if words and without_article(words).casefold() in (record.caption or "").casefold():
        return words
    return None


def caption_prompt(record: Record) -> Prompt | None:
    """The prompt of the caption alone, without what other `content.*` columns add to it."""
    content = {INSTANCE: words} if (words := instance_words(record)) else {}
    return Prompt.of(replace(record, content=content))


def content_words(subject: str) -> str:
    """What a subject says, in a form that is equal for two subjects that say the same.

    Order and signs count, since "red cup, blue lid" is not "blue cup, red lid" and "C++" is not "C".
    """
    bare = without_article(subject.casefold().replace("_", " ").strip())
    return " ".join(re.sub(r"[,;:!?\"]|\.(?!\d)|(?<=\w)-(?=\w)", " ", bare).split())


def augment(prompt: Prompt, allowed: Mapping[str, Sequence[Choice]], rng: np.random.Generator) -> Prompt:
    """Add, swap, drop and reorder style words, as in CLAP (Cai et al., ECCV 2024). The subject stays.

    Args:
        prompt: The prompt to start from.
        allowed: For each style property, the choices whose words may be used.
        rng: The source of randomness.
    """
    style = dict(prompt.style)
    for name in dict.fromkeys([*prompt.style, *allowed]):
        phrases = [words for choice in allowed.get(name, ()) for words in choice.words]
        draw = rng.random()
        if phrases and draw < (0.6 if name == "medium" else 0.2):
            style[name] = phrases[rng.integers(len(phrases))]
        elif draw > 0.6:
            style.pop(name, None)
    names = list(style)
    shuffled = {names[index]: style[names[index]] for index in rng.permutation(len(names))}
    return Prompt(prompt.subject, shuffled, prompt.is_parsed)


def _several(subject: str) -> str:
    """The subject as it reads after "a pile of": "pears", "Chex Mix" or "copies of my cat"."""
    noun = re.fullmatch(r"an?\s+((?:[\w'-]+\s+)*[a-z-]+)", subject)
    if noun and not _has_modifier(subject) and not IRREGULAR.search(noun[1]):
        return noun[1] + ("es" if noun[1].endswith(("x", "z", "ch", "sh")) else "s")
    is_brand = subject != subject.lower() and not re.match(ARTICLE, subject)
    return subject if is_brand else f"copies of {subject}"


def _has_modifier(subject: str) -> bool:
    """Whether more follows the head noun, as in "a mug with stripes"."""
    return bool(re.search(rf",|\s(?:of|for|with|and|that|{RELATION})\s|\s\w+ing\s+{ARTICLE}", subject))


def _can_follow(subject: str, setting: str) -> bool:
    """Whether the setting reads well after the subject with no comma."""
    return bool(re.match(rf"(?:{RELATION}|{VERB})\s", setting)) and not _has_modifier(subject)


def _without_style(caption: str, marked: Sequence[str], label: str | None) -> str:
    """Strip marked phrases from the two ends alone, so "beach" leaves "a beach towel" whole."""
    subject = caption.rstrip(". ") or caption
    for phrase in marked:
        words = re.escape(phrase)
        opener = rf"^{words}\s+" if phrase.endswith(" of") else rf"^(?:{ARTICLE})?{words}\s+of\s+"
        joint = rf"(?:,\s*|\s+{PREPOSITION}(?:{ARTICLE})?)"
        if re.match(PREPOSITION, phrase, re.IGNORECASE):
            joint = r",?\s+"
        for pattern in (opener, rf"{joint}{words}$"):
            shorter = re.sub(pattern, "", subject, count=1, flags=re.IGNORECASE)
            keeps_label = word_set(label or "") & word_set(subject) <= word_set(shorter)
            if shorter and shorter != subject and keeps_label:
                return _without_style(shorter, [other for other in marked if other != phrase], label)
    return subject
