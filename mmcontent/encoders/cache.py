"""The activation cache: what a tower's frozen stages give for each image or text, computed once."""

import hashlib
import os
import shutil
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import torch
from PIL import Image
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from mmcontent.encoders.tower import Tower
from mmcontent.records.images import load_image
from mmcontent.utils import cache, distributed
from mmcontent.utils.cache import cache_home
from mmcontent.utils.devices import to_device
from mmcontent.utils.errors import first_line
from mmcontent.utils.files import atomic
from mmcontent.utils.hashing import digest, file_digest
from mmcontent.utils.logging import warn
from mmcontent.utils.progress import bar
from mmcontent.utils.threads import prefetch, threaded

Item = Path | Image.Image | str  # a `str` is a text

MEMORY_BYTES = 2**30  # of entries that each tower also keeps in memory
DEVICE_SHARE = 0.15  # of a GPU's memory, for entries that each tower keeps there
DISK_SHARE = 0.5  # of the free space that `fits` lets one job take
BATCH = {"cpu": 16, "cuda": 128}
DETAIL = 3  # a large JPEG decodes at a reduced size, but at no less than this many times the model's


class Loaded(NamedTuple):
    """An item after the host's work: its cached row, or else the input from which to compute that."""

    key: str | None
    values: Tensor
    is_row: bool


