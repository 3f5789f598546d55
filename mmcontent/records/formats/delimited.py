"""Spreadsheets: reading CSV, its relatives and Excel workbooks, and writing CSV that no spreadsheet runs."""

import csv
import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

from mmcontent.records.account import Account, listing
from mmcontent.records.cells import ADDRESS, ENDINGS, MAX_EXACT, PICTURE, is_picture
from mmcontent.records.formats.table import FIRST_ROWS, Header, Rows, Table, find_header, known_columns
from mmcontent.records.spec import DataSpec
from mmcontent.utils import limits
from mmcontent.utils.errors import UserError, first_line
from mmcontent.utils.files import atomic

SEPARATORS = {"\t": "TSV", ",": "CSV", ";": "CSV with semicolons", "|": "CSV with bars"}
SELDOM_QUOTED = "\t|"  # most programs that write these separators take quotes for ordinary letters
SPACED = re.compile(rf"^([^\t,;|\n]+?\.(?:{ENDINGS})) +(?=[^\s,;|])", re.IGNORECASE | re.MULTILINE)
HEAD = 2**16  # characters, in which the header is sought

# A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first. Counting the
# apostrophes that are already there as part of the pattern lets every text come back unchanged.
FORMULA = re.compile(r"'*(?!-\d+\.\d+\Z)[=+\-@\t\r]")  # a negative decimal is no formula

Lines = list[tuple[str, list[str]]]  # the place and the cells of each row


def read_delimited(text: str, path: Path, spec: DataSpec, account: Account) -> Table:
    """The separator is the one under which a header appears, since open_clip's `.csv` files hold tabs."""
    if SPACED.match(text.lstrip()) and "\t" not in text[:HEAD]:  # `Coffee Mug/1.jpg 7`, as in ImageNet's lists
        text = SPACED.sub("\\1\t", text)
    readings = [
        [_tidy(cells) for cells in islice(_reader(text[:HEAD], separator), FIRST_ROWS)] for separator in SEPARATORS
    ]
    header = find_header(readings, spec, path)
    separator = list(SEPARATORS)[header.reading]
    form = SEPARATORS[separator] if header.names[1:] else "a list"
    if header.row is None:
        form += " with no header"
    elif any(map(any, readings[header.reading][: header.row])):
        account.notes.append(f"The {header.row} rows above the header were passed over.")
    try:
        lines = _split(text, separator, csv.QUOTE_MINIMAL, path, account)
    except UserError as fault:
        if separator not in SELDOM_QUOTED:
            raise
        lines = _split(text, separator, csv.QUOTE_NONE, path, account)
        account.warnings.append(f"{str(fault).partition(': ')[0]}: a quote encloses no cell, so quotes count as text.")
    return Table(form, _named(lines, header, path, account), header.preferred)


def read_workbook(path: Path, spec: DataSpec, account: Account) -> Table:
    """The one visible sheet that has a column of pictures, with its cells as they are shown."""
    sheets, titles = _visible_sheets(path)
    heads = [[cells for _, cells in lines[:FIRST_ROWS]] for lines in sheets.values()]
    known = sorted(max((known_columns(cells, spec) for cells in head), default=0) for head in heads)
    plainly = sum(any(cell.lower() == "image" for cells in head for cell in cells) for head in heads)
    if (plainly > 1 and "image" not in spec.columns) or (any(known) and known.count(known[-1]) > 1):
        raise UserError(f"{path} has several sheets with an 'image' column. Hide or delete all but one.")
    header = find_header(heads, spec, path)
    title, lines = list(sheets.items())[header.reading]
    if others := [other for other in titles if other != title]:
        has_pictures = sum(any(is_picture(cell) for cells in head for cell in cells) for head in heads) > 1
        remark = f"Of {path.name}, only the sheet '{title}' was read, and not {listing(map(repr, others))}."
        (account.warnings if has_pictures else account.notes).append(remark)
    return Table("a workbook", _named(lines, header, path, account), header.preferred)


