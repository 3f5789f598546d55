"""Ids and classes that probably do not mean what they say."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from mmcontent.records.account import listing
from mmcontent.records.record import Record
from mmcontent.utils.logging import warn

# What people, spreadsheets and pandas write where there is no value.
PLACEHOLDER = re.compile(r"n/?a|<na>|nan|null|none|tbd|-+|\?+|#(n/a|ref!|value!|div/0!|name\?)", re.IGNORECASE)
MAX_SHOWN = 3


def label_warnings(records: Sequence[Record], name: str) -> Iterator[str]:
    """Warnings about a placeholder that joins several things, and two spellings that part one. `name` is the data's."""
    ids = dict.fromkeys(record.instance for record in records if record.has_id)
    for placeholder in filter(PLACEHOLDER.fullmatch, ids):
        origins = {record.image: record.origin for record in records if record.instance == placeholder}
        if len(origins) > 1:
            yield (
                f"{next(iter(origins.values()))}: the id '{placeholder}' makes {len(origins):,} images one instance. "
                "If it means that they have no id, empty those cells."
            )
    classes = dict.fromkeys(record.label for record in records if record.label)
    for kind, labels in (("instances", ids), ("classes", classes)):
        if groups := _spelt_alike(labels):
            shown = listing((" and ".join(map(repr, group)) for group in groups), MAX_SHOWN)
            yield f"{name}: these count as different {kind}: {shown}. Where they are one, spell them alike."
    if pairs := [(short, padded) for short, padded in _padded_forms(ids).items() if short in ids]:
        yield (
            f"{name}: '{pairs[0][0]}' and '{pairs[0][1]}' count as different instances. If a spreadsheet has dropped "
            "the leading zeros, write them again, with the column formatted as text."
        )


def with_leading_zeros(parts: Sequence[Sequence[Record]]) -> list[Record]:
    """The records of several files, with `00417` again where a spreadsheet has saved one file's id as `417`."""
    ids = [{record.instance for record in part if record.has_id} for part in parts]
    padded = _padded_forms(set().union(*ids))
    for some in ids:  # a file that has both forms means two things
        padded = {short: long for short, long in padded.items() if not {short, long} <= some}
    records = [record for part in parts for record in part]
    if cut := next((record for record in records if record.instance in padded), None):
        warn(f"{cut.origin}: a spreadsheet seems to have dropped leading zeros. Read as '{padded[cut.instance]}'.")
    return [replace(one, instance=padded[one.instance]) if one.instance in padded else one for one in records]


def _padded_forms(ids: Iterable[str]) -> dict[str, str]:
    """The ids with leading zeros, by what a spreadsheet would make of them, where only one gives that."""
    forms = defaultdict(list)
    for instance in ids:
        if instance.startswith("0") and instance[1:].isdecimal():
            forms[instance.lstrip("0") or "0"].append(instance)
    return {short: found[0] for short, found in forms.items() if len(found) == 1}


def _spelt_alike(labels: Iterable[str]) -> list[list[str]]:
    """Groups that differ only in case, in the width of their letters, or in a final `.` or `.0`."""
    groups = defaultdict(list)
    for label in labels:
        groups[unicodedata.normalize("NFKC", label).casefold().removesuffix(".0").removesuffix(".")].append(label)
    return [group for group in groups.values() if group[1:]]
