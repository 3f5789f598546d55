"""What every reader of rows returns, and finding the header among a file's first rows."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import Any, NamedTuple

from mmcontent.records.cells import as_box, is_picture
from mmcontent.records.columns import Names, map_columns, no_image_column, unique_names
from mmcontent.records.spec import DataSpec

FIRST_ROWS = 20  # among which the header is sought, and by which the column and the folder of pictures are found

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

    def peek(self) -> tuple[list[Cells], "Table"]:
        """The first rows, and a table that still has them."""
        rows = iter(self.rows)
        first = list(islice(rows, FIRST_ROWS))
        return [cells for _, cells in first], replace(self, rows=chain(first, rows))


class Header(NamedTuple):
    reading: int  # which of the readings of the file is the right one
    row: int | None  # None if the table has no header
    names: list[str]
    preferred: Names

    def body(self, rows: Iterable[tuple[str, list[str]]]) -> Iterator[tuple[str, list[str]]]:
        """The rows below the header, without blank ones and repeats of the header."""
        below = islice(rows, self.row or 0, None)
        header = [] if self.row is None else next(below, ("", []))[1]
        return ((place, cells) for place, cells in below if any(cells) and cells != header)


def find_header(readings: Sequence[Sequence[list[str]]], spec: DataSpec, where: object) -> Header:
    """Choose among several readings of a file's first rows: one for each separator, or for each sheet.

    The header is the row that names most of our columns, or else the one above the first picture.
    """
    ranked = [
        (
            (sum(map(bool, cells)) > 1, known, -index, len(cells), -reading),
            Header(reading, index, unique_names(cells), {}),
        )
        for reading, rows in enumerate(readings)
        for index, cells in enumerate(rows)
        if (known := known_columns(cells, spec))
    ]
    if ranked:
        return max(ranked, key=lambda candidate: candidate[0])[1]
    filled = [[(index, cells) for index, cells in enumerate(rows) if any(cells)] for rows in readings]
    for reading in sorted(range(len(filled)), key=lambda one: not any(cells[1:] for _, cells in filled[one][-1:])):
        rows = filled[reading]
        first = next((number for number, (_, cells) in enumerate(rows) if any(map(is_picture, cells))), None)
        if first == 0:
            return _of_headerless([cells for _, cells in rows], reading)
        if first is not None:
            return Header(reading, rows[first - 1][0], unique_names(rows[first - 1][1]), {})
    raise no_image_column(where, max((rows[0][1] for rows in filled if rows), key=len, default=[]))


def known_columns(cells: Sequence[str], spec: DataSpec) -> int:
    """How many of our columns a row would name if it were the header. Without one for pictures, none count."""
    sources = map_columns([cell for cell in cells if cell], spec).sources
    return len(sources) if "image" in sources and not any(map(is_picture, cells)) else 0


def _of_headerless(rows: Sequence[list[str]], reading: int) -> Header:
    """A list of pictures, each with its caption, its class number, or its box and class."""
    names = unique_names([""] * len(rows[0]))
    image = list(map(is_picture, rows[0])).index(True)
    preferred = {"image": [f"column_{image + 1}"]}
    if len(names) == 6 and image == 0 and any(as_box(" ".join(cells[1:5])) for cells in rows):
        names[1:] = ["xmin", "ymin", "xmax", "ymax", "class"]
    elif len(names) > 1 and not any(any(cells[2:]) for cells in rows):  # lines may end in a separator
        is_numbered = all(cells[1 - image].isdecimal() for cells in rows if cells[1:])
        preferred["class" if is_numbered else "caption"] = [f"column_{2 - image}"]
    return Header(reading, None, names, preferred)
