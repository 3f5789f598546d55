"""Turning bytes into text, and text into something that a terminal only shows."""

import codecs
import io
import re
from contextlib import suppress
from itertools import filterfalse, islice
from typing import Any

from mmcontent.utils.errors import UserError

UTF_8 = "utf-8-sig"
SAMPLE_LINES = 2000  # from which an encoding is detected


def decode_text(data: bytes, name: object = "A file", encoding: str | None = None) -> str:
    """`data` as text, in `encoding` or else in the one that `encoding_of` finds. `name` is for messages."""
    encoding = encoding or encoding_of(data, name)
    try:
        return data.decode(encoding)
    except LookupError:
        raise UserError(f"{name}: there is no encoding '{encoding}'. Use a name such as cp1251 or shift_jis.") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UserError(
            f"{name}, line {line}: not {encoding} text. Save it as UTF-8, or name its #encoding=."
        ) from None


def encoding_of(data: bytes, name: object, named: str | None = None) -> str:
    """UTF-8 if `data` is that, or else the encoding that the user named, or else chardet's answer."""
    with suppress(UnicodeDecodeError):
        if "\0" not in data.decode(UTF_8)[:2]:  # UTF-16 of plain letters is also valid UTF-8
            return UTF_8
    is_wide = b"\0" in data[:1024] or data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    lines = [data] if is_wide else list(islice(filterfalse(bytes.isascii, io.BytesIO(data)), SAMPLE_LINES))
    found = named or _detected(b"".join(lines))  # lines of plain ASCII would only blur the evidence
    if found is None:
        raise UserError(f"{name} is not a text file. Save it as UTF-8.")
    # Lines of Asian and Cyrillic encodings are sometimes valid UTF-8 by chance. Western ones hardly ever are.
    valid = sum("\ufffd" not in line.decode(errors="replace") for line in lines)
    is_mixed = data.startswith(codecs.BOM_UTF8) or valid > (0 if found == "cp1252" else len(lines) / 4)
    return UTF_8 if is_mixed and not (named or is_wide) else found  # `decode_text` then names the stray line


def _detected(sample: bytes) -> str | None:
    """A few accents fit several code pages almost equally. Windows-1252 is the commonest, so it wins a close call."""
    import chardet

    options: dict[str, Any] = {"ignore_threshold": True, "prefer_superset": True, "compat_names": False}
    guesses = chardet.detect_all(sample, encoding_era=chardet.EncodingEra.MODERN_WEB, **options)
    close = [guess["encoding"] for guess in guesses if 2 * guess["confidence"] >= guesses[0]["confidence"]]
    return "cp1252" if "cp1252" in close else close[0]


def printable(text: str) -> str:
    """`text` with its control characters spelt out, and likewise the bytes of a file name that is not UTF-8."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda found: ascii(found[0])[1:-1], text)