def write_csv(path: Path, rows: Iterable[Mapping[str, str]], columns: Sequence[str] | None = None) -> None:
    if columns is None:
        rows = list(rows)
        columns = list(dict.fromkeys(name for row in rows for name in row)) or ["image"]
    with atomic(path) as draft, draft.open("w", encoding="utf-8", errors="replace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_escape, columns))
        writer.writerows([_escape(row.get(name, "")) for name in columns] for row in rows)


def _named(lines: Lines, header: Header, path: Path, account: Account) -> Rows:
    for place, cells in header.body(lines):
        if any(cells[len(header.names) :]):
            raise UserError(
                f"{path}, {place}: {len(cells)} cells under {len(header.names)} columns. "
                "Put double quotes around a cell that contains the separator."
            )
        if len(cells) < len(header.names):
            account.tally("fewer cells than columns at {cases}. The last columns count as empty.", place)
        yield place, dict(zip_longest(header.names, cells[: len(header.names)], fillvalue=""))


def _reader(text: str, separator: str, **options: Any) -> Any:
    return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, **options)


def _split(text: str, separator: str, quoting: int, path: Path, account: Account) -> Lines:
    """The cells of each row. A stray quote must never swallow the rows below it."""
    reader = _reader(text, separator, quoting=quoting, strict=True)
    lines = []
    start = 1
    try:
        for cells in reader:
            if reader.line_num > start and any(_holds_a_row(cell, separator) for cell in cells):
                raise csv.Error(f"a quote opens here and swallows the rows down to line {reader.line_num}")
            if reader.line_num > start and _has_separators_on_each_line(cells, separator):
                account.tally("quotes join lines that look like rows into one, at {cases}.", f"line {start}")
            lines.append((f"line {start}", _tidy(cells)))
            start = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{path}, line {start}: {error}. Close each quoted cell, and double the quotes in it."
        ) from None
    return lines


def _holds_a_row(cell: str, separator: str) -> bool:
    """Whether a line within a quoted cell has a picture beside other cells, as a row has."""
    for line in cell.split("\n") if "\n" in cell else ():
        pieces = [piece.strip() for piece in line.split(separator) if piece.strip()]
        has_picture = any(PICTURE.fullmatch(one) or (separator == "\t" and ADDRESS.fullmatch(one)) for one in pieces)
        if has_picture and separator in cell and not all(map(is_picture, pieces)):
            return True
    return False


def _has_separators_on_each_line(cells: list[str], separator: str) -> bool:
    return all(line.count(separator) >= max(1, len(cells) - 1) for line in separator.join(cells).split("\n"))


def _tidy(cells: list[str]) -> list[str]:
    stripped = (cell.strip().lstrip("\ufeff") for cell in cells)
    return [cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell for cell in stripped]


def _escape(cell: str) -> str:
    return f"'{cell}" if FORMULA.match(cell) else cell


def _visible_sheets(path: Path) -> tuple[dict[str, Lines], list[str]]:
    """The rows of each visible sheet by its title, and the titles of all.

    openpyxl reads them, since calamine drops number formats such as `00000`, and allocates every empty cell.
    """
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > limits.DOCUMENT:
                raise UserError(f"{path} unpacks to over {limits.DOCUMENT >> 20} MB. Save it as CSV.")
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            return {sheet.title: list(_sheet_rows(sheet, path)) for sheet in visible}, book.sheetnames
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError, OSError) as error:
        raise UserError(
            f"{path} is not a text file or an Excel workbook ({first_line(error)}). "
            "Save a table as CSV, or unpack an archive."
        ) from None


def _sheet_rows(sheet: Any, path: Path) -> Iterator[tuple[str, list[str]]]:
    """Without the empty rows and columns, so that one far cell costs nothing."""
    sheet.reset_dimensions()  # some writers state them wrongly
    rows = {}
    visited = 0
    for number, cells in enumerate(sheet.iter_rows(), start=1):
        if (visited := visited + len(cells)) > limits.DOCUMENT // 16:
            raise UserError(f"{path}, row {number}: too many cells. Delete the unused columns, or save it as CSV.")
        if shown := {cell.column: _shown(cell) for cell in cells if cell.value is not None}:
            rows[number] = shown
    columns = sorted({column for shown in rows.values() for column in shown})
    if len(columns) * len(rows) > limits.DOCUMENT // 16:
        raise UserError(f"{path} has {len(columns):,} columns. Delete the unused ones, or save it as CSV.")
    return ((f"row {number}", [shown.get(column, "") for column in columns]) for number, shown in rows.items())


def _shown(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if type(value) in (int, float) and value == int(value):
        if abs(value) >= MAX_EXACT:
            return f"{value:.14E}"  # its last digits are lost, and must not pass for zeros
        return str(int(value)).zfill(len(cell.number_format) if re.fullmatch("0+", cell.number_format) else 0)
    return str(value).strip()
