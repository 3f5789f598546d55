"""Writing WebDataset shards in which each sample holds all views of one instance."""

import io
import json
import tarfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from mmcontent.records.images import SUFFIXES, ending_of
from mmcontent.records.record import Record
from mmcontent.records.samples import MAKING
from mmcontent.utils.files import atomic
from mmcontent.utils.hashing import stable_hash

SAMPLES_PER_SHARD = 1000

Read = Callable[[Path], bytes]


def shard_file(folder: Path, index: int) -> Path:
    return folder / f"shard-{index:06}.tar"


def write_shards(folder: Path, records: Sequence[Record], read: Read = Path.read_bytes) -> None:
    """Replace the shards in `folder`. `read` gives the bytes of an image."""
    samples = _samples(records)
    starts = range(0, len(samples), SAMPLES_PER_SHARD)
    files = [shard_file(folder, index) for index in range(len(starts))]
    for file, start in zip(files, starts, strict=True):
        write_shard(file, [record for sample in samples[start : start + SAMPLES_PER_SHARD] for record in sample], read)
    for stale in set(folder.glob(f"shard-{'[0-9]' * 6}.tar")) - set(files):
        stale.unlink()


def write_shard(path: Path, records: Sequence[Record], read: Read = Path.read_bytes) -> None:
    with atomic(path) as draft, tarfile.open(draft, "w") as archive:
        for key, sample in enumerate(_samples(records)):
            for name, content in _members(sample, read):
                header = tarfile.TarInfo(f"{key:06}.{name}")
                header.size = len(content)
                archive.addfile(header, io.BytesIO(content))


def _samples(records: Sequence[Record]) -> list[list[Record]]:
    """The records of each instance. Those of one source lie together, so a look-alike follows what it resembles."""
    instances = defaultdict(list)
    for record in records:
        instances[record.instance].append(record)
    owners = {record.image: record.instance for record in records}
    return sorted(instances.values(), key=lambda one: stable_hash(owners.get(one[0].source or one[0].image)))


def _members(sample: Sequence[Record], read: Read) -> Iterator[tuple[str, bytes]]:
    views = defaultdict(list)
    for record in sorted(sample, key=lambda record: record.source is not None):
        views[record.image, record.box].append(record)
    no_split = "train" if any(record.split for record in sample) else None  # or a view would take the first one's
    for index, ((image, _), rows) in enumerate(views.items()):
        prefix = f"v{index:03}." if index else ""
        first = rows[0]
        content = read(image)
        yield prefix + _ending(image, content), content
        if first.mask:
            content = first.mask.read_bytes()
            yield f"{prefix}mask.{_ending(first.mask, content)}", content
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


def _ending(path: Path, content: bytes) -> str:
    return path.suffix.lower()[1:] if path.suffix.lower() in SUFFIXES else ending_of(io.BytesIO(content))
