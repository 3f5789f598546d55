"""WebDataset shards, read with `tarfile`, and what all readers of shards share.

`datasets` would take its columns from the first samples, but ours may differ in each.
"""

import glob
import io
import os
import tarfile
import tempfile
import zlib
from collections import Counter
from collections.abc import Iterator
from itertools import groupby, islice
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple, Protocol

from braceexpand import braceexpand

from mmcontent.records.account import Account, listing
from mmcontent.records.cells import ADDRESS
from mmcontent.records.downloads import RemoteFile
from mmcontent.records.images import SUFFIXES
from mmcontent.records.samples import MalformedSample, Sample
from mmcontent.records.spec import DataSpec
from mmcontent.utils import limits
from mmcontent.utils.errors import UserError, first_line
from mmcontent.utils.hashing import digest, partial_hash
from mmcontent.utils.text import decode_text

ENDINGS = (".tar", ".tar.gz", ".tgz")

Member = tuple[str, str, bytes | None]  # the sample's key, the rest of the name, and the content unless it is too large


class Shards(Protocol):
    form: str  # what to call the format
    split: str | None  # the one that is read, if the format keeps splits apart
    count: int
    size: int | None  # in bytes, if known
    fingerprint: str  # of the contents, as far as the ends of the files show, and of how they are read
    cache_key: str  # also changes whenever a local file is touched

    def read(self, shard: int, skip: int = 0) -> Iterator[Sample]:
        """The samples of one shard after the first `skip`. Raises `MalformedSample` where it breaks off."""


class Measures(NamedTuple):
    size: int | None
    fingerprint: str
    cache_key: str


class Archives:
    form = "WebDataset shards"
    split: str | None = None

    def __init__(self, places: list[str], spec: DataSpec | None = None) -> None:
        self.places = places
        self.spec = spec or DataSpec(places[0])
        self.count = len(places)
        self.size, self.fingerprint, self.cache_key = measure(places, self.spec)

    def read(self, shard: int, skip: int = 0) -> Iterator[Sample]:
        """In one pass, so the members of a sample must be neighbours."""
        for key, members in islice(groupby(self._members(shard, skip), key=lambda member: member[0]), skip, None):
            yield self._sample(shard, key, {name: content for _, name, content in members})

    def read_in_any_order(self, shard: int) -> Iterator[Sample]:
        """Through a temporary file, since `tar` alone puts members in no order, and a compressed one cannot seek."""
        samples: dict[str, dict[str, tuple[int, int] | None]] = {}
        latest: dict[str, str] = {}
        counts: Counter[str] = Counter()
        with tempfile.TemporaryFile() as spool:
            for key, name, content in self._members(shard):
                if key not in latest or name in samples[latest[key]]:  # a name that comes twice starts another sample
                    counts[key] += 1
                    latest[key] = key if counts[key] == 1 else f"{key} ({counts[key]})"
                    samples[latest[key]] = {}
                samples[latest[key]][name] = None if content is None else (spool.tell(), spool.write(content))
            for key, spans in samples.items():
                yield self._sample(
                    shard, key, {name: span and _read_span(spool, *span) for name, span in spans.items()}
                )

    def _sample(self, shard: int, key: str, fields: dict[str, Any]) -> Sample:
        return Sample(f"{self.fingerprint[:6]}/shard {shard}/{key}", fields, self.spec)

    def _members(self, shard: int, skip: int = 0) -> Iterator[Member]:
        """The contents of the first `skip` samples are not read."""
        place = self.places[shard]
        previous = None
        try:
            with _open(place) as file, tarfile.open(fileobj=file, mode="r|*" if "://" in place else "r:*") as archive:
                while member := archive.next():
                    archive.members.clear()  # type: ignore[attr-defined]  # or it would remember every header
                    if not member.isfile() or PurePosixPath(member.name).name.startswith("."):
                        continue
                    key = self._key(member.name)
                    skip -= key != previous
                    previous = key
                    content = archive.extractfile(member) if skip < 0 and member.size <= limits.DOCUMENT else None
                    yield key, member.name[len(key) + 1 :], content.read() if content else None
        except (tarfile.TarError, EOFError, zlib.error) as error:
            raise MalformedSample(f"{place} breaks off: {first_line(error)}") from None
        except Exception as error:  # the clients of remote file systems share no base class
            if not (isinstance(error, OSError) or "://" in place):
                raise
            raise UserError(
                f"Cannot read {place}: {first_line(error)}. Check it, or download the shards first."
            ) from None

    def _key(self, path: str) -> str:
        folder, slash, name = path.rpartition("/")
        if self.spec.reading.sample_key == "first_dot" or "." not in name:
            return folder + slash + name.partition(".")[0]
        return folder + slash + name.rpartition(".")[0].removesuffix(".mask")


