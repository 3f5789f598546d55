"""Where files live, how they are identified, and how they are written without ever being half there."""

import codecs
import hashlib
import json
import os
import re
import shutil
import uuid
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any


def asset(name: str) -> Path:
    """A shipped file such as `data/edits.yaml`, from the wheel or else from the checkout."""
    package = Path(__file__).parent
    shipped = package / "_assets"
    return (shipped if shipped.is_dir() else package.parent) / name


def own_or_shipped(path: Path) -> Path:
    """A path such as `recipes/tiny.yaml` means the shipped file wherever the user has none of that name."""
    is_shipped = path.parts[:1] in (("recipes",), ("data",), ("evaluation",)) and asset(str(path)).is_file()
    return asset(str(path)) if is_shipped and not path.exists() else path


def split_columns(data: str) -> tuple[str, dict[str, str]]:
    """`shop.csv#image=Photo#caption=Name` as the file, and its column for each of ours."""
    columns: dict[str, str] = {}
    while match := re.fullmatch(r"(.+)#([a-z]+(?:\.[^=#]+)?)=([^#]+)", data):
        data, columns[match[2]] = match[1], match[3]
    return data, columns


def cache_home() -> Path:
    """The folder for everything that can be computed again."""
    parent = os.environ.get("MMCONTENT_CACHE") or os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(parent).expanduser().absolute() / "mmcontent"  # always a folder of our own, since we delete from it


def digest(*parts: Any) -> str:
    """A name for some JSON-like values that is the same in every process and on every machine."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:32]


def number(*parts: Any) -> int:
    """`digest` as a positive 60-bit integer, to serve as a seed or an id."""
    return int(digest(*parts)[:15], 16) + 1


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


@contextmanager
def atomic(target: Path) -> Iterator[Path]:
    """Yield a path at which to make a file or folder. It becomes `target` only if the block succeeds."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".partial-{uuid.uuid4().hex[:12]}{target.suffix}")
    try:
        yield draft
        draft.replace(target)
    finally:
        remove(draft)


@contextmanager
def shared_folder(target: Path) -> Iterator[Path]:
    """`atomic` for a folder that several processes may make at once, alike. The first to finish wins."""
    try:
        with atomic(target) as draft:
            draft.mkdir()
            yield draft
    except OSError:
        if not target.is_dir():
            raise


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    text = json.dumps(value, indent=2, ensure_ascii=False) + "\n"
    if path.exists() and not path.is_file():  # a pipe or /dev/stdout cannot be replaced
        path.write_text(text, encoding="utf-8")
        return
    with atomic(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")


def decode_text(data: bytes) -> str:
    """Text as editors and spreadsheets save it: UTF-8 or UTF-16, marked or not, else Windows-1252."""
    return data.decode(_encoding(data, [data]))


def encoding_of(path: Path) -> str:
    """What `decode_text` would choose, without holding the file in memory."""
    with path.open("rb") as file:
        start = file.read(2)
        return _encoding(start, chain([start], iter(lambda: file.read(2**20), b"")))


def _encoding(start: bytes, chunks: Iterable[bytes]) -> str:
    if start.startswith((b"\xff\xfe", b"\xfe\xff")):
        return "utf-16"
    if b"\0" in start[:2]:
        return "utf-16-be" if start[0] == 0 else "utf-16-le"
    try:
        deque(codecs.iterdecode(chunks, "utf-8"), maxlen=0)
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8-sig"


def model_stamp(name: str) -> str:
    """What stands for a model in a cache key without loading it: its hub id, or a glance at its files."""
    path = Path(name)
    if not path.exists():
        return name
    files = [path] if path.is_file() else sorted(file for file in path.rglob("*") if file.is_file())
    return digest([(file.name, glance(file)) for file in files if not file.name.startswith(".")])


def glance(path: Path) -> str:
    """A mark of a large file from its size, its start and its end."""
    size = path.stat().st_size
    with path.open("rb") as file:
        head = zlib.crc32(file.read(2**16))
        file.seek(max(0, size - 2**16))
        return f"{size} {head} {zlib.crc32(file.read())}"


def remembered(kind: str, key: str, compute: Callable[[], Any]) -> Any:
    """A JSON value from the cache, or else from `compute`."""
    if (value := recall(kind, key)) is None:
        remember(kind, key, value := compute())
    return value


def recall(kind: str, key: str) -> Any:
    try:
        return json.loads((cache_home() / kind / key[:2] / f"{key}.json").read_bytes())
    except (OSError, ValueError):
        return None


def remember(kind: str, key: str, value: Any) -> None:
    with suppress(OSError):  # a full cache costs time, not the result
        write_json(cache_home() / kind / key[:2] / f"{key}.json", value)
