"""Rows of activations on disk: a file each for a few, and shards for many. Damaged rows count as missing."""

import os
import uuid
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from mmcontent.utils.files import atomic

SHARD_BYTES = 2**26
SHARD_ROWS = 4096
BLOCK = 4096  # the least that a file takes of a disk
UNREADABLE = (OSError, RuntimeError, KeyError, SafetensorError)


class RowStore:
    """The rows of one tower's frozen stages, by key. Any number of jobs may read and write it at once."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._pending: dict[str, Tensor] = {}  # the next shard
        self._pending_bytes = 0
        self._shard_of: dict[str, str] = {}
        self._indexed: set[str] = set()
        self._open: dict[str, tuple[Any, dict[str, str]]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_open": {}, "_pending": {}, "_pending_bytes": 0}

    def __contains__(self, key: str) -> bool:
        return key in self._shard_of or key in self._pending or self._row_file(key).exists()

    def is_sharded(self, key: str) -> bool:
        return key in self._shard_of

    def index_shards(self) -> None:
        """Learn which rows the shards hold. Until then only single files are found, which suits a single query."""
        names = {path.name for path in self.folder.glob("shards/[!.]*.safetensors")}
        if evicted := self._indexed - names:
            self._shard_of = {key: name for key, name in self._shard_of.items() if name not in evicted}
            self._open = {name: shard for name, shard in self._open.items() if name not in evicted}
        for name in names - self._indexed:
            with suppress(*UNREADABLE), safe_open(self.folder / "shards" / name, "pt") as shard:
                self._shard_of.update(dict.fromkeys(shard.keys(), name))
        self._indexed = names

    def read(self, key: str) -> Tensor | None:
        """The row, as a memory map."""
        if (pending := self._pending.get(key)) is not None:
            return pending
        return next((row for row, checksum in self._candidates(key) if checksum == _checksum(row)), None)

    def write(self, key: str, row: Tensor, sharded: bool) -> int:
        """Store a row, and return the bytes that this wrote. After `sharded` writes, call `flush`."""
        if not sharded:
            return max(BLOCK, _write_file(self._row_file(key), {"row": row, "sum": torch.tensor(_checksum(row))}))
        self._pending[key] = row
        self._pending_bytes += row.nbytes
        is_full = self._pending_bytes >= SHARD_BYTES or len(self._pending) >= SHARD_ROWS
        return self.flush() if is_full else 0

    def flush(self) -> int:
        """Write the rows that wait for a shard, and return their bytes."""
        if not self._pending:
            return 0
        name = f"{uuid.uuid4().hex}.safetensors"
        checksums = {key: str(_checksum(row)) for key, row in self._pending.items()}
        size = _write_file(self.folder / "shards" / name, self._pending, checksums)
        self._shard_of.update(dict.fromkeys(self._pending, name))
        self._indexed.add(name)
        self._pending = {}
        self._pending_bytes = 0
        return size

    def _candidates(self, key: str) -> Iterator[tuple[Tensor, int]]:
        if name := self._shard_of.get(key):
            with suppress(*UNREADABLE, ValueError):
                shard, checksums = self._open_shard(name)
                yield shard.get_tensor(key), int(checksums[key])
        path = self._row_file(key)
        with suppress(*UNREADABLE), safe_open(path, "pt") as entry:
            _mark_used(path)
            yield entry.get_tensor("row"), int(entry.get_tensor("sum").numpy())

    def _open_shard(self, name: str) -> tuple[Any, dict[str, str]]:
        if name not in self._open:
            path = self.folder / "shards" / name
            shard = safe_open(path, "pt")
            self._open[name] = shard, shard.metadata() or {}
            _mark_used(path)
        return self._open[name]

    def _row_file(self, key: str) -> Path:
        return self.folder / key[:2] / f"{key}.safetensors"


def _write_file(path: Path, tensors: dict[str, Tensor], metadata: dict[str, str] | None = None) -> int:
    with atomic(path) as draft:
        return draft.write_bytes(save(tensors, metadata))


def _mark_used(path: Path) -> None:
    with suppress(OSError):
        os.utime(path)  # the cap evicts what was used longest ago


def _checksum(row: Tensor) -> int:
    return zlib.crc32(row.contiguous().numpy().data)
