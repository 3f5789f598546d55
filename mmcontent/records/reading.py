"""From the name that a user gives for some data to its records."""

import glob
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from mmcontent.config.sections.data import Columns, Reading
from mmcontent.records.account import Account, listing
from mmcontent.records.columns import NONE, simplified
from mmcontent.records.directory import read_directory, report_unused
from mmcontent.records.downloads import download_all
from mmcontent.records.folders import BY_CLASS, glob_records
from mmcontent.records.formats.memory import read_memory
from mmcontent.records.images import SUFFIXES, UnreadableImage, image_size
from mmcontent.records.labels import label_warnings, with_leading_zeros
from mmcontent.records.manifest import read_manifest
from mmcontent.records.paths import visible_files
from mmcontent.records.record import Record, split_kind, without_namesakes
from mmcontent.records.rows import read_table
from mmcontent.records.shards import open_shards, shard_pattern, with_test_split
from mmcontent.records.spec import DataSpec
from mmcontent.records.unpack import read_shards
from mmcontent.records.world import world_manifest
from mmcontent.utils.errors import UserError
from mmcontent.utils.logging import warn

OVERHANG = 0.02  # the share of an image by which a box may stick out, as rounding and annotation tools leave it


class ReadData(NamedTuple):
    records: list[Record]
    account: Account


def read_records(data: Any, folders: str | None = None, usual: Sequence[str] = BY_CLASS) -> list[Record]:
    """Read any data, with a warning for whatever of it may be lost.

    Args:
        data: A name as docs/data.md describes it, a path, a `DataSpec`, a DataFrame or a `datasets.Dataset`.
        folders: What the levels of an image folder mean, such as `class/instance`.
        usual: What they mean otherwise, by their number.
    """
    records, account = read_data(with_test_split(DataSpec.of(data, folders)), usual)
    account.log(summary=False)
    return records


def read_training_data(
    data: Sequence[Any], folders: str | None = None, columns: Columns | None = None, reading: Reading | None = None
) -> list[Record]:
    """The records of a recipe's `data`. It says how each part was read, and leaves out unreviewed guesses."""
    specs = [DataSpec.of(name, folders, columns, reading) for name in data]
    parts = list(map(read_for_training, specs))
    for _, account in parts:
        account.log()
    for ours, theirs in specs[0].shared_columns.items():
        sources = [simplified(source) for _, account in parts for source in account.used.get(ours, ())]
        is_used = any(f"'{name}'" in source for source in sources for name in (simplified(theirs), f"column_{theirs}"))
        if not (is_used or theirs == NONE or any(ours in spec.columns for spec in specs)):
            raise UserError(
                f"columns.{ours.partition('.')[0]}={theirs}: {listing(specs)} has nothing under '{theirs}'. "
                "Correct the name, or unset the key."
            )
    if len(parts) == 1:
        return parts[0].records
    for warning in _of_unlabelled_parts(parts):
        warn(warning)
    return without_namesakes(with_leading_zeros([part.records for part in parts]))


def read_for_training(spec: DataSpec) -> ReadData:
    """Some data as a run would take it. Nothing is logged: the account has it all."""
    records, account = read_data(spec)
    kept = _without_pending(records, account)
    is_by_folder = any(source.startswith("folders") for source in account.used.get("class", ()))
    if is_by_folder and spec.folders is None and "instance" not in account.used:
        levels = [level for level, ours in (("split", "split"), ("class", "domain")) if ours in account.used]
        account.warnings.append(
            f"Each image of {spec} is its own instance, and its folder is its class. If each folder shows one "
            f"thing, set folders={'/'.join([*levels, 'instance'])} (in other commands, --folders)."
        )
    elif _has_unlabelled_photos(kept):
        first = next(record.origin for record in kept if _is_unlabelled(record))
        account.warnings.append(f"{_negatives_warning('Some rows')} The first is {first}.")
    return ReadData(kept, account)


def read_data(spec: DataSpec, usual: Sequence[str] = BY_CLASS) -> ReadData:
    """The records of some data, with its pictures downloaded, and the account of how it was read."""
    account = Account(str(spec))
    records = _read(spec, usual, account)
    if not records:
        lost = f" {account.warnings[0]}" if account.warnings else ""
        raise UserError(f"{spec} is empty. Add {'images' if spec.path.is_dir() else 'a row for each image'}.{lost}")
    spec.require_columns(account.used, account.unused)
    if spec.split is not None and account.split is None:
        records = _of_split(records, spec)
    elif splits := Counter(record.split for record in records if record.split):
        account.notes.append(f"Splits: {listing(f'{name} ({count:,})' for name, count in splits.items())}.")
    account.warnings += label_warnings(records, account.name)
    if account.addresses:
        _download(records, account)
    size_of = cache(image_size)
    return ReadData([_in_pixels(record, size_of) for record in records], account)


