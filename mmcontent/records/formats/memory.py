"""Data in memory: a pandas DataFrame, a `datasets.Dataset` or a list of dicts.

Pictures may be paths from the working directory, addresses, PIL images, bytes or arrays. Those that are not files
become files, named by their contents.
"""

import hashlib
import io
import json
import os
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mmcontent.records.cells import ADDRESS, Rows, Table, as_pictures, plain_cells
from mmcontent.records.columns import FILES, map_columns, with_picture_column
from mmcontent.records.images import ending_of, is_image, upright
from mmcontent.records.samples import PREFERRED, picture_bytes, with_class_names
from mmcontent.records.spec import DataSpec
from mmcontent.utils.cache import cache_home
from mmcontent.utils.errors import UserError, first_line
from mmcontent.utils.files import atomic

PICTURE_NAMES = {"image": PREFERRED["image"]}


def is_table(data: object) -> bool:
    """Whether `data` is one table in memory, and not a name or a list of them."""
    if isinstance(data, list):
        return bool(data) and all(isinstance(row, Mapping) for row in data)
    return hasattr(data, "itertuples") or hasattr(data, "column_names")


def read_memory(spec: DataSpec, folder: Path | None = None) -> Table:
    """The rows, with a path for each picture. New files go below `folder`, which by default is the cache."""
    return Table("a table in memory", _rows(spec, (folder or cache_home()) / "pictures"), PICTURE_NAMES)


def store_table(data: Any, folder: Path) -> str:
    """Write a table into `folder`, so that a run can read it again when it resumes, and return its data name.

    Files that the table names stay where they are. The same table always gets the same name.
    """
    spec = DataSpec.of(data)
    folder = folder.resolve()
    table = read_memory(spec, folder)
    try:
        preferred = with_picture_column(table.head(), spec, table.preferred, spec)
    except UserError:  # the name of the stored table may still say which column it is
        preferred = table.preferred
    columns_of = cache(lambda names: map_columns(names, spec, preferred))

    def moved(picture: str) -> str:
        """A path that holds wherever the run and the working directory are."""
        if ADDRESS.fullmatch(picture) or picture.isdecimal():
            return picture
        path = Path(picture).absolute()
        return path.relative_to(folder).as_posix() if path.is_relative_to(folder) else str(path)

    lines = []
    for _, cells in table.rows:
        row, columns = dict(cells), columns_of(tuple(cells))
        for name in columns.names(*FILES):
            is_file = isinstance(row[name], str) and os.path.isfile(row[name])  # noqa: PTH113 - never raises
            pictures = list(map(moved, [row[name]] if is_file else as_pictures(row[name])))
            row[name] = pictures if pictures[1:] else "".join(pictures)
        for name in columns.names("image"):
            if not columns.names("instance", "box", "bbox") and isinstance(row[name], str):
                row["instance"] = row[name]  # an id made from the path would change as the run moves
            if name.lower() in PREFERRED["image"] and "image" not in row:
                row["image"] = row.pop(name)  # a name such as `jpg` means nothing in a manifest
        lines.append(json.dumps(row, default=str) + "\n")
    text = "".join(lines).encode()
    return _written(folder / f"data-{hashlib.sha256(text).hexdigest()[:16]}.jsonl", text)


def _rows(spec: DataSpec, folder: Path) -> Rows:
    file_columns = cache(lambda names: map_columns(names, spec, PICTURE_NAMES).names(*FILES))
    for number, values in enumerate(_dicts(spec), start=1):
        files = file_columns(tuple(map(str, values)))
        try:
            cells = {str(name): _cell(value, folder, str(name) in files) for name, value in values.items()}
        except (TypeError, ValueError, OSError) as error:
            fix = "Give a path, a PIL image, bytes or an array"
            raise UserError(f"{spec}, row {number}: cannot use its picture: {first_line(error)}. {fix}.") from None
        yield f"row {number}", plain_cells(cells)


def _dicts(spec: DataSpec) -> Iterator[Mapping[Any, Any]]:
    table = spec.table
    if isinstance(table, Mapping) and hasattr(table, "column_names"):
        raise UserError(f"{spec} has the splits {', '.join(table)}. Pass one, as in data['{next(iter(table))}'].")
    if not is_table(table):
        raise UserError(f"Cannot read {spec} as data. Pass a path, a DataFrame, a datasets.Dataset or a list of dicts.")
    if isinstance(table, list):
        return iter(table)
    if hasattr(table, "itertuples"):
        if table.columns.has_duplicates:
            raise UserError(f"{spec}: the column '{table.columns[table.columns.duplicated()][0]}' appears twice.")
        frame = table.reset_index() if table.index.name not in (None, *table.columns) else table
        return iter(frame.astype(object).where(frame.notna(), None).to_dict("records"))
    table = table.with_format(None)
    return with_class_names(table.to_iterable_dataset() if hasattr(table, "to_iterable_dataset") else table)


def _cell(value: Any, folder: Path, is_picture: bool) -> Any:
    """A value that JSON can hold. A picture is written below `folder`, and its path takes its place."""
    if isinstance(value, np.ndarray | np.generic):
        is_pixels = value.ndim > 1 and (is_picture or (value.dtype == np.uint8 and value.shape[2:] in ((3,), (4,))))
        value = Image.fromarray(np.asarray(value)) if is_pixels else value.tolist()
    if isinstance(value, list | tuple):
        return [_cell(one, folder, is_picture) for one in value]
    if isinstance(value, dict) and (is_picture or set(value) == {"bytes", "path"}):  # a `datasets.Image`
        value = picture_bytes(value) if value.get("bytes") or "://" in str(value.get("path")) else value.get("path")
    if isinstance(value, Image.Image):
        file = io.BytesIO()
        upright(value).save(file, "PNG", compress_level=1)
        value = file.getvalue()
    if isinstance(value, bytes | bytearray):
        if not (is_picture or is_image(io.BytesIO(value))):
            return "<bytes>"
        name = f"{hashlib.sha256(value).hexdigest()[:32]}.{ending_of(io.BytesIO(value))}"
        return _written(folder / name[:2] / name, bytes(value))
    if is_picture and not isinstance(value, str | int | float | os.PathLike | None):
        raise TypeError(f"it is a {type(value).__name__}")
    return str(value) if isinstance(value, os.PathLike) else value


def _written(path: Path, content: bytes) -> str:
    if not path.is_file():
        with atomic(path) as draft:
            draft.write_bytes(content)
    return str(path)
