"""The size of the cache: showing it, capping it and clearing it."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from mmcontent.errors import UserError
from mmcontent.files import cache_home, remove

CAP_VARIABLE, USUAL_CAP = "MMCONTENT_CACHE_GB", 50.0
# Entries of these may vanish at any moment. The others are inputs of jobs that may be running.
EVICTABLE = ("activations", "variants")
AFTER_TRIM = 0.9  # of the cap, so that not every write needs a trim


def cap() -> int:
    try:
        return int(max(0.0, float(os.environ.get(CAP_VARIABLE) or USUAL_CAP)) * 1e9)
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
