"""Spreadsheets: CSV and its relatives, and Excel workbooks. In either, the header has to be found first."""

import csv
import datetime
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

from mmcontent.records.account import Account, listing
from mmcontent.records.cells import (
    ADDRESS,
    ENDINGS,
    FIRST_ROWS,
    MAX_EXACT,
    PICTURE,
    Rows,
    Table,
    as_box,
    is_picture,
    lines_of,
)
from mmcontent.records.columns import map_columns, no_image_column
from mmcontent.records.spec import DataSpec
from mmcontent.utils import limits
from mmcontent.utils.errors import UserError, first_line

SEPARATORS = {"\t": "TSV", ",": "CSV", ";": "CSV with semicolons", "|": "CSV with bars"}
SELDOM_QUOTED = "\t|"  # most programs that write these separators take quotes for ordinary letters
SPACED = re.compile(rf"^([^\t,;|\n]+?\.(?:{ENDINGS})) +(?=[^\s,;|])", re.IGNORECASE | re.MULTILINE)
HEAD = 2**16  # characters, in which the header is sought
MAX_CELLS = 2**24  # of a sheet

# A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first. Counting the
# apostrophes that are already there as part of the pattern lets every text come back unchanged.
FORMULA = re.compile(r"'*(?!-\d+\.\d+\Z)[=+\-@\t\r]")  # a negative decimal is no formula

FirstRows = Sequence[list[str]]  # the cells of the first rows
Lines = Iterable[tuple[str, list[str]]]  # the place and the cells of each row


def read_delimited(text: str, path: Path, spec: DataSpec, account: Account) -> Table:
    """Read CSV with whichever separator gives a header. The extension is no guide: open_clip's CSV has tabs."""
    if SPACED.match(text[:HEAD].lstrip()) and "\t" not in text[:HEAD]:  # `Coffee Mug/1.jpg 7`, as in ImageNet's lists
        text = SPACED.sub("\\1\t", text)
    heads = {one: list(map(_tidy, islice(_reader(text[:HEAD], one), FIRST_ROWS))) for one in SEPARATORS}
    separator, header = _find_header(heads, spec, path)
    quoting: int = csv.QUOTE_MINIMAL
    if separator in SELDOM_QUOTED and '"' in text:
        try:
            for _ in _split(text, separator, quoting, path, Account("")):
                pass
        except UserError as fault:
            quoting = csv.QUOTE_NONE
            account.warnings.append(f"{str(fault).partition(': ')[0]}: a quote encloses no cell, so quotes are text.")
    lines = _split(text, separator, quoting, path, account)
    return _table(SEPARATORS[separator], lines, heads[separator], header, path, account)


def read_workbook(path: Path, spec: DataSpec, account: Account) -> Table:
    """The one visible sheet that has a column of pictures, with its cells as they are shown."""
    sheets = _visible_sheets(path)
    heads = {title: [cells for _, cells in lines[:FIRST_ROWS]] for title, lines in sheets.items()}
    known = sorted(max((_known_columns(cells, spec) for cells in head), default=0) for head in heads.values())
    plainly = sum(any(cell.lower() == "image" for cells in head for cell in cells) for head in heads.values())
    if (plainly > 1 and "image" not in spec.columns) or (any(known) and known.count(known[-1]) > 1):
        raise UserError(f"{path} has several sheets with an 'image' column. Hide or delete all but one.")
    title, header = _find_header(heads, spec, path)
    if others := [other for other in sheets if other != title]:
        has_pictures = any(is_picture(cell) for other in others for cells in heads[other] for cell in cells)
        remark = f"Of {path.name}, only the sheet '{title}' was read, and not {listing(map(repr, others))}."
        (account.warnings if has_pictures else account.notes).append(remark)
    return _table("a workbook", sheets[title], heads[title], header, path, account)


def _find_header(heads: dict[str, Any], spec: DataSpec, path: Path) -> tuple[str, int | None]:
    """The right one of several readings of a file, by separator or by sheet, and its header's row if it has one.

    The header is the row that names most of our columns, or else the one above the first picture.
    """
    ranks = {
        (key, index): (sum(map(bool, cells)) > 1, known, -index, len(cells))
        for key, head in heads.items()
        for index, cells in enumerate(head)
        if (known := _known_columns(cells, spec))
    }
    if ranks:
        return max(ranks, key=ranks.__getitem__)
    filled = {key: [(index, cells) for index, cells in enumerate(head) if any(cells)] for key, head in heads.items()}
    for key in sorted(filled, key=lambda key: not any(cells[1:] for _, cells in filled[key][-1:])):
        above = None
        for index, cells in filled[key]:
            if any(map(is_picture, cells)):
                return key, above
            above = index
    raise no_image_column(path, max((rows[0][1] for rows in filled.values() if rows), key=len, default=[]))


def _known_columns(cells: Sequence[str], spec: DataSpec) -> int:
    """How many of our columns a row would name if it were the header. Without one for pictures, none count."""
    sources = map_columns([cell for cell in cells if cell], spec).sources
    return len(sources) if "image" in sources and not any(map(is_picture, cells)) else 0


