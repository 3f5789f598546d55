"""Turning bytes into text, and making text safe to print in a terminal."""

import re
from pathlib import Path

from mmcontent.utils.errors import UserError

UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
# What Windows saves text in. With all of chardet's encodings as candidates, a few accents are often misread.
CODE_PAGES = (*(f"cp{number}" for number in (874, 932, 949, *range(1250, 1257))), "gb18030", "big5hkscs")


def encoding_of(data: bytes, named: str | None = None) -> str | None:
    """The encoding that chardet detects, or None for binary data. A `named` one takes the place of `CODE_PAGES`."""
    import chardet  # imported late, because every command loads this module as it starts

    return chardet.detect(
        data,
        max_bytes=len(data) + 1,
        include_encodings=[*UNICODE, *([named] if named else CODE_PAGES)],
        no_match_encoding=named or "utf-8",
        compat_names=False,
    )["encoding"]


def is_code_page(encoding: str | None) -> bool:
    """Whether an encoding is one that detection may have got wrong."""
    return encoding not in (None, *UNICODE)


def decode_text(data: bytes, name: object = "A file", encoding: str | None = None) -> str:
    """`data` as text, in `encoding` or else in the detected one. `name` is for messages."""
    encoding = encoding or encoding_of(data) or "utf-8"
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UserError(
            f"{name}, line {line}: not {encoding} text. Save it as UTF-8, or name its #encoding=."
        ) from None


def read_text(path: Path) -> str:
    """A user's text file, in any usual encoding."""
    return decode_text(path.read_bytes(), path)


def read_lines(path: Path) -> list[str]:
    """The lines of a user's text file that are not blank, stripped. A missing file has none."""
    text = read_text(path) if path.is_file() else ""
    return [line.strip() for line in text.splitlines() if line.strip()]


def printable(text: str) -> str:
    """`text` with its control characters escaped, and likewise the bytes of a file name that is not UTF-8."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda found: ascii(found[0])[1:-1], text)
