"""Sharded data that is small enough becomes files and a manifest in the cache, to be used like any other."""

import json
import re
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from itertools import count, islice
from pathlib import Path

from filelock import FileLock

from mmcontent.config.schema import MAX_UNREADABLE
from mmcontent.records.account import Account
from mmcontent.records.cells import Row
from mmcontent.records.formats.archives import Archives, BenchmarkArchives, Shards, note_grouping
from mmcontent.records.formats.delimited import write_csv
from mmcontent.records.manifest import read_manifest
from mmcontent.records.record import Record
from mmcontent.records.samples import MalformedSample, Picture, Sample, with_downloads
from mmcontent.records.spec import DataSpec
from mmcontent.utils.cache import cache_home
from mmcontent.utils.errors import UserError
from mmcontent.utils.files import shared_folder
from mmcontent.utils.hashing import digest
from mmcontent.utils.progress import bar

VERSION = 2  # names the cached folders: raise it when their contents change
ACCOUNT = "account.json"
SAMPLE_NAME = re.compile(r"[0-9a-f]{6}/shard \d+/")  # how the id of a sample that has none begins
AT_ONCE = 32  # samples, whose pictures may have to be downloaded


def read_shards(sources: Sequence[Shards], spec: DataSpec, account: Account) -> list[Record]:
    manifest = unpacked(sources, str(spec))
    account.form = " and ".join(dict.fromkeys(source.form for source in sources))
    account.split = sources[0].split
    stored = Account(**json.loads(manifest.with_name(ACCOUNT).read_bytes()))
    account.used |= stored.used
    account.add_remarks(stored)
    records = read_manifest(manifest)
    if isinstance(sources[0], BenchmarkArchives) and (names := sources[0].class_names):
        records = [
            replace(one, label=names.get(one.label, one.label), extra={"cls": one.label}) if one.label else one
            for one in records
        ]
    views = Counter(instance for instance, _ in {(record.instance, record.image) for record in records})
    if max(views.values(), default=0) > 1 and "instance" not in account.used:
        account.use("instance", "the samples, each of which holds the views of one")
    return [
        replace(record, has_id=False) if views[record.instance] == 1 and SAMPLE_NAME.match(record.instance) else record
        for record in records
    ]


def unpacked(sources: Sequence[Shards], name: str) -> Path:
    """The manifest of these sources, in the cache. Of the processes that share a cache, one unpacks and others wait."""
    folder = cache_home() / "unpacked" / digest(VERSION, [source.cache_key for source in sources])
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            size = sum(source.size or 0 for source in sources)
            if not folder.exists() and size > shutil.disk_usage(folder.parent).free / 2:
                raise UserError(f"{name} is too large to unpack in {folder.parent}. Name fewer shards, or stream it.")
            _unpack([(source, shard) for source in sources for shard in range(source.count)], name, folder)
    return folder / "manifest.csv"


def unpack(shards: Sequence[tuple[Shards, int]], name: str, folder: Path) -> Path:
    """Unpack some shards into a new folder, with a warning for what is lost, and return their manifest."""
    if account := _unpack(shards, name, folder):
        account.log(summary=False)
    return folder / "manifest.csv"


def _unpack(shards: Sequence[tuple[Shards, int]], name: str, folder: Path) -> Account | None:
    """Files are named by number, so no member of an archive chooses a path."""
    if folder.exists():
        return None
    account = Account(name)
    with shared_folder(folder) as draft:
        rows: list[Row] = []
        index = count()
        for pictures in _pictures(shards, account):
            views = [row for picture in pictures for row in _write(picture, next(index), draft)]
            rows += [row | {"source": views[0]["image"]} if "engine" in row else row for row in views]
        write_csv(draft / "manifest.csv", rows)
        (draft / ACCOUNT).write_text(json.dumps(asdict(account)))
    return account


def _pictures(shards: Sequence[tuple[Shards, int]], account: Account) -> Iterator[list[Picture]]:
    faults = []
    total = 0
    samples = _samples(shards, account)
    while some := list(islice(samples, AT_ONCE)):
        total += len(some)
        for sample in with_downloads(some):
            try:
                yield sample.pictures(account)
            except MalformedSample as fault:
                faults.append(fault)
    if len(faults) > max(1, MAX_UNREADABLE * total) or (faults and len(faults) == total):
        raise UserError(
            f"{account.name}: {faults[0]} ({len(faults)} such samples). Give each an image and valid labels, "
            "or name the column of pictures with #image=COLUMN."
        )
    account.warnings += [f"Skipped, because {fault}." for fault in faults]


def _samples(shards: Sequence[tuple[Shards, int]], account: Account) -> Iterator[Sample]:
    with bar(f"Unpacking {account.name}", len(shards), transient=True) as advance:
        for source, shard in shards:
            try:
                if isinstance(source, Archives):
                    for sample in source.read_in_any_order(shard):
                        note_grouping(sample, account)
                        yield sample
                else:
                    yield from source.read(shard)
            except MalformedSample as fault:
                raise UserError(f"{fault}. Fetch that shard again, or leave it out.") from None
            advance()


def _write(picture: Picture, index: int, folder: Path) -> list[Row]:
    def stored(content: bytes, kind: str) -> str:
        name = f"{index // 1000}/{index}.{kind}"
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)
        return name

    paths = {"image": stored(picture.image, "image")}
    if picture.mask is not None:
        paths["mask"] = stored(picture.mask, "mask")
    if picture.negatives:
        names = [stored(content, f"negative-{number}") for number, content in enumerate(picture.negatives)]
        paths["negative_image"] = json.dumps(names)
    return [paths | row for row in picture.rows]
