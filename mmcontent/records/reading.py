"""From the name that a user gives for some data to its records."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmcontent.config.sections.data import Columns, Reading
from mmcontent.records.folders import BY_CLASS, SUFFIXES, read_folder
from mmcontent.records.manifest import COLUMNS, read_manifest
from mmcontent.records.record import Record, without_namesakes
from mmcontent.records.shards import open_shards
from mmcontent.records.unpack import unpacked
from mmcontent.records.world import world_manifest
from mmcontent.utils.errors import UserError
from mmcontent.utils.files import split_columns

MANIFEST_NAMES = ("manifest.csv", "manifest.jsonl", "metadata.csv", "metadata.jsonl")


def read_records(data: Any, folders: str | None = None, usual: Sequence[str] = BY_CLASS) -> list[Record]:
    """Read a manifest, a folder, shards or a rendered set. `folders` names a folder's levels, else `usual` does."""
    file, columns = (str(data), {}) if os.path.exists(data) else split_columns(str(data))  # noqa: PTH110
    if unknown := [name for name in columns if name not in COLUMNS and not name.startswith(("content.", "style."))]:
        raise UserError(f"{data}: '{unknown[0]}' is no column of ours. Use {', '.join(COLUMNS[:6])} or style.NAME.")
    path = Path(file).expanduser()
    if str(data).startswith("words:"):
        raise UserError(f"{data} has no images yet. Make them with `mmcontent variants`, and name its manifest.")
    if str(data).startswith("world:"):
        path = world_manifest(str(data))
    elif sources := open_shards(str(data)):
        path = unpacked(sources, str(data))
    if not path.exists():
        raise UserError(f"{data} does not exist. Give the path of a manifest or of a folder of images.")
    if path.is_dir():
        if splits := sorted(str(one.parent) for name in MANIFEST_NAMES[2:] for one in path.glob(f"*/{name}")):
            raise UserError(f"{data} holds splits, each with its own metadata. Name one, such as {splits[-1]}.")
        path = next((path / name for name in MANIFEST_NAMES if (path / name).is_file()), path)
    if path.suffix.lower() in SUFFIXES and path.is_file():
        raise UserError(f"{data} is one image. Give its folder, or a manifest that lists it.")
    records = read_folder(path, folders, usual) if path.is_dir() else read_manifest(path, columns)
    if not records:
        raise UserError(f"{data} is empty. Add {'images' if path.is_dir() else 'a row for each image'}.")
    return records


def read_training_data(
    data: Sequence[Any], folders: str | None = None, columns: Columns | None = None, reading: Reading | None = None
) -> list[Record]:
    """The records of a recipe's `data`."""
    records = [record for name in data for record in read_records(name, folders)]
    return without_namesakes(records) if data[1:] else records
