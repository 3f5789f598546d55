"""Files of rows, as people really save them, and writing CSV that no spreadsheet runs."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

from mmcontent.records.documents import is_coco, json_objects, parse_json, sheets
from mmcontent.records.rows import Row, as_row, column_names
from mmcontent.utils import limits
from mmcontent.utils.errors import UserError
from mmcontent.utils.files import atomic
from mmcontent.utils.text import encoding_of

SEPARATORS = ",\t;|"
HEADER_WITHIN = 20  # rows; a title or notes may stand above it

# A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first. Counting the
# apostrophes that are already there as part of the pattern lets every text come back unchanged.
FORMULA = re.compile(r"'*(?!-\d+\.\d+\Z)[=+\-@\t\r]")  # a negative decimal is no formula

Renamed = Mapping[str, str]  # from the user's column names, in lower case, to ours
Rows = Iterator[tuple[str, Row]]  # each with its place, such as "line 3"


def read_rows(path: Path, renamed: Renamed | None = None) -> Rows:
    """The form is told from the contents, whatever the file is called."""
    with path.open("rb") as file:
        is_workbook = file.read(4) == b"PK\3\4"
    try:
        yield from _sheet_rows(path, renamed or {}) if is_workbook else _text_rows(path, renamed or {})
    except UnicodeError:
        raise UserError(f"{path} is not a text file. Save it as UTF-8 CSV, or pass a folder of images.") from None


def write_csv(path: Path, rows: Sequence[Mapping[str, str]]) -> None:
    columns = list(dict.fromkeys(name for row in rows for name in row)) or ["image"]
    with atomic(path) as draft, draft.open("w", encoding="utf-8", errors="replace", newline="") as file:
        writer = csv.DictWriter(file, columns)
        writer.writeheader()
        for row in rows:
            writer.writerow({name: f"'{cell}" if FORMULA.match(cell) else cell for name, cell in row.items()})


def _text_rows(path: Path, renamed: Renamed) -> Rows:
    with path.open(encoding=encoding_of(path)) as file:
        head = file.read(2**16)
        file.seek(0)
        if "\0" in head:
            raise UnicodeError
        start = head.lstrip("\ufeff \t\n")
        if re.match(r"\[\s*([{\[\]]|$)", start) or (start.startswith("{") and _is_one_document(start)):
            objects = json_objects(path)
        elif start.startswith("{") or (start and path.suffix.lower() in (".jsonl", ".ndjson")):
            objects = _json_lines(path, file)
        elif start and path.suffix.lower() == ".json" and re.search(r"^\s*[\[{]", start, re.MULTILINE):
            objects = json_objects(path)  # for its account of what stands before the JSON
        else:
            yield from _csv_rows(path, head, file, renamed) if start else ()
            return
        for place, values in objects:
            caption = next(
                (
                    key
                    for key, name in zip(values, column_names(list(values), renamed), strict=True)
                    if name == "caption"
                ),
                None,
            )
            several = values[caption] if caption and isinstance(values[caption], list) else None
            for one in [values] if several is None else [{**values, str(caption): one} for one in several or [None]]:
                yield place, as_row(one, f"{path}, {place}", renamed)


def _is_one_document(start: str) -> bool:
    """As opposed to JSON Lines: its first line is just an opening, or it is COCO's."""
    first = start.partition("\n")[0].strip()
    try:
        return is_coco(parse_json(first))
    except (ValueError, RecursionError):
        return bool(re.match(r'\{$|\{\s*"(info|images|annotations|licenses)"', first))


def _lines(path: Path, file: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(limits.ROW + 1), ""), start=1):
        if len(line) > limits.ROW:
            raise UserError(f"{path}, line {number}: longer than {limits.ROW:,} characters. Write one record a line.")
        if "\0" in line:
            raise UnicodeError
        yield line


def _json_lines(path: Path, file: TextIO) -> Iterator[tuple[str, Mapping[str, Any]]]:
    for number, line in enumerate(_lines(path, file), start=1):
        if line.strip():
            try:
                values = parse_json(line)
            except (ValueError, RecursionError):
                values = None
            if not isinstance(values, dict):
                raise UserError(
                    f'{path}, line {number}: not a JSON object. Write one on each line, like {{"image": "a.jpg"}}.'
                )
            yield f"line {number}", values


def _csv_rows(path: Path, head: str, file: TextIO, renamed: Renamed) -> Rows:
    guesses = [
        list(islice(csv.reader(io.StringIO(head), delimiter=one, skipinitialspace=True), HEADER_WITHIN))
        for one in SEPARATORS
    ]
    if len(head) == 2**16 and "\n" not in head:
        next(_lines(path, file))
    choice, above, header = _find_header(path, guesses, renamed)
    separator = SEPARATORS[choice]
    reader = csv.reader(_lines(path, file), delimiter=separator, skipinitialspace=True, strict=True)

    def numbered() -> Iterator[tuple[str, list[str]]]:
        line = 1
        try:
            for cells in reader:
                yield f"line {line}", [_unescape(cell.strip()) for cell in cells]
                line = reader.line_num + 1
        except csv.Error as error:
            raise UserError(
                f"{path}, line {line}: {error}. Close each quoted cell, and double the quotes inside it."
            ) from None

    for place, cells in _body(numbered(), above):
        if any(cells[len(header) :]):
            raise UserError(
                f"{path}, {place}: {len(cells)} cells under {len(header)} columns. "
                f"Put double quotes around a cell that contains {separator!r}."
            )
        yield place, {name: cell for name, cell in zip(header, cells, strict=False) if name and cell}


def _sheet_rows(path: Path, renamed: Renamed) -> Rows:
    tables = [list(rows) for rows in sheets(path)]
    heads = [table[:HEADER_WITHIN] for table in tables]
    if sum(any("image" in column_names(cells, renamed) for cells in head) for head in heads) > 1:
        raise UserError(f"{path} has several sheets with an 'image' column. Hide or delete all but one.")
    choice, above, header = _find_header(path, heads, renamed)
    numbered = ((f"row {number}", [cell.strip() for cell in cells]) for number, cells in enumerate(tables[choice], 1))
    for place, cells in _body(numbered, above):
        yield place, {name: cell for name, cell in zip(header, cells, strict=False) if name and cell}


def _body(rows: Iterable[tuple[str, list[str]]], above: int) -> Iterator[tuple[str, list[str]]]:
    """The rows below the header, without blank ones and repeats of the header."""
    below = islice(rows, above, None)
    header = [cell.lstrip("\ufeff") for cell in next(below)[1]]
    return (
        (place, cells) for place, cells in below if any(cells) and [cells[0].lstrip("\ufeff"), *cells[1:]] != header
    )


def _find_header(path: Path, tables: Sequence[Sequence[list[str]]], renamed: Renamed) -> tuple[int, int, list[str]]:
    """Of several readings of a file's first rows: the right one, its header's row index, and the column names."""
    rows = [
        (choice, index, column_names(cells, renamed))
        for choice, table in enumerate(tables)
        for index, cells in enumerate(table)
    ]
    if not (headers := [row for row in rows if "image" in row[2]]):
        found = max(chain(rows, [(0, HEADER_WITHIN, [])]), key=lambda row: (len(row[2]) > 1, -row[1], len(row[2])))[2]
        raise UserError(
            f"{path} has no 'image' column; it has: {', '.join(found)[:200]}. "
            f"Name the column of file paths 'image', or pass '{path.name}#image=COLUMN'."
        )
    choice, index, header = max(headers, key=lambda row: (sum(map(bool, row[2])) > 1, -row[1], len(row[2])))
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise UserError(f"{path}: the column '{repeated[0]}' appears twice. Rename or delete one.")
    return choice, index, header


def _unescape(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell
