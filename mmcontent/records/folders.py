"""Folders of images, labelled by the names of their subfolders."""

import os
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from mmcontent.records.record import Record
from mmcontent.utils import limits
from mmcontent.utils.errors import UserError
from mmcontent.utils.text import decode_text

SUFFIXES = {
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".webp",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".avif",
    ".heic",
    ".heif",
    ".ppm",
}
LEVELS = ("domain", "class", "instance")

# What the levels of subfolders mean when the user does not say, by their number.
BY_CLASS = ("", "class", "domain/class")
BY_INSTANCE = ("", "instance", "class/instance", "domain/class/instance")


def read_folder(root: Path, layout: str | None, usual: Sequence[str]) -> list[Record]:
    """One record for each image below `root`. `layout`, such as `class/instance`, names the levels."""
    paths = sorted(path.relative_to(root) for path in _images(root))
    if not paths:
        return []
    shallowest, deepest = min(paths, key=_depth), max(paths, key=_depth)
    if layout is None:
        if _depth(shallowest) != _depth(deepest) or _depth(deepest) >= len(usual):
            raise UserError(
                f"Cannot tell what the subfolders of {root} mean: it holds {shallowest} and {deepest}. "
                "Keep all images one or two folders deep, name the levels with --folders or folders=, "
                "or write a manifest."
            )
        layout = usual[_depth(deepest)]
    levels = layout.split("/") if layout else []
    if not set(levels) <= set(LEVELS):
        raise UserError(f"Unknown folder layout '{layout}'. Join any of {', '.join(LEVELS)} with '/'.")
    if _depth(shallowest) < len(levels):
        raise UserError(f"{root / shallowest} does not lie in {layout} folders. Move it into one.")
    records = [_record(root.resolve(), path, levels) for path in paths]
    return [replace(record, caption=caption) for record in records for caption in _captions(record.image) or [None]]  # type: ignore[list-item]


def _record(root: Path, path: Path, levels: list[str]) -> Record:
    names = dict(zip(levels, (unicodedata.normalize("NFC", part) for part in path.parts), strict=False))
    instance = path.as_posix()
    if "instance" in names:  # dogs/01 and cats/01 are two instances
        instance = "/".join(names[level] for level in ("class", "instance") if level in names)
    return Record(
        root / path,
        instance,
        label=names.get("class"),
        domain=names.get("domain"),
        origin=str(root),
        has_id="instance" in names,
    )


def _captions(image: Path) -> list[str]:
    """Each line of the text file beside an image: `a.txt`, or else `a.jpg.txt`."""
    names = [f"{stem}.{ending}" for stem in (image.stem, image.name) for ending in ("txt", "TXT")]
    if (path := next((one for one in map(image.with_name, names) if one.is_file()), None)) is None:
        return []
    try:
        lines = decode_text(path.read_bytes()).splitlines() if path.stat().st_size <= limits.ROW else None
    except UnicodeError:
        raise UserError(f"{path} is not text. Save it as UTF-8.") from None
    if lines is None or any(len(line) > limits.CAPTION for line in lines):
        raise UserError(f"{path} holds a caption longer than {limits.CAPTION:,} characters. Shorten it.")
    return [unicodedata.normalize("NFC", " ".join(line.split())) for line in lines if line.strip()]


def _images(root: Path) -> Iterator[Path]:
    for folder, subfolders, names in os.walk(root, followlinks=True):
        here = Path(folder)
        above = {parent.resolve() for parent in (here, *here.parents)}
        subfolders[:] = [
            name
            for name in subfolders
            if not name.startswith(".") and name != "__MACOSX" and (here / name).resolve() not in above
        ]
        for name in names:
            if not name.startswith(".") and Path(name).suffix.lower() in SUFFIXES:
                yield here / name


def _depth(path: Path) -> int:
    return len(path.parts) - 1
