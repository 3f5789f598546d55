"""What all evaluations share: reading their data and filling their templates."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mmcontent.config.schema import MAX_UNREADABLE
from mmcontent.records.reading import read_records
from mmcontent.records.record import Record
from mmcontent.records.scan import DatasetScan
from mmcontent.utils.errors import UserError

FORMAT = 1  # of results


def read_usable(data: str | Path, folders: str | None, usual: Sequence[str]) -> list[Record]:
    return usable(read_records(data, folders, usual))


def usable(records: Sequence[Record]) -> list[Record]:
    """Those whose image can be read. Masks play no part in scoring, so they are not looked at."""
    scan = DatasetScan.of([replace(record, mask=None) for record in records])
    scan.require_usable(MAX_UNREADABLE)
    return [record for record in records if record.image in scan.seen]


def require_slot(template: str) -> None:
    if "{}" not in template and "{c}" not in template:
        raise UserError(f"The template '{template}' has no place for the words. Add {{}}, as in 'a photo of {{}}.'")


def fill(template: str, words: str) -> str:
    """Not `str.format`, which would trip over any other brace."""
    return words.join(template.replace("{c}", "{}").split("{}"))