class BenchmarkArchives(Archives):
    """One split of a folder in CLIP_benchmark's layout. A `txt` member has one caption on each line."""

    def __init__(self, folder: Path, spec: DataSpec) -> None:
        splits = benchmark_splits(folder)
        self.split = spec.split or ("train" if "train" in splits else splits[0])
        if self.split not in splits:
            raise UserError(f"{folder} has no split '{self.split}'. Use one of {listing(splits)}.")
        count = "".join(_lines(folder / self.split / "nshards.txt"))
        shards = [folder / self.split / f"{index}.tar" for index in range(int(count) if count.isdecimal() else 0)]
        if not shards or not all(shard.is_file() for shard in shards):
            raise UserError(f"{folder / self.split} lacks shards that its nshards.txt counts. Fetch it again.")
        super().__init__(list(map(str, shards)), spec)
        self.form = f"the split '{self.split}' of a CLIP_benchmark set that has {listing(splits)}"
        self.cache_key = digest(self.cache_key, "benchmark")
        self.class_names = {str(index): name for index, name in enumerate(_lines(folder / "classnames.txt"))}

    def _sample(self, shard: int, key: str, fields: dict[str, Any]) -> Sample:
        if fields.get("txt"):
            fields["txt"] = [line for line in fields["txt"].decode(errors="replace").splitlines() if line.strip()]
        return super()._sample(shard, key, fields)


def benchmark_splits(folder: Path) -> list[str]:
    """The splits of a folder in CLIP_benchmark's layout. Any other has none."""
    return sorted(file.parent.name for file in folder.glob("*/nshards.txt")) if os.path.isdir(folder) else []  # noqa: PTH112 - never raises


def expand(pattern: str) -> list[str]:
    """The files or addresses that a name with ranges and wildcards means."""
    if os.path.isfile(pattern):  # noqa: PTH113 - never raises
        return [pattern]
    places = []
    for part in braceexpand(pattern, escape=False):
        found = [part] if "://" in part else sorted(glob.glob(str(Path(part).expanduser())))  # noqa: PTH207
        if not found:
            raise UserError(f"{part} does not exist. Correct the path or the range in {pattern}.")
        places += found
    return places


def measure(places: list[str], spec: DataSpec) -> Measures:
    """Without reading much. A remote file counts by its address."""
    marks: list[object] = [place if "://" in place else partial_hash(Path(place)) for place in places]
    if options := {**spec.shared_columns, **spec.columns, **spec.reading.model_dump(exclude_defaults=True)}:
        marks.append(options)
    stats = [Path(place).stat() for place in places if "://" not in place]
    size = sum(stat.st_size for stat in stats) if len(stats) == len(places) else None
    return Measures(size, digest(marks), digest(marks, [stat.st_mtime_ns for stat in stats]))


def note_grouping(sample: Sample, account: Account) -> None:
    """Say where the names of an archive's members may have meant something else than WebDataset makes of them."""
    key = sample.name.split("/", 2)[2]
    pictures = [name for name in sample.fields if f".{name}".lower().endswith(tuple(SUFFIXES)) and "mask." not in name]
    if pictures[1:] and all("." in name for name in pictures):
        account.tally(
            "members whose names agree up to the first dot are views of one instance: {cases}. If each is a thing "
            "of its own, add #sample_key=last_dot to the data's name, or set reading.sample_key=last_dot.",
            f"'{key}' is {listing((f'{key}.{name}' for name in pictures), 3)}",
        )
    note = "The names of folders within an archive are not labels. To use them, unpack it."
    if "/" in key.removeprefix("./") and note not in account.notes:
        account.notes.append(note)


def _lines(path: Path) -> list[str]:
    text = decode_text(path.read_bytes(), path) if path.is_file() else ""
    return [line.strip() for line in text.splitlines() if line.strip()]


def _read_span(file: IO[bytes], start: int, size: int) -> bytes:
    file.seek(start)
    return file.read(size)


def _open(place: str) -> IO[bytes]:
    if ADDRESS.fullmatch(place):
        return io.BufferedReader(RemoteFile(place), 2**18)
    if "://" not in place:
        return Path(place).open("rb")
    import fsspec

    system, path = fsspec.url_to_fs(place)
    return system.open(path, "rb")