def _read(spec: DataSpec, usual: Sequence[str], account: Account) -> list[Record]:
    path = spec.path
    if spec.table is not None:
        return read_table(read_memory(spec), Path.cwd(), str(spec), spec, account)
    if spec.words is not None:
        raise UserError(f"{spec} has no images yet. Make them with `mmcontent variants`, and name its manifest.")
    if spec.place.startswith("world:"):
        return read_manifest(world_manifest(spec.place), spec, account)
    if sources := open_shards(spec):
        if path.is_dir() and (pattern := shard_pattern(path, spec)):
            shards = {Path(name).name.partition(".")[0] for name in glob.glob(pattern)}  # noqa: PTH207
            # img2dataset leaves 00000.parquet and 00000_stats.json beside 00000.tar, and they repeat it.
            others = (file for file in visible_files(path) if file.parent != path or _shard_of(file) not in shards)
            report_unused(path, others, account)
        return read_shards(sources, spec, account)
    if "://" in spec.place:
        raise UserError(f"{spec}: only shards are read from an address. Download the file, and name your copy.")
    if path.is_dir():
        return read_directory(path, spec, usual, account)
    if not path.exists():
        if glob.has_magic(spec.place) and (records := glob_records(spec, usual, account)):
            return records
        raise UserError(f"{spec} does not exist. Give the path of a manifest or of a folder of images.")
    if path.suffix.lower() in SUFFIXES:
        raise UserError(f"{spec} is one image. Give its folder, or a manifest that lists it.")
    return read_manifest(path, spec, account)


def _shard_of(file: Path) -> str:
    return file.name.partition(".")[0].removesuffix("_stats")


def _of_split(records: Sequence[Record], spec: DataSpec) -> list[Record]:
    """The split of that name, or else those of its kind. Once chosen they are the whole data, and no split."""
    names = list(dict.fromkeys(record.split for record in records if record.split))
    chosen = {name for name in names if name == spec.split}
    chosen = chosen or {name for name in names if split_kind(name) and split_kind(name) == split_kind(spec.split)}
    if not chosen:
        fix = f"Use one of {listing(names)}" if names else f"It has no split column or folders: drop @{spec.split}"
        raise UserError(f"{spec.place} has no split '{spec.split}'. {fix}.")
    return [replace(record, split=None) for record in records if record.split in chosen]


def _download(records: Sequence[Record], account: Account) -> None:
    paths = (path for record in records for path in (record.image, record.mask, *record.negative_images))
    addresses = list(dict.fromkeys(filter(None, (account.addresses.get(str(path)) for path in paths))))
    fetched = download_all(addresses)
    account.notes.append(f"Pictures at addresses: {len(addresses):,}, of which {fetched:,} were downloaded this time.")


def _in_pixels(record: Record, size_of: Callable[[Path], tuple[int, int]]) -> Record:
    """The record with its box in pixels, if that was in fractions. A box outside its image is refused."""
    if record.box is None:
        return record
    try:
        width, height = size_of(record.image)
    except UnreadableImage:  # the scan reports it
        return record
    left, top, right, bottom = record.box
    if right <= 1 + OVERHANG and bottom <= 1 + OVERHANG:
        left, right = round(left * width, 2), round(right * width, 2)
        top, bottom = round(top * height, 2), round(bottom * height, 2)
    overhang = max(-left, -top, right - width, bottom - height)
    if overhang > max(2, OVERHANG * max(width, height)) or left >= width or top >= height or min(right, bottom) <= 0:
        raise UserError(
            f"{record.origin}: the box {left:g}, {top:g}, {right:g}, {bottom:g} lies outside {record.image.name}, "
            f"which is {width} × {height}. Give xmin, ymin, xmax and ymax in pixels of the upright image."
        )
    return replace(record, box=(left, top, right, bottom))


def _without_pending(records: list[Record], account: Account) -> list[Record]:
    """A model's guesses are no labels until a person has confirmed them."""
    pending = [record for record in records if record.is_pending]
    if not pending:
        return records
    if len(pending) == len(records):
        raise UserError(
            f"{account.name} has only guesses. Confirm some on its review page, or write yes under 'reviewed'."
        )
    account.warnings.append(f"{len(pending):,} rows that nobody has confirmed are left out, first {pending[0].origin}.")
    photos = {record.image for record in pending}
    return [replace(one, partly_reviewed=one.image in photos) for one in records if not one.is_pending]


def _has_unlabelled_photos(records: Sequence[Record]) -> bool:
    return any(record.has_id for record in records) and any(map(_is_unlabelled, records))


def _is_unlabelled(record: Record) -> bool:
    return not (record.has_id or record.caption or record.source or record.unknown)


def _of_unlabelled_parts(parts: Sequence[ReadData]) -> Iterator[str]:
    bare = [part for part in parts if all(map(_is_unlabelled, part.records))]
    if len(bare) < len(parts):
        for part in bare:
            yield _negatives_warning(f"The images of {part.account.name}")


def _negatives_warning(which: str) -> str:
    return (
        f"{which} have no instance and no caption, so each becomes a negative of everything else, even of the "
        "product that it shows. Label them with `mmcontent identify`, or leave them out."
    )
