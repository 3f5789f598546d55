"""Finding the instance in a sentence: by its name, by the phrase that its captions share, or as the subject.

The rules are for English. Where they are in doubt the whole caption stays the instance's, and no edit touches it.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from mmcontent.records.record import Record
from mmcontent.variants.captions.prompts import caption_prompt
from mmcontent.variants.captions.words import (
    BESIDE,
    COLOUR_WORDS,
    DEPICTS,
    DETERMINER,
    FUNCTION_WORDS,
    MEANS,
    RELATION,
    VERB,
    without_article,
)

SHARED_FROM = 3  # the captions of an instance whose subjects are tried as the shared phrase

_AUXILIARY = r"(?:(?:that|which|who)\s+)?(?:is|are|was|were)\s+"
_ANOTHER = rf"(?:{DETERMINER}|another|other)\s"
_PLACE = rf"(?:{RELATION}|{BESIDE}|beneath|underneath|towards?|up|down|out|off)\b"
# Lower case only: in "Cat on the Beach" and "All in One" the small words belong to a name.
CLEAR_SETTING = re.compile(
    rf",?\s+(?:{_AUXILIARY}(?:[a-z]+ing\b|{_PLACE})"
    rf"|(?:{_AUXILIARY})?(?:[a-z]+ly\s+)?{VERB}\s+(?:{_PLACE}|with\s|{_ANOTHER})"
    rf"|{BESIDE}\s+(?![A-Z]))"
)
# These may also describe the object, as in "a white arrow on a blue disc". After a bare "in" they mostly do.
DOUBTFUL_SETTING = re.compile(rf",?\s+(?!in\s){RELATION}\s+{DETERMINER}\s+[a-z]")
COMPANION = re.compile(rf"\s+and\s+{_ANOTHER}")
ANY_SETTING = re.compile(rf"(?:^|\s)(?:{_PLACE}|{VERB}\b|(?:and|with|[a-z]+ing)\s+{_ANOTHER})")
FILLER = re.compile(r"(?:there|this|here|these|it)\s+(?:is|are)\s+", re.IGNORECASE)
PLURAL = re.compile(r"(?:two|three|four|five|several|some|many|\d+)\s|(?!an?\s).*[^s]s$")


class Span(NamedTuple):
    """Where a caption names its instance."""

    start: int
    end: int
    is_doubtful: bool = False  # what follows may be a part of the object, not its setting


def find_instance(captions: Sequence[str], name: str | None = None) -> list[Span]:
    """The noun phrase for the instance in each of its captions. The span is the whole caption if none can be told.

    Args:
        captions: All captions of one instance, such as "a lamp next to rex" and "rex asleep on a sofa".
        name: The instance's id. Its numbers and separators do not count, so `red_mug_02` finds "red mug".
    """
    distinct = list(dict.fromkeys(captions))
    phrase, is_shared = _known_phrase(distinct, name)
    spans = {caption: _named_span(caption, phrase, is_shared) or _subject_span(caption) for caption in distinct}
    return [spans[caption] for caption in captions]


def setting_words(caption: str, span: Span) -> str:
    """The rest of the sentence, as a clause that can follow the instance's words. It may be empty."""
    before = FILLER.sub("", caption[: span.start], count=1).strip(", ")
    before = before[:1].lower() + before[1:]
    after = caption[span.end :].strip(",. ")
    after = re.sub(rf"^{_AUXILIARY}", "", after)
    if after.startswith("and "):
        after = "with " + re.sub(r"\s(?:is|are)\s", " ", after.removeprefix("and "), count=1)
    if not before:
        return after
    if re.match(_PLACE, before):  # "on a desk, a mug"
        return f"{before} {after}".strip()
    others, _, last = before.rpartition(" ")
    if last not in ("with", "and"):  # "a lamp next to rex"
        return f"with {before} it {after}".strip()
    refers_back = re.search(r"\b(?:it|them|top)\b", after)  # "a radio with rex on top of it"
    return f"with {others}" if refers_back or not after else f"with {others}, {after}"


def name_words(name: str | None) -> str:
    """An id as it would stand in a caption, or nothing if it is no name."""
    words = re.findall(r"[^\W\d_]+(?:'[^\W\d_]+)?", name or "")
    return "" if all(len(word) < 2 or word.lower() in FUNCTION_WORDS for word in words) else " ".join(words)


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


