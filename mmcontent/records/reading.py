"""From the name that a user gives for some data to its records, with warnings about labels that look wrong."""

import glob
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from mmcontent.records.account import Account, listing
from mmcontent.records.downloads import download_all
from mmcontent.records.folders import BY_CLASS, read_directory, read_pattern, report_unused
from mmcontent.records.formats.memory import read_memory
from mmcontent.records.images import SUFFIXES, UnreadableImage, image_size
from mmcontent.records.labels import label_warnings, with_leading_zeros
from mmcontent.records.lazy import box_in_pixels
from mmcontent.records.manifest import as_manifest, read_manifest
from mmcontent.records.pack import read_shards
from mmcontent.records.paths import visible_files
from mmcontent.records.record import Record, split_kind, without_namesakes
from mmcontent.records.rows import read_table
from mmcontent.records.shards import Shards, open_shards, with_test_split
from mmcontent.records.spec import DataSpec
from mmcontent.records.world import world_manifest
from mmcontent.utils.errors import UserError
from mmcontent.utils.logging import warn

UNLABELLED = (
    "have no instance and no caption, so each becomes a negative of everything else, even of the product that it "
    "shows. Label them with `mmcontent identify`, or leave them out."
)


def read_records(data: Any, folders: str | None = None, usual: Sequence[str] = BY_CLASS) -> list[Record]:
    """Read any data, with a warning for whatever of it may be lost.

    Args:
        data: A name as docs/data.md describes it, a path, a `DataSpec`, a DataFrame or a `datasets.Dataset`.
        folders: What the levels of an image folder mean, such as `class/instance`.
        usual: What they mean otherwise, by their number.
    """
    records, account = read_with_account(with_test_split(DataSpec.of(data, folders)), usual)
    account.log(summary=False)
    return records


def read_training_data(data: Sequence[Any], folders: str | None = None) -> list[Record]:
    """The records of a recipe's `data`. It says how each part was read, and leaves out unreviewed guesses."""
    parts = [read_for_training(DataSpec.of(name, folders)) for name in data]
    for _, account in parts:
        account.log()
    if len(parts) == 1:
        return parts[0][0]
    bare = [account.name for records, account in parts if all(map(_is_unlabelled, records))]
    if 0 < len(bare) < len(parts):
        warn(f"The images of {listing(bare)} {UNLABELLED}")
    return without_namesakes(with_leading_zeros([records for records, _ in parts]))


def read_for_training(spec: DataSpec) -> tuple[list[Record], Account]:
    """The records that a run would train on, and the account of reading them. Nothing is logged."""
    records, account = read_with_account(spec)
    if pending := [record for record in records if record.is_pending]:  # unreviewed guesses are not labels
        if len(pending) == len(records):
            fix = "Confirm some on its review page, or write yes under 'reviewed'"
            raise UserError(f"{spec} has only guesses. {fix}.")
        first = pending[0].origin
        account.warnings.append(f"{len(pending):,} rows that nobody has confirmed are left out, first {first}.")
        photos = {record.image for record in pending}
        records = [replace(one, partly_reviewed=one.image in photos) for one in records if not one.is_pending]
    is_by_folder = any(source.startswith("folders") for source in account.used.get("class", ()))
    if is_by_folder and spec.folders is None and "instance" not in account.used:
        levels = [level for level, ours in (("split", "split"), ("class", "domain")) if ours in account.used]
        account.warnings.append(
            f"Each image of {spec} is its own instance, and its folder is its class. If each folder shows one "
            f"thing, set folders={'/'.join([*levels, 'instance'])} (in other commands, --folders)."
            + ("" if "caption" in account.used else " To caption it with its class, add #caption=class to the name.")
        )
    elif any(record.has_id for record in records) and (bare := next(filter(_is_unlabelled, records), None)):
        account.warnings.append(f"Some rows {UNLABELLED} The first is {bare.origin}.")
    return records, account


