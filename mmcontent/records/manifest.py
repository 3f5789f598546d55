"""Manifests: reading and writing the tables that list pictures."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from mmcontent.records.account import Account
from mmcontent.records.answers import PAGE_COLUMNS, photo_key, with_review
from mmcontent.records.cells import as_text
from mmcontent.records.columns import simplified
from mmcontent.records.formats.delimited import write_csv
from mmcontent.records.record import Record
from mmcontent.records.rows import read_table, words_as_record
from mmcontent.records.spec import DataSpec
from mmcontent.records.tables import open_table
from mmcontent.utils.errors import UserError

__all__ = ["photo_key", "read_manifest", "words_as_record", "write_manifest", "write_rows"]


def read_manifest(path: Path, spec: DataSpec | None = None, account: Account | None = None) -> list[Record]:
    """The records of one file. For users' data call `read_records`, which also downloads, checks and reports."""
    spec = spec or DataSpec(str(path))
    account = account or Account(str(path))
    first, table = open_table(path, spec, account).peek()
    cells = {simplified(name): as_text(cell) for row in first[:1] for name, cell in row.items()}
    beside = path
    if set(PAGE_COLUMNS) <= set(cells):
        beside = _answers_file(path, Path(cells["review_of"]).name)
        table = with_review(open_table(beside, spec, account), table)
    return read_table(table, beside.parent.resolve(), str(path), spec, account)


def write_manifest(path: Path, records: Iterable[Record]) -> None:
    """Write records as CSV, with the user's other columns."""
    write_rows(path, (record.row() for record in records))


def write_rows(path: Path, rows: Iterable[Mapping[str, Any]], columns: Sequence[str] | None = None) -> None:
    """Write CSV, with paths relative to the file so that the two can move together. A tuple becomes a JSON list.

    With `columns`, the rows are written as they come and are never all in memory.
    """
    folder = path.parent.resolve()

    def plain(value: Any) -> Any:
        return Path(os.path.relpath(value, folder)).as_posix() if isinstance(value, Path) else value

    def cell(value: Any) -> str:
        if isinstance(value, tuple):
            return json.dumps(list(map(plain, value)), ensure_ascii=False)
        return "" if value is None else str(plain(value))

    write_csv(path, ({name: cell(value) for name, value in row.items()} for row in rows), columns)


def _answers_file(saved: Path, name: str) -> Path:
    for file in (saved.parent / name, Path.cwd() / name):
        if file.is_file() and not file.samefile(saved):
            return file
    raise UserError(
        f"{saved} was saved by the review page of {name}, which holds the photos' paths and other columns. "
        f"Put it beside {name}, under another name."
    )


def as_record(row: Mapping[str, str], folder: Path, origin: str) -> Record:
    from mmcontent.records.formats.table import Table

    return read_table(Table("a row", [("row", row)]), folder, origin, DataSpec(origin), Account(origin))[0]
