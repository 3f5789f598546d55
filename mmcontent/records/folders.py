"""Folders of images, labelled by the names of their subfolders and captioned by text files beside them."""

import glob
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from mmcontent.records.account import Account, listing
from mmcontent.records.cells import as_numbers, clean
from mmcontent.records.images import SUFFIXES
from mmcontent.records.paths import visible_files
from mmcontent.records.record import Record, split_kind
from mmcontent.records.spec import DataSpec
from mmcontent.utils import limits
from mmcontent.utils.errors import UserError
from mmcontent.utils.text import decode_text, encoding_of

LEVELS = ("domain", "class", "instance", "group", "split")

# What the levels of subfolders mean when the user does not say, by their number.
BY_CLASS = ("", "class", "domain/class")
BY_INSTANCE = ("", "instance", "class/instance", "domain/class/instance")


class UnclearLayout(UserError):
    """The depth of a folder's images does not say what its levels mean."""


def read_folder(root: Path, layout: str | None, usual: Sequence[str]) -> list[Record]:
    """One record for each image below `root`. `layout`, such as `class/instance`, names the levels."""
    spec = DataSpec(str(root), folders=layout)
    return folder_records(root, set(visible_files(root)), spec, usual, Account(str(root)))


def folder_records(
    root: Path, files: set[Path], spec: DataSpec, usual: Sequence[str], account: Account
) -> list[Record]:
    """The records of the images among `files`, which lie below `root`. Each file that is used leaves `files`."""
    paths = sorted(file.relative_to(root) for file in files if file.suffix.lower() in SUFFIXES)
    if not paths:
        return []
    levels = _levels(root, paths, spec, usual)
    account.form = "a folder of images"
    account.use("image", "its files")
    for depth, level in enumerate(levels):
        example = Path(*paths[0].parts[: depth + 1]).as_posix()
        account.use(level, f"folders such as {example}/")
    if "split" in levels and spec.folders is None and spec.split is None:
        account.warnings.append(_of_split_folders(root, paths, levels.index("split")))
    files.difference_update(root / path for path in paths)
    captions = _captions_beside([root / path for path in paths], files, spec, account)
    resolved = root.resolve()
    records = [_record(resolved, path, levels) for path in paths]
    return [one for record, texts in zip(records, captions, strict=True) for one in _captioned(record, texts)]


def glob_records(spec: DataSpec, usual: Sequence[str], account: Account) -> list[Record]:
    """The images that a pattern such as `photos/**/*.jpg` matches. They have labels only if `folders` says so."""
    matches = {Path(name) for name in glob.glob(str(spec.path), recursive=True)}  # noqa: PTH207
    images = {path for path in matches if path.suffix.lower() in SUFFIXES and path.is_file()}
    if others := sorted(path for path in matches - images if path.is_file()):
        account.warnings.append(f"{spec} also matches files that are not images, and unused: {listing(others, 3)}.")
    root = next(parent for parent in spec.path.parents if not glob.has_magic(str(parent)))
    beside = {file for folder in {path.parent for path in images} for file in folder.iterdir()}
    files = images | {file for file in beside if file.suffix.lower() not in SUFFIXES}
    return folder_records(root, files, replace(spec, folders=spec.folders or ""), usual, account)


def image_files(root: Path) -> Iterator[Path]:
    """Every image below `root`, in no particular order."""
    return (file for file in visible_files(root) if file.suffix.lower() in SUFFIXES)


def _levels(root: Path, paths: Sequence[Path], spec: DataSpec, usual: Sequence[str]) -> list[str]:
    shallowest = min(paths, key=_depth)
    deepest = max(paths, key=_depth)
    if spec.folders is not None:
        levels = spec.folders.split("/") if spec.folders else []
        if not set(levels) <= set(LEVELS):
            raise UserError(f"Unknown folder layout '{spec.folders}'. Join any of {', '.join(LEVELS)} with '/'.")
        if _depth(shallowest) < len(levels):
            raise UserError(f"{root / shallowest} does not lie in {spec.folders} folders. Move it into one.")
        return levels
    split = _split_level(paths, _depth(shallowest))
    depth = _depth(deepest) - (split is not None)
    if _depth(shallowest) != _depth(deepest) or depth >= len(usual):
        raise UnclearLayout(
            f"Cannot tell what the subfolders of {root} mean: it holds {shallowest} and {deepest}. "
            "Keep all images one or two folders deep, name the levels with --folders or folders=, "
            "or write a manifest."
        )
    levels = usual[depth].split("/") if usual[depth] else []
    if split is not None:
        levels.insert(split, "split")
    return levels


