"""The activation cache: what a tower's frozen stages give for each image or text, computed once."""

import hashlib
import os
import shutil
import zlib
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import torch
from PIL import Image
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from mmcontent import ranks, storage
from mmcontent.encoders.tower import Features, Tower
from mmcontent.errors import first_line
from mmcontent.files import atomic, cache_home, digest, file_digest
from mmcontent.progress import bar, warn
from mmcontent.records.images import load_image

Item = Path | Image.Image | str  # a `str` is a text

MEMORY_BYTES = 2**30  # of entries that each tower also keeps in memory
DISK_SHARE = 0.5  # of the free space that `fits` lets one job take
BATCH = {"cpu": 8, "cuda": 128}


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
        self._memory_bytes = 0
        self._until_trim = 0  # bytes

    def features(self, items: Sequence[Item]) -> Features:
        return Features.collate(self.rows(items), self.tower.device)

    def rows(self, items: Sequence[Item]) -> list[Tensor]:
        keys = [self._key(item) for item in items]
        rows = {index: row for index, key in enumerate(keys) if key and (row := self._read(key)) is not None}
        missing = (index for index in range(len(items)) if index not in rows)
        while batch := list(islice(missing, self.batch_size)):
            computed = self.tower.run_frozen([self._prepare(items[index]) for index in batch])
            for index, row in zip(batch, computed, strict=True):
                rows[index] = row
                if key := keys[index]:
                    self._write(key, row)
        return [rows[index] for index in range(len(items))]

    def fill(self, items: Sequence[Item], title: str) -> None:
        """Compute what is not cached yet, shared out over the processes."""

        def fill_mine() -> None:
            missing = self._missing(ranks.share(items))
            with bar(title, len(missing)) as advance:
                for start in range(0, len(missing), self.batch_size):
                    if self.folder:
                        advance(len(self.rows(missing[start : start + self.batch_size])))

        ranks.together(fill_mine)

    def fits(self, items: Sequence[Item]) -> bool:
        """Whether caching `items` would leave the disk with room to spare."""
        if not (missing := self._missing(items)):
            return True
        needed = len(missing) * max(self.rows(missing[:1])[0].nbytes, 4096)
        return self.folder is not None and needed < min(storage.cap(), DISK_SHARE * shutil.disk_usage(self.folder).free)

    @property
    def batch_size(self) -> int:
        return BATCH.get(self.tower.device.type, 32)

    def _missing(self, items: Sequence[Item]) -> list[Item]:
        by_key = {key: item for item in items if (key := self._key(item))}
        return [item for key, item in by_key.items() if not self._path(key).exists()]

    def _prepare(self, item: Item) -> Tensor:
        return self.tower.prepare(item if isinstance(item, str) else load_image(item))

    def _key(self, item: Item) -> str | None:
        if self.folder is None:
            return None
        if isinstance(item, Image.Image):
            return digest(item.size, item.mode, hashlib.sha256(item.tobytes()).hexdigest()) if self.by_pixels else None
        stamp = None
        if isinstance(item, Path):  # a file may be edited while we run
            if not item.is_file():
                return None
            stat = item.stat()
            stamp = stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
        if item not in self._keys or self._keys[item][0] != stamp:
            key = file_digest(item) if isinstance(item, Path) else digest(self._prepare(item).tolist())
            self._keys[item] = stamp, key
        return self._keys[item][1]

    def _path(self, key: str) -> Path:
        assert self.folder is not None
        return self.folder / key[:2] / f"{key}.safetensors"

    def _read(self, key: str) -> Tensor | None:
        if key not in self._memory and self.folder:
            try:
                entry = load(self._path(key).read_bytes())
                row, intact = entry["row"], torch.equal(entry["sum"], _checksum(entry["row"]))
            except (OSError, SafetensorError, KeyError):
                return None
            if not intact:
                return None
            with suppress(OSError):
                os.utime(self._path(key))  # the cap evicts what was used longest ago
            self._remember(key, row)
            return row
        return self._memory.get(key)

    def _write(self, key: str, row: Tensor) -> None:
        if self.folder is None:
            return
        try:
            with atomic(self._path(key)) as draft:
                draft.write_bytes(save({"row": row.contiguous(), "sum": _checksum(row)}))
        except OSError as error:
            warn(f"Going on without the cache: {first_line(error)}. Set MMCONTENT_CACHE to a folder with room.")
            self.folder = None
        self._remember(key, row)
        self._until_trim -= row.nbytes
        if self._until_trim < 0:
            storage.trim()
            self._until_trim = storage.cap() // 20

    def _remember(self, key: str, row: Tensor) -> None:
        if self._memory_bytes + row.nbytes <= MEMORY_BYTES:
            self._memory[key] = row
            self._memory_bytes += row.nbytes


def _checksum(row: Tensor) -> Tensor:
    return torch.tensor(zlib.crc32(row.contiguous().numpy().data))
