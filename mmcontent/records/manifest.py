"""Manifests: reading and writing the tables that list pictures."""

import csv
import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from mmcontent.records.account import Account
from mmcontent.records.answers import PAGE_COLUMNS, with_review
from mmcontent.records.cells import Rows, Table, as_text, plain_cells
from mmcontent.records.columns import simplified
from mmcontent.records.formats.boxes import box_format, one_box_each, read_box_file, read_yolo_yaml
from mmcontent.records.formats.delimited import FORMULA, read_delimited, read_workbook
from mmcontent.records.formats.json_files import read_json
from mmcontent.records.formats.shops import as_shop_export, read_xml_feed
from mmcontent.records.record import Record
from mmcontent.records.rows import read_table
from mmcontent.records.spec import DataSpec
from mmcontent.utils.errors import UserError, first_line
from mmcontent.utils.files import atomic
from mmcontent.utils.text import decode_text, encoding_of

TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".xml", ".rss", ".atom")
TABLE_SUFFIXES = (*TEXT_SUFFIXES, ".xlsx", ".xlsm", ".parquet")
LATIN_CODE_PAGES = ("cp1250", "cp1252", "cp1254")
UTF_8_ACCENT = re.compile(rb"\xc3[\xa0-\xbf]")  # a letter from à to ÿ, which they would show as "Ã©" and the like
JSON_START = re.compile(r'\s*(\{\s*("|\}|$)|\[\s*([{\[\]]|$))')
XML_START = re.compile(r"\s*<(\?xml|rss|feed|!)")


def read_manifest(path: Path, spec: DataSpec | None = None, account: Account | None = None) -> list[Record]:
    """The records of one file. For users' data call `read_records`, which also downloads, checks and reports."""
    spec = spec or DataSpec(str(path))
    account = account or Account(str(path))
    table = as_manifest(open_table(path, spec, account), spec, account)
    first = {simplified(name): as_text(cell) for cells in table.head()[:1] for name, cell in cells.items()}
    beside = path
    if set(PAGE_COLUMNS) <= set(first):
        beside = _answers_file(path, Path(first["review_of"]).name)
        table = with_review(open_table(beside, spec, account), table)
    return read_table(table, beside.parent.resolve(), str(path), spec, account)


def open_table(path: Path, spec: DataSpec, account: Account) -> Table:
    """Choose the reader by the file's contents, so that a file with the wrong extension is still read."""
    if path.suffix.lower() in (".yaml", ".yml"):
        return read_yolo_yaml(path, account)
    if (form := box_format(path)) and form != "YOLO":
        return read_box_file(path, form, account)
    with path.open("rb") as file:
        start = file.read(1024)
    if start.startswith(b"PK\3\4"):
        return read_workbook(path, spec, account)
    if start.startswith(b"PAR1"):
        return Table("Parquet", _parquet_rows(path))
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise UserError(f"{path} is in Excel's old format, or has a password. Save it as .xlsx or CSV.")
    if b"\0" in start and encoding_of(start) is None:  # before a large binary file is read
        raise UserError(f"{path} is not a text file. Save it as UTF-8.")
    text = _read_text(path, spec, account)
    if not text or text.isspace():
        return Table("an empty file", [])
    if XML_START.match(text):
        return read_xml_feed(text, path)
    if JSON_START.match(text) or ("json" in path.suffix.lower() and re.search(r"(?m)^\s*[\[{]", text[:1024])):
        return read_json(text, path, account)
    return read_delimited(text, path, spec, account)


def as_manifest(table: Table, spec: DataSpec, account: Account) -> Table:
    """The table with whole rows of one object each, where a shop's export or a detection set has other rows."""
    return as_shop_export(Table(table.form, one_box_each(table.rows), table.preferred), spec, account)


def write_manifest(path: Path, records: Iterable[Record]) -> None:
    """Write records as CSV, with the user's other columns."""
    write_rows(path, (record.row() for record in records))


def write_rows(path: Path, rows: Iterable[Mapping[str, Any]], columns: Sequence[str] | None = None) -> None:
    """Write CSV that no spreadsheet runs, with paths relative to the file so that the two can move together.

    A tuple becomes a JSON list. With `columns`, the rows are written as they come and are never all in memory.
    """
    folder = path.parent.resolve()

    def plain(value: Any) -> Any:
        return Path(os.path.relpath(value, folder)).as_posix() if isinstance(value, Path) else value

    def cell(value: Any) -> str:
        if isinstance(value, tuple):
            return json.dumps(list(map(plain, value)), ensure_ascii=False)
        text = "" if value is None else str(plain(value))
        return f"'{text}" if FORMULA.match(text) else text

    if columns is None:
        rows = list(rows)
        columns = list(dict.fromkeys(name for row in rows for name in row)) or ["image"]
    with atomic(path) as draft, draft.open("w", encoding="utf-8", errors="replace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(cell, columns))
        writer.writerows([cell(row.get(name)) for name in columns] for row in rows)


def _answers_file(saved: Path, name: str) -> Path:
    for file in (saved.parent / name, Path.cwd() / name):
        if file.is_file() and not file.samefile(saved):
            return file
    raise UserError(
        f"{saved} was saved by the review page of {name}, which holds the photos' paths and other columns. "
        f"Put it beside {name}, under another name."
    )


def _read_text(path: Path, spec: DataSpec, account: Account) -> str:
    content = path.read_bytes()
    encoding = encoding_of(content, spec.encoding)
    if encoding in LATIN_CODE_PAGES and UTF_8_ACCENT.search(content):
        encoding = "utf-8"  # the file mixes the two, and decoding names the first line that is not UTF-8
    text = decode_text(content, path, encoding).lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise UserError(f"{path} is not a text file: line {line} holds a NUL character. Save it as UTF-8 without any.")
    account.read_as(encoding, path, spec.encoding)
    return text


def _parquet_rows(path: Path) -> Rows:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as file:
            rows = (cells for batch in file.iter_batches(1024) for cells in batch.to_pylist())
            for number, cells in enumerate(rows, start=1):
                yield f"row {number}", plain_cells(cells)
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{path} cannot be read as Parquet: {first_line(error)}. Write it again.") from None
