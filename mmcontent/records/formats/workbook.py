"""Excel workbooks, with cells as they are shown."""

import datetime
import re
import warnings
import zipfile
from itertools import zip_longest
from pathlib import Path
from typing import Any

from mmcontent.records.account import Account, listing
from mmcontent.records.cells import MAX_EXACT
from mmcontent.records.columns import FORMAT_1_NAMES, simplified, unique_names
from mmcontent.records.formats.table import HEADER_WITHIN, Table, find_header, known_columns
from mmcontent.records.spec import DataSpec
from mmcontent.utils import limits
from mmcontent.utils.errors import UserError, first_line


def read_workbook(path: Path, spec: DataSpec, account: Account) -> Table:
    """The one visible sheet that has a column of pictures."""
    sheets, titles = _visible_sheets(path, spec)
    heads = [rows[:HEADER_WITHIN] for rows in sheets.values()]
    known = [max((known_columns(cells, spec) for cells in head), default=0) for head in heads]
    plainly = sum(any(simplified(cell) in FORMAT_1_NAMES["image"] for row in head for cell in row) for head in heads)
    if (plainly > 1 and "image" not in {**spec.columns, **spec.shared_columns}) or (
        any(known) and known.count(max(known)) > 1
    ):
        raise UserError(f"{path} has several sheets with an 'image' column. Hide or delete all but one.")
    header = find_header(heads, spec, path)
    title, rows = list(sheets.items())[header.reading]
    if others := [other for other in titles if other != title]:
        has_pictures = sum(map(bool, known)) > 1
        remark = f"Of {path.name}, only the sheet '{title}' was read, and not {listing(map(repr, others))}."
        (account.warnings if has_pictures else account.notes).append(remark)
    names = header.names + unique_names([""] * max(map(len, rows)))[len(header.names) :]
    body = header.body((f"row {number}", cells) for number, cells in enumerate(rows, start=1))
    named = ((place, dict(zip_longest(names, cells, fillvalue=""))) for place, cells in body)
    return Table("a workbook", named, header.preferred)


def _visible_sheets(path: Path, spec: DataSpec) -> tuple[dict[str, list[list[str]]], list[str]]:
    """The rows of each visible sheet by its title, and the titles of all."""
    import openpyxl

    sheets = {}
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > limits.DOCUMENT:
                raise UserError(f"{path} unpacks to over {limits.DOCUMENT >> 20} MB. Save it as CSV.")
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            for sheet in book.worksheets:
                if sheet.sheet_state == "visible":
                    sheet.reset_dimensions()  # some writers state them wrongly
                    sheets[sheet.title] = [[_shown(cell, spec) for cell in row] for row in sheet.iter_rows()]
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError, OSError) as error:
        raise UserError(
            f"{path} is not a text file or an Excel workbook ({first_line(error)}). "
            "Save a table as CSV, or unpack an archive."
        ) from None
    return sheets, book.sheetnames


def _shown(cell: Any, spec: DataSpec) -> str:
    value = cell.value
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if type(value) in (int, float) and value == int(value):
        if abs(value) >= MAX_EXACT and not spec.is_format_1:
            return f"{value:.14E}"  # its last digits are lost, and must not pass for zeros
        return str(int(value)).zfill(len(cell.number_format) if re.fullmatch("0+", cell.number_format) else 0)
    return "" if value is None else str(value).strip()
