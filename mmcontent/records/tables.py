"""Choosing the reader for a file of rows, and reading Parquet."""

import re
from pathlib import Path

from mmcontent.records.account import Account
from mmcontent.records.cells import flattened, plain_number
from mmcontent.records.formats.boxes import box_format, read_box_file, read_yolo_yaml
from mmcontent.records.formats.delimited import read_delimited, read_workbook
from mmcontent.records.formats.json_files import read_json
from mmcontent.records.formats.shops import read_xml_feed
from mmcontent.records.formats.table import Rows, Table
from mmcontent.records.spec import DataSpec
from mmcontent.utils.errors import UserError, first_line
from mmcontent.utils.text import decode_text, encoding_of

TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".xml", ".rss", ".atom")
TABLE_SUFFIXES = (*TEXT_SUFFIXES, ".xlsx", ".xlsm", ".parquet")
JSON_START = re.compile(r'\s*(\{\s*("|\}|$)|\[\s*([{\[\]]|$))')
XML_START = re.compile(r"\s*<(\?xml|rss|feed|!)")


def open_table(path: Path, spec: DataSpec, account: Account) -> Table:
    """The contents decide, so that a file that was saved under another extension still reads."""
    if path.suffix.lower() in (".yaml", ".yml"):
        return read_yolo_yaml(path, account)
    if (form := box_format(path)) and form != "YOLO":
        return read_box_file(path, form)
    with path.open("rb") as file:
        start = file.read(1024)
    if start.startswith(b"PK\3\4"):
        return read_workbook(path, spec, account)
    if start.startswith(b"PAR1"):
        return Table("Parquet", _parquet_rows(path))
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise UserError(f"{path} is in Excel's old format, or has a password. Save it as .xlsx or CSV.")
    encoding_of(start, path, spec.reading.encoding)  # refuses a large binary file before it is read
    text = read_text(path, spec, account)
    if not text.strip():
        return Table("an empty file", [])
    if XML_START.match(text):
        return read_xml_feed(text, path)
    is_json = JSON_START.match(text) or ("json" in path.suffix.lower() and re.search(r"(?m)^\s*[\[{]", text[:1024]))
    return (read_json if is_json else read_delimited)(text, path, spec, account)


def read_text(path: Path, spec: DataSpec, account: Account) -> str:
    content = path.read_bytes()
    encoding = encoding_of(content, path, spec.reading.encoding)
    text = decode_text(content, path, encoding).lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise UserError(f"{path} is not a text file: line {line} holds a NUL character. Save it as UTF-8 without any.")
    account.read_as(encoding, path)
    return text


def _parquet_rows(path: Path) -> Rows:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as file:
            rows = (cells for batch in file.iter_batches(1024) for cells in batch.to_pylist())
            for number, cells in enumerate(rows, start=1):
                plain = {name: plain_number(value) for name, value in cells.items()}
                yield f"row {number}", flattened(plain, f"{path}, row {number}")
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{path} cannot be read as Parquet: {first_line(error)}. Write it again.") from None


def read_rows(path: Path) -> list[tuple[str, dict[str, str]]]:
    table = open_table(path, DataSpec(str(path)), Account(str(path)))
    return [(place, {name: cell for name, cell in cells.items() if cell}) for place, cells in table.rows]
