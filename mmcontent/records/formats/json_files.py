"""JSON Lines, JSON arrays, and JSON documents that hold a caption set."""

import json
import re
from collections import Counter
from typing import Any

from mmcontent.records.account import Account
from mmcontent.records.cells import flattened
from mmcontent.records.formats.caption_sets import as_caption_set, is_caption_set
from mmcontent.records.formats.table import Rows, Table
from mmcontent.records.formats.text_file import TextFile
from mmcontent.records.spec import DataSpec
from mmcontent.utils import limits
from mmcontent.utils.errors import UserError

DOCUMENT_START = re.compile(r'\{$|\{\s*"(info|images|annotations|licenses|dataset|classes|labels)"')


def read_json(file: TextFile, spec: DataSpec, account: Account) -> Table:
    parser = _Parser(spec, account)
    if not _is_one_document(file):
        return Table("JSON Lines", _lines(file, parser))
    try:
        document = parser.parse(file.whole(), "the document")
    except RecursionError:
        raise UserError(f"{file.path} is nested deeper than {limits.NESTING} levels. Write flat objects.") from None
    except json.JSONDecodeError as error:
        raise UserError(f"{file.path}, line {error.lineno}: not valid JSON ({error.msg}). Correct it there.") from None
    if is_caption_set(document):
        return as_caption_set(document, file.path, account)
    return Table("JSON", _items(file, document if isinstance(document, list) else [document]))


class _Parser:
    """Numbers stay as they were typed, and a key that is given twice does not go unnoticed.

    `NaN`, which Python writes for an empty cell of a DataFrame, is no value.
    """

    def __init__(self, spec: DataSpec, account: Account) -> None:
        self.account = account
        self.place = ""
        self.decoder = json.JSONDecoder(
            parse_int=str,
            parse_float=str,
            parse_constant=float if spec.is_format_1 else lambda name: None if name == "NaN" else name,
            object_pairs_hook=self._as_dict,
        )

    def parse(self, text: str, place: str) -> Any:
        self.place = place
        return self.decoder.decode(text.lstrip("\ufeff"))

    def _as_dict(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        values = dict(pairs)
        if len(values) < len(pairs):
            key = Counter(key for key, _ in pairs).most_common(1)[0][0]
            self.account.tally("a key is given twice, and its last value counts: {cases}.", f"'{key}' in {self.place}")
        return values


def _is_one_document(file: TextFile) -> bool:
    """As opposed to JSON Lines, whose first line is one whole row."""
    first = file.head.lstrip("\ufeff \t\n").partition("\n")[0].strip()
    suffix = file.path.suffix.lower()
    if first.startswith("[") and re.match(r"\[\s*([{\[\]]|$)", first):
        return True
    try:
        value = json.loads(first)
    except (ValueError, RecursionError):
        return suffix == ".json" or bool(DOCUMENT_START.match(first))
    return is_caption_set(value) or (suffix == ".json" and not isinstance(value, dict))


def _lines(file: TextFile, parser: _Parser) -> Rows:
    for number, line in enumerate(file.lines(), start=1):
        if line.strip():
            place = f"line {number}"
            try:
                cells = parser.parse(line, place)
            except (ValueError, RecursionError):
                cells = None
            yield place, _as_cells(cells, f"{file.path}, {place}")


def _items(file: TextFile, items: list[Any]) -> Rows:
    for number, cells in enumerate(items, start=1):
        yield f"item {number}", _as_cells(cells, f"{file.path}, item {number}")


def _as_cells(value: Any, where: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise UserError(f'{where}: not a JSON object. Write each row like {{"image": "a.jpg"}}.')
    return flattened(value, where)
