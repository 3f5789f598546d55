"""Ids and classes that probably do not mean what they say. They are taken as written, with a warning."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from mmcontent.records.account import listing
from mmcontent.records.record import Record

# What people, spreadsheets and pandas write where there is no value.
PLACEHOLDER = re.compile(r"n/?a|<na>|nan|null|none|unknown|tbd|-+|\?+|#(n/a|ref!|value!|div/0!|name\?)", re.IGNORECASE)
MAX_SHOWN = 3


def label_warnings(records: Sequence[Record], name: str) -> Iterator[str]:
    """Of a placeholder that joins several things, and of two spellings that part one. `name` is the data's."""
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


def _spelt_alike(labels: Iterable[str]) -> list[list[str]]:
    """Groups that differ only in case, in the width of their letters, or in a final `.` or `.0`."""
    groups = defaultdict(list)
    for label in labels:
        groups[unicodedata.normalize("NFKC", label).casefold().removesuffix(".0").removesuffix(".")].append(label)
    return [group for group in groups.values() if group[1:]]
