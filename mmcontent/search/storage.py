"""A gallery's Parquet file: a row for each picture, with its manifest columns and its descriptors."""

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from filelock import FileLock, Timeout
from torch import Tensor

from mmcontent.config.migrate import FORMAT, migrate
from mmcontent.encoders.model import Model, load
from mmcontent.records.downloads import local_files
from mmcontent.records.lazy import Crop, picture_of
from mmcontent.search.descriptors import REGIONS, Descriptors
from mmcontent.utils import distributed
from mmcontent.utils.errors import UserError, first_line
from mmcontent.utils.files import atomic, remove_drafts
from mmcontent.utils.hashing import file_digest
from mmcontent.utils.logging import info, warn

PATH_COLUMNS = ("image", "mask", "source")
EMBEDDING = "embedding"
# Raw bytes, which Parquet reads several times faster than lists.
BINARY_COLUMNS = {"patches": "patch_codes", "captions": "caption_embedding", "variants": "variant_embedding"}
TENSOR_COLUMNS = (EMBEDDING, *BINARY_COLUMNS.values())
DIGEST_COLUMNS = ("digest", "caption_digest")
ROWS_AT_ONCE = 512
ROW_GROUP = 4096
MIN_COSINE = 0.995  # of one picture embedded twice, on any device and in any precision
MAX_ROWS_TRIED = 100

Row = dict[str, Any]
FileState = tuple[int, int, int] | None


class Contents(NamedTuple):
    """What a file holds. Paths in `rows` are absolute. `metadata` is empty if another tool dropped it."""

    rows: list[Row]
    descriptors: Descriptors
    metadata: dict[str, Any]


def is_gallery(name: object) -> bool:
    """Whether this names a Parquet file with embeddings, as opposed to data."""
    try:
        return isinstance(name, str | Path) and Path(name).is_file() and EMBEDDING in pq.read_schema(name).names
    except (OSError, pa.ArrowException):
        return False


def load_model(name: str | Path, gallery: Any, **options: Any) -> Model:
    """`load`, at the hub commit that made the gallery if that is a file. A later one may give other embeddings."""
    revisions = _read_metadata(pq.read_schema(gallery)).get("revisions", {}) if is_gallery(gallery) else {}
    return load(name, revision=revisions.get(str(name)), **options)


def file_state(path: Path) -> FileState:
    """A value that changes whenever the file is written. None if there is no file."""
    if not path.exists():
        return None
    stat = path.stat()
    return stat.st_ino, stat.st_size, stat.st_mtime_ns


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep other writers waiting. Blocks may nest, and the system releases the lock however the job ends."""
    path = path.resolve()
    lock = FileLock(path.with_name(f".{path.name}.lock"), is_singleton=True)

    def acquire() -> None:
        try:
            lock.acquire(timeout=0)
        except Timeout:
            info(f"Waiting for another job that is writing to {path}.")
            lock.acquire()

    distributed.on_main(acquire)
    try:
        yield
    finally:
        lock.release()


def row_picture(row: Row) -> Path | Crop:
    """What a row shows: its file or the boxed region of it. An address is downloaded unless the cache has it."""
    return picture_of(local_files([row["image"]])[0], row.get("box"))


def read_gallery(path: Path) -> Contents:
    """Read a gallery's file. The tensors are read a few rows at a time, so that memory holds them only once."""
    try:
        with pq.ParquetFile(path, pre_buffer=False) as file:
            names = file.schema_arrow.names
            if missing := [name for name in (EMBEDDING, "image", "instance") if name not in names]:
                raise ValueError(f"it has no '{missing[0]}' column")
            table = file.read([name for name in names if name not in TENSOR_COLUMNS and name != "__index_level_0__"])
            columns = {name: _as_list(table[name]) for name in table.column_names}
            if metadata := _read_metadata(file.schema_arrow):
                metadata = migrate("gallery", metadata | {"columns": columns}, path)
                columns = metadata.pop("columns")
            if "box" in columns:
                columns["box"] = [tuple(json.loads(box)) if box else None for box in columns["box"]]
            descriptors = _read_descriptors(file)
    except (OSError, pa.ArrowException, KeyError, TypeError, ValueError) as error:
        raise UserError(
            f"{path} is not a file of embeddings ({first_line(error)}). Make one with `mmcontent embed`."
        ) from None
    for name in ("image", "instance"):
        if table[name].null_count:
            raise UserError(f"{path}, row {columns[name].index(None) + 1}: '{name}' is empty. Fill it or drop the row.")
        columns[name] = list(map(str, columns[name]))
    folder = path.resolve().parent
    _make_absolute(columns, folder, Path(metadata.get("folder") or folder))
    rows = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    return Contents(rows, descriptors, metadata)


