"""Text files beside images, each line of which is a caption."""

import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from mmcontent.records.account import Account
from mmcontent.records.formats.text_file import encoding_for
from mmcontent.records.spec import DataSpec
from mmcontent.records.words import clean
from mmcontent.utils import limits
from mmcontent.utils.errors import UserError
from mmcontent.utils.text import UTF_8

NUMBER = re.compile(r"-?\d*\.?\d+(e[-+]?\d+)?", re.IGNORECASE)


def with_captions(images: Sequence[Path], files: set[Path], spec: DataSpec, account: Account) -> list[list[str]]:
    """The captions of each image, from `a.txt`, `a.jpg.txt` or `a.caption`. Those files leave `files`."""
    if not files:
        return [[] for _ in images]
    endings = ("txt", "TXT") if spec.is_format_1 else ("txt", "TXT", "caption")
    beside = {}
    for image in images:
        names = (f"{stem}.{ending}" for stem in (image.stem, image.name) for ending in endings)
        if file := next((file for file in map(image.with_name, names) if file in files and file.is_file()), None):
            beside[image] = file
    files.difference_update(beside.values())
    captions = {}
    for file, text in _texts({file: _content(file) for file in beside.values()}, spec, account).items():
        lines = [clean(line) for line in text.splitlines() if line.strip()]
        if any(len(line) > limits.CAPTION for line in lines):
            raise _too_long(file)
        if lines and all(map(_is_annotation, lines)) and not spec.is_format_1:
            account.tally("boxes, as YOLO writes them, are not captions, and are unused: {cases}.", str(file))
        elif lines:
            account.use("caption", f"{file.suffix} files beside the images")
            captions[file] = lines
    return [captions.get(beside[image], []) if image in beside else [] for image in images]


def _content(file: Path) -> bytes:
    if file.stat().st_size > limits.ROW:
        raise _too_long(file)
    return file.read_bytes()


def _texts(contents: Mapping[Path, bytes], spec: DataSpec, account: Account) -> dict[Path, str]:
    """A caption is too short to tell its code page by, so all that are in one are judged together."""
    encodings = {file: encoding_for(io.BytesIO(content), file, spec) for file, content in contents.items()}
    if legacy := [file for file, encoding in encodings.items() if not encoding.startswith("utf")]:
        name = f"{legacy[0]} (with {len(legacy) - 1:,} like it)" if legacy[1:] else legacy[0]
        shared = encoding_for(io.BytesIO(b"\n".join(contents[file] for file in legacy)), name, spec)
        encodings |= dict.fromkeys(legacy, shared)
        account.read_as(shared, name)
    if wide := next((file for file, encoding in encodings.items() if encoding != UTF_8 and file not in legacy), None):
        account.read_as(encodings[wide], wide)
    return {file: content.decode(encodings[file]) for file, content in contents.items()}


def _is_annotation(line: str) -> bool:
    """A class number and a box or polygon, or in KITTI's and DOTA's forms many numbers and a class name."""
    words = line.replace(",", " ").split()
    numbers = sum(bool(NUMBER.fullmatch(word)) for word in words)
    has_fractions = any("." in word for word in words[1:])
    least = 4 if numbers == len(words) or (has_fractions and numbers == len(words) - 1) else 8
    return numbers >= least and numbers >= len(words) - 2


def _too_long(file: Path) -> UserError:
    return UserError(f"{file} holds a caption longer than {limits.CAPTION:,} characters. Shorten it.")
