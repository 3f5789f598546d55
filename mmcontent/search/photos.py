"""Unlabelled photos on their way into a manifest: reading them, and keeping those that lie in the cache."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmcontent.records.cells import SUFFIXES
from mmcontent.records.folders import BY_INSTANCE
from mmcontent.records.reading import read_records
from mmcontent.records.record import Record
from mmcontent.utils.cache import cache_home
from mmcontent.utils.hashing import file_digest
from mmcontent.utils.logging import info
from mmcontent.utils.outputs import output_folder


def read_photos(photos: Any, folders: str | None = None) -> list[Record]:
    """One record for each photo of any data, of one image file, or of a list of image files.

    Subfolders mean nothing unless `folders` names them.
    """
    files = photos if isinstance(photos, list | tuple) else [photos]
    if files and all(isinstance(file, str | Path) for file in files):
        records = [record for file in files for record in _read(file, folders)]
    else:
        records = read_records(photos, folders, BY_INSTANCE)
    by_image: dict[Path, Record] = {}
    for record in records:
        by_image.setdefault(record.image, record)
    return list(by_image.values())


def keep_cached_files(rows: Sequence[dict[str, Any]], manifest: Path, command: str, overwrite: bool) -> None:
    """Copy what came from shards or addresses to a folder beside the manifest, and point the rows at the copies.

    Otherwise the manifest would lose its pictures when the cache is cleared.
    """
    home = cache_home()
    cells = [
        (row, name)
        for row in rows
        for name, cell in row.items()
        if isinstance(cell, Path) and cell.is_relative_to(home)
    ]
    if not cells:
        return
    folder = manifest.resolve().with_name(f"{manifest.stem}_images")
    info(f"Copying the pictures from the cache to {folder}.")
    with output_folder(folder, command, overwrite=overwrite):
        folder.mkdir(parents=True, exist_ok=True)
        for row, name in cells:
            if row[name].is_file():
                row[name] = shutil.copyfile(row[name], folder / _lasting_name(row[name]))


def _read(name: str | Path, folders: str | None) -> list[Record]:
    path = Path(name).expanduser()
    if path.suffix.lower() in SUFFIXES and path.is_file():
        return [Record(path.resolve(), path.name, origin=str(name), has_id=False)]
    return read_records(name, folders or "", BY_INSTANCE)


def _lasting_name(file: Path) -> str:
    """From the contents, with an ending by which other programs know the format."""
    from PIL import Image

    try:
        with Image.open(file) as image:
            suffix = f".{image.format}".lower().replace("jpeg", "jpg")
    except (OSError, Image.DecompressionBombError):
        suffix = file.suffix
    return file_digest(file) + suffix