def write_gallery(path: Path, rows: Sequence[Row], descriptors: Descriptors, metadata: Mapping[str, Any]) -> None:
    """Write a gallery's file, with paths relative to it. Call it within `locked`."""
    path = path.resolve()
    names = dict.fromkeys(name for keys in dict.fromkeys(map(tuple, rows)) for name in keys) or ["image", "instance"]
    columns = {name: [row.get(name) for row in rows] for name in names}
    for name in columns.keys() & PATH_COLUMNS:
        columns[name] = _moved(columns[name], lambda parent, _: os.path.relpath(parent, path.parent), os.sep, "/")
    if "box" in columns:
        columns["box"] = [json.dumps(box) if box else None for box in columns["box"]]
    arrays = {name: _as_array(values) for name, values in columns.items()} | _tensor_arrays(descriptors)
    stored = metadata and {**metadata, "format": FORMAT, "folder": str(path.parent)}
    # pandas drops all metadata but that under its own key.
    keys = {"mmcontent": json.dumps(stored), "PANDAS_ATTRS": json.dumps({"mmcontent": stored})}
    schema = pa.schema([pa.field(name, array.type) for name, array in arrays.items()], keys)
    remove_drafts(path)
    with atomic(path) as draft:
        pq.write_table(
            pa.table(arrays, schema),
            draft,
            row_group_size=ROW_GROUP,
            compression=dict.fromkeys(columns, "snappy"),
            use_dictionary=False,
            write_statistics=False,
        )


def require_same_model(path: Path, contents: Contents, model: Model, embed: Callable[[Any], Tensor]) -> None:
    """Refuse a model with other weights, other preprocessing or another tokenizer than the gallery's.

    A file may name no model, or only its weights. One of its pictures is then embedded again with `embed`.
    """
    if identity := contents.metadata.get("identity"):
        is_same = identity == model.identity
    elif weights := contents.metadata.get("weights"):
        is_same = weights == model.encoder.fingerprint() and _reproduces(contents, embed) is not False
    elif is_same := bool(_reproduces(contents, embed)):
        warn(f"{path} has lost its metadata, and with it any threshold. This model gives its embeddings.")
    else:
        raise UserError(
            f"{path} has lost the metadata that names its model, projections and threshold, as when another tool "
            "rewrites it, and this model could not be shown to give its embeddings. Embed the data again."
        )
    if not is_same:
        raise UserError(
            f"{path} holds another model's embeddings, or another space's: the weights, the preprocessing or the "
            "tokenizer differ, as after a change of train.interpolate. Use the same model, or embed into a new file."
        )


def _reproduces(contents: Contents, embed: Callable[[Any], Tensor]) -> bool | None:
    """Whether a picture embeds as it did. None if no picture is still there, unchanged, to try."""
    for at, row in enumerate(contents.rows[:MAX_ROWS_TRIED]):
        picture = row_picture(row)
        content = picture.cache_key if isinstance(picture, Crop) else picture.is_file() and file_digest(picture)
        if content and row.get("digest") in (None, content):
            fresh, stored = embed(picture), contents.descriptors.embeddings[at]
            return fresh.shape == stored.shape and bool(fresh @ stored > MIN_COSINE)
    return None


def _read_metadata(schema: pa.Schema) -> dict[str, Any]:
    keys = schema.metadata or {}
    if b"mmcontent" in keys:
        return json.loads(keys[b"mmcontent"]) or {}
    return json.loads(keys.get(b"PANDAS_ATTRS", "{}")).get("mmcontent") or {}