def _known_phrase(captions: Sequence[str], name: str | None) -> tuple[str, bool]:
    """The words to look for, and whether several captions hold them."""
    named = name_words(name)
    if len(captions) < 2:
        return named, False
    subjects = [phrase for caption in captions[:SHARED_FROM] for phrase in _subject_phrases(caption)]
    is_named = bool(named) and _share(captions, named)
    if is_named:
        subjects = [named, *(phrase for phrase in subjects if _search(named, phrase))]
    shared = [phrase for phrase in subjects if _share(captions, phrase)]
    if is_named:  # a longer phrase must be in all captions to replace the name
        shared = [named, *(phrase for phrase in shared if all(_search(phrase, caption) for caption in captions))]
    return (max(shared, key=len), True) if shared else (named, False)


def _share(captions: Sequence[str], phrase: str) -> bool:
    """Whether most of the captions hold the phrase."""
    return 2 * sum(bool(_search(phrase, caption)) for caption in captions) > len(captions)


def _subject_phrases(caption: str) -> list[str]:
    """The grammatical subject without its article, and each shorter phrase that it starts with."""
    span = _subject_span(caption)
    subject = without_article(caption[span.start : span.end])
    if MEANS.search(subject):
        return [subject]
    ends = [found.start() for found in ANY_SETTING.finditer(subject)]
    return [subject[:end].rstrip(", ") for end in [*ends, len(subject)] if end]


def _search(phrase: str, caption: str) -> re.Match[str] | None:
    pattern = r"[\s_-]+".join(map(re.escape, phrase.split()))
    return re.search(rf"(?<![\w-]){pattern}(?![\w-])", caption, re.IGNORECASE)


def _named_span(caption: str, phrase: str, is_shared: bool) -> Span | None:
    """The noun phrase around a known phrase."""
    found = _search(phrase, caption) if phrase else None
    if not found:
        return None
    start = _phrase_start(caption, found.start())
    before = FILLER.sub("", caption[:start], count=1)
    if before and not is_shared:
        # One caption is thin evidence: the id "lighthouse" may be the design of "a mug with a lighthouse".
        is_common_noun = start < found.start() and (" " not in phrase or before.endswith(" with "))
        if is_common_noun or MEANS.search(before) or not re.match(rf"{DETERMINER}\s", before, re.IGNORECASE):
            return None
    end = found.end()
    if is_shared:
        end += len(re.split(r"\s+(?=[a-z])|[,.](?!\d)", caption[end:], maxsplit=1)[0])  # the rest of a brand's name
        rest = caption[end:]
        starts_setting = ANY_SETTING.search(" ".join(rest.split()[:4]) + " ")
        if starts_setting and not MEANS.search(caption[start:end]) and not re.match(r"\s+(?:of|for)\s", rest):
            return Span(start, end)
    if COMPANION.match(caption, end):
        return Span(start, end)
    return _until_setting(caption, start, end)


def _phrase_start(caption: str, at: int) -> int:
    """Where the noun phrase starts whose name begins at `at`: at its determiner, or after a preposition."""
    before = caption[:at]
    joins_colours = re.search(rf"{COLOUR_WORDS.pattern} and $", before) and COLOUR_WORDS.match(caption, at)
    if re.search(rf"\s(?:{RELATION}|{BESIDE}|with|and|holding|hugging)\s+$", before) and not joins_colours:
        return at
    determiners = list(re.finditer(rf"(?<!\bof)\s(?={DETERMINER}\s)", caption[: at + 8]))
    starts = [found.end() for found in determiners if found.end() <= at]
    filler = FILLER.match(before)
    return max([filler.end() if filler else 0, *starts])


def _subject_span(caption: str) -> Span:
    filler = FILLER.match(caption)
    start = filler.end() if filler else 0
    return _until_setting(caption, start, start)


def _until_setting(caption: str, start: int, earliest_end: int) -> Span:
    """From `start` to the first words of a setting, or else to the end."""
    whole = Span(start, len(caption.rstrip(". ") or caption))
    clear = CLEAR_SETTING.search(caption, earliest_end)
    doubtful = DOUBTFUL_SETTING.search(caption, earliest_end)
    ends = [found.start() for found in (clear, doubtful) if found]
    if not ends:
        return whole
    subject = caption[start : min(ends)]
    is_bare = re.fullmatch(DETERMINER, subject, re.IGNORECASE)
    if is_bare or not subject or DEPICTS.search(subject) or MEANS.search(subject):
        return whole
    return Span(start, min(ends), is_doubtful=clear is None)
