"""CSV and its relatives, as people really save them, and writing CSV that no spreadsheet runs."""

import csv
import io
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice, zip_longest
from pathlib import Path

from mmcontent.records.account import Account
from mmcontent.records.cells import ADDRESS, PICTURE, is_picture
from mmcontent.records.formats.table import HEADER_WITHIN, Header, Rows, Table, find_header
from mmcontent.records.formats.text_file import HEAD, TextFile
from mmcontent.records.spec import DataSpec
from mmcontent.utils.errors import UserError
from mmcontent.utils.files import atomic

SEPARATORS = {"\t": "TSV", ",": "CSV", ";": "CSV with semicolons", "|": "CSV with bars"}
SELDOM_QUOTED = "\t|"  # most programs that write these separators take quotes for ordinary letters

# A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first. Counting the
# apostrophes that are already there as part of the pattern lets every text come back unchanged.
FORMULA = re.compile(r"'*(?!-\d+\.\d+\Z)[=+\-@\t\r]")  # a negative decimal is no formula


def read_delimited(file: TextFile, spec: DataSpec, account: Account) -> Table:
    """The separator is the one under which a header appears, since open_clip's `.csv` files hold tabs."""
    if len(file.head) == HEAD and "\n" not in file.head:
        next(file.lines())  # for its refusal of an endless line
    readings = [
        list(islice(csv.reader(io.StringIO(file.head), delimiter=separator, skipinitialspace=True), HEADER_WITHIN))
        for separator in SEPARATORS
    ]
    header = find_header(readings, spec, file.path)
    separator = list(SEPARATORS)[header.reading]
    form = SEPARATORS[separator] if header.names[1:] else "a list"
    if header.row is None:
        form += " with no header"
    elif any(map(any, readings[header.reading][: header.row])):
        account.notes.append(f"The {header.row} rows above the header were passed over.")
    splitter = _Splitter(file, separator, len(header.names), spec, account)
    return Table(form, _rows(splitter, header), header.preferred)


def write_csv(path: Path, rows: Iterable[Mapping[str, str]], columns: Sequence[str] | None = None) -> None:
    if columns is None:
        rows = list(rows)
        columns = list(dict.fromkeys(name for row in rows for name in row)) or ["image"]
    with atomic(path) as draft, draft.open("w", encoding="utf-8", errors="replace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_escape, columns))
        writer.writerows([_escape(row.get(name, "")) for name in columns] for row in rows)


def _rows(splitter: "_Splitter", header: Header) -> Rows:
    names = [_unescape(name) for name in header.names]
    for place, cells in header.body(splitter.rows()):
        if len(cells) == len(names):
            yield place, dict(zip(names, cells, strict=True))
            continue
        if any(cells[len(names) :]):
            raise UserError(
                f"{splitter.path}, {place}: {len(cells)} cells under {len(names)} columns. "
                f"Put double quotes around a cell that contains {splitter.separator!r}."
            )
        if len(cells) < len(names):
            splitter.account.tally("fewer cells than columns at {cases}. The last columns count as empty.", place)
        yield place, dict(zip_longest(names, cells[: len(names)], fillvalue=""))


class _Splitter:
    """Splits lines into cells, and sees to it that a stray quote never swallows the rows below it."""

    def __init__(self, file: TextFile, separator: str, width: int, spec: DataSpec, account: Account) -> None:
        self.path = file.path
        self.separator = separator
        self.width = width
        self.account = account
        self.is_format_1 = spec.is_format_1
        self._lines = enumerate(file.lines(), start=1)
        self._put_back: deque[tuple[int, str]] = deque()

    def rows(self) -> Iterator[tuple[str, list[str]]]:
        while numbered := self._next_line():
            number, line = numbered
            place = f"line {number}"
            cells = self._quoted_cells(numbered, place) if '"' in line else line.split(self.separator)
            cells = [cell.strip() for cell in cells]
            yield place, list(map(_unescape, cells)) if "'" in line or '"' in line else cells

    def _next_line(self) -> tuple[int, str] | None:
        return self._put_back.popleft() if self._put_back else next(self._lines, None)

    def _quoted_cells(self, first: tuple[int, str], place: str) -> list[str]:
        taken = [first]

        def lines() -> Iterator[str]:
            yield first[1]
            while numbered := self._next_line():
                taken.append(numbered)
                yield numbered[1]

        try:
            cells = next(csv.reader(lines(), delimiter=self.separator, skipinitialspace=True, strict=True))
        except csv.Error as error:
            fault = str(error).replace("\t", "\\t")
        else:
            if len(taken) == 1 or self.is_format_1:
                return cells
            if not any(map(self._holds_a_row, cells)):
                if all(line.count(self.separator) >= max(1, self.width - 1) for _, line in taken):
                    self.account.tally("quotes join lines that look like rows into one, at {cases}. Check them.", place)
                return cells
            fault = f"a quote opens here and swallows the rows down to line {taken[-1][0]}"
        plain = first[1].split(self.separator)
        if self.separator not in SELDOM_QUOTED or len(plain) != self.width:
            raise UserError(f"{self.path}, {place}: {fault}. Close each quoted cell, and double the quotes inside it.")
        self._put_back.extendleft(reversed(taken[1:]))
        self.account.tally("a quote that encloses no cell was read as part of the text, at {cases}.", place)
        return plain

    def _holds_a_row(self, cell: str) -> bool:
        """Whether a line within a quoted cell has a picture beside other cells, as a row has."""
        if "\n" not in cell or (self.width > 1 and cell.count(self.separator) < self.width - 1):
            return False
        for line in cell.split("\n"):
            pieces = [piece.strip() for piece in line.split(self.separator) if piece.strip()]
            is_tabbed_address = self.separator == "\t" and any(map(ADDRESS.fullmatch, pieces))
            if (is_tabbed_address or any(map(PICTURE.fullmatch, pieces))) and not all(map(is_picture, pieces)):
                return True
        return False


def _escape(cell: str) -> str:
    return f"'{cell}" if FORMULA.match(cell) else cell


def _unescape(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell
