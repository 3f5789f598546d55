"""Data in memory: a pandas DataFrame, a `datasets.Dataset` or a list of dicts.

Pictures may be paths from the working directory, addresses, PIL images, bytes or arrays. Those that are not files
become files, named by their contents.
"""

import hashlib
import io
import json
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mmcontent.config.sections.data import Columns
from mmcontent.records.cells import ADDRESS, as_pictures, flattened, plain_number
from mmcontent.records.columns import ColumnMap, map_columns, with_picture_column
from mmcontent.records.formats.table import Rows, Table
from mmcontent.records.images import ending_of, upright
from mmcontent.records.samples import PREFERRED, picture_bytes
from mmcontent.records.spec import DataSpec
from mmcontent.utils.cache import entry_path
from mmcontent.utils.errors import UserError, first_line
from mmcontent.utils.files import atomic

FILE_COLUMNS = ("image", "more_images", "mask", "negative_image", "source")


def is_table(data: object) -> bool:
    """Whether `data` is one table in memory, and not a name or a list of them."""
    if isinstance(data, list):
        return bool(data) and all(isinstance(row, Mapping) for row in data)
    return hasattr(data, "itertuples") or hasattr(data, "column_names")


def read_memory(spec: DataSpec) -> Table:
    """The rows, with a path for each picture. New files go into the cache."""
    rows = _rows(spec, lambda name: entry_path("pictures", name))
    return Table("a table in memory", rows, {"image": PREFERRED["image"]})


def store_table(table: Any, folder: Path, columns: Columns | None = None) -> str:
    """Write a table into `folder`, so that a run can read it again when it resumes, and return its data name.

    Files that the table names stay where they are. The same table always gets the same name.
    """
    spec = DataSpec.of(table, columns=columns)
    folder = folder.resolve()
    lines = []
    for _, cells in _rows(spec, lambda name: folder / "pictures" / name[:2] / name):
        mapped = map_columns(list(cells), spec, with_picture_column([cells], spec, {"image": PREFERRED["image"]}, spec))
        row = _relocated(cells, mapped, folder)
        lines.append(json.dumps(row, default=str) + "\n")
    text = "".join(lines).encode()
    path = folder / f"data-{hashlib.sha256(text).hexdigest()[:16]}.jsonl"
    _write(path, text)
    return str(path)


def _relocated(cells: Mapping[str, Any], columns: ColumnMap, folder: Path) -> dict[str, Any]:
    """A row whose paths, and whose id if it has none, hold wherever the run and the working directory are."""

    def moved(picture: str) -> str:
        if ADDRESS.fullmatch(picture) or picture.isdecimal():
            return picture
        path = Path(picture).absolute()
        return path.relative_to(folder).as_posix() if path.is_relative_to(folder) else str(path)

    row = dict(cells)
    for name in (name for ours in FILE_COLUMNS for name in columns.sources.get(ours, [])):
        pictures = [cells[name]] if _is_file(cells[name]) else as_pictures(cells[name])
        row[name] = list(map(moved, pictures)) if pictures[1:] else "".join(map(moved, pictures))
    image = columns.first("image")
    if image is not None and not columns.sources.keys() & {"instance", "box", "bbox"} and isinstance(row[image], str):
        row["instance"] = row[image]
    if image is not None and "image" not in map_columns([image], DataSpec("")).sources and image in PREFERRED["image"]:
        row["image"] = row.pop(image)  # a name such as `jpg` means nothing in a manifest
    return row


def _is_file(cell: object) -> bool:
    return isinstance(cell, str) and os.path.isfile(cell)  # noqa: PTH113 - never raises


def _rows(spec: DataSpec, place_of: Callable[[str], Path]) -> Rows:
    maps: dict[tuple[str, ...], ColumnMap] = {}
    for number, values in enumerate(_dicts(spec), start=1):
        where = f"{spec}, row {number}"
        if (keys := tuple(map(str, values))) not in maps:
            texts = [{key: _plain(value) for key, value in zip(keys, values.values(), strict=True)}]
            maps[keys] = map_columns(keys, spec, with_picture_column(texts, spec, {"image": PREFERRED["image"]}, spec))
        sources = maps[keys].sources
        files = {name for ours in FILE_COLUMNS for name in sources.get(ours, [])}
        try:
            cells = {
                name: _as_path(value, place_of) if name in files else _plain(value)
                for name, value in zip(keys, values.values(), strict=True)
            }
        except (TypeError, ValueError, OSError) as error:
            raise UserError(
                f"{where}: cannot use its picture: {first_line(error)}. Give a path, a PIL image, bytes or an array."
            ) from None
        yield f"row {number}", flattened(cells, where)


def _dicts(spec: DataSpec) -> Iterator[Mapping[Any, Any]]:
    table = spec.table
    if isinstance(table, Mapping) and hasattr(table, "column_names"):
        raise UserError(f"{spec} has the splits {', '.join(table)}. Pass one, as in data['{next(iter(table))}'].")
    if not is_table(table):
        raise UserError(f"Cannot read {spec} as data. Pass a path, a DataFrame, a datasets.Dataset or a list of dicts.")
    if hasattr(table, "itertuples"):
        if table.columns.has_duplicates:
            raise UserError(f"{spec}: the column '{table.columns[table.columns.duplicated()][0]}' appears twice.")
        frame = table.reset_index() if table.index.name not in (None, *table.columns) else table
        yield from frame.astype(object).where(frame.notna(), None).to_dict("records")
    elif isinstance(table, list):
        yield from table
    else:
        yield from _dataset_rows(table)


def _dataset_rows(dataset: Any) -> Iterator[dict[str, Any]]:
    """With classes by name, and with pictures as they are stored: our decoder keeps what theirs would refuse."""
    import datasets

    dataset = dataset.with_format(None)
    classes = {}
    for name, feature in (dataset.features or {}).items():
        if isinstance(feature, datasets.Image):
            dataset = dataset.cast_column(name, datasets.Image(decode=False))
        elif isinstance(feature, datasets.ClassLabel):
            classes[name] = dict(enumerate(feature.names))
    for row in dataset:
        yield row | {name: names.get(row[name]) for name, names in classes.items()}


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Image.Image | bytes):
        return f"<{type(value).__name__}>"
    if isinstance(value, dict):
        return {key: _plain(inner) for key, inner in value.items()}
    return list(map(_plain, value)) if isinstance(value, list | tuple) else plain_number(value)


def _as_path(value: Any, place_of: Callable[[str], Path]) -> Any:
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1):
        return [_as_path(one, place_of) for one in value]
    if isinstance(value, dict):
        is_nested = not value.get("bytes") and "://" in str(value.get("path"))
        value = picture_bytes(value) if is_nested else value.get("bytes") or value.get("path")
    if isinstance(value, np.ndarray):
        value = Image.fromarray(value)
    if isinstance(value, Image.Image):
        file = io.BytesIO()
        upright(value).save(file, "PNG", compress_level=1)
        value = file.getvalue()
    if isinstance(value, bytes | bytearray):
        path = place_of(f"{hashlib.sha256(value).hexdigest()[:32]}.{ending_of(io.BytesIO(value))}")
        _write(path, bytes(value))
        return str(path)
    if (value := _plain(value)) is None or isinstance(value, str | int | os.PathLike):
        return None if value is None else str(value)
    raise TypeError(f"it is a {type(value).__name__}")


def _write(path: Path, content: bytes) -> None:
    if not path.is_file():
        with atomic(path) as draft:
            draft.write_bytes(content)