def _split_level(paths: Sequence[Path], depth: int) -> int | None:
    """The level whose folders are all named like splits. One called `train` alone may hold trains."""
    for level in range(depth):
        names = {path.parts[level] for path in paths}
        if len(names) > 1 and all(map(split_kind, names)):
            return level
    return None


def _of_split_folders(root: Path, paths: Sequence[Path], level: int) -> str:
    names = sorted({path.parts[level] for path in paths})
    train = next((name for name in names if split_kind(name) == "train"), names[0])
    other = max((name for name in names if name != train), key=lambda name: split_kind(name) == "val")
    return (
        f"The folders {', '.join(f'{name}/' for name in names)} of {root} are read as splits, and a run trains only on "
        f"the training split. To choose, name one: data={root}@{train} validation.zeroshot={root}@{other}."
    )


def _record(root: Path, path: Path, levels: list[str]) -> Record:
    names = dict(zip(levels, (unicodedata.normalize("NFC", part) for part in path.parts), strict=False))
    instance = path.as_posix()
    if "instance" in names:  # dogs/01 and cats/01 are two instances
        instance = "/".join(names[level] for level in ("class", "instance") if level in names)
    group = None
    if "group" in names:  # and so are two encounters called 1
        group = "/".join(path.parts[: levels.index("group") + 1])
    return Record(
        root / path,
        instance,
        label=names.get("class"),
        domain=names.get("domain"),
        origin=str(root),
        group=group,
        split=names.get("split"),
        has_id="instance" in names,
    )


def _captions_beside(images: Sequence[Path], files: set[Path], spec: DataSpec, account: Account) -> list[list[str]]:
    """The captions of each image: the lines of `a.txt`, `a.jpg.txt` or `a.caption`. Those files leave `files`."""
    beside = {}
    for image in images if files else ():
        names = (f"{stem}.{ending}" for stem in (image.stem, image.name) for ending in ("txt", "TXT", "caption"))
        if file := next((file for file in map(image.with_name, names) if file in files and file.is_file()), None):
            beside[image] = file
    files.difference_update(beside.values())
    contents = {file: file.read_bytes() for file in beside.values()}
    encodings = {file: encoding_of(content, file, spec.reading.encoding) for file, content in contents.items()}
    if legacy := [file for file in encodings if not encodings[file].startswith("utf")]:
        together = b"\n".join(contents[file] for file in legacy)  # one caption is too short to show its code page
        encodings |= dict.fromkeys(legacy, encoding_of(together, legacy[0], spec.reading.encoding))
        account.read_as(encodings[legacy[0]], listing(legacy, 1))
    captions = {}
    for file, content in contents.items():
        lines = [clean(line) for line in decode_text(content, file, encodings[file]).splitlines() if line.strip()]
        if any(len(line) > limits.CAPTION for line in lines):
            raise UserError(f"{file} holds a caption longer than {limits.CAPTION:,} characters. Shorten it.")
        if lines and all(map(_is_annotation, lines)):
            account.tally("lines of coordinates are not captions, and are unused: {cases}.", str(file))
        elif lines:
            account.use("caption", f"{file.suffix} files beside the images")
            captions[file] = lines
    return [captions.get(beside[image], []) if image in beside else [] for image in images]


def _is_annotation(line: str) -> bool:
    """A class and the coordinates of a box or polygon, as KITTI and DOTA write them."""
    words = line.replace(",", " ").split()
    numbers = sum(bool(as_numbers(word)) for word in words)
    has_fractions = any("." in word for word in words[1:])
    least = 4 if numbers == len(words) or (has_fractions and numbers == len(words) - 1) else 8
    return numbers >= least and numbers >= len(words) - 2


def _captioned(record: Record, captions: Sequence[str]) -> list[Record]:
    return [replace(record, caption=caption) for caption in captions] or [record]


def _depth(path: Path) -> int:
    return len(path.parts) - 1
