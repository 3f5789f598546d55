"""Tables, and what their cells may hold: text, lists, pictures and boxes. Text is never converted, so `007` stays."""

import ast
import json
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from html.parser import HTMLParser
from itertools import chain, islice
from typing import Any

from mmcontent.records.images import SUFFIXES
from mmcontent.records.lazy import Box

ENDINGS = "|".join(sorted(suffix[1:] for suffix in SUFFIXES))
PICTURE = re.compile(rf"[^\t\n]+\.({ENDINGS})(#\d+|\?[^\s]*)?", re.IGNORECASE)
ADDRESS = re.compile(r"https?://[^\t\n]+", re.IGNORECASE)
# A separator counts only after a picture's name or before an address, since names and addresses may hold commas.
BETWEEN_PICTURES = re.compile(
    rf"(\.(?:{ENDINGS}))\s*(?:[,;|\n]\s*(?=\S)|[,;|]\s*$)|(?:\s*[,;|]\s*|\s+)(?=https?://)", re.IGNORECASE
)
HTML_BLOCKS = ("p", "br", "div", "li", "ul", "ol", "tr", "td", "th", "dt", "dd", "h1", "h2", "h3", "h4", "h5", "h6")
MAX_EXACT = 10**15  # spreadsheets and floats keep 15 digits
FIRST_ROWS = 20  # among which the header is sought, and by which the column and the folder of pictures are found

Cells = Mapping[str, Any]  # one row, under the user's column names
Rows = Iterable[tuple[str, Cells]]  # each with its place, such as "line 3"
Words = dict[str, str]  # the non-empty words of one record, under our column names
Names = Mapping[str, Sequence[str]]  # for each of our columns, the names that it goes by, the likeliest first


@dataclass
class Table:
    """What every reader returns: rows, before anything is known of their meaning.

    Attributes:
        form: What to call the format, such as "CSV".
        rows: They are read once, as they are needed.
        preferred: The names that this format gives to our columns.
    """

    form: str
    rows: Rows
    preferred: Names = field(default_factory=dict)

    def head(self) -> list[Cells]:
        """The first rows, which `rows` still has afterwards."""
        rows = iter(self.rows)
        first = list(islice(rows, FIRST_ROWS))
        self.rows = chain(first, rows)
        return [cells for _, cells in first]


def lines_of(text: str) -> Iterator[str]:
    """The lines with their ends, one at a time: a list of them would take several times the text's memory."""
    return (line[0] for line in re.finditer(r".*\n|.+", text))


def plain_cells(cells: Cells) -> dict[str, Any]:
    """A row of a typed table, such as Parquet or JSON, as a spreadsheet would hold it.

    NaN is an empty cell, 7.0 is the id 7, and `{"style": {"light": ...}}` is the column `style.light`.
    """
    plain: dict[str, Any] = {}
    for name, value in cells.items():
        if isinstance(value, dict) and name.strip().lower() in ("content", "style"):
            plain |= plain_cells({f"{name.strip()}.{key}": inner for key, inner in value.items()})
        elif isinstance(value, float) and value.is_integer() and abs(value) < MAX_EXACT:
            plain[name] = int(value)
        else:
            plain[name] = None if isinstance(value, float) and math.isnan(value) else value
    return plain


def clean(text: str) -> str:
    return unicodedata.normalize("NFC", " ".join(text.split()))


def as_text(value: Any) -> str:
    """A cell of any type as text. A list becomes JSON, which `as_list` reads."""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str) if value else ""
    return "" if value is None else str(value).strip()


def as_list(value: Any) -> list[str]:
    """The texts of a list, of a cell that spells one in JSON or Python, or else the cell alone."""
    if isinstance(value, str) and value.startswith("[") and value.endswith("]"):
        try:
            value = json.loads(value) if value.startswith('["') and "'" not in value else ast.literal_eval(value)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return [value]
    return list(filter(None, map(as_text, value if isinstance(value, list | tuple) else [value])))


def as_pictures(value: Any) -> list[str]:
    """The paths or addresses in a cell, which may list several."""
    parted = (BETWEEN_PICTURES.sub(lambda found: f"{found[1] or ''}\0", text) for text in as_list(value))
    return [picture.strip() for text in parted for picture in text.split("\0") if picture.strip()]


def as_numbers(text: str) -> list[float]:
    """The numbers that a cell lists, or none if it holds anything else."""
    try:
        numbers = list(map(float, re.split(r"[\s,;]+", text.replace('"', "").strip("[]() "))))
    except ValueError:
        return []
    return numbers if all(map(math.isfinite, numbers)) else []


def as_box(text: str) -> Box | None:
    """Four numbers that enclose something, or None."""
    if len(numbers := as_numbers(text)) != 4:
        return None
    left, top, right, bottom = numbers
    return (left, top, right, bottom) if left < right and top < bottom else None


def is_picture(text: str) -> bool:
    """Whether a cell looks like the path or the address of a picture."""
    return bool(PICTURE.fullmatch(text) or ADDRESS.fullmatch(text))


def plain_words(markup: str) -> str:
    """What a browser would show of some HTML."""
    parser = _ShownText()
    parser.feed(markup.replace("\\n", " "))  # as WooCommerce writes a line break
    parser.close()
    return "".join(parser.pieces).strip()


class _ShownText(HTMLParser):
    """Builds no tree, so that deep nesting costs nothing."""

    def __init__(self) -> None:
        super().__init__()
        self.pieces: list[str] = []
        self.is_hidden = False

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self.handle_endtag(tag)
        self.is_hidden = tag in ("script", "style")

    def handle_endtag(self, tag: str) -> None:
        self.is_hidden = False
        if tag in HTML_BLOCKS:
            self.pieces.append(" ")

    def handle_data(self, data: str) -> None:
        if not self.is_hidden:
            self.pieces.append(data)