def read_with_account(spec: DataSpec, usual: Sequence[str] = BY_CLASS) -> tuple[list[Record], Account]:
    """The records of some data, with its pictures downloaded, and the account of how it was read."""
    account = Account(str(spec))
    sources = open_shards(spec)
    records = _read_shards(sources, spec, account) if sources else _read(spec, usual, account)
    if not records:
        lost = f" {account.warnings[0]}" if account.warnings else ""
        raise UserError(f"{spec} is empty. Add {'images' if spec.path.is_dir() else 'a row for each image'}.{lost}")
    account.require(spec.columns)
    if spec.split is not None and not (sources and sources[0].split):
        records = _of_split(records, spec)
    elif splits := Counter(record.split for record in records if record.split):
        account.notes.append(f"Splits: {listing(f'{name} ({count:,})' for name, count in splits.items())}.")
    account.warnings += label_warnings(records, account.name)
    if account.addresses:
        paths = (str(path) for record in records for path in record.files)
        addresses = list(dict.fromkeys(filter(None, map(account.addresses.get, paths))))
        fetched = download_all(addresses)
        account.notes.append(f"Pictures at addresses: {len(addresses):,}, of which {fetched:,} were downloaded now.")
    return list(_with_boxes_in_pixels(records)), account


def _read(spec: DataSpec, usual: Sequence[str], account: Account) -> list[Record]:
    if spec.table is not None:
        return read_table(as_manifest(read_memory(spec), spec, account), Path.cwd(), str(spec), spec, account)
    if spec.words is not None:
        raise UserError(f"{spec} has no images yet. Make them with `mmcontent variants`, and name its manifest.")
    if spec.place.startswith("world:"):
        return read_manifest(world_manifest(spec.place), spec, account)
    if "://" in spec.place:
        raise UserError(f"{spec}: only shards are read from an address. Download the file, and name your copy.")
    if spec.path.is_dir():
        return read_directory(spec, usual, account)
    if not spec.path.exists():
        if glob.has_magic(spec.place) and (records := read_pattern(spec, usual, account)):
            return records
        raise UserError(f"{spec} does not exist. Give the path of a manifest or of a folder of images.")
    if spec.path.suffix.lower() in SUFFIXES:
        raise UserError(f"{spec} is one image. Give its folder, or a manifest that lists it.")
    return read_manifest(spec.path, spec, account)


def _read_shards(sources: Sequence[Shards], spec: DataSpec, account: Account) -> list[Record]:
    def stem(file: Path) -> str:
        """img2dataset leaves 00000.parquet and 00000_stats.json beside 00000.tar, and they repeat it."""
        return file.name.partition(".")[0].removesuffix("_stats")

    if spec.path.is_dir() and sources[0].spec.place != spec.place:  # a plain folder, which holds the shards
        shards = {stem(Path(file)) for file in sources[0].files}
        others = [file for file in visible_files(spec.path) if file.parent != spec.path or stem(file) not in shards]
        report_unused(spec.path, others, account)
    return read_shards(sources, account)


def _of_split(records: Sequence[Record], spec: DataSpec) -> list[Record]:
    """The split of that name, or else those of its kind. Once chosen they are the whole data, and no split."""
    names = list(dict.fromkeys(record.split for record in records if record.split))
    chosen = {name for name in names if name == spec.split}
    chosen = chosen or {name for name in names if split_kind(name) and split_kind(name) == split_kind(spec.split)}
    if not chosen:
        fix = f"Use one of {listing(names)}" if names else f"It has no split column or folders: drop @{spec.split}"
        raise UserError(f"{spec.place} has no split '{spec.split}'. {fix}.")
    return [replace(record, split=None) for record in records if record.split in chosen]


def _with_boxes_in_pixels(records: Iterable[Record]) -> Iterator[Record]:
    size_of = lru_cache(image_size)
    for record in records:
        try:
            box = record.box and box_in_pixels(record.box, size_of(record.image), record.origin)
        except UnreadableImage:  # the scan reports it
            box = record.box
        yield record if box == record.box else replace(record, box=box)


def _is_unlabelled(record: Record) -> bool:
    return not (record.has_id or record.caption or record.source or record.unknown)