class Activations:
    """The input of one tower's trained stages. Hits and misses are rounded alike, so results never differ."""

    def __init__(self, tower: Tower, cached: bool = True, by_pixels: bool = False) -> None:
        """Images in memory are cached only `by_pixels`, since most, like fresh crops, never come again."""
        self.tower, self.by_pixels = tower, by_pixels
        self.folder: Path | None = None
        if cached and tower.frozen:
            self.folder = cache_home() / "activations" / tower.frozen_fingerprint()
        self._keys: dict[Path | str, tuple[object, str]] = {}
        self._memory: dict[str, Tensor] = {}
        self._room = {"cpu": MEMORY_BYTES}  # bytes left, on each kind of device
        if tower.device.type == "cuda":
            self._room["cuda"] = int(DEVICE_SHARE * torch.cuda.mem_get_info(tower.device)[1])
        self._until_trim = 0  # bytes

    def rows(self, items: Sequence[Item]) -> list[Tensor]:
        return [row for batch in self.batches(items) for row in batch]

    def batches(self, items: Sequence[Item]) -> Iterator[list[Tensor]]:
        """The rows, a batch at a time. The next images are decoded while these are encoded."""
        parts = [items[start : start + self.batch_size] for start in range(0, len(items), self.batch_size)]
        are_texts = any(isinstance(item, str) for item in items[:1])  # a tokenizer must stay on one thread
        for loaded in (map if are_texts else prefetch)(self.load, parts):
            yield self.finish(loaded)

    def load(self, items: Sequence[Item]) -> list[Loaded]:
        """All that needs no accelerator. For images, it may run on another thread than `finish`."""
        keys = [self._key(item) for item in items]
        rows = [self._read(key) if key else None for key in keys]
        missing = [item for item, row in zip(items, rows, strict=True) if row is None]
        is_serial = len(missing) < 2 or isinstance(missing[0], str)
        inputs = iter(list((map if is_serial else threaded)(self._prepare, missing)))
        return [
            Loaded(key, next(inputs) if row is None else row, row is not None)
            for key, row in zip(keys, rows, strict=True)
        ]

    def finish(self, loaded: Sequence[Loaded]) -> list[Tensor]:
        rows = [self._remember(one.key, one.values) if one.key and one.is_row else one.values for one in loaded]
        missing = (index for index, one in enumerate(loaded) if not one.is_row)
        while batch := list(islice(missing, self.batch_size)):
            for index, row in zip(batch, self.tower.run_frozen([rows[index] for index in batch]), strict=True):
                rows[index] = self._write(key, row) if (key := loaded[index].key) else row
        return rows

    def fill(self, items: Sequence[Item], title: str) -> None:
        """Compute what is not cached yet, shared out over the processes."""

        def fill_mine() -> None:
            missing = self._missing(distributed.shard(items))
            with bar(title, len(missing)) as advance:
                for rows in self.batches(missing):
                    advance(len(rows))
                    if not self.folder:
                        break

        distributed.all_gather_object(fill_mine)

    def device_room(self) -> int:
        """The bytes of a GPU that entries may still take."""
        return self._room.get("cuda", 0) if self.folder else 0

    def fits(self, items: Sequence[Item]) -> bool:
        """Whether caching `items` would leave the disk with room to spare."""
        if not (missing := self._missing(items)):
            return True
        needed = len(missing) * max(self.rows(missing[:1])[0].nbytes, 4096)
        return self.folder is not None and needed < min(cache.cap(), DISK_SHARE * shutil.disk_usage(self.folder).free)

    @property
    def batch_size(self) -> int:
        return BATCH.get(self.tower.device.type, 32)

    def _missing(self, items: Sequence[Item]) -> list[Item]:
        by_key = {key: item for item in items if (key := self._key(item))}
        return [item for key, item in by_key.items() if not self._path(key).exists()]

    def _prepare(self, item: Item) -> Tensor:
        return self.tower.prepare(item if isinstance(item, str) else load_image(item, DETAIL * self._side))

    @cached_property
    def _side(self) -> int:
        return max(self.tower.prepare(Image.new("RGB", (32, 32))).shape[-2:])

    def _key(self, item: Item) -> str | None:
        if self.folder is None:
            return None
        if isinstance(item, Image.Image):
            return digest(item.size, item.mode, hashlib.sha256(item.tobytes()).hexdigest()) if self.by_pixels else None
        cache_key = None
        if isinstance(item, Path):  # a file may be edited while we run
            if not item.is_file():
                return None
            stat = item.stat()
            cache_key = stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
        if item not in self._keys or self._keys[item][0] != cache_key:
            key = file_digest(item) if isinstance(item, Path) else digest(self._prepare(item).tolist())
            self._keys[item] = cache_key, key
        return self._keys[item][1]

    def _path(self, key: str) -> Path:
        assert self.folder is not None
        return self.folder / key[:2] / f"{key}.safetensors"

    def _read(self, key: str) -> Tensor | None:
        if key in self._memory or not self.folder:
            return self._memory.get(key)
        path = self._path(key)
        try:
            with safe_open(path, "pt") as entry:  # a memory map
                row, checksum = entry.get_tensor("row"), entry.get_tensor("sum")
        except (OSError, RuntimeError, SafetensorError):
            return None
        with suppress(OSError):
            os.utime(path)  # the cap evicts what was used longest ago
        return row if torch.equal(checksum, _checksum(row)) else None

    def _write(self, key: str, row: Tensor) -> Tensor:
        """Returns the row as a hit would give it."""
        half = row.to("cpu", torch.float16, copy=True)
        row = half if half.isfinite().all() else row.to("cpu", copy=True)
        if self.folder is None:
            return row
        try:
            with atomic(self._path(key)) as draft:
                draft.write_bytes(save({"row": row.contiguous(), "sum": _checksum(row)}))
        except OSError as error:
            warn(f"Going on without the cache: {first_line(error)}. Set MMCONTENT_CACHE to a folder with room.")
            self.folder = None
        self._until_trim -= row.nbytes
        if self._until_trim < 0:
            cache.trim()
            self._until_trim = cache.cap() // 20
        return self._remember(key, row)

    def _remember(self, key: str, row: Tensor) -> Tensor:
        """Keep a copy on the GPU while that has room, and then in the host's memory."""
        for kind in ("cuda", "cpu"):
            if key not in self._memory and row.nbytes <= self._room.get(kind, 0):
                self._room[kind] -= row.nbytes
                self._memory[key] = to_device(row, self.tower.device) if kind == "cuda" else row.clone()
        return self._memory.get(key, row)


def _checksum(row: Tensor) -> Tensor:
    return torch.tensor(zlib.crc32(row.contiguous().numpy().data))
