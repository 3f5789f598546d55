"""Manifests: tables that list pictures."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from mmcontent.records.account import Account
from mmcontent.records.formats.caption_sets import as_flickr30k
from mmcontent.records.formats.delimited import write_csv
from mmcontent.records.formats.shops import as_shop_export
from mmcontent.records.formats.table import Table
from mmcontent.records.record import Record
from mmcontent.records.rows import read_table
from mmcontent.records.spec import DataSpec
from mmcontent.records.tables import open_table
from mmcontent.records.words import Row, words_as_record
from mmcontent.utils.hashing import digest

__all__ = ["as_record", "read_manifest", "records_of", "words_as_record", "write_manifest", "write_rows"]


def read_manifest(path: Path, spec: DataSpec | None = None, account: Account | None = None) -> list[Record]:
    """The records of one file. For users' data call `read_records`, which also downloads, checks and reports."""
    spec = spec or DataSpec(str(path))
    account = account or Account(str(path))
    return records_of(open_table(path, spec, account), path, spec, account)


def records_of(table: Table, path: Path | None, spec: DataSpec, account: Account) -> list[Record]:
    """The records of a table that came from `path`, or from memory."""
    if not spec.is_format_1:
        table = as_shop_export(as_flickr30k(table), spec, account)
    account.form = table.form
    if path is None:
        return read_table(table, Path.cwd(), "", str(spec), spec, account)
    return read_table(table, path.parent.resolve(), path.stem, str(path), spec, account)


def as_record(row: Row, folder: Path, origin: str) -> Record:
    """The record of one row under our column names."""
    return read_table(Table("a row", [("", row)]), folder, "", origin, DataSpec(origin), Account(origin))[0]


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


def photo_key(cell: str) -> str:
    """What a review page holds in place of an `image` cell. The letter keeps spreadsheets from reading a number."""
    return "p" + digest(cell)[:15]
