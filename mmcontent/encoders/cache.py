"""The activation cache: what a tower's frozen stages give for each image or text, computed once."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from mmcontent.encoders.inputs import Item
from mmcontent.encoders.reader import Loaded, RowReader
from mmcontent.encoders.store import BLOCK, RowStore
from mmcontent.encoders.tower import Tower
from mmcontent.utils import cache, distributed
from mmcontent.utils.devices import to_device
from mmcontent.utils.errors import first_line
from mmcontent.utils.logging import warn
from mmcontent.utils.progress import bar
from mmcontent.utils.threads import prefetch

__all__ = ["Activations", "Item", "Loaded"]

MEMORY_BYTES = 2**30  # of rows that each tower also keeps in memory
DEVICE_SHARE = 0.15  # of a GPU's memory, for rows that each tower keeps there
BATCH_SIZES = {"cpu": 16, "cuda": 128}
DEFAULT_BATCH_SIZE = 32
MAX_QUERY = 8  # items; so few are sooner computed than sought in the shards
MIN_SHARDED = 256  # items; smaller sets get a file each
TRIMS_PER_CAP = 20  # a job that may evict counts the cache each time that it has written this share of the cap


class Activations:
    """The input of one tower's trained stages. Hits and misses are rounded alike.

    Args:
        cached: Whether to keep rows on disk.
        by_pixels: Whether to cache images in memory too. Most, like fresh crops, never come again.
    """

    def __init__(self, tower: Tower, cached: bool = True, by_pixels: bool = False) -> None:
        self.tower = tower
        self.reader = RowReader(tower.prepare, by_pixels)
        if cached and tower.frozen:
            self.folder = cache.cache_home() / "activations" / tower.frozen_fingerprint()
        self._room = {"cpu": MEMORY_BYTES}  # bytes left, on each kind of device
        if tower.device.type == "cuda":
            self._room["cuda"] = int(DEVICE_SHARE * torch.cuda.mem_get_info(tower.device)[1])
        self._is_sharding = False
        self._unrecorded = 0  # bytes written
        self._untrimmed = 0

    @property
    def folder(self) -> Path | None:
        """Where the rows are kept. Set it to None to go on without the disk."""
        return self.reader.store.folder if self.reader.store else None

    @folder.setter
    def folder(self, folder: Path | None) -> None:
        self.reader.store = RowStore(folder) if folder else None

    @property
    def batch_size(self) -> int:
        return BATCH_SIZES.get(self.tower.device.type, DEFAULT_BATCH_SIZE)

    def rows(self, items: Sequence[Item]) -> list[Tensor]:
        """One row for each item."""
        return [row for batch in self.batches(items) for row in batch]

    def batches(
        self, items: Sequence[Item], batch_size: int | None = None, evict: bool = True
    ) -> Iterator[list[Tensor]]:
        """The rows, a batch at a time. The next images are decoded while these are encoded.

        Args:
            evict: Whether new rows may push older entries out of the cache. If not, they are written only if all of
                them fit beside those, and the cache is never counted.
        """
        size = batch_size or self.batch_size
        parts = [items[start : start + size] for start in range(0, len(items), size)]
        if self.reader.store and len(items) > MAX_QUERY:
            self.reader.store.index_shards()
        are_texts = bool(items) and isinstance(items[0], str)  # a tokenizer must stay on one thread
        writes = None
        with self.sharding() if len(items) >= MIN_SHARDED else nullcontext():
            for index, loaded in enumerate(map(self.load, parts) if are_texts else prefetch(self.load, parts)):
                rows, new = self._compute(loaded, size)
                if new and self.folder and writes is None:
                    row_bytes = max(BLOCK, *(row.nbytes for row in new.values()))
                    writes = evict or (len(items) - index * size) * row_bytes <= cache.room(evict=False)
                if writes:
                    self._write(new, evict)
                yield rows

    def load(self, items: Sequence[Item]) -> list[Loaded]:
        """All the work that needs no accelerator. A loader's worker may do it: see `RowReader`."""
        return self.reader.load(items)

    def finish(self, loaded: Sequence[Loaded]) -> list[Tensor]:
        """The rows of loaded items. Those that were not found are computed and cached."""
        rows, new = self._compute(loaded, self.batch_size)
        self._write(new, evict=True)
        return rows

    def fill(self, items: Sequence[Item], title: str) -> None:
        """Compute what is not on disk yet, shared out over the processes."""

        def fill_mine() -> bool:
            missing = self.missing(distributed.shard(items)) if self.folder else []
            with bar(title, len(missing)) as advance, self._sparing_host_memory():
                for rows in self.batches(missing):
                    advance(len(rows))
                    if not self.folder:
                        break
            return bool(missing)

        if any(distributed.all_gather_object(fill_mine)):
            distributed.on_main(cache.trim)
        if self.reader.store:
            self.reader.store.index_shards()

    def missing(self, items: Sequence[Item]) -> list[Item]:
        """The distinct items that could have a row on disk and have none. With no disk cache, all items."""
        store = self.reader.store
        if store is None:
            return list(items)
        store.index_shards()
        by_key = {key: item for item in items if (key := self.reader.key(item))}
        return [item for key, item in by_key.items() if key not in store]

    def row_bytes(self, item: Item) -> int:
        """What the item's row takes of the disk."""
        return _compact(self.rows([item])[0]).nbytes

    def fits(self, items: Sequence[Item]) -> bool:
        """Whether caching `items` would stay under the cap and leave the disk with room to spare."""
        missing = self.missing(items) if self.folder else []
        return not missing or len(missing) * self.row_bytes(missing[0]) < cache.room()

    def device_room(self) -> int:
        """The bytes of a GPU that rows may still take."""
        return self._room.get("cuda", 0) if self.folder else 0

    def keep_in_memory(self) -> None:
        """Keep rows in memory, within its budget, even with no disk cache. It pays once models share them."""
        self.reader.uses_memory = bool(self.tower.frozen)
        if not self.folder:
            self._room.pop("cuda", None)  # training has planned with that room

    @contextmanager
    def sharding(self) -> Iterator[None]:
        """Within this block, new rows are gathered into shards."""
        was_sharding = self._is_sharding
        self._is_sharding = True
        try:
            yield
        finally:
            self._is_sharding = was_sharding
            if self.reader.store and not was_sharding:
                self._try_writing(self.reader.store.flush)
                self._record_written(evict=False)

    @contextmanager
    def _sparing_host_memory(self) -> Iterator[None]:
        """For rows on their way to the disk. Mapped from there, they are held once for all processes of a machine."""
        room = self._room.pop("cpu")
        try:
            yield
        finally:
            self._room["cpu"] = room

    def _compute(self, loaded: Sequence[Loaded], batch_size: int) -> tuple[list[Tensor], dict[str, Tensor]]:
        """All rows, and by key those that are new."""
        rows = []
        missing = []
        for index, (key, values, is_row) in enumerate(loaded):
            if key is not None and key in self.reader.memory:
                rows.append(self.reader.memory[key])
                continue
            assert values is not None
            rows.append(self._remember(key, values) if key and is_row else values)
            if not is_row:
                missing.append(index)
        new = {}
        for start in range(0, len(missing), batch_size):
            batch = missing[start : start + batch_size]
            for index, row in zip(batch, self.tower.run_frozen([rows[index] for index in batch]), strict=True):
                rows[index] = row
                if key := loaded[index].key:
                    new[key] = _compact(row)
                    rows[index] = self._remember(key, new[key])
        return rows, new

    def _write(self, rows: dict[str, Tensor], evict: bool) -> None:
        for key, row in rows.items():
            if self.reader.store:
                self._try_writing(partial(self.reader.store.write, key, row, self._is_sharding))
        self._record_written(evict)

    def _try_writing(self, write: Callable[[], int]) -> None:
        try:
            self._unrecorded += write()
        except OSError as error:
            warn(f"Going on without the cache: {first_line(error)}. Set MMCONTENT_CACHE to a folder with room.")
            self.folder = None

    def _record_written(self, evict: bool) -> None:
        if not self._unrecorded:
            return
        cache.record_written(self._unrecorded)
        self._untrimmed += self._unrecorded
        self._unrecorded = 0
        if evict and self._untrimmed > cache.cap() // TRIMS_PER_CAP:
            cache.trim()
            self._untrimmed = 0

    def _remember(self, key: str, row: Tensor) -> Tensor:
        """Keep the row on the GPU while that has room, and then in the host's memory."""
        memory = self.reader.memory
        for kind in ("cuda", "cpu"):
            if key not in memory and row.nbytes <= self._room.get(kind, 0):
                self._room[kind] -= row.nbytes
                memory[key] = to_device(row, self.tower.device) if kind == "cuda" else self._on_host(key, row)
        return memory.get(key, row)

    def _on_host(self, key: str, row: Tensor) -> Tensor:
        """A shard stays mapped anyway, so its rows need no copy. Others would each hold a file or a worker's batch."""
        is_in_shard = self.reader.store is not None and self.reader.store.is_sharded(key)
        return row if is_in_shard and not row.is_shared() else row.clone()


def _compact(row: Tensor) -> Tensor:
    """A copy of the row on the host, in half precision if that has the range."""
    half = row.to("cpu", torch.float16, copy=True)
    return (half if half.isfinite().all() else row.to("cpu", copy=True)).contiguous()
