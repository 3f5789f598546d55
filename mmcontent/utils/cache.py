"""The cache folder: what counts as an entry, small JSON entries, and showing, capping and clearing them all."""

import json
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from mmcontent.utils.errors import UserError
from mmcontent.utils.files import remove, write_json

CAP_VARIABLE = "MMCONTENT_CACHE_GB"
DEFAULT_CAP = 50.0
AFTER_TRIM = 0.9  # of the cap, so that not every write needs a trim
DISK_SHARE = 0.5  # of the free space that one job may take
SIZE_FILE = ".evictable-bytes"  # a running total, so that a small job need not count the entries

HASH = "[0-9a-f]{16,}"
KEYED = rf"(?P<start>[0-9a-f]{{2}})/(?P=start){HASH}(?:\.\w+)*"  # the layout of `entry_path`
DRAFT = re.compile(r"\.partial-[0-9a-f]{12}-")
MAX_DEPTH = 3  # of an entry below its kind's folder


@dataclass(frozen=True)
class EntryKind:
    """One kind of entry. Whatever matches no kind is somebody else's, and is never counted or deleted.

    Attributes:
        folder: A shell pattern for the kind's folder in the cache.
        entry: A regular expression for an entry's path in that folder. An entry is a file or a whole folder.
        evictable: Whether an entry may vanish at any moment. The others are inputs of jobs that may be running.
    """

    folder: str
    entry: str = KEYED
    evictable: bool = False


KINDS = (
    EntryKind("activations", rf"{HASH}/\w+/{HASH}\.safetensors", evictable=True),
    EntryKind("variants", rf"(?:images|notes)/{HASH}(?:\.\w+)+", evictable=True),
    EntryKind("reduced", evictable=True),
    EntryKind("unpacked", rf"{HASH}(?:\.lock)?"),
    EntryKind("world-*", r"(?:train|gallery|queries)-\d+"),
    EntryKind("models", "tiny-(?:clip|siglip)"),
    EntryKind("*"),  # captions, masks, verdicts, downloads, and all else that uses `entry_path`
)


def cache_home() -> Path:
    """The folder for everything that can be computed again. It is made private, as it holds copies of pictures."""
    parent = os.environ.get("MMCONTENT_CACHE") or os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    home = Path(parent).expanduser().absolute() / "mmcontent"
    if not os.path.isdir(home):  # noqa: PTH112 - never raises
        with suppress(OSError):  # the first write reports the error
            home.mkdir(0o700, parents=True, exist_ok=True)
    return home


def entry_path(kind: str, key: str, suffix: str = "") -> Path:
    """The place of the entry with this key, which is a hash in hexadecimal digits."""
    return cache_home() / kind / key[:2] / f"{key}{suffix}"


def cache_get_or_compute(kind: str, key: str, compute: Callable[[], Any]) -> Any:
    """A JSON value from the cache, or else from `compute`."""
    value = cache_get(kind, key)
    if value is None:
        value = compute()
        cache_set(kind, key, value)
    return value


def cache_get(kind: str, key: str) -> Any:
    """A JSON value, or None if it is missing or damaged."""
    try:
        return json.loads(entry_path(kind, key, ".json").read_bytes())
    except (OSError, ValueError):
        return None


def cache_set(kind: str, key: str, value: Any) -> None:
    """Store a JSON value, if there is room."""
    with suppress(OSError):  # if the cache is full, the work is only repeated later
        write_json(entry_path(kind, key, ".json"), value)


def cap() -> int:
    """The bytes that evictable entries may take."""
    try:
        return int(max(0.0, float(os.environ.get(CAP_VARIABLE) or DEFAULT_CAP)) * 1e9)
    except (ValueError, OverflowError):
        raise UserError(
            f"{CAP_VARIABLE}={os.environ[CAP_VARIABLE]} is not a number. Give gigabytes, as in 20."
        ) from None


def room(evict: bool = True) -> int:
    """The bytes that a job may write: under the cap, and within its share of the disk.

    Args:
        evict: Whether the job may push older entries out.
    """
    home = cache_home()
    existing = next(folder for folder in (home, *home.parents) if folder.exists())
    under_cap = cap() if evict else cap() - _recorded_size()
    return max(0, min(under_cap, int(DISK_SHARE * shutil.disk_usage(existing).free)))


def record_written(size: int) -> None:
    """Add to the running total. Jobs that write at once may lose a little of it, which the next `trim` corrects."""
    _record_size(_recorded_size() + size)


def usage() -> dict[str, tuple[int, int]]:
    """The files and bytes of each kind of entry."""
    totals = {}
    for folder, kind in _folders():
        sizes = [stat.st_size for entry in _entries(folder, kind) for _, stat in _files(entry)]
        if sizes:
            totals[folder.name] = (len(sizes), sum(sizes))
    return totals


def trim() -> None:
    """Count the evictable entries, and delete those used longest ago if they exceed the cap."""
    entries = [entry for folder, kind in _folders() if kind.evictable for entry in _entries(folder, kind)]
    files = sorted((stat.st_mtime, stat.st_size, path) for entry in entries for path, stat in _files(entry))
    total = sum(size for _, size, _ in files)
    target = AFTER_TRIM * cap() if total > cap() else total
    for _, size, path in files:
        if total <= target:
            break
        with suppress(OSError):
            Path(path).unlink()
        total -= size
    if files or _recorded_size():
        _record_size(total)


def clear() -> None:
    """Delete every entry, what killed jobs left of entries, and the folders that held them. Nothing else goes."""
    home = cache_home()
    remove(home / SIZE_FILE)
    for folder, kind in _folders():
        emptied: set[Path] = set()
        for entry in list(_entries(folder, kind, drafts=True)):
            remove(Path(entry.path))
            emptied.update(Path(entry.path).relative_to(home).parents)
        if kind.evictable:  # eviction leaves folders empty
            for leftover in folder.glob("*/*/"):
                if re.fullmatch(HASH, leftover.parent.name):
                    emptied.update([leftover.relative_to(home), *leftover.relative_to(home).parents])
        for relative in sorted(emptied, reverse=True):
            with suppress(OSError):
                (home / relative).rmdir()
    with suppress(OSError):
        home.rmdir()


def _recorded_size() -> int:
    try:
        return int((cache_home() / SIZE_FILE).read_bytes())
    except (OSError, ValueError):
        return 0


def _record_size(size: int) -> None:
    with suppress(OSError):
        write_json(cache_home() / SIZE_FILE, size)


def _folders() -> Iterator[tuple[Path, EntryKind]]:
    for folder in sorted(cache_home().glob("*/")):
        yield folder, next(kind for kind in KINDS if fnmatchcase(folder.name, kind.folder))


def _entries(folder: str | Path, kind: EntryKind, drafts: bool = False, prefix: str = "") -> Iterator[os.DirEntry[str]]:
    try:
        children = list(os.scandir(folder))
    except OSError:
        return
    for child in children:
        name = prefix + (DRAFT.sub("", child.name) if drafts else child.name)
        if re.fullmatch(kind.entry, name):
            yield child
        elif child.is_dir(follow_symlinks=False) and name.count("/") + 1 < MAX_DEPTH:
            yield from _entries(child.path, kind, drafts, f"{name}/")


def _files(entry: os.DirEntry[str]) -> Iterator[tuple[str, os.stat_result]]:
    with suppress(OSError):  # another job may be evicting it
        if entry.is_dir(follow_symlinks=False):
            for child in list(os.scandir(entry.path)):
                yield from _files(child)
        else:
            yield entry.path, entry.stat(follow_symlinks=False)