def _table(form: str, lines: Lines, head: FirstRows, header: int | None, path: Path, account: Account) -> Table:
    """The rows below the header, without blank ones and repeats of the header."""
    titles = [] if header is None else head[header]
    names, preferred = _headerless_names(head) if header is None else (_unique_names(titles), {})
    if any(map(any, head[: header or 0])):
        account.notes.append(f"The {header} rows above the header were skipped.")

    def rows() -> Rows:
        for place, cells in islice(lines, 0 if header is None else header + 1, None):
            if not any(cells) or cells == titles:
                continue
            if any(cells[len(names) :]):
                raise UserError(
                    f"{path}, {place}: {len(cells)} cells under {len(names)} columns. "
                    "Put double quotes around a cell that contains the separator."
                )
            if len(cells) < len(names):
                account.tally("fewer cells than columns at {cases}. The last columns count as empty.", place)
            yield place, dict(zip_longest(names, cells[: len(names)], fillvalue=""))

    return Table((form if names[1:] else "a list") + ("" if titles else " with no header"), rows(), preferred)


def _unique_names(titles: Sequence[str]) -> list[str]:
    """A name for every column: "column 3" for one that has none, and "size (2)" for a second `size`."""
    names = []
    counts: Counter[str] = Counter()
    for number, title in enumerate(titles, start=1):
        name = title.lstrip("\ufeff").strip() or f"column {number}"
        counts[name.lower()] += 1
        names.append(name if counts[name.lower()] == 1 else f"{name} ({counts[name.lower()]})")
    return names


def _headerless_names(head: FirstRows) -> tuple[list[str], dict[str, list[str]]]:
    """The names and roles of the columns of a list of pictures: with captions, class numbers, or boxes and classes."""
    rows = list(filter(any, head))
    names = _unique_names([""] * len(rows[0]))
    image = list(map(is_picture, rows[0])).index(True)
    preferred = {"image": [f"column_{image + 1}"]}
    if len(names) == 6 and image == 0 and any(as_box(" ".join(cells[1:5])) for cells in rows):
        names[1:] = ["xmin", "ymin", "xmax", "ymax", "class"]
    elif len(names) > 1 and not any(any(cells[2:]) for cells in rows):  # lines may end in a separator
        is_numbered = all(cells[1 - image].isdecimal() for cells in rows if cells[1:])
        preferred["class" if is_numbered else "caption"] = [f"column_{2 - image}"]
    return names, preferred


def _reader(text: str, separator: str, **options: Any) -> Any:
    return csv.reader(lines_of(text), delimiter=separator, skipinitialspace=True, **options)


def _split(text: str, separator: str, quoting: int, path: Path, account: Account) -> Lines:
    """The cells of each row. A stray quote must never swallow the rows below it."""
    reader = _reader(text, separator, quoting=quoting, strict=True)
    start = 1
    try:
        for cells in reader:
            if reader.line_num > start:
                if any(_holds_a_row(cell, separator) for cell in cells):
                    raise csv.Error(f"a quote opens here and swallows the rows down to line {reader.line_num}")
                if all(line.count(separator) >= max(1, len(cells) - 1) for line in separator.join(cells).split("\n")):
                    account.tally("quotes join lines that look like rows into one, at {cases}.", f"line {start}")
            yield f"line {start}", _tidy(cells)
            start = reader.line_num + 1
    except csv.Error as error:
        fix = "Close each quoted cell, and double the quotes in it"
        raise UserError(f"{path}, line {start}: {error}. {fix}.") from None


def _holds_a_row(cell: str, separator: str) -> bool:
    """Whether a line within a quoted cell has a picture beside other cells, as a row has."""
    for line in cell.split("\n") if "\n" in cell and separator in cell else ():
        pieces = [piece.strip() for piece in line.split(separator) if piece.strip()]
        has_picture = any(PICTURE.fullmatch(one) or (separator == "\t" and ADDRESS.fullmatch(one)) for one in pieces)
        if has_picture and not all(map(is_picture, pieces)):
            return True
    return False


def _tidy(cells: list[str]) -> list[str]:
    stripped = (cell.strip().lstrip("\ufeff") for cell in cells)
    return [cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell for cell in stripped]


def _visible_sheets(path: Path) -> dict[str, list[tuple[str, list[str]]]]:
    """Read with openpyxl, since calamine drops number formats such as `00000`, and allocates every empty cell."""
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > limits.DOCUMENT:
                raise UserError(f"{path} unpacks to over {limits.DOCUMENT >> 20} MB. Save it as CSV.")
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
            return {sheet.title: list(_sheet_rows(sheet, path)) for sheet in sheets if sheet.sheet_state == "visible"}
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError, OSError) as error:
        fix = "Save a table as CSV, or unpack an archive"
        raise UserError(f"{path} is not a text file or an Excel workbook ({first_line(error)}). {fix}.") from None


def _sheet_rows(sheet: Any, path: Path) -> Iterator[tuple[str, list[str]]]:
    """A sheet's rows without empty rows and columns, so that one stray cell far away takes no memory."""
    sheet.reset_dimensions()  # some writers state them wrongly
    rows = {}
    columns: set[int] = set()
    visited = 0
    for number, cells in enumerate(sheet.iter_rows(), start=1):
        if shown := {cell.column: _shown(cell) for cell in cells if cell.value is not None}:
            rows[number] = shown
            columns.update(shown)
        if max(visited := visited + len(cells), len(columns) * len(rows)) > MAX_CELLS:
            raise UserError(f"{path}, row {number}: too many cells. Delete the unused columns, or save it as CSV.")
    order = sorted(columns)
    return ((f"row {number}", [shown.get(column, "") for column in order]) for number, shown in rows.items())


def _shown(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if type(value) in (int, float) and value == int(value):
        if abs(value) >= MAX_EXACT:
            return f"{value:.14E}"  # its last digits are lost, and must not pass for zeros
        return str(int(value)).zfill(len(cell.number_format) if re.fullmatch("0+", cell.number_format) else 0)
    return str(value).strip()
