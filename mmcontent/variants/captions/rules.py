"""Rules for free captions: which words are style, and which things are named.

They are for English, and lean to caution. Words that they do not recognise stay content, which no edit touches.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from mmcontent.records.record import Record
from mmcontent.variants.captions.prompts import caption_prompt
from mmcontent.variants.captions.words import COLOUR_WORDS, DEPICTS, DETERMINER, PLACING, RELATION

ADJECTIVES = rf"(?:(?!(?:{RELATION}|and|or|with|of|{DETERMINER})\b)[a-z-]+,?\s+){{0,3}}?"
PLURAL = re.compile(r"(?:two|three|four|five|several|some|many|\d+)\s|(?!an?\s).*[^s]s$")


def mark_style(record: Record, cues: Mapping[str, Sequence[str]]) -> Record:
    """The record with an opening such as "a photo of" and endings such as "on the beach" marked as style."""
    if record.caption is None or record.engine is not None:
        return record
    for name in [*cues, *cues]:  # twice, since one ending may hide another
        subject = _subject(record)
        nouns = "|".join(map(re.escape, cues[name]))
        if name in record.style or not nouns:
            continue
        if name == "medium":
            found = re.match(rf"(?i:(?:an?\s+|the\s+)?(?:{nouns})\s+of)(?=\s)", subject)
        else:  # "a jacket in sand" is a colour, and "a jacket in the sand" a place
            phrase = rf"(?:(?!in\s){PLACING}\s+|{PLACING}\s+{DETERMINER}\s+){ADJECTIVES}(?:{nouns})"
            found = re.search(rf"(?<=\s){phrase}(?:,?\s+{phrase})*$", subject)
        if found:
            record = with_style(record, name, found[0])
    return record


def with_style(record: Record, name: str, phrase: str) -> Record:
    """The record with one more phrase marked, provided that the phrase can go without taking content along."""
    marked = replace(record, style={**record.style, name: phrase})
    rest = _subject(marked)
    is_safe = name == "medium" or not DEPICTS.search(rest)
    return marked if is_safe and rest != _subject(record) else record


def named_things(record: Record) -> list[str]:
    """Each thing that the content words name: three for "a man and his dog before a house"."""
    prompt = caption_prompt(record)
    words = prompt.subject if prompt else record.label or ""
    if prompt and not re.search(rf"\b{DETERMINER}\b", words, re.IGNORECASE) and re.search(r"[A-Z]", words[1:]):
        return [words]  # a product's name, like "Salt and Vinegar Crisps"
    words = re.sub(rf"({COLOUR_WORDS.pattern}) and (?={COLOUR_WORDS.pattern})", r"\1-and-", words.lower())
    parts = re.split(rf"\s+(?:and|{RELATION})\s+|(?<!\bof)\s+(?={DETERMINER}\s)", words)
    trimmed = [re.sub(r"(?<=\w)(?:,|\s+(?:with|is|are|to))*$", "", part.strip()) for part in parts]
    return [part for part in trimmed if part and not COLOUR_WORDS.fullmatch(part)]


def _subject(record: Record) -> str:
    prompt = caption_prompt(record)
    return prompt.subject if prompt else ""
