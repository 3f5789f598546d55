"""Folders: of images, labelled by their subfolders and captioned by files beside them, or with a table or boxes."""

import glob
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from mmcontent.records.account import Account, listing
from mmcontent.records.cells import as_numbers, clean
from mmcontent.records.formats.boxes import box_files, read_boxes_beside, split_of
from mmcontent.records.images import SUFFIXES
from mmcontent.records.manifest import TABLE_SUFFIXES, read_manifest
from mmcontent.records.paths import visible_files
from mmcontent.records.record import Record, split_kind, without_namesakes
from mmcontent.records.rows import read_table
from mmcontent.records.spec import DataSpec, own_manifest
from mmcontent.utils import limits
from mmcontent.utils.errors import UserError
from mmcontent.utils.text import decode_text, encoding_of, is_code_page

LEVELS = ("domain", "class", "instance", "group", "split")
# What the levels of subfolders mean when the user does not say, by their number.
BY_CLASS = ("", "class", "domain/class")
BY_INSTANCE = ("", "instance", "class/instance", "domain/class/instance")

CODED_NAME = re.compile(r"(?P<code>n\d{8}|\d+)[-_. ]+(?P<name>.*[^\W\d_].*)")
SIDE_TABLES = ("captions", "caption", "labels", "annotations", "prompts", "metadata", "manifest")
HARMLESS = ("readme", "license", "licence", "thumbs", "desktop")


class UnclearLayout(UserError):
    """The depth of a folder's images does not say what its levels mean."""


def read_folder(root: Path, layout: str | None, usual: Sequence[str]) -> list[Record]:
    """One record for each image below `root`. `layout`, such as `class/instance`, names the levels."""
    return _of_images(root, set(visible_files(root)), DataSpec(str(root), folders=layout), usual, Account(str(root)))


def read_directory(spec: DataSpec, usual: Sequence[str], account: Account) -> list[Record]:
    """A folder with all that lies in it. Each step takes the files that it uses out of `files`."""
    root = spec.path
    manifest = own_manifest(root)
    if not manifest and (splits := [*root.glob("*/metadata.csv"), *root.glob("*/metadata.jsonl")]):
        raise UserError(f"{spec} holds splits, each with its own metadata. Name one, such as {max(splits).parent}.")
    files = set(visible_files(root))
    if manifest:
        records = read_manifest(manifest, spec, account)
        account.form = f"the rows of {manifest.name} ({account.form})"
        if spec.folders:
            account.warnings.append(f"{spec} is read through {manifest.name}, so folders={spec.folders} is unused.")
        if any(record.engine for record in records):  # a folder of variants also holds notes and reports
            return records
        files.discard(manifest)
    else:
        records = _of_boxes(root, files, spec, account) or _of_images_and_table(root, files, spec, usual, account)
    if files and not records and not manifest:
        names = listing(sorted(file.relative_to(root) for file in files), 3)
        raise UserError(f"{spec} holds no images, but {names}. Name a manifest or the shards themselves.")
    images = sorted(file.relative_to(root) for file in files if file.suffix.lower() in SUFFIXES)
    listed = {path for record in records for path in record.files} if images else set()
    resolved = root.resolve()
    for image in images:
        if resolved / image not in listed:
            table = manifest.name if manifest else "the annotation"
            account.tally(f"images that {table} does not list are unused: {{cases}}.", image.as_posix())
    report_unused(root, [file for file in files if file.suffix.lower() not in SUFFIXES], account)
    return records


def read_pattern(spec: DataSpec, usual: Sequence[str], account: Account) -> list[Record]:
    """The images that a pattern such as `photos/**/*.jpg` matches. They have labels only if `folders` says so."""
    matches = {Path(name) for name in glob.glob(str(spec.path), recursive=True)}  # noqa: PTH207
    images = {path for path in matches if path.suffix.lower() in SUFFIXES and path.is_file()}
    if others := sorted(path for path in matches - images if path.is_file()):
        account.warnings.append(f"{spec} also matches files that are not images, and unused: {listing(others, 3)}.")
    root = next(parent for parent in spec.path.parents if not glob.has_magic(str(parent)))
    beside = {file for folder in {path.parent for path in images} for file in folder.iterdir()}
    files = images | {file for file in beside if file.suffix.lower() not in SUFFIXES}
    return _of_images(root, files, replace(spec, folders=spec.folders or ""), usual, account)


