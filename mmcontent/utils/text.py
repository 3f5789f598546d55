"""Turning bytes into text, and text into something that a terminal only shows."""

import re
from contextlib import suppress

from mmcontent.utils.errors import UserError

UTF_8 = "utf-8-sig"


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
    import chardet

    era = chardet.EncodingEra.MODERN_WEB
    found = named or chardet.detect(data, encoding_era=era, prefer_superset=True, compat_names=False)["encoding"]
    if found is None:
        raise UserError(f"{name} is not a text file. Save it as UTF-8.")
    if not named and found.startswith("cp125"):
        others = re.sub(r"[\0-\x7f]", "", data.decode(errors="replace"))
        if 2 * others.count("\ufffd") <= len(others):  # UTF-8 with stray bytes, whose line `decode_text` then names
            return UTF_8
    return found


def printable(text: str) -> str:
    """`text` with its control characters spelt out, and likewise the bytes of a file name that is not UTF-8."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda found: ascii(found[0])[1:-1], text)
