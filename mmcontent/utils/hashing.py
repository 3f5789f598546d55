"""Hashes that are the same in every process and on every machine."""

import hashlib
import json
import zlib
from pathlib import Path
from typing import Any


def digest(*parts: Any) -> str:
    """A name for some JSON-like values that is the same in every process and on every machine."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:32]


def stable_hash(*parts: Any) -> int:
    """`digest` as a positive 60-bit integer, to serve as a seed or an id."""
    return int(digest(*parts)[:15], 16) + 1


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def model_cache_key(name: str) -> str:
    """A cache key for a model that is not loaded: its hub id, or partial hashes of its files."""
    path = Path(name)
    if not path.exists():
        return name
    files = [path] if path.is_file() else sorted(file for file in path.rglob("*") if file.is_file())
    return digest([(file.name, partial_hash(file)) for file in files if not file.name.startswith(".")])


def partial_hash(path: Path) -> str:
    """A quick fingerprint of a large file, from its size, its start and its end."""
    size = path.stat().st_size
    with path.open("rb") as file:
        head = zlib.crc32(file.read(2**16))
        file.seek(max(0, size - 2**16))
        return f"{size} {head} {zlib.crc32(file.read())}"
