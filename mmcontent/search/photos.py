"""Reading the photos to identify or cluster, and keeping copies of those that lie in the cache."""

import re
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmcontent.records.folders import BY_INSTANCE
from mmcontent.records.images import SUFFIXES, ending_of
from mmcontent.records.reading import read_records
from mmcontent.records.record import Record, RowKey
from mmcontent.utils.cache import cache_home
from mmcontent.utils.errors import UserError
from mmcontent.utils.files import atomic
from mmcontent.utils.hashing import file_digest
from mmcontent.utils.logging import info, warn
from mmcontent.utils.outputs import output_folder
from mmcontent.utils.text import printable

SURROGATE = re.compile("[\ud800-\udfff]")  # how Python holds the bytes of a file name that are not UTF-8


def read_photos(photos: Any, folders: str | None = None) -> list[Record]:
    """One record for each photo or box of any data, of one image file, or of a list of either.

    Subfolders mean nothing unless `folders` names them. Of several rows for one picture, those that a person has
    answered are kept, or else the first. A row of an answers file stays even if its photo has gone.
    """
    names = photos if isinstance(photos, list | tuple) else [photos]
    if names and all(isinstance(name, str | Path) for name in names):
        records = [record for name in names for record in _read(name, folders)]
    else:
        records = read_records(photos, folders, BY_INSTANCE)
    if unnamed := [record for record in records if SURROGATE.search(str(record.image))]:  # no CSV could list them
        listed = ", ".join(printable(str(record.image)) for record in unnamed)
        warn(f"{len(unnamed):,} photos are skipped, because their names are not UTF-8. Rename them: {listed}")
        records = [record for record in records if not SURROGATE.search(str(record.image))]
    if not records:
        raise UserError("There is no photo to identify. Name a folder, a manifest or image files.")
    if missing := next((one for one in records if not (one.review or one.address or one.image.exists())), None):
        raise UserError(f"{missing.origin}: {missing.image} does not exist. Correct the path or delete the row.")
    answered = {record.key for record in records if is_answered(record)}
    distinct: dict[tuple[RowKey, str | None], Record] = {}
    for record in records:
        if is_answered(record):
            distinct.setdefault((record.key, record.instance), record)
        elif (key := record.key) not in answered:
            distinct.setdefault((key, None), record)
    return list(distinct.values())


def is_answered(record: Record) -> bool:
    """Whether a person has answered this row of an answers file, if only with "can't tell"."""
    return record.review in ("reviewed", "unsure")


def keep_cached_files(
    records: Sequence[Record], manifest: Path, command: str, inputs: Iterable[Path], overwrite: bool
) -> list[Record]:
    """Copy images and masks that were unpacked into the cache to a folder beside the manifest that will list them.

    Otherwise the manifest would lose them when the cache is cleared. A downloaded image keeps its address instead.
    """
    home = cache_home()
    files = (file for record in records for file in (None if record.address else record.image, record.mask))
    cached = dict.fromkeys(file for file in files if file and file.is_relative_to(home) and file.is_file())
    if not cached:
        return list(records)
    folder = manifest.resolve().with_name(f"{manifest.stem}_images")
    info(f"Copying the pictures from the cache to {folder}.")
    copies: dict[Any, Path] = {file: folder / _lasting_name(file) for file in cached}
    with output_folder(folder, command, inputs=inputs, overwrite=overwrite):
        for file, copy in copies.items():
            with atomic(copy) as draft:
                shutil.copyfile(file, draft)
    return [
        replace(one, image=copies.get(one.image, one.image), mask=copies.get(one.mask, one.mask)) for one in records
    ]


def _read(name: str | Path, folders: str | None) -> list[Record]:
    path = Path(name).expanduser()
    if path.suffix.lower() in SUFFIXES and path.is_file():
        return [Record(path.resolve(), path.name, origin=str(name), has_id=False)]
    return read_records(name, folders or "", BY_INSTANCE)


def _lasting_name(path: Path) -> str:
    """A name made from the contents, with the extension of the image's format."""
    with path.open("rb") as file:
        return f"{file_digest(path)}.{ending_of(file).replace('jpeg', 'jpg')}"
