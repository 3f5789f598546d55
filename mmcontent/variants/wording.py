"""The captions stage: from records as they were read to records whose content and style words are marked."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from mmcontent.records.record import Record
from mmcontent.utils.progress import distributed_map
from mmcontent.variants.captions.instances import find_instance, setting_words
from mmcontent.variants.captions.prompts import INSTANCE, SETTING, caption_prompt, instance_words
from mmcontent.variants.captions.words import DEPICTS, DETERMINER, PLACING, RELATION, word_set
from mmcontent.variants.masks.cutouts import load_source
from mmcontent.variants.settings import VariantSettings

ADJECTIVES = rf"(?:(?!(?:{RELATION}|and|or|with|of|{DETERMINER})\b)[a-z-]+,?\s+){{0,3}}?"

Cues = Mapping[str, Sequence[str]]


def word_records(records: Sequence[Record], settings: VariantSettings) -> list[Record]:
    """The records with captions where there were none, their words marked, and rewrites as further rows."""
    captions = settings.captions
    if captions.captioner:
        records = _captioned(records, captions.captioner, settings.precision)
    records = mark_words(records, settings, _has_plain_backdrop)
    if not captions.model:
        return records
    from mmcontent.variants.captions.models import CaptionWriter

    writer = CaptionWriter(captions.model, settings.variants.seed, settings.precision)

    def reword(record: Record) -> list[Record]:
        if record.source or not record.caption:
            return [record]
        return [record, *writer.rewrites(record, captions.rewrites)]

    return [row for rows in distributed_map("Rewording", reword, records, one_by_one=True) for row in rows]


def mark_words(
    records: Sequence[Record], settings: VariantSettings, has_plain_backdrop: Callable[[Record], bool]
) -> list[Record]:
    """Mark each caption's instance as `content.instance` and the rest as `style.*`, by rules alone.

    Args:
        records: Records of any instances. Those of one instance are compared with each other.
        settings: `captions.split` and the vocabulary's cues apply.
        has_plain_backdrop: Asked only of a record whose last words may be either a setting or a design.
    """
    if not settings.captions.split:
        return list(records)
    cues = settings.vocabulary.cues
    rows_of = defaultdict(list)
    for row, record in enumerate(records):
        if record.caption and record.engine is None and not instance_words(record):
            rows_of[record.instance].append(row)
    marked = list(records)
    for rows in rows_of.values():
        for row, record in zip(rows, _parsed([records[row] for row in rows], cues, has_plain_backdrop), strict=True):
            marked[row] = record
    return marked


def mark_style(record: Record, cues: Cues) -> Record:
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
            marked = replace(record, style={**record.style, name: found[0]})
            rest = _subject(marked)
            if rest != subject and (name == "medium" or not DEPICTS.search(rest)):  # or it would take content along
                record = marked
    return record


def _parsed(records: Sequence[Record], cues: Cues, has_plain_backdrop: Callable[[Record], bool]) -> list[Record]:
    """The records of one instance, marked."""
    styled = [mark_style(record, cues) for record in records]
    subjects = list(map(_subject, styled))
    # Without the medium and the light, but with any place that the cues found, which may be only part of the setting.
    sentences = [
        f"{subject} {record.style.get(SETTING, '')}".strip() for subject, record in zip(subjects, styled, strict=True)
    ]
    spans = find_instance(sentences, records[0].instance if records[0].has_id else None)
    places = word_set(" ".join(cues.get(SETTING, ())))
    parsed = []
    for given, record, subject, sentence, span in zip(records, styled, subjects, sentences, spans, strict=True):
        words = sentence[span.start : span.end]
        setting = setting_words(sentence, span)
        loses_class = word_set(record.label or "") & word_set(subject) - word_set(words)
        if setting and SETTING not in given.style and not loses_class:
            is_design = span.is_doubtful and not places & word_set(setting) and has_plain_backdrop(record)
            if not is_design:
                subject = words
                record = replace(record, style={**record.style, SETTING: setting})
        subject = re.sub(rf"^(?i:{DETERMINER})(?=\s+[a-z])", lambda found: found[0].lower(), subject)
        parsed.append(replace(record, content={**record.content, INSTANCE: subject}))
    return parsed


def _subject(record: Record) -> str:
    prompt = caption_prompt(record)
    return prompt.subject if prompt else ""


def _has_plain_backdrop(record: Record) -> bool:
    """A picture with nothing around the object has no setting for its caption to describe."""
    return load_source(replace(record, mask=None), 128).mask is not None


def _captioned(records: Sequence[Record], model: str, precision: str) -> list[Record]:
    from mmcontent.variants.captions.models import Captioner

    described = {(record.image, record.box) for record in records if record.caption or record.source or record.unknown}
    bare = [record for record in records if (record.image, record.box) not in described]
    made = iter(distributed_map("Captioning", Captioner(model, precision).captioned, bare, one_by_one=True))
    return [record if (record.image, record.box) in described else next(made) for record in records]
