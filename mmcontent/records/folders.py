"""Folders of images, labelled by the names of their subfolders and captioned by text files beside them."""

import glob
import os
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from mmcontent.records.account import Account, listing
from mmcontent.records.cells import SUFFIXES
from mmcontent.records.formats.caption_files import with_captions
from mmcontent.records.record import Record, split_kind
from mmcontent.records.spec import DataSpec
from mmcontent.utils.errors import UserError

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
    captions = with_captions([root / path for path in paths], files, spec, account)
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


def visible_files(root: Path) -> Iterator[Path]:
    """Every file below `root` that is not hidden. Links are followed, but not in circles."""
    for folder, subfolders, names in os.walk(root, followlinks=True):
        here = Path(folder)
        above = {parent.resolve() for parent in (here, *here.parents)} if subfolders else set()
        subfolders[:] = [
            name
            for name in subfolders
            if not name.startswith(".") and name != "__MACOSX" and (here / name).resolve() not in above
        ]
        yield from (here / name for name in names if not name.startswith("."))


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
    split = None if spec.is_format_1 else _split_level(paths, _depth(shallowest))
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


def _captioned(record: Record, captions: Sequence[str]) -> list[Record]:
    return [replace(record, caption=caption) for caption in captions] or [record]


def _depth(path: Path) -> int:
    return len(path.parts) - 1
