"""Sharded data that is small enough becomes files and a manifest in the cache, to be used like any other."""

import shutil
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

from mmcontent.config.schema import MAX_UNREADABLE
from mmcontent.records.rows import Row
from mmcontent.records.samples import MalformedSample, Picture
from mmcontent.records.shards import Shards
from mmcontent.records.tables import write_csv
from mmcontent.utils.cache import cache_home
from mmcontent.utils.errors import UserError
from mmcontent.utils.files import shared_folder
from mmcontent.utils.hashing import digest
from mmcontent.utils.logging import warn
from mmcontent.utils.progress import bar

VERSION = 1


def unpacked(sources: Sequence[Shards], name: str) -> Path:
    """The manifest of these sources, in the cache."""
    folder = cache_home() / "unpacked" / digest(VERSION, [source.cache_key for source in sources])
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        if sum(source.size or 0 for source in sources) > shutil.disk_usage(folder.parent).free / 2:
            raise UserError(f"{name} is too large to unpack in {folder.parent}. Name fewer shards, or stream it.")
    return unpack([(source, shard) for source in sources for shard in range(source.count)], name, folder)


def unpack(shards: Sequence[tuple[Shards, int]], name: str, folder: Path) -> Path:
    """Files are named by number, so no member of an archive chooses a path."""
    if not folder.exists():
        with shared_folder(folder) as draft:
            rows: list[Row] = []
            index = count()
            for pictures in _samples(shards, name):
                views = [row for picture in pictures for row in _write(picture, next(index), draft)]
                rows += [row | {"source": views[0]["image"]} if "engine" in row else row for row in views]
            write_csv(draft / "manifest.csv", rows)
    return folder / "manifest.csv"


def _samples(shards: Sequence[tuple[Shards, int]], name: str) -> Iterator[list[Picture]]:
    faults, found = [], 0
    with bar(f"Unpacking {name}", len(shards), transient=True) as advance:
        for source, shard in shards:
            try:
                for sample in source.read(shard):
                    try:
                        yield sample.pictures()
                        found += 1
                    except MalformedSample as fault:
                        faults.append(fault)
            except MalformedSample as fault:
                raise UserError(f"{fault}. Fetch that shard again, or leave it out.") from None
            advance()
    if len(faults) > max(1, MAX_UNREADABLE * (found + len(faults))) or (faults and not found):
        raise UserError(f"{name}: {faults[0]} ({len(faults)} such samples). Give each an image and valid labels.")
    for reason in faults:
        warn(f"Skipped, because {reason}.")


def _write(picture: Picture, index: int, folder: Path) -> list[Row]:
    paths = {}
    for column, content in (("image", picture.image), ("mask", picture.mask)):
        if content is not None:
            paths[column] = f"{index // 1000}/{index}.{column}"
            (folder / paths[column]).parent.mkdir(exist_ok=True)
            (folder / paths[column]).write_bytes(content)
    return [paths | row for row in picture.rows]
