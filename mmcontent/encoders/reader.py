"""The host's half of the activation cache: keys, reading rows, and decoding what has no row yet."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import get_worker_info

from mmcontent.encoders.inputs import Item, Preparer
from mmcontent.encoders.store import RowStore
from mmcontent.records.lazy import LazyImage
from mmcontent.utils.hashing import digest, file_digest
from mmcontent.utils.threads import threaded

MAX_KEYS = 2**20  # that are remembered; a stream brings new texts without end


class Loaded(NamedTuple):
    """An item after the host's work.

    Attributes:
        key: Its name in the cache, if it may be cached.
        values: Its row, or else the input from which to compute that. None if the row is in `Activations`' memory.
        is_row: Whether the row was found.
    """

    key: str | None
    values: Tensor | None
    is_row: bool


class RowReader:
    """Loads items with no model and no accelerator, and writes nothing.

    It may run on a thread (for images), in a forked worker, or pickled in a spawned one.

    Attributes:
        store: The rows on disk, if any are kept there.
        memory: The rows that `Activations` holds. Here only its keys are read, since the rows may be on a GPU.
        uses_memory: Whether rows are kept in memory even with no store.
    """

    def __init__(self, prepare: Callable[[Any], Tensor], by_pixels: bool) -> None:
        self.prepare = Preparer(prepare)
        self.by_pixels = by_pixels
        self.store: RowStore | None = None
        self.memory: dict[str, Tensor] = {}
        self.uses_memory = False
        self._keys: dict[Path | str, tuple[object, str]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"memory": dict.fromkeys(self.memory)}

    def load(self, items: Sequence[Item]) -> list[Loaded]:
        """For each item, its cached row or its input. `Activations.finish` takes these."""
        is_worker = get_worker_info() is not None
        loaded = [self._find(self.key(item)) for item in items]
        missing = [index for index, one in enumerate(loaded) if not one.is_row]
        sources = [items[index] for index in missing]
        is_serial = is_worker or len(sources) < 2 or isinstance(sources[0], str)  # a tokenizer needs one thread
        inputs = map(self.prepare, sources) if is_serial else threaded(self.prepare, sources)
        for index, values in zip(missing, inputs, strict=True):
            loaded[index] = Loaded(loaded[index].key, values, False)
        return _packed(loaded) if is_worker else loaded

    def key(self, item: Item) -> str | None:
        """A hash of the item's contents, or None if it is not to be cached."""
        if (self.store is None and not self.uses_memory) or isinstance(item, Tensor):
            return None
        if isinstance(item, Image.Image):
            return digest(item.size, item.mode, hashlib.sha256(item.tobytes()).hexdigest()) if self.by_pixels else None
        if isinstance(item, LazyImage):
            return digest("lazy", item.cache_key)
        if isinstance(item, bytes):
            return hashlib.sha256(item).hexdigest()[:32]  # that of a file with these contents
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

    def _find(self, key: str | None) -> Loaded:
        if key in self.memory:
            return Loaded(key, None, True)
        store = self.store
        row = store.read(key) if key and store else None
        return Loaded(key, row, row is not None)


def _packed(loaded: list[Loaded]) -> list[Loaded]:
    """With the values as views of a few tensors. Each tensor that leaves a worker takes a file descriptor."""
    values = {index: one.values for index, one in enumerate(loaded) if one.values is not None}
    for dtype in {one.dtype for one in values.values()}:
        alike = {index: one for index, one in values.items() if one.dtype == dtype}
        pieces = torch.cat([one.flatten() for one in alike.values()]).split([one.numel() for one in alike.values()])
        for (index, one), piece in zip(alike.items(), pieces, strict=True):
            loaded[index] = loaded[index]._replace(values=piece.view(one.shape))
    return loaded
