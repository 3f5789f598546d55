"""Data that comes in shards: WebDataset archives, and whatever the `datasets` library reads."""

import glob
import math
import re
import tarfile
import zlib
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path, PurePosixPath
from typing import Any, Protocol

from braceexpand import braceexpand

from mmcontent.records.samples import MalformedSample, Sample
from mmcontent.utils import limits
from mmcontent.utils.errors import UserError, first_line
from mmcontent.utils.files import split_columns
from mmcontent.utils.hashing import digest, partial_hash

ARCHIVES = (".tar", ".tar.gz", ".tgz")
HUB_ID = re.compile(r"(?:hf:(?P<marked>[^:@]+)|(?P<bare>\w[\w.-]*/[\w.-]+))(?::(?P<config>[^@]+))?(?:@(?P<split>.+))?")
FILE_ENDINGS = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".xlsx", ".jpg", ".png", ".yaml")
STREAM_ABOVE = 2**31  # bytes


class Shards(Protocol):
    count: int
    size: int | None  # in bytes, if known
    fingerprint: str  # of the contents, as far as a glance shows
    cache_key: str  # also changes whenever a local file is touched

    def read(self, shard: int, skip: int = 0) -> Iterator[Sample]:
        """The samples of one shard after the first `skip`. Raises `MalformedSample` where it breaks off."""


def streamed(names: Sequence[str], stream: bool | str) -> list[Shards] | None:
    """The sources of data that is to be read a shard at a time: on request, or because it is large."""
    opened = [] if stream is False else [open_shards(name) for name in names]
    sources = [source for part in opened for source in part or ()]
    is_large = sum(math.inf if source.size is None else source.size for source in sources) > STREAM_ABOVE
    if not (stream is True or is_large):
        return None
    if not all(opened):
        raise UserError(f"{names[opened.index(None)]} is not shards, so it cannot be streamed. Set stream=false.")
    return sources


def open_shards(name: str) -> list[Shards] | None:
    """The sources that `name` means, or None if it is a manifest or a folder of images."""
    if name.startswith(("words:", "world:")) or split_columns(name)[1]:
        return None
    if "::" in name:
        parts = [open_shards(part) for part in name.split("::")]
        if None in parts:
            raise UserError(f"'::' joins shards, and part of {name} is not. List other data as [a.csv, b.csv].")
        return [source for part in parts for source in part or ()]
    if name.lower().endswith(ARCHIVES):
        return [Archives(_expand(name))]
    if name.lower().endswith(".parquet"):
        return [Table.of_parquet(name, _expand(name))]
    place, _, split = name.rpartition("@") if "@" in name and not Path(name).exists() else (name, "", "")
    folder = Path(place).expanduser()
    if (folder / "state.json").is_file() or (folder / "dataset_dict.json").is_file():
        return [Table.of_saved(folder, split)]
    if folder.is_dir():
        ending = next((end for end in (*ARCHIVES, ".parquet") if any(folder.glob(f"*{end}"))), None)
        holds_more = any(
            path.is_dir() or path.name.lower().endswith((".csv", ".jpg", ".png")) for path in folder.iterdir()
        )
        return open_shards(f"{glob.escape(str(folder))}/*{ending}") if ending and not holds_more else None
    match = HUB_ID.fullmatch(name)
    if match and (match["marked"] or not (folder.parent.is_dir() or name.lower().endswith(FILE_ENDINGS))):
        return [Table.of_hub(match["marked"] or match["bare"], match["config"], match["split"] or "train")]
    return None


class Archives:
    """WebDataset shards. `datasets` takes its columns from the first samples, but ours may differ in each."""

    def __init__(self, places: list[str]) -> None:
        self.places, self.count = places, len(places)
        self.size, self.fingerprint, self.cache_key = _measure(places)

    def read(self, shard: int, skip: int = 0) -> Iterator[Sample]:
        import fsspec

        place = self.places[shard]
        name = f"{self.fingerprint[:6]}/shard {shard}"
        try:
            with (
                fsspec.open(place, "rb") if "://" in place else Path(place).open("rb") as file,
                tarfile.open(fileobj=file, mode="r|*" if "://" in place else "r:*") as archive,
            ):
                for index, (key, members) in enumerate(groupby(_members(archive), key=_key)):
                    if index >= skip:
                        fields = {one.name[len(key) + 1 :]: _content(archive, one) for one in members}
                        yield Sample(f"{name}/{key}", fields)
        except (tarfile.TarError, EOFError, zlib.error) as error:
            raise MalformedSample(f"{place} breaks off: {first_line(error)}") from None
        except OSError as error:
            raise UserError(f"Cannot read {place}: {first_line(error)}. Check it, then run again.") from None