def _read_descriptors(file: pq.ParquetFile) -> Descriptors:
    names = [name for name in TENSOR_COLUMNS if name in file.schema_arrow.names]
    count = file.metadata.num_rows
    matrices: dict[str, np.ndarray] = {}
    start = 0
    for batch in file.iter_batches(ROWS_AT_ONCE, columns=names, use_threads=False):
        for name in names:
            is_set = batch[name].is_valid().to_numpy(zero_copy_only=False)
            if name == EMBEDDING and not is_set.all():
                raise ValueError(f"row {start + is_set.argmin() + 1} has no embedding")
            if is_set.any():
                values = _as_matrix(batch[name].drop_null())
                if name not in matrices:
                    matrices[name] = np.zeros((count, values.shape[1]), values.dtype)
                matrices[name][start : start + len(batch)][... if is_set.all() else is_set] = values
        start += len(batch)
    if not count:
        return Descriptors(torch.zeros(0))
    parts = {part: torch.from_numpy(matrices[name]) for part, name in BINARY_COLUMNS.items() if name in matrices}
    for part, raw in parts.items():
        parts[part] = raw.unflatten(1, (REGIONS, -1)) if part == "patches" else raw.view(torch.float16)
    return Descriptors(torch.from_numpy(matrices[EMBEDDING]), **parts)


def _as_matrix(array: pa.Array) -> np.ndarray:
    """From lists of numbers or from bytes, of fixed size or not, since other tools store either."""
    if pa.types.is_nested(array.type):
        values = array.cast(pa.list_(pa.float32(), len(array[0]))).flatten().to_numpy(zero_copy_only=False)
        return values.reshape(len(array), -1)
    width = len(array[0].as_py())
    array = array.cast(pa.binary(width))
    return np.frombuffer(array.buffers()[1], np.uint8, len(array) * width, array.offset * width).reshape(-1, width)


def _tensor_arrays(descriptors: Descriptors) -> dict[str, pa.Array]:
    if not len(descriptors):
        return {EMBEDDING: pa.array([], pa.list_(pa.float32()))}
    embeddings = descriptors.embeddings.detach().float().numpy()
    vector = pa.list_(pa.field("element", pa.float32(), nullable=False), embeddings.shape[1])  # twice as fast
    arrays = {EMBEDDING: pa.FixedSizeListArray.from_arrays(embeddings.ravel(), type=vector)}
    for part, tensor in descriptors.parts().items():
        if part in BINARY_COLUMNS:
            raw = tensor.contiguous().numpy()
            buffers = [None, pa.py_buffer(raw)]
            arrays[BINARY_COLUMNS[part]] = pa.Array.from_buffers(pa.binary(raw[0].nbytes), len(raw), buffers)
    return arrays


def _as_list(column: pa.ChunkedArray) -> list[Any]:
    is_text = pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
    return column.to_numpy().tolist() if is_text else column.to_pylist()  # the first is much faster


def _as_array(values: list[Any]) -> pa.Array:
    """A column keeps its type. One that has come to hold both numbers and text becomes text."""
    try:
        array = pa.array(values)
    except pa.ArrowException:
        array = pa.array([None if value is None else str(value) for value in values])
    return array.cast(pa.string()) if pa.types.is_null(array.type) else array


def _make_absolute(columns: dict[str, list[Any]], folder: Path, written_in: Path) -> None:
    """Paths count from the file's folder, or from the one where it was written if it has moved without its pictures."""

    def locate(parent: str, row: int, name: str) -> str:
        here, there = (os.path.normpath(base / parent) for base in (folder, written_in))
        file = columns[name][row].rpartition("/")[2]
        if here == there or not Path(there, file).is_file():
            return here
        if not Path(here, file).is_file():
            return there
        return here if file_digest(Path(here, file)) == file_digest(Path(there, file)) else there

    for name in columns.keys() & PATH_COLUMNS:
        columns[name] = _moved(columns[name], partial(locate, name=name), "/", os.sep)


def _moved(paths: Sequence[Any], move: Callable[[str, int], str], old: str, new: str) -> list[str | None]:
    """Rewrite the folder of each path, and change its separator from `old` to `new`. Addresses stay as they are.

    Path arithmetic is slow, so `move` is called once for each folder, with the index of its first path.
    """
    prefixes: dict[str, str] = {}
    moved = []
    for row, path in enumerate(paths):
        parent, slash, file = str(path or "").rpartition(old)
        if not file or "://" in str(path):
            moved.append(path or None)
            continue
        if (parent := parent + slash) not in prefixes:
            folder = move(parent or ".", row).replace(os.sep, new)
            prefixes[parent] = "" if folder == "." else folder.rstrip(new) + new
        moved.append(prefixes[parent] + file)
    return moved
