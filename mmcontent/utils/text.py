"""Turning bytes into text."""

import codecs
import re
from collections import deque
from collections.abc import Iterable
from itertools import chain
from pathlib import Path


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


def printable(text: str) -> str:
    """`text` with its control characters spelt out, so that a terminal shows them and does not obey them."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: ascii(found[0])[1:-1], text)
