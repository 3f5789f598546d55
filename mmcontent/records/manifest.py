"""Manifests: tables with one record in each row."""

import difflib
import os
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from mmcontent.errors import UserError
from mmcontent.progress import warn
from mmcontent.records.record import Record
from mmcontent.records.tables import Row, read_rows, write_csv

COLUMNS = ("image", "caption", "instance", "class", "mask", "domain", "source", "engine", "seed", "mode")


def read_manifest(path: Path) -> list[Record]:
    rows = list(read_rows(path))
    _warn_of_near_misses(path, {name for _, row in rows for name in row})
    folder = path.parent.resolve()
    return [as_record(row, folder, f"{path}, line {line}") for line, row in rows]


def write_manifest(path: Path, records: Iterable[Record]) -> None:
    write_rows(path, (record.columns() for record in records))


def write_rows(path: Path, rows: Iterable[Mapping[str, str | Path | None]]) -> None:
    """Write CSV, with paths relative to the file so that the two can move together."""
    folder = path.parent.resolve()

    def cell(value: str | Path | None) -> str:
        return Path(os.path.relpath(value, folder)).as_posix() if isinstance(value, Path) else value or ""

    write_csv(path, [{name: cell(value) for name, value in row.items()} for row in rows])


def as_record(row: Row, folder: Path, origin: str) -> Record:
    if "image" not in row:
        raise UserError(f"{origin}: no 'image' among {', '.join(row)}. Give the file's path or delete the row.")
    image = _locate(row["image"], folder)
    return replace(
        words_as_record({"instance": Path(os.path.relpath(image, folder)).as_posix()} | row, image, origin),
        mask=_locate(row["mask"], folder) if "mask" in row else None,
        source=_locate(row["source"], folder) if "source" in row and "engine" in row else None,
    )


def words_as_record(row: Row, image: Path, origin: str) -> Record:
    """A record from the columns that are not paths. The row must name its instance."""
    words = {name: unicodedata.normalize("NFC", " ".join(cell.split())) for name, cell in row.items()}
    return Record(
        image=image,
        instance=words["instance"],
        caption=words.get("caption"),
        label=words.get("class"),
        domain=words.get("domain"),
        content=_properties(words, "content."),
        style=_properties(words, "style."),
        engine=words.get("engine"),
        seed=words.get("seed"),
        mode=words.get("mode") if "engine" in words else None,
        origin=origin,
    )


def _properties(row: Row, prefix: str) -> dict[str, str]:
    return {name.removeprefix(prefix): cell for name, cell in row.items() if name.startswith(prefix)}


def _locate(written: str, folder: Path) -> Path:
    """The file that a cell means: beside the manifest or else in the working directory, however it is spelt."""
    slashed = written.replace("\\", "/")
    spellings = [
        written,
        slashed,
        unicodedata.normalize("NFC", slashed),
        unicodedata.normalize("NFD", slashed),
    ]
    for base in (folder, Path.cwd()):
        for spelling in dict.fromkeys(spellings):
            candidate = os.path.normpath(base / spelling)
            if os.path.exists(candidate):  # noqa: PTH110 - Path.exists raises on a name that is too long
                return Path(candidate)
    return Path(os.path.normpath(folder / slashed))


def _warn_of_near_misses(path: Path, names: set[str]) -> None:
    """Other columns are ignored, which would be a silent loss for `captions` or `instance_id`."""
    absent = [name for name in COLUMNS[:6] if name not in names]
    for name in sorted(names - set(COLUMNS)):
        if meant := difflib.get_close_matches(name, absent, n=1, cutoff=0.7):
            warn(f"{path}: the column '{name}' is ignored. Rename it '{meant[0]}' if that is what it holds.")
