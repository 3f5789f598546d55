"""Turning bytes into text, and text into something that a terminal only shows."""

import codecs
import io
import re
from typing import BinaryIO

from mmcontent.utils.errors import UserError

UTF_8 = "utf-8-sig"
CHUNK = 2**20  # bytes
SAMPLE = 200_000  # bytes that chardet looks at
# A few accents fit several code pages almost equally. Windows-1252 is by far the commonest, so it wins a close call.
CLOSE_CALL = 0.5


def decode_text(data: bytes, name: object = "A file", encoding: str | None = None) -> str:
    """`data` as text. See `encoding_of`."""
    return data.decode(encoding_of(io.BytesIO(data), name, encoding))


def encoding_of(file: BinaryIO, name: object, named: str | None = None) -> str:
    """The encoding in which the whole of a file can be read.

    Args:
        file: Open, and seekable. It is never held in memory.
        name: What to call it in messages.
        named: The user's choice, for a file that is not UTF-8.

    Raises:
        UserError: If no one encoding fits. The message names the line.
    """
    file.seek(0)
    head = file.read(SAMPLE)
    is_wide = b"\0" in head or head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    bad_line = 1 if is_wide else _first_bad_line(file, UTF_8)
    if bad_line is None:
        return UTF_8
    lines = [] if is_wide else _non_ascii_lines(file)
    encoding = named or _detect(head if is_wide else b"".join(lines))  # lines of plain ASCII only blur the evidence
    if encoding is None:
        raise UserError(f"{name} is not a text file. Save it as UTF-8.")
    if not named and _is_partly_utf_8(lines, encoding):
        raise UserError(f"{name}, line {bad_line}: not UTF-8, though other lines are. Retype it, and save as UTF-8.")
    try:
        bad_line = _first_bad_line(file, encoding)
    except LookupError:
        raise UserError(f"{name}: there is no encoding '{encoding}'. Use a name such as cp1251 or shift_jis.") from None
    if bad_line is not None:
        raise UserError(f"{name}, line {bad_line}: not {encoding} text. Save it as UTF-8, or name its #encoding=.")
    return encoding


def printable(text: str) -> str:
    """`text` with its control characters spelt out, so that a terminal shows them and does not obey them."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: ascii(found[0])[1:-1], text)


def _detect(sample: bytes) -> str | None:
    import chardet

    guesses = chardet.detect_all(
        sample,
        ignore_threshold=True,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        prefer_superset=True,
        compat_names=False,
    )
    close = [guess["encoding"] for guess in guesses if guess["confidence"] >= CLOSE_CALL * guesses[0]["confidence"]]
    return "cp1252" if "cp1252" in close else close[0]


def _first_bad_line(file: BinaryIO, encoding: str) -> int | None:
    file.seek(0)
    io.TextIOWrapper(io.BytesIO(), encoding)  # refuses codecs that do not give text, such as "hex"
    decoder = codecs.getincrementaldecoder(encoding)()
    line = 1
    try:
        while chunk := file.read(CHUNK):
            line += decoder.decode(chunk).count("\n")
        decoder.decode(b"", final=True)
    except UnicodeError as error:
        before = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
        return line + before.count(b"\n")
    return None


def _non_ascii_lines(file: BinaryIO) -> list[bytes]:
    file.seek(0)
    lines = []
    size = 0
    while size < SAMPLE and (line := file.readline(CHUNK)):
        if not line.isascii():
            lines.append(line)
            size += len(line)
    return lines


def _is_partly_utf_8(lines: list[bytes], detected: str) -> bool:
    """Short lines of Asian and Cyrillic encodings are sometimes valid UTF-8 by chance. Western ones hardly ever are."""
    valid = sum("\ufffd" not in line.decode("utf-8", "replace") for line in lines)
    has_mark = bool(lines) and lines[0].startswith(codecs.BOM_UTF8)
    return has_mark or valid > (0 if detected == "cp1252" else len(lines) / 4)
