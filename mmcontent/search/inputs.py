"""Reading the data of a search or an evaluation, and filling prompt templates."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any, TypeAlias

from mmcontent.config.schema import MAX_UNREADABLE
from mmcontent.records.reading import read_records
from mmcontent.records.record import Record
from mmcontent.records.scan import DatasetScan
from mmcontent.records.spec import DataSpec
from mmcontent.utils.errors import UserError
from mmcontent.utils.logging import warn

FORMAT = 1  # of results
NUMBER = re.compile(r"[0-9]+(\.[0-9]+)?")

Data: TypeAlias = Any  # whatever `read_records` accepts: a name, a path, a `DataSpec` or a table in memory


def name_of(data: Data) -> str:
    """What messages call some data."""
    return str(DataSpec.of(data))


def read_usable(data: Data, folders: str | None, usual: Sequence[str]) -> list[Record]:
    """The records of `data` whose image can be read. The arguments are those of `read_records`."""
    return usable(read_records(data, folders, usual))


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
    for spelling, candidates in originals.items():
        origin = next(record.origin for record in records if record.instance == spelling)
        fault = f"{origin}: a spreadsheet seems to have turned the gallery's id '{candidates[0]}' into '{spelling}'"
        if len(candidates) > 1:
            raise UserError(f"{fault}, unless that was '{candidates[1]}'. Format the column as text, and correct it.")
        warn(f"{fault}, so it is read as '{candidates[0]}'. Format the column as text.")
    return [replace(one, instance=originals[one.instance][0]) if one.instance in originals else one for one in records]


def warn_of_splits(records: Iterable[Record], name: str) -> None:
    """Say so if data that is scored as a whole holds several splits."""
    splits = sorted({record.split for record in records if record.split})
    if len(splits) > 1:
        warn(
            f"{name} holds the splits {', '.join(splits)}, and all are used. To use one, add @{splits[-1]} to its name."
        )


def require_slot(template: str) -> None:
    """Refuse a prompt template that has no place for the words."""
    if "{}" not in template and "{c}" not in template:
        raise UserError(f"The template '{template}' has no place for the words. Add {{}}, as in 'a photo of {{}}.'")


def fill(template: str, words: str) -> str:
    """Put the words in a template. `str.format` would trip over any other brace."""
    return words.join(template.replace("{c}", "{}").split("{}"))
