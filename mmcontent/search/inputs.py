"""Reading the data of a search or an evaluation, and filling prompt templates."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from decimal import Decimal

from mmcontent.config.schema import MAX_UNREADABLE
from mmcontent.records.record import Record
from mmcontent.records.scan import DatasetScan
from mmcontent.utils.errors import UserError
from mmcontent.utils.logging import warn

NUMBER = re.compile(r"[0-9]+(\.[0-9]+)?")


def usable(records: Sequence[Record]) -> list[Record]:
    """The records whose image can be read. Too many unreadable ones are an error."""
    scan = scan_images(records)
    scan.require_usable(MAX_UNREADABLE)
    return [record for record in records if record.image in scan.seen]


def scan_images(records: Iterable[Record]) -> DatasetScan:
    """Decode the records' images. Masks and hard negatives play no part in scoring, so they are not looked at."""
    return DatasetScan.of([replace(record, mask=None, negative_images=()) for record in records])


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


def fill(template: str, words: str) -> str:
    """Put the words in a template. `str.format` would fail on any other brace."""
    return words.join(template.replace("{c}", "{}").split("{}"))