def plain_names(labels: Iterable[str]) -> dict[str, str]:
    """The words for each class label. Spellings such as `Alarm_Clock` and `alarm clock` get the same words.

    A WordNet id before a name is dropped (`n02085620-Chihuahua`), and so is a number if all the labels are numbered
    from 0 or with leading zeros (`001.Black_footed_Albatross`). Other numbers belong to the name (`7_up`).
    """
    matches = {label: CODED_NAME.fullmatch(label) for label in labels}
    codes = [match["code"] for match in matches.values() if match]
    are_numbered = len(codes) == len(matches) and any(code.startswith("0") for code in codes)
    spellings: dict[str, str] = {}
    names = {}
    for label, match in matches.items():
        words = (match["name"] if match and (are_numbered or label.startswith("n")) else label).replace("_", " ")
        names[label] = spellings.setdefault(words.casefold(), words)
    return names


def report_unused(root: Path, files: Iterable[Path], account: Account) -> None:
    """Name the files of a folder that gave nothing, and say how a table among them could."""
    kinds = defaultdict(list)
    for file in sorted(files):
        if file.stem.lower() not in HARMLESS:
            kinds[file.suffix.lower()].append(file.relative_to(root).as_posix())
    if kinds:
        warning = f"Unused in {root}: {'; '.join(listing(names, 4) for names in list(kinds.values())[:8])}."
        if tables := [names[0] for suffix, names in kinds.items() if suffix in TABLE_SUFFIXES and len(names) < 10]:
            warning += f" To read a table's captions and labels, name it in place of the folder: {root / tables[0]}"
        account.warnings.append(warning)


def _of_boxes(root: Path, files: set[Path], spec: DataSpec, account: Account) -> list[Record]:
    """The records of a folder that an annotation tool exported. Any other has none."""
    if table := read_boxes_beside(root, files, account):
        return read_table(table, root.resolve(), str(root), spec, account)
    return without_namesakes(
        replace(record, split=record.split or split_of(file.relative_to(root)))
        for file in box_files(root, files)
        for record in read_manifest(file, spec, account)
    )


def _of_images_and_table(
    root: Path, files: set[Path], spec: DataSpec, usual: Sequence[str], account: Account
) -> list[Record]:
    """The rows of the folder's one table of captions or labels, with what the subfolders add, then the other images."""
    tables = [file for file in files if file.parent == root and file.suffix.lower() in TABLE_SUFFIXES]
    tables = [file for file in tables if file.stem.lower() in SIDE_TABLES or set(spec.columns.values()) - set(LEVELS)]
    try:
        of_table = Account(str(root))
        rows = read_manifest(tables[0], spec, of_table) if len(tables) == 1 else []
    except UserError:
        rows = []  # it is reported as unused, and naming it says what is wrong
    if not any(row.image.is_file() for row in rows):
        return _of_images(root, files, spec, usual, account)
    files.discard(tables[0])
    parents = {file.parent for file in files if file.suffix.lower() in SUFFIXES}
    unlabelled = replace(spec, folders="")
    try:  # one subfolder, such as `images/`, is no class
        images = _of_images(root, files, spec if len(parents) > 1 or spec.folders else unlabelled, usual, account)
    except UnclearLayout:
        images = _of_images(root, files, unlabelled, usual, account)
    account.add(of_table, f" of {tables[0].name}")
    by_image = {record.image: record for record in images}
    listed = {path for row in rows for path in row.files}
    unlisted = [record for record in images if record.image not in listed]
    for record in unlisted:
        account.tally(f"{tables[0].name} says nothing of {{cases}}.", record.image.name)
    return [_completed(row, by_image.get(row.image, row)) for row in rows] + unlisted


def _completed(row: Record, image: Record) -> Record:
    named = row if row.has_id or row.unknown or row.review or (row.box and not image.has_id) else image
    labels = {one: getattr(row, one) or getattr(image, one) for one in ("caption", "label", "domain", "group", "split")}
    return replace(row, instance=named.instance, has_id=named.has_id, **labels)


def _of_images(root: Path, files: set[Path], spec: DataSpec, usual: Sequence[str], account: Account) -> list[Record]:
    """One record for each image among `files` and each caption beside it."""
    images = sorted(file for file in files if file.suffix.lower() in SUFFIXES)
    if not images:
        return []
    paths = [image.relative_to(root) for image in images]
    levels = _levels(root, paths, spec, usual, account)
    account.form = "a folder of images"
    account.use("image", "its files")
    for depth, level in enumerate(levels):
        account.use(level, f"folders such as {'/'.join(paths[0].parts[: depth + 1])}/")
    files.difference_update(images)
    captions = _captions_beside(images, files, spec, account)
    if (level := spec.columns.get("caption", "")) in levels:  # as in `photos#caption=class`
        account.use("caption", f"'{level}'")
        names = {image: path.parts[levels.index(level)] for image, path in zip(images, paths, strict=True)}
        words = plain_names(names.values())
        captions = {image: [clean(words[name])] for image, name in names.items()} | captions
    resolved = root.resolve()
    return [
        _record(resolved, path, levels, caption or None)
        for image, path in zip(images, paths, strict=True)
        for caption in captions.get(image) or [""]
    ]


