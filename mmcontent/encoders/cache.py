"""The activation cache: the output of a tower's frozen stages for each image or text, computed once.

Each such output, called a row, is one safetensors file named by a hash of its input. Files are written atomically, so
any number of jobs can share the folder. They are read rather than mapped: the system's page cache keeps the recent
ones, once for all processes, and they do not count towards any process's memory.
"""

import hashlib
import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
from PIL import Image
from safetensors import SafetensorError
from torch import Tensor

from mmcontent.encoders.inputs import Item, input_size, to_pixels
from mmcontent.encoders.tower import Tower
from mmcontent.records.images import LazyImage
from mmcontent.utils import cache, distributed
from mmcontent.utils.devices import to_device
from mmcontent.utils.errors import first_line
from mmcontent.utils.files import atomic
from mmcontent.utils.hashing import digest, file_digest
from mmcontent.utils.logging import warn
from mmcontent.utils.progress import bar
from mmcontent.utils.threads import prefetch, threaded

MEMORY_BYTES = 2**30  # of rows that a tower in training also keeps in memory
DEVICE_SHARE = 0.15  # of a GPU's memory, for rows that a tower in training keeps there
BATCH_SIZES = {"cpu": 16, "cuda": 128}
DEFAULT_BATCH_SIZE = 32
MAX_KEYS = 2**20  # that are memoised; a stream brings new texts without end
DISK_BLOCK = 4096  # the least that a file takes of a disk
TRIMS_PER_CAP = 20  # a job that may evict counts the cache each time that it has written this share of the cap


class Loaded(NamedTuple):
    """An item that has been found in the cache, or else decoded.

    Attributes:
        key: Its name in the cache, if it may be cached.
        values: Its row, or else the input from which to compute that. None if the row is in memory.
        is_row: Whether the row was found.
    """

    key: str | None
    values: Tensor | None
    is_row: bool


class RowReader:
    """Finds items in the cache and decodes the others. It holds no weights, so a loader's worker can have a copy.

    Attributes:
        folder: Where rows are kept on disk, if they are.
        memory: The rows that are kept in memory. A worker reads only the keys, since the rows may be on a GPU.
        uses_memory: Whether inference keeps the rows in memory that are not written to disk.
    """

    def __init__(self, tower: Tower, by_pixels: bool) -> None:
        self.transform = tower.prepare
        self.by_pixels = by_pixels
        self.folder: Path | None = None
        self.memory: dict[str, Tensor] = {}
        self.uses_memory = False
        self._keys: dict[Path | str, tuple[object, str]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"memory": dict.fromkeys(self.memory)}

    def load(self, items: Sequence[Item]) -> list[Loaded]:
        """For each item, its cached row or the tower's input. `Activations.finish` takes the result."""
        loaded = [self._find(self.key(item)) for item in items]
        missing = [index for index, one in enumerate(loaded) if not one.is_row]
        sources = [items[index] for index in missing]
        is_serial = len(sources) < 2 or isinstance(sources[0], str)  # a tokenizer must stay on one thread
        inputs = map(self.prepare, sources) if is_serial else threaded(self.prepare, sources)
        for index, values in zip(missing, inputs, strict=True):
            loaded[index] = Loaded(loaded[index].key, values, False)
        return loaded

    def prepare(self, item: Item) -> Tensor:
        """The item's token ids or pixels."""
        return self.transform(item) if isinstance(item, str) else to_pixels(item, self.transform, self._input_size)

    def key(self, item: Item) -> str | None:
        """A hash of the item's contents, or None if it is not to be cached."""
        if not (self.folder or self.uses_memory) or isinstance(item, Tensor):
            return None
        if isinstance(item, Image.Image):
            return digest(item.size, item.mode, hashlib.sha256(item.tobytes()).hexdigest()) if self.by_pixels else None
        if isinstance(item, LazyImage):
            return digest("lazy", item.cache_key)
        if isinstance(item, bytes):
            return hashlib.sha256(item).hexdigest()[:32]  # as for a file with these contents
        version = None
        if isinstance(item, Path):  # a file may be edited while we run
            if not item.is_file():
                return None
            stat = item.stat()
            version = stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
        known = self._keys.get(item)
        if known is None or known[0] != version:
            if len(self._keys) >= MAX_KEYS:
                self._keys.clear()
            key = file_digest(item) if isinstance(item, Path) else digest(self.prepare(item).tolist())
            known = self._keys[item] = version, key
        return known[1]

    @cached_property
    def _input_size(self) -> tuple[int, int]:
        return input_size(self.transform)

    def _find(self, key: str | None) -> Loaded:
        if key in self.memory:
            return Loaded(key, None, True)
        folder = self.folder
        row = read_row(row_file(folder, key)) if key and folder else None
        return Loaded(key, row, row is not None)


