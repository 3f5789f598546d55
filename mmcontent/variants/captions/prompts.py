"""Prompts: a subject, which never changes, and style words around it, which do."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from mmcontent.records.record import Record
from mmcontent.variants.edits import Choice

ARTICLE = r"(?:an?|the)\s+"
PREPOSITION = r"(?:on|in|at|under|against|with|from|by|near|as|during|before|inside|outside)\s+"


@dataclass(frozen=True)
class Prompt:
    subject: str
    style: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, record: Record) -> "Prompt | None":
        """Split a record's caption. Its words are content unless a `style.*` column marks them."""
        if record.caption is None:
            words = [*record.content.values(), record.label or ""]
            return cls(" ".join(words).strip(), record.style) if record.content else None
        subject = _without_style(record.caption, list(record.style.values()), record.label)
        unsaid = [value for value in record.content.values() if not _words(value) <= _words(subject)]
        return cls(", ".join([subject, *unsaid]), record.style)

    def restyled(self, style: Mapping[str, str], replacing: Sequence[str] = ()) -> "Prompt":
        """This prompt with new style words, and without the old ones for the `replacing` properties."""
        kept = {name: words for name, words in self.style.items() if name not in replacing}
        return Prompt(self.subject, kept | dict(style))

    def __str__(self) -> str:
        """Phrases that end in "of" come before the subject, the medium first. The rest follow it."""
        openers = [name for name, words in self.style.items() if words.endswith(" of")]
        openers.sort(key=lambda name: (name != "medium", name == "count"))
        subject = self.subject
        if "count" in openers:  # "a pile of a pear" would not do
            subject = re.sub(r"^an?\s+(?=[a-z])", "", subject)
        clauses = [words for name, words in self.style.items() if name not in openers]
        return ", ".join([" ".join([*(self.style[name] for name in openers), subject]), *clauses])


def content_words(subject: str) -> str:
    """What a subject says, in a form that is equal for two subjects that say the same.

    Order and signs count, since "red cup, blue lid" is not "blue cup, red lid" and "C++" is not "C".
    """
    bare = re.sub(rf"^{ARTICLE}", "", subject.casefold().replace("_", " ").strip())
    return " ".join(re.sub(r"[,;:!?\"]|\.(?!\d)|(?<=\w)-(?=\w)", " ", bare).split())


def augment(prompt: Prompt, allowed: Mapping[str, Sequence[Choice]], rng: np.random.Generator) -> Prompt:
    """Add, swap, drop and reorder style words."""
    style = dict(prompt.style)
    for name in dict.fromkeys([*prompt.style, *allowed]):
        phrases = [words for choice in allowed.get(name, ()) for words in choice.words]
        luck = rng.random()
        if phrases and luck < (0.6 if name == "medium" else 0.2):
            style[name] = phrases[rng.integers(len(phrases))]
        elif luck > 0.6:
            style.pop(name, None)
    names = list(style)
    return Prompt(prompt.subject, {names[index]: style[names[index]] for index in rng.permutation(len(names))})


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
            keeps_label = _words(label or "") & _words(subject) <= _words(shorter)
            if shorter and shorter != subject and keeps_label:
                return _without_style(shorter, [other for other in marked if other != phrase], label)
    return subject


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))