def _levels(root: Path, paths: Sequence[Path], spec: DataSpec, usual: Sequence[str], account: Account) -> list[str]:
    """What each level of subfolders means."""
    shallowest, deepest = (extreme(paths, key=lambda path: len(path.parts)) for extreme in (min, max))
    if spec.folders is not None:
        levels = spec.folders.split("/") if spec.folders else []
        if not set(levels) <= set(LEVELS):
            raise UserError(f"Unknown folder layout '{spec.folders}'. Join any of {', '.join(LEVELS)} with '/'.")
        if len(shallowest.parts) <= len(levels):
            raise UserError(f"{root / shallowest} is not in {spec.folders} folders. Move it into one.")
        return levels
    names = [sorted({path.parts[level] for path in paths}) for level in range(len(shallowest.parts) - 1)]
    # The level whose folders are all named like splits. One called `train` alone may hold trains.
    split = next((level for level, some in enumerate(names) if some[1:] and all(map(split_kind, some))), None)
    depth = len(names) - (split is not None)
    if len(shallowest.parts) != len(deepest.parts) or depth >= len(usual):
        raise UnclearLayout(
            f"Cannot tell what the subfolders of {root} mean: it holds {shallowest} and {deepest}. Keep all images "
            "one or two folders deep, name the levels (--folders class, or folders=class), or write a manifest."
        )
    levels = usual[depth].split("/") if usual[depth] else []
    if split is not None:
        levels.insert(split, "split")
        if spec.split is None:
            train, other, *_ = sorted(names[split], key=lambda name: (split_kind(name) == "test", split_kind(name)))
            account.warnings.append(
                f"The folders {', '.join(names[split])} of {root} are read as splits, and a run trains only on the "
                f"training split. To choose, name one: data={root}@{train} validation.zeroshot={root}@{other}."
            )
    return levels


def _record(root: Path, path: Path, levels: list[str], caption: str | None) -> Record:
    names = dict(zip(levels, (unicodedata.normalize("NFC", part) for part in path.parts), strict=False))
    instance = path.as_posix()
    if "instance" in names:  # dogs/01 and cats/01 are two instances
        instance = "/".join(names[level] for level in ("class", "instance") if level in names)
    return Record(
        root / path,
        instance,
        caption,
        names.get("class"),
        domain=names.get("domain"),
        origin=str(root),
        group="/".join(path.parts[: levels.index("group") + 1]) if "group" in names else None,
        split=names.get("split"),
        has_id="instance" in names,
    )


def _captions_beside(images: list[Path], files: set[Path], spec: DataSpec, account: Account) -> dict[Path, list[str]]:
    """The captions of each image that has any: the lines of `a.txt`, `a.jpg.txt` or `a.caption`."""
    beside = {}
    for image in images if files else ():
        names = (f"{stem}.{ending}" for stem in (image.stem, image.name) for ending in ("txt", "TXT", "caption"))
        if file := next((file for file in map(image.with_name, names) if file in files and file.is_file()), None):
            beside[image] = file
    files.difference_update(beside.values())
    contents = {file: file.read_bytes() for file in beside.values()}
    encodings = {file: encoding_of(content, spec.encoding) for file, content in contents.items()}
    if legacy := [file for file in encodings if is_code_page(encodings[file])]:
        together = b"\n".join(contents[file] for file in legacy)  # one caption is too short to show its code page
        encodings |= dict.fromkeys(legacy, encoding_of(together, spec.encoding))
        account.read_as(encodings[legacy[0]], listing(legacy, 1), spec.encoding)
    captions = {}
    for image, file in beside.items():
        lines = list(filter(None, map(clean, decode_text(contents[file], file, encodings[file]).splitlines())))
        if any(len(line) > limits.CAPTION for line in lines):
            raise UserError(f"{file} holds a caption longer than {limits.CAPTION:,} characters. Shorten it.")
        if lines and all(map(_is_annotation, lines)):
            account.tally("lines of coordinates are not captions, and are unused: {cases}.", str(file))
        elif lines:
            account.use("caption", f"{file.suffix} files beside the images")
            captions[image] = lines
    return captions


def _is_annotation(line: str) -> bool:
    """A class and the coordinates of a box or polygon, as KITTI and DOTA write them."""
    words = line.replace(",", " ").split()
    numbers = sum(bool(as_numbers(word)) for word in words)
    has_fractions = any("." in word for word in words[1:])
    least = 4 if numbers == len(words) or (has_fractions and numbers == len(words) - 1) else 8
    return numbers >= least and numbers >= len(words) - 2