class Activations:
    """The input of one tower's trained stages, from the cache where possible. Hits and misses are rounded alike.

    Args:
        cached: Whether to keep rows on disk.
        by_pixels: Whether to cache PIL images too. Most of those, such as random crops, are seen only once.
    """

    def __init__(self, tower: Tower, cached: bool = True, by_pixels: bool = False) -> None:
        self.tower = tower
        self.reader = RowReader(tower, by_pixels)
        if cached and tower.frozen:
            self.folder = cache.cache_home() / "activations" / tower.frozen_fingerprint()
        self._room = {"cpu": MEMORY_BYTES}  # bytes left for rows in memory, on each kind of device
        if tower.device.type == "cuda":
            self._room["cuda"] = int(DEVICE_SHARE * torch.cuda.mem_get_info(tower.device)[1])
        self._untrimmed = 0  # bytes written since the cache was last counted

    @property
    def folder(self) -> Path | None:
        """Where the rows are kept. Set it to None to turn the disk cache off."""
        return self.reader.folder

    @folder.setter
    def folder(self, folder: Path | None) -> None:
        self.reader.folder = folder

    @property
    def batch_size(self) -> int:
        return BATCH_SIZES.get(self.tower.device.type, DEFAULT_BATCH_SIZE)

    def rows(self, items: Sequence[Item]) -> list[Tensor]:
        """One row for each item."""
        return [row for batch in self.batches(items) for row in batch]

    def batches(
        self, items: Sequence[Item], batch_size: int | None = None, evict: bool = True
    ) -> Iterator[list[Tensor]]:
        """The rows, a batch at a time. The next batch of images is decoded while this one is encoded.

        Args:
            evict: Whether new rows may push older entries out of the cache. If not, they are written only if all of
                them fit in the room that is left.
        """
        size = batch_size or self.batch_size
        parts = [items[start : start + size] for start in range(0, len(items), size)]
        are_texts = bool(items) and isinstance(items[0], str)  # a tokenizer must stay on one thread
        writes = None
        for index, loaded in enumerate(map(self.load, parts) if are_texts else prefetch(self.load, parts)):
            rows, new = self._compute(loaded, size)
            if new and self.folder and writes is None:
                row_bytes = max(DISK_BLOCK, *(row.nbytes for row in new.values()))
                writes = evict or (len(items) - index * size) * row_bytes <= cache.room(evict=False)
            if writes:
                self._write(new, evict)
            elif self.reader.uses_memory:
                for key, row in new.items():
                    self._remember(key, row)
            yield rows

    def load(self, items: Sequence[Item]) -> list[Loaded]:
        """Read each item's cached row, or else decode it. A loader's worker calls `reader.load` instead."""
        return self.reader.load(items)

    def finish(self, loaded: Sequence[Loaded]) -> list[Tensor]:
        """The rows of loaded items. Missing ones are computed, and all are cached for later steps."""
        rows, new = self._compute(loaded, self.batch_size)
        self._write(new, evict=True)
        return [self._remember(one.key, row) if one.key else row for one, row in zip(loaded, rows, strict=True)]

    def fill(self, items: Sequence[Item], title: str) -> None:
        """Compute the rows that are not on disk yet, divided among the processes."""

        def fill_mine() -> bool:
            missing = self.missing(distributed.shard(items)) if self.folder else []
            with bar(title, len(missing)) as advance:
                for rows in self.batches(missing):
                    advance(len(rows))
                    if not self.folder:
                        break
            return bool(missing)

        if any(distributed.on_all(fill_mine)):
            distributed.on_main(cache.trim)

    def missing(self, items: Sequence[Item]) -> list[Item]:
        """The distinct items that could have a row on disk and have none. With no disk cache, all items."""
        if self.folder is None:
            return list(items)
        by_key = {key: item for item in items if (key := self.reader.key(item))}
        return [item for key, item in by_key.items() if not os.path.exists(row_file(self.folder, key))]  # noqa: PTH110

    def row_bytes(self, item: Item) -> int:
        """The disk space that the item's row takes."""
        return max(DISK_BLOCK, _compact(self.rows([item])[0]).nbytes)

    def fits(self, items: Sequence[Item]) -> bool:
        """Whether caching `items` would stay under the cap and leave the disk with room to spare."""
        missing = self.missing(items) if self.folder else []
        return not missing or len(missing) * self.row_bytes(missing[0]) < cache.room()

    def device_room(self) -> int:
        """The bytes of a GPU that rows may still take."""
        return self._room.get("cuda", 0) if self.folder else 0

    def keep_in_memory(self) -> None:
        """Keep rows that the disk does not take in memory, within its budget, for models that share them."""
        self.reader.uses_memory = bool(self.tower.frozen)
        if not self.folder:
            self._room.pop("cuda", None)  # training has sized its micro-batch without this share

    def _compute(self, loaded: Sequence[Loaded], batch_size: int) -> tuple[list[Tensor], dict[str, Tensor]]:
        """All rows, and by key those that were computed."""
        memory = self.reader.memory
        rows: list[Any] = [memory.get(one.key or "", one.values) for one in loaded]
        missing = [index for index, one in enumerate(loaded) if not (one.is_row or one.key in memory)]
        new = {}
        for start in range(0, len(missing), batch_size):
            batch = missing[start : start + batch_size]
            for index, row in zip(batch, self.tower.run_frozen([rows[index] for index in batch]), strict=True):
                rows[index] = row
                if key := loaded[index].key:
                    rows[index] = new[key] = _compact(row)
        return rows, new

    def _remember(self, key: str, row: Tensor) -> Tensor:
        """Keep a copy of the row on the GPU while that has room, and then on the host."""
        memory = self.reader.memory
        for kind in ("cuda", "cpu"):
            if key not in memory and row.nbytes <= self._room.get(kind, 0):
                self._room[kind] -= row.nbytes
                memory[key] = to_device(row, self.tower.device) if kind == "cuda" else row.clone()
        return memory.get(key, row)

    def _write(self, rows: dict[str, Tensor], evict: bool) -> None:
        if not (rows and self.folder):
            return
        try:
            size = sum(write_row(row_file(self.folder, key), row) for key, row in rows.items())
        except OSError as error:
            warn(f"Continuing without the cache: {first_line(error)}. Set MMCONTENT_CACHE to a folder with room.")
            self.folder = None
            return
        cache.record_written(size)
        self._untrimmed += size
        if evict and self._untrimmed > cache.cap() // TRIMS_PER_CAP:
            cache.trim()
            self._untrimmed = 0


def row_file(folder: Path, key: str) -> Path:
    return folder / key[:2] / f"{key}.safetensors"


def write_row(path: Path, row: Tensor) -> int:
    """Write a row with its checksum, and return the disk space that it takes."""
    with atomic(path) as draft:
        size = draft.write_bytes(safetensors.torch.save({"row": row, "sum": torch.tensor(_checksum(row))}))
    return max(DISK_BLOCK, size)


def read_row(path: Path) -> Tensor | None:
    """The row, or None if its file is missing or damaged."""
    try:
        entry = safetensors.torch.load(path.read_bytes())
        if _checksum(entry["row"]) != entry["sum"].item():
            return None
    except (OSError, KeyError, SafetensorError):
        return None
    with suppress(OSError):
        os.utime(path)  # the cap evicts what was used longest ago
    return entry["row"]


def _checksum(row: Tensor) -> int:
    return zlib.crc32(row.numpy().data)


def _compact(row: Tensor) -> Tensor:
    """A copy of the row on the host, in fp16 if that has the range."""
    half = row.to("cpu", torch.float16, copy=True)
    return (half if half.isfinite().all() else row.to("cpu", copy=True)).contiguous()
