"""Labels that look wrong: warnings about them, and restoring ids that a spreadsheet has changed."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from decimal import Decimal

from mmcontent.records.account import listing
from mmcontent.records.record import Record
from mmcontent.utils.errors import UserError
from mmcontent.utils.logging import warn

NUMBER = re.compile(r"[0-9]+(\.[0-9]+)?")
# What people, spreadsheets and pandas write where there is no value.
PLACEHOLDER = re.compile(r"n/?a|<na>|nan|null|none|tbd|-+|\?+|#(n/a|ref!|value!|div/0!|name\?)", re.IGNORECASE)


def with_gallery_ids(records: Sequence[Record], ids: Collection[str]) -> list[Record]:
    """Restore ids that a spreadsheet has saved as numbers, such as `417` for the gallery's `00417`."""
    given = {record.instance for record in records}
    originals: dict[str, list[str]] = {}
    for one in filter(NUMBER.fullmatch, ids):
        number = f"{Decimal(one).normalize():f}"
        for spelling in {number, f"{number}.0"} & given:
            if spelling not in ids:
                originals.setdefault(spelling, []).append(one)
    if not originals:
        return list(records)
    spelling, candidates = max(originals.items(), key=lambda item: len(item[1]))
    origin = next(record.origin for record in records if record.instance == spelling)
    fault = f"{origin}: a spreadsheet seems to have turned the gallery's id '{candidates[0]}' into '{spelling}'"
    if len(candidates) > 1:
        raise UserError(f"{fault}, unless that was '{candidates[1]}'. Format the column as text, and correct it.")
    warn(f"{fault}. Such ids are read as the gallery's. Format the column as text.")
    return [replace(one, instance=originals[one.instance][0]) if one.instance in originals else one for one in records]


def label_warnings(records: Sequence[Record], name: str) -> Iterator[str]:
    """Warnings about a placeholder that joins several things, and about two spellings that part one."""
    ids = dict.fromkeys(record.instance for record in records if record.has_id)
    for placeholder in filter(PLACEHOLDER.fullmatch, ids):
        origins = {record.image: record.origin for record in records if record.instance == placeholder}
        if len(origins) > 1:
            yield (
                f"{next(iter(origins.values()))}: the id '{placeholder}' makes {len(origins):,} images one instance. "
                "If it means that they have no id, empty those cells."
            )
    for kind, labels in (("instances", ids), ("classes", dict.fromkeys(one.label for one in records if one.label))):
        firsts: dict[str, str] = {}  # by a form that ignores case, the width of letters, and a final `.` or `.0`
        pairs = []
        for label in labels:
            form = unicodedata.normalize("NFKC", label).casefold().removesuffix(".0").removesuffix(".")
            if firsts.setdefault(form, label) != label:
                pairs.append(f"{firsts[form]!r} and {label!r}")
        if pairs:
            yield f"{name}: these count as different {kind}: {listing(pairs, 3)}. Where they are one, spell them alike."
    if both := [(short, padded) for short, padded in _padded_forms(ids).items() if short in ids]:
        yield (
            f"{name}: '{both[0][0]}' and '{both[0][1]}' count as different instances. If a spreadsheet has dropped "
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
