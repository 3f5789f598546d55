"""What every reader of rows returns, and finding the header among a file's first rows."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import Any, NamedTuple

from mmcontent.records.cells import is_picture
from mmcontent.records.columns import Names, map_columns, no_image_column, unique_names
from mmcontent.records.spec import DataSpec

HEADER_WITHIN = 20  # rows; a title or notes may stand above it
# What shops call the column of pictures, beyond its usual names.
OTHER_IMAGE_NAMES: Names = {"image": ("image", "product_image_url", "g:image_link")}

Cells = Mapping[str, Any]  # by the user's column names
Rows = Iterable[tuple[str, Cells]]  # each with its place, such as "line 3"


@dataclass(frozen=True)
class Table:
    """The rows of some data, before anything is known of their meaning.

    Attributes:
        form: What to call the format, such as "CSV".
        rows: They may be read once only.
        preferred: The names that this format gives to our columns.
        is_shop: Whether words may be HTML, and a product may list a picture more than once.
    """

    form: str
    rows: Rows
    preferred: Names = field(default_factory=dict)
    is_shop: bool = False

    def peek(self, count: int) -> tuple[list[Cells], "Table"]:
        """The first rows, and a table that still has them."""
        rows = iter(self.rows)
        first = list(islice(rows, count))
        return [cells for _, cells in first], replace(self, rows=chain(first, rows))


class Header(NamedTuple):
    reading: int  # which of the readings of the file is the right one
    row: int | None  # None if the table has no header
    names: list[str]
    preferred: Names

    def body(self, rows: Iterable[tuple[str, list[str]]]) -> Iterator[tuple[str, list[str]]]:
        """The rows below the header, without blank ones and repeats of the header."""
        below = islice(rows, self.row or 0, None)
        header = [] if self.row is None else [cell.lstrip("\ufeff") for cell in next(below, ("", []))[1]]
        for place, cells in below:
            if any(cells) and [cells[0].lstrip("\ufeff"), *cells[1:]] != header:
                yield place, cells


def find_header(readings: Sequence[Sequence[list[str]]], spec: DataSpec, where: object) -> Header:
    """Choose among several readings of a file's first rows: one for each separator, or for each sheet."""
    ranked = []
    for reading, rows in enumerate(readings):
        for index, cells in enumerate(rows):
            if known := known_columns(cells, spec):
                rank = (sum(map(bool, cells)) > 1, 0 if spec.is_format_1 else known, -index, len(cells), -reading)
                ranked.append((rank, Header(reading, index, unique_names(cells), {})))
    if ranked:
        return max(ranked, key=lambda candidate: candidate[0])[1]
    tables = [[[cell.strip() for cell in cells] for cells in rows if any(cells)] for rows in readings]
    for reading in sorted(range(len(tables)), key=lambda one: not all(cells[1:] for cells in tables[one])):
        if header := _of_headerless(tables[reading], reading):
            return header
    raise _refusal(tables, where)


def known_columns(cells: Sequence[str], spec: DataSpec) -> int:
    """How many of our columns a row would name if it were the header. Without one for pictures, none count."""
    if not spec.is_format_1 and any(is_picture(cell.strip()) for cell in cells):
        return 0
    sources = map_columns([cell for cell in cells if cell], spec, OTHER_IMAGE_NAMES).sources
    return len(sources) if "image" in sources else 0


def _of_headerless(rows: Sequence[list[str]], reading: int) -> Header | None:
    """Lists such as Conceptual Captions' and Flickr8k's start with a picture and its caption, or its class number."""
    if not rows or not any(map(is_picture, rows[0])):
        return None
    width = len(rows[0])
    image = list(map(is_picture, rows[0])).index(True)
    preferred = {"image": [f"column_{image + 1}"]}
    if width == 2 or (width > 2 and not any(any(cells[2:]) for cells in rows)):  # lines may end in a separator
        is_numbered = all(cells[1 - image].isdecimal() for cells in rows if cells[1:])
        preferred["class" if is_numbered else "caption"] = [f"column_{2 - image}"]
    return Header(reading, None, unique_names([""] * width), preferred)


def _refusal(tables: Sequence[Sequence[list[str]]], where: object) -> Exception:
    candidates = [(rows, index) for rows in tables for index in range(len(rows))]
    if not candidates:
        return no_image_column(where, [])
    rows, index = max(candidates, key=lambda one: (len(one[0][one[1]]) > 1, -one[1], len(one[0][one[1]])))
    pairs = (pair for cells in rows[index + 1 :] for pair in zip(rows[index], cells, strict=False))
    return no_image_column(where, rows[index], next((name for name, cell in pairs if is_picture(cell)), None))
