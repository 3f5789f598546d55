"""CSV and JSON Lines files as rows of strings. Nothing is ever converted: `007` and `null` stay as typed."""

import csv
import io
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

from mmcontent.errors import UserError
from mmcontent.files import atomic, decode_text

Row = dict[str, str]

SEPARATORS = ",\t;|"
HEADER_WITHIN = 20  # rows; a title or notes may stand above it
OTHER_NAMES = {"filepath": "image", "file_name": "image", "title": "caption", "text": "caption"}

# A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first. Counting the
# apostrophes that are already there as part of the pattern lets every text come back unchanged.
FORMULA = re.compile(r"'*(?!-\d+\.\d+\Z)[=+\-@\t\r]")  # a negative decimal is no formula


def read_rows(path: Path) -> Iterator[tuple[int, Row]]:
    """Each row's line number and its non-empty cells, under lower-case column names."""
    try:
        text = decode_text(path.read_bytes())
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise UserError(f"{path} is not a text file. Save it as CSV or JSON Lines, or pass a folder of images.")
    if text.strip():
        is_json = path.suffix.lower() in (".jsonl", ".ndjson", ".json") or text.lstrip().startswith("{")
        yield from _json_rows(path, text) if is_json else _csv_rows(path, text)


def write_csv(path: Path, rows: Sequence[Mapping[str, str]]) -> None:
    columns = list(dict.fromkeys(name for row in rows for name in row)) or ["image"]
    with atomic(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, columns)
        writer.writeheader()
        for row in rows:
            writer.writerow({name: f"'{cell}" if FORMULA.match(cell) else cell for name, cell in row.items()})


def column_names(names: Sequence[str]) -> list[str]:
    """Our names for these columns. Another tool's name counts only where ours is absent."""
    cleaned = [name.strip().lstrip("\ufeff").lower() for name in names]
    for theirs, ours in OTHER_NAMES.items():
        if theirs in cleaned and ours not in cleaned:
            cleaned[cleaned.index(theirs)] = ours
    return cleaned


def as_row(values: Mapping[str, object], where: str) -> Row:
    """A row from typed values, where `{"style": {"light": "dim"}}` may stand for `style.light`."""
    row: Row = {}
    for name, value in zip(column_names(list(values)), values.values(), strict=True):
        if name in ("content", "style") and isinstance(value, dict):
            row |= as_row({f"{name}.{key}": inner for key, inner in value.items()}, where)
        elif isinstance(value, list | dict):
            if name in ("image", "caption", "instance", "class", "mask", "domain"):
                raise UserError(f"{where}: '{name}' holds several values. Write one row for each.")
        elif value is not None and str(value).strip():
            row[name] = str(value).strip()
    return row


def _json_rows(path: Path, text: str) -> Iterator[tuple[int, Row]]:
    for line_number, line in enumerate(io.StringIO(text, newline=None), start=1):
        if not line.strip():
            continue
        where = f"{path}, line {line_number}"
        try:
            values = json.loads(line.lstrip("\ufeff"), parse_int=str, parse_float=str)
        except (ValueError, RecursionError):
            values = None
        if not isinstance(values, dict):
            raise UserError(f'{where}: not a JSON object. Write one on each line, like {{"image": "a.jpg"}}.')
        yield line_number, as_row(values, where)


def _csv_rows(path: Path, text: str) -> Iterator[tuple[int, Row]]:
    separator, rows_above, header = _find_header(path, text)
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise UserError(f"{path}: the column '{repeated[0]}' appears twice. Rename or delete one.")
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True, strict=True)
    line_number = 1
    try:
        for index, raw in enumerate(reader):
            cells = [_unescape(cell.strip()) for cell in raw]
            if index > rows_above and any(cells) and column_names(cells) != header:
                if any(cells[len(header) :]):
                    raise UserError(
                        f"{path}, line {line_number}: {len(cells)} cells under {len(header)} columns. "
                        f"Put double quotes around a cell that contains {separator!r}."
                    )
                yield line_number, {n: cell for n, cell in zip(header, cells, strict=False) if n and cell}
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{path}, line {line_number}: {error}. Close each quoted cell, and double the quotes inside it."
        ) from None


def _find_header(path: Path, text: str) -> tuple[str, int, list[str]]:
    """The separator, the header's row index and the column names."""
    rows = [
        (separator, index, column_names(cells))
        for separator in SEPARATORS
        for index, cells in enumerate(
            islice(
                csv.reader(io.StringIO(text[:65536], newline=None), delimiter=separator, skipinitialspace=True),
                HEADER_WITHIN,
            )
        )
    ]
    if headers := [row for row in rows if "image" in row[2]]:
        return max(headers, key=lambda row: (sum(map(bool, row[2])) > 1, -row[1], len(row[2])))
    found = max(rows, key=lambda row: (len(row[2]) > 1, -row[1], len(row[2])))[2]
    raise UserError(
        f"{path} has no 'image' column; it has: {', '.join(found)[:200]}. Name the column of file paths 'image'."
    )


def _unescape(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell
