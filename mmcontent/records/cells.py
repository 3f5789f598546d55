"""What the cells of a table may hold: text, lists, pictures and boxes. Text is never converted, so `007` stays."""

import ast
import json
import math
import re
import unicodedata
from collections.abc import Mapping
from html.parser import HTMLParser
from typing import Any

from mmcontent.records.images import SUFFIXES
from mmcontent.records.lazy import Box
from mmcontent.utils import limits
from mmcontent.utils.errors import UserError

ENDINGS = "|".join(sorted(suffix[1:] for suffix in SUFFIXES))
PICTURE = re.compile(rf"[^\t\n]+\.({ENDINGS})(#\d+|\?[^\s]*)?", re.IGNORECASE)
ADDRESS = re.compile(r"https?://[^\t\n]+", re.IGNORECASE)
# A separator counts only after a picture's name or before an address, since names and addresses may hold commas.
BETWEEN_PICTURES = re.compile(
    rf"(\.(?:{ENDINGS}))\s*(?:[,;|\n]\s*(?=\S)|[,;|]\s*$)|(?:\s*[,;|]\s*|\s+)(?=https?://)", re.IGNORECASE
)
HTML_TAG = re.compile(r"</?(p|br|div|span|b|i|em|strong|ul|ol|li|h[1-6]|a|img|table|meta)(\s[^<>]*)?/?>", re.IGNORECASE)
HTML_BLOCKS = ("p", "br", "div", "li", "ul", "ol", "tr", "td", "th", "dt", "dd", "h1", "h2", "h3", "h4", "h5", "h6")
SCIENTIFIC = re.compile(r"\d(?:[.,](?P<decimals>\d+))?E\+(?P<exponent>\d{2})", re.IGNORECASE)
MAX_EXACT = 10**15  # spreadsheets and floats keep 15 digits

Row = dict[str, str]  # the non-empty cells of one record, under our column names


def clean(text: str) -> str:
    return unicodedata.normalize("NFC", " ".join(text.split()))


def as_text(value: Any) -> str:
    """A cell of any type as text. A list becomes JSON, which `as_list` reads."""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str) if value else ""
    return "" if value is None else str(value).strip()


def plain_number(value: Any) -> Any:
    """Typed tables hold NaN for an empty cell, and 7.0 for the id 7 in a column that has one."""
    if isinstance(value, float) and math.isnan(value):
        return None
    if isinstance(value, float) and value.is_integer() and abs(value) < MAX_EXACT:
        return int(value)
    return value


def as_list(value: Any) -> list[str]:
    """The texts of a list, of a cell that spells one in JSON or Python, or else the cell alone."""
    if isinstance(value, str) and value.startswith("[") and value.endswith("]"):
        value = _parsed_list(value)
    texts = map(as_text, value if isinstance(value, list | tuple) else [value])
    return [text for text in texts if text]


def as_pictures(value: Any) -> list[str]:
    """The paths or addresses in a cell, which may list several."""
    pictures = []
    for text in as_list(value):
        parted = BETWEEN_PICTURES.sub(lambda found: f"{found[1] or ''}\0", text)
        pictures += [picture.strip() for picture in parted.split("\0") if picture.strip()]
    return pictures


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


def is_rounded_id(text: str) -> bool:
    """Whether a long number has lost digits, as in `4.00638E+12`."""
    found = SCIENTIFIC.fullmatch(text)
    return found is not None and len(found["decimals"] or "") < int(found["exponent"])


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


def flattened(cells: Mapping[str, Any], where: str) -> dict[str, Any]:
    """With `style.light` in place of `{"style": {"light": ...}}`, and likewise for `content`."""
    flat: dict[str, Any] = {}
    for name, value in cells.items():
        _require_shallow(value, where, limits.NESTING)
        if isinstance(value, dict) and name.strip().lower() in ("content", "style"):
            flat |= {f"{name.strip()}.{key}": inner for key, inner in value.items()}
        else:
            flat[name] = value
    return flat


def _parsed_list(text: str) -> Any:
    try:
        value = json.loads(text) if text.startswith('["') and "'" not in text else ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return text
    return value if isinstance(value, list) else text


def _require_shallow(value: object, where: str, levels: int) -> None:
    if isinstance(value, list | dict):
        if not levels:
            raise UserError(f"{where}: nested deeper than {limits.NESTING} levels. Remove that column.")
        for inner in value.values() if isinstance(value, dict) else value:
            _require_shallow(inner, where, levels - 1)
