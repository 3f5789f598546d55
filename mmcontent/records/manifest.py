"""Manifests: tables with one record in each row."""

import difflib
import json
import os
import unicodedata
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from mmcontent.records.record import Record, is_file_name
from mmcontent.records.rows import Row
from mmcontent.records.tables import read_rows, write_csv
from mmcontent.utils import limits
from mmcontent.utils.errors import UserError
from mmcontent.utils.logging import warn

COLUMNS = ("image", "caption", "instance", "class", "mask", "domain", "source", "engine", "seed", "mode")


def read_manifest(path: Path, columns: Mapping[str, str] | None = None) -> list[Record]:
    """`columns` says which of the file's columns holds each of ours."""
    renamed = {theirs.strip().lower(): ours for ours, theirs in (columns or {}).items()}
    folder, name, records = path.parent.resolve(), str(path), []
    found: set[str] = set()
    for place, row in read_rows(path, renamed):
        found.update(row)
        records.append(as_record(row, folder, f"{name}, {place}"))
    for ours, theirs in (columns or {}).items():
        if records and ours not in found:
            raise UserError(f"{path} has nothing under '{theirs}'. Its columns are: {', '.join(sorted(found))}.")
    _warn_of_near_misses(path, found)
    return records


def write_manifest(path: Path, records: Iterable[Record]) -> None:
    """Write records as CSV, with the user's other columns."""
    write_rows(path, (record.row() for record in records))


def write_rows(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    """Write CSV, with paths relative to the file so that the two can move together. A tuple becomes a JSON list."""
    folder = path.parent.resolve()

    def plain(value: Any) -> Any:
        return Path(os.path.relpath(value, folder)).as_posix() if isinstance(value, Path) else value

    def cell(value: Any) -> str:
        if isinstance(value, tuple):
            return json.dumps(list(map(plain, value)), ensure_ascii=False)
        return "" if value is None else str(plain(value))

    write_csv(path, [{name: cell(value) for name, value in row.items()} for row in rows])


def as_record(row: Row, folder: Path, origin: str) -> Record:
    if "image" not in row:
        raise UserError(
            f"{origin}: no 'image' among {', '.join(row)}. Give the file's path, or map a column with #image=COLUMN."
        )
    image = _locate(row["image"], folder)
    if "instance" not in row:
        inside = f"{folder}{os.sep}"
        own = image.removeprefix(inside) if image.startswith(inside) else os.path.relpath(image, folder)
        row = row | {"instance": own.replace(os.sep, "/")}
    mask = Path(_locate(row["mask"], folder)) if "mask" in row else None
    source = Path(_locate(row["source"], folder)) if "source" in row and "engine" in row else None
    return words_as_record(row, Path(image), origin, mask, source)


def words_as_record(row: Row, image: Path, origin: str, mask: Path | None = None, source: Path | None = None) -> Record:
    """A record from the columns that are not paths. The row must name its instance."""
    if len(row.get("caption", "")) > limits.CAPTION:
        raise UserError(f"{origin}: the caption is longer than {limits.CAPTION:,} characters. Shorten it.")
    joined, words = " ".join(row.values()), row
    if not (joined.isascii() and joined == " ".join(joined.split())):  # most rows are clean as they are
        words = {name: unicodedata.normalize("NFC", " ".join(cell.split())) for name, cell in row.items()}
    is_plain = "." not in "".join(words)
    return Record(
        image=image,
        instance=words["instance"],
        caption=words.get("caption"),
        label=words.get("class"),
        mask=mask,
        domain=words.get("domain"),
        content={} if is_plain else _properties(words, "content."),
        style={} if is_plain else _properties(words, "style."),
        source=source,
        engine=words.get("engine"),
        seed=words.get("seed"),
        mode=words.get("mode") if "engine" in words else None,
        origin=origin,
        group=words.get("group"),
        split=words.get("split"),
        has_id=not is_file_name(words["instance"], source or image),
    )


def _properties(row: Row, prefix: str) -> dict[str, str]:
    return {name.removeprefix(prefix): cell for name, cell in row.items() if name.startswith(prefix)}


def _locate(written: str, folder: Path) -> str:
    """The file that a cell means: beside the manifest or else in the working directory, however it is spelt."""
    # In strings and the usual case first, since `Path` would triple the time of a large manifest.
    if not os.path.isabs(written) and os.path.exists(usual := os.path.normpath(f"{folder}/{written}")):  # noqa: PTH110, PTH117
        return usual
    slashed = written.replace("\\", "/")
    spellings = dict.fromkeys([written, slashed, *(unicodedata.normalize(form, slashed) for form in ("NFC", "NFD"))])
    for base in (folder, ""):
        for spelling in spellings:
            if os.path.exists(candidate := os.path.abspath(os.path.join(base, spelling))):  # noqa: PTH100, PTH110, PTH118
                return candidate
    return os.path.normpath(folder / slashed)


def _warn_of_near_misses(path: Path, names: set[str]) -> None:
    """Other columns are ignored, which would be a silent loss for `captions` or `instance_id`."""
    absent = [name for name in COLUMNS[:6] if name not in names]
    for name in sorted(names - set(COLUMNS)):
        if meant := difflib.get_close_matches(name, absent, n=1, cutoff=0.7):
            warn(f"{path}: the column '{name}' is ignored. Rename it '{meant[0]}' if that is what it holds.")
