"""Between records and shards: writing WebDataset shards, and unpacking small ones into files and a manifest."""

import io
import json
import re
import shutil
import tarfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from itertools import count, islice
from pathlib import Path
from typing import Any

from filelock import FileLock

from mmcontent.config.schema import MAX_UNREADABLE
from mmcontent.records.account import Account
from mmcontent.records.images import SUFFIXES, ending_of
from mmcontent.records.manifest import read_manifest, write_rows
from mmcontent.records.record import Record
from mmcontent.records.samples import MAKING, MalformedSample, Picture, Sample, with_downloads
from mmcontent.records.shards import Shards
from mmcontent.utils.cache import cache_home
from mmcontent.utils.errors import UserError
from mmcontent.utils.files import atomic, shared_folder
from mmcontent.utils.hashing import digest, stable_hash
from mmcontent.utils.progress import bar

SAMPLES_PER_SHARD = 1000
VERSION = 3  # names the unpacked folders in the cache: raise it when their contents change
ACCOUNT = "account.json"
SAMPLE_NAME = re.compile(r"[0-9a-f]{6}/shard \d+/")  # how the id of a sample that has none begins
AT_ONCE = 32  # samples, whose pictures may have to be downloaded


def shard_file(folder: Path, index: int) -> Path:
    return folder / f"shard-{index:06}.tar"


def write_shards(folder: Path, records: Sequence[Record]) -> None:
    """Replace the shards in `folder`."""
    samples = _by_instance(records)
    starts = range(0, len(samples), SAMPLES_PER_SHARD)
    files = [shard_file(folder, index) for index in range(len(starts))]
    for file, start in zip(files, starts, strict=True):
        write_shard(file, [record for sample in samples[start : start + SAMPLES_PER_SHARD] for record in sample])
    for stale in set(folder.glob(f"shard-{'[0-9]' * 6}.tar")) - set(files):
        stale.unlink()


def write_shard(path: Path, records: Sequence[Record]) -> None:
    """One archive, in which each sample holds all views of one instance."""
    with atomic(path) as draft, tarfile.open(draft, "w") as archive:
        for key, sample in enumerate(_by_instance(records)):
            for name, content in _members(sample):
                header = tarfile.TarInfo(f"{key:06}.{name}")
                header.size = len(content)
                archive.addfile(header, io.BytesIO(content))


def read_shards(sources: Sequence[Shards], account: Account) -> list[Record]:
    """The records of shards, unpacked into the cache. Of the processes that share it, one unpacks and others wait."""
    folder = cache_home() / "unpacked" / digest(VERSION, [source.cache_key for source in sources])
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        if sum(source.size or 0 for source in sources) > shutil.disk_usage(folder.parent).free / 2:
            fix = "Name fewer shards, or stream it"
            raise UserError(f"{account.name} is too large to unpack in {folder.parent}. {fix}.")
        with FileLock(folder.with_suffix(".lock")):
            _unpack([(one, shard) for one in sources for shard in range(one.count)], Account(account.name), folder)
    account.form = " and ".join(dict.fromkeys(source.form for source in sources))
    account.add(Account(**json.loads((folder / ACCOUNT).read_bytes())))
    records = read_manifest(folder / "manifest.csv")
    if names := sources[0].class_names:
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


def unpack(shards: Sequence[tuple[Shards, int]], name: str, folder: Path) -> Path:
    """Unpack some shards into a new folder, with a warning for what is lost, and return their manifest."""
    _unpack(shards, account := Account(name), folder)
    account.log(summary=False)
    return folder / "manifest.csv"


def _by_instance(records: Sequence[Record]) -> list[list[Record]]:
    """The records of each instance. Those of one source lie together, so a look-alike follows what it resembles."""
    instances = defaultdict(list)
    for record in records:
        instances[record.instance].append(record)
    owners = {record.image: record.instance for record in records}
    return sorted(instances.values(), key=lambda one: stable_hash(owners.get(one[0].source or one[0].image)))


def _members(sample: Sequence[Record]) -> Iterator[tuple[str, bytes]]:
    views = defaultdict(list)
    for record in sorted(sample, key=lambda record: record.source is not None):
        views[record.image, record.box].append(record)
    no_split = "train" if any(record.split for record in sample) else None  # or a view would take the first one's
    for index, rows in enumerate(views.values()):
        prefix = f"v{index:03}." if index else ""
        first = rows[0]
        for kind, path in {"": first.image, "mask.": first.mask}.items():
            if path:
                content = path.read_bytes()
                ending = path.suffix.lower()[1:] if path.suffix.lower() in SUFFIXES else ending_of(io.BytesIO(content))
                yield prefix + kind + ending, content
        captions = list(dict.fromkeys(row.caption for row in rows if row.caption))
        if len(captions) == 1:
            yield f"{prefix}txt", captions[0].encode()
        labels = {
            "instance": first.columns()["instance"],
            "class": first.label,
            "domain": first.domain,
            "caption": captions,
            "content": dict(first.content),
            "style": dict(first.style),
            "box": first.box,
            "group": first.group,
            "split": first.split or no_split,
            "negative_caption": first.negative_captions,
            "variant": {name: getattr(first, name) for name in MAKING} if first.source else None,
        }
        yield f"{prefix}json", json.dumps({name: value for name, value in labels.items() if value}).encode()


def _unpack(shards: Sequence[tuple[Shards, int]], account: Account, folder: Path) -> None:
    """Files are named by number, so no member of an archive chooses a path."""
    if folder.exists():
        return
    with shared_folder(folder) as draft:
        rows: list[dict[str, Any]] = []
        faults = []
        numbers = count()
        total = 0
        for sample in _samples(shards, account):
            total += 1
            try:
                views = [row for one in sample.pictures(account) for row in _write(one, next(numbers), draft)]
            except MalformedSample as fault:
                faults.append(fault)
            else:
                rows += [row | {"source": views[0]["image"]} if "engine" in row else row for row in views]
        if len(faults) > max(1, MAX_UNREADABLE * total) or (faults and not rows):
            raise UserError(
                f"{account.name}: {faults[0]} ({len(faults)} such samples). Give each an image and valid labels, "
                "or name the column of pictures with #image=COLUMN."
            )
        account.warnings += [f"Skipped, because {fault}." for fault in faults]
        write_rows(draft / "manifest.csv", rows)
        (draft / ACCOUNT).write_text(json.dumps(asdict(account)))


def _samples(shards: Sequence[tuple[Shards, int]], account: Account) -> Iterator[Sample]:
    with bar(f"Unpacking {account.name}", len(shards), transient=True) as advance:
        for source, shard in shards:
            samples = source.read_whole(shard)
            try:
                while some := list(islice(samples, AT_ONCE)):
                    for sample in with_downloads(some):
                        source.remark_on(sample, account)
                        yield sample
            except MalformedSample as fault:
                raise UserError(f"{fault}. Fetch that shard again, or leave it out.") from None
            advance()


def _write(picture: Picture, number: int, folder: Path) -> list[dict[str, Any]]:
    def stored(content: bytes, kind: str) -> str:
        name = f"{number // 1000}/{number}.{kind}"
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)
        return name

    paths: dict[str, Any] = {"image": stored(picture.image, "image")}
    if picture.mask is not None:
        paths["mask"] = stored(picture.mask, "mask")
    if picture.negatives:
        paths["negative_image"] = tuple(stored(one, f"negative-{at}") for at, one in enumerate(picture.negatives))
    return [paths | row for row in picture.rows]
