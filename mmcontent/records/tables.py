"""Choosing the reader for a file of rows."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from mmcontent.records.account import Account
from mmcontent.records.cells import as_text
from mmcontent.records.columns import map_columns
from mmcontent.records.formats.delimited import read_delimited
from mmcontent.records.formats.json_files import read_json
from mmcontent.records.formats.parquet import read_parquet
from mmcontent.records.formats.table import Table
from mmcontent.records.formats.text_file import TextFile
from mmcontent.records.formats.workbook import read_workbook
from mmcontent.records.formats.xml_feed import read_xml_feed
from mmcontent.records.spec import DataSpec
from mmcontent.utils.errors import UserError

TextReader = Callable[[TextFile, DataSpec, Account], Table]

TEXT_READERS: dict[str, TextReader] = {
    **dict.fromkeys((".csv", ".tsv", ".txt"), read_delimited),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), read_json),
    **dict.fromkeys((".xml", ".rss", ".atom"), read_xml_feed),
}
TABLE_SUFFIXES = (*TEXT_READERS, ".xlsx", ".xlsm", ".parquet")
# A file that was saved under another extension still reads, where its start leaves no doubt.
BINARY_READERS = {b"PK\3\4": read_workbook, b"PAR1": read_parquet}
JSON_START = re.compile(r'\{\s*("|\}\s*$|$)|\[\s*(\{\s*["}]|\[|\]\s*$|$)')
XML_START = re.compile(r"<(\?xml|rss|feed)\b")
OLD_EXCEL = b"\xd0\xcf\x11\xe0"


def open_table(path: Path, spec: DataSpec, account: Account) -> Table:
    with path.open("rb") as raw:
        magic = raw.read(4)
    if magic in BINARY_READERS:
        return BINARY_READERS[magic](path, spec, account)
    if magic == OLD_EXCEL:
        raise UserError(f"{path} is in Excel's old format, or has a password. Save it as .xlsx or CSV.")
    file = TextFile(path, spec, account)
    start = file.head.lstrip("\ufeff \t\n")
    return _text_reader(path.suffix.lower(), start)(file, spec, account) if start else Table("an empty file", [])


def read_rows(path: Path) -> Iterator[tuple[str, dict[str, str]]]:
    """The place of each row of a table, and its non-empty cells under our column names."""
    spec = DataSpec(str(path))
    for place, cells in open_table(path, spec, Account(str(path))).rows:
        sources = map_columns(list(cells), spec).sources
        yield place, {ours: text for ours, names in sources.items() if (text := as_text(cells[names[0]]))}


def _text_reader(suffix: str, start: str) -> TextReader:
    if JSON_START.match(start):
        return read_json
    if XML_START.match(start):
        return read_xml_feed
    if suffix == ".json" and not re.search(r"^\s*[\[{]", start, re.MULTILINE):
        return read_delimited
    return TEXT_READERS.get(suffix, read_json if start.startswith("{") else read_delimited)