class Table:
    """A streaming data set of the `datasets` library. Images stay as bytes, for our own decoder."""

    def __init__(self, name: str, stream: Any, size: int | None, fingerprint: str, cache_key: str) -> None:
        import datasets

        features = stream.features or {}
        self.names = {key: kind.names for key, kind in features.items() if isinstance(kind, datasets.ClassLabel)}
        self.stream = stream.decode(False) if features else stream
        self.name, self.count = name, stream.num_shards
        self.size, self.fingerprint, self.cache_key = size, fingerprint, cache_key

    @classmethod
    def of_parquet(cls, name: str, files: list[str]) -> "Table":
        escaped = [file if "://" in file else glob.escape(file) for file in files]
        stream = _call(name, "load_dataset", "parquet", data_files=escaped, split="train", streaming=True)
        return cls(name, stream, *_measure(files))

    @classmethod
    def of_saved(cls, folder: Path, split: str) -> "Table":
        saved = _call(str(folder), "load_from_disk", str(folder))
        if isinstance(saved, dict):
            if (split or "train") not in saved:
                raise UserError(
                    f"{folder} has the splits {', '.join(saved)}. Name one, as in {folder}@{next(iter(saved))}."
                )
            saved = saved[split or "train"]
        files = [file["filename"] for file in saved.cache_files]
        return cls(str(folder), saved.to_iterable_dataset(max(1, min(len(files), len(saved)))), *_measure(files))

    @classmethod
    def of_hub(cls, name: str, config: str | None, split: str) -> "Table":
        builder = _call(name, "load_dataset_builder", name, config)
        stream = _call(name, "load_dataset", name, config, split=split, streaming=True)
        files = [str(file) for file in builder.config.data_files.get(split, ())]
        size, fingerprint, cache_key = _measure(files)
        if size is None and builder.info.splits and split in builder.info.splits:
            size = builder.info.splits[split].num_bytes or None
        return cls(name, stream, size, fingerprint, cache_key)

    def read(self, shard: int, skip: int = 0) -> Iterator[Sample]:
        try:
            for index, row in enumerate(self.stream.shard(self.count, shard)):
                if index >= skip:
                    for key, names in self.names.items():
                        row[key] = names[row[key]] if row[key] is not None and row[key] >= 0 else None
                    yield Sample(f"{self.fingerprint[:6]}/shard {shard}/row {index + 1}", row)
        except ValueError as error:
            raise MalformedSample(f"shard {shard} of {self.name} breaks off: {first_line(error)}") from None
        except OSError as error:
            raise UserError(f"Cannot read {self.name}: {first_line(error)}. Check it, then run again.") from None


def _call(name: str, function: str, *arguments: Any, **options: Any) -> Any:
    import datasets

    datasets.disable_progress_bars()
    try:
        return getattr(datasets, function)(*arguments, **options)
    except Exception as error:  # the library, pyarrow and the hub's client share no base class
        raise UserError(
            f"{name} does not exist here or on the hub, or cannot be read: {first_line(error)}. Check the name."
        ) from None


def _expand(pattern: str) -> list[str]:
    if Path(pattern).is_file():
        return [pattern]
    places = []
    for part in braceexpand(pattern, escape=False):
        found = [part] if "://" in part else sorted(glob.glob(str(Path(part).expanduser())))  # noqa: PTH207
        if not found:
            raise UserError(f"{part} does not exist. Correct the path or the range in {pattern}.")
        places += found
    return places


def _measure(places: list[str]) -> tuple[int | None, str, str]:
    """The total size, the fingerprint and the stamp, without reading much. A remote file counts by its address."""
    marks = [place if "://" in place else partial_hash(Path(place)) for place in places]
    sizes = [Path(place).stat().st_size for place in places if "://" not in place]
    touched = [Path(place).stat().st_mtime_ns for place in places if "://" not in place]
    return sum(sizes) if len(sizes) == len(places) else None, digest(marks), digest(marks, touched)


def _members(archive: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    while member := archive.next():
        archive.members.clear()  # type: ignore[attr-defined]  # or it would remember every header
        if member.isfile() and not PurePosixPath(member.name).name.startswith("."):
            yield member


def _key(member: tarfile.TarInfo) -> str:
    folder, slash, name = member.name.rpartition("/")
    return folder + slash + name.partition(".")[0]


def _content(archive: tarfile.TarFile, member: tarfile.TarInfo) -> bytes | None:
    file = archive.extractfile(member) if member.size <= limits.DOCUMENT else None
    return file.read() if file else None
