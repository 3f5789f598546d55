"""The cache folder: small JSON entries, and showing, capping and clearing all that it holds."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from mmcontent.utils.errors import UserError
from mmcontent.utils.files import remove, write_json

CAP_VARIABLE, DEFAULT_CAP = "MMCONTENT_CACHE_GB", 50.0
# Entries of these may vanish at any moment. The others are inputs of jobs that may be running.
EVICTABLE = ("activations", "variants")
AFTER_TRIM = 0.9  # of the cap, so that not every write needs a trim


def cache_home() -> Path:
    """The folder for everything that can be computed again."""
    parent = os.environ.get("MMCONTENT_CACHE") or os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(parent).expanduser().absolute() / "mmcontent"  # always a folder of our own, since we delete from it


def cache_get_or_compute(kind: str, key: str, compute: Callable[[], Any]) -> Any:
    """A JSON value from the cache, or else from `compute`."""
    if (value := cache_get(kind, key)) is None:
        cache_set(kind, key, value := compute())
    return value


def cache_get(kind: str, key: str) -> Any:
    try:
        return json.loads((cache_home() / kind / key[:2] / f"{key}.json").read_bytes())
    except (OSError, ValueError):
        return None


def cache_set(kind: str, key: str, value: Any) -> None:
    with suppress(OSError):  # a full cache costs time, not the result
        write_json(cache_home() / kind / key[:2] / f"{key}.json", value)


def cap() -> int:
    try:
        return int(max(0.0, float(os.environ.get(CAP_VARIABLE) or DEFAULT_CAP)) * 1e9)
    except (ValueError, OverflowError):
        raise UserError(
            f"{CAP_VARIABLE}={os.environ[CAP_VARIABLE]} is not a number. Give gigabytes, as in 20."
        ) from None


def usage() -> dict[str, tuple[int, int]]:
    """The files and bytes of each part."""
    sizes = {folder.name: [size for _, size, _ in _entries(folder)] for folder in _folders(("*",))}
    return {name: (len(some), sum(some)) for name, some in sizes.items()}


def trim() -> None:
    """Delete what was used longest ago, if the cap is exceeded."""
    entries = sorted(entry for folder in _folders(EVICTABLE) for entry in _entries(folder))
    total, most = sum(size for _, size, _ in entries), cap()
    for _, size, path in entries if total > most else ():
        if total <= AFTER_TRIM * most:
            break
        with suppress(OSError):
            Path(path).unlink()
        total -= size


def clear() -> None:
    remove(cache_home())


def _folders(patterns: tuple[str, ...]) -> list[Path]:
    return [folder for pattern in patterns for folder in sorted(cache_home().glob(pattern))]


def _entries(folder: Path) -> Iterator[tuple[float, int, str]]:
    for parent, _, names in os.walk(folder):
        for path in (f"{parent}{os.sep}{name}" for name in names if not name.startswith(".partial")):
            with suppress(OSError):
                stat = os.stat(path)  # noqa: PTH116 - a Path for each of a million files is slow
                yield stat.st_mtime, stat.st_size, path
