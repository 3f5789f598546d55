"""Data that comes in shards: WebDataset archives, and what the `datasets` library reads."""

import glob
import io
import math
import os
import re
import tarfile
import tempfile
import zlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby, islice
from pathlib import Path, PurePosixPath
from typing import IO, Any

from braceexpand import braceexpand

from mmcontent.records.account import Account, listing
from mmcontent.records.cells import ADDRESS, PICTURE
from mmcontent.records.columns import map_columns
from mmcontent.records.downloads import RemoteFile
from mmcontent.records.manifest import TABLE_SUFFIXES
from mmcontent.records.paths import image_files
from mmcontent.records.samples import PREFERRED, MalformedSample, Sample, with_class_names, with_downloads
from mmcontent.records.spec import DataSpec, own_manifest
from mmcontent.utils import limits
from mmcontent.utils.errors import UserError, first_line
from mmcontent.utils.hashing import digest, partial_hash
from mmcontent.utils.text import read_lines

ARCHIVE_ENDINGS = (".tar", ".tar.gz", ".tgz")
FILE_ENDINGS = (*TABLE_SUFFIXES, ".jpg", ".png", ".yaml")
HUB_ID = re.compile(r"(?:hf:(?P<marked>[^:@]+)|(?P<bare>\w[\w.-]*/[\w.-]+))(?::(?P<config>[^@]+))?")
STREAM_ABOVE = 2**31  # bytes
FIRST_SAMPLES = 32  # from which a stream is described


class Shards(ABC):
    """One source of samples.

    Attributes:
        form: What to call the format.
        split: The one that is read, if the format keeps splits apart.
        class_names: By their numbers, if the samples hold only those.
        size: In bytes, if it is known.
        fingerprint: Of the contents, as far as the ends of the files show, and of how they are read. A remote file
            counts by its address.
        cache_key: Also changes whenever a local file is touched.
    """

    def __init__(self, form: str, files: list[str], spec: DataSpec, split: str | None = None) -> None:
        self.form = form
        self.files = files
        self.spec = spec
        self.split = split
        self.count = len(files)
        self.class_names: dict[str, str] = {}
        options = {**spec.columns, "encoding": spec.encoding, "sample_key": spec.sample_key}
        marks: list[object] = [file if "://" in file else partial_hash(Path(file)) for file in files]
        marks += filter(None, [{key: value for key, value in options.items() if value}])
        stats = [Path(file).stat() for file in files if "://" not in file]
        self.size = sum(stat.st_size for stat in stats) if len(stats) == len(files) else None
        self.fingerprint = digest(marks)
        self.cache_key = digest(type(self).__name__, marks, [stat.st_mtime_ns for stat in stats])

    @abstractmethod
    def read(self, shard: int, skip: int = 0) -> Iterator[Sample]:
        """The samples of one shard after the first `skip`. Raises `MalformedSample` where it breaks off."""

    def read_whole(self, shard: int) -> Iterator[Sample]:
        """As `read`, but it may read the whole shard before it yields a sample."""
        return self.read(shard)

    def remark_on(self, sample: Sample, account: Account) -> None:  # noqa: B027 - most formats have nothing to say
        """Add a warning to the account if a sample's layout is ambiguous."""


class Archives(Shards):
    """WebDataset shards. `datasets` would take their columns from the first samples, but ours may differ in each."""

    def read(self, shard: int, skip: int = 0) -> Iterator[Sample]:
        """Reads in one pass, so the members of a sample must be adjacent in the archive."""
        for key, members in islice(groupby(self._members(shard, skip), key=lambda member: member[0]), skip, None):
            yield self._sample(shard, key, {name: content for _, name, content in members})

    def read_whole(self, shard: int) -> Iterator[Sample]:
        """Reads via a temporary file, since members may be in any order and a compressed archive cannot seek."""
        samples: dict[tuple[str, int], dict[str, tuple[int, int]]] = {}
        repeats: Counter[str] = Counter()
        with tempfile.TemporaryFile() as spool:

            def stored(start: int, size: int) -> bytes:
                spool.seek(start)
                return spool.read(size)

            for key, name, content in self._members(shard):
                repeats[key] += name in samples.get((key, repeats[key]), ())  # a name that comes twice is a new sample
                spans = samples.setdefault((key, repeats[key]), {})
                if content is not None:
                    spans[name] = spool.tell(), spool.write(content)
            for (key, repeat), spans in samples.items():
                fields = {name: stored(*span) for name, span in spans.items()}
                yield self._sample(shard, f"{key} ({repeat + 1})" if repeat else key, fields)

    def remark_on(self, sample: Sample, account: Account) -> None:
        key = sample.name.split("/", 2)[2]
        pictures = [name for name in sample.fields if PICTURE.fullmatch(f"{key}.{name}") and "mask." not in name]
        if pictures[1:] and all("." in name for name in pictures):
            account.tally(
                "members whose names agree up to the first dot are views of one instance: {cases}. If each is a thing "
                "of its own, add #sample_key=last_dot to the data's name.",
                f"'{key}' is {listing((f'{key}.{name}' for name in pictures), 3)}",
            )
        note = "The names of folders within an archive are not labels. To use them, unpack it."
        if "/" in key.removeprefix("./") and note not in account.notes:
            account.notes.append(note)

    def _sample(self, shard: int, key: str, fields: dict[str, Any]) -> Sample:
        return Sample(f"{self.fingerprint[:6]}/shard {shard}/{key}", fields, self.spec)

    def _members(self, shard: int, skip: int = 0) -> Iterator[tuple[str, str, bytes | None]]:
        """The key, the rest of the name, and the content unless it is too large or in the first `skip` samples."""
        place = self.files[shard]
        previous = None
        try:
            with _open(place) as file, tarfile.open(fileobj=file, mode="r|*" if "://" in place else "r:*") as archive:
                while member := archive.next():
                    archive.members.clear()  # type: ignore[attr-defined]  # or it would remember every header
                    name = PurePosixPath(member.name).name
                    if not member.isfile() or name.startswith("."):
                        continue
                    is_whole = self.spec.sample_key and "." in name
                    stem = name.rpartition(".")[0].removesuffix(".mask") if is_whole else name.partition(".")[0]
                    key = member.name.removesuffix(name) + stem
                    skip -= key != previous
                    previous = key
                    content = archive.extractfile(member) if skip < 0 and member.size <= limits.DOCUMENT else None
                    yield key, name[len(stem) + 1 :], content.read() if content else None
        except (tarfile.TarError, EOFError, zlib.error) as error:
            raise MalformedSample(f"{place} breaks off: {first_line(error)}") from None
        except Exception as error:  # the clients of remote file systems share no base class
            if not (isinstance(error, OSError) or "://" in place):
                raise
            fix = "Check it, or download the shards first"
            raise UserError(f"Cannot read {place}: {first_line(error)}. {fix}.") from None


class BenchmarkArchives(Archives):
    """One split of a folder in CLIP_benchmark's layout. A `txt` member has one caption on each line."""

    def __init__(self, folder: Path, spec: DataSpec) -> None:
        splits = _benchmark_splits(folder)
        split = spec.split or ("train" if "train" in splits else splits[0])
        if split not in splits:
            raise UserError(f"{folder} has no split '{split}'. Use one of {listing(splits)}.")
        count = "".join(read_lines(folder / split / "nshards.txt"))
        shards = [folder / split / f"{index}.tar" for index in range(int(count) if count.isdecimal() else 0)]
        if not shards or not all(shard.is_file() for shard in shards):
            raise UserError(f"{folder / split} lacks shards that its nshards.txt counts. Fetch it again.")
        form = f"the split '{split}' of a CLIP_benchmark set that has {listing(splits)}"
        super().__init__(form, list(map(str, shards)), spec, split)
        self.class_names = {str(index): name for index, name in enumerate(read_lines(folder / "classnames.txt"))}

    def _sample(self, shard: int, key: str, fields: dict[str, Any]) -> Sample:
        if fields.get("txt"):
            fields["txt"] = [line for line in fields["txt"].decode(errors="replace").splitlines() if line.strip()]
        return super()._sample(shard, key, fields)


class ArrowSet(Shards):
    """Parquet shards, a saved data set or one on the hub, as a `datasets.IterableDataset`."""

    def __init__(self, form: str, files: list[str], spec: DataSpec, stream: Any, split: str | None = None) -> None:
        super().__init__(form, files, spec, split)
        self.stream = stream
        self.count = stream.num_shards

    def read(self, shard: int, skip: int = 0) -> Iterator[Sample]:
        folder = Path(self.files[0]).parent.resolve() if self.files and "://" not in self.files[0] else None
        rows = enumerate(with_class_names(self.stream.shard(self.count, shard)), start=1)
        try:
            for number, row in islice(rows, skip, None):
                yield Sample(f"{self.fingerprint[:6]}/shard {shard}/row {number}", row, self.spec, folder)
        except ValueError as error:
            raise MalformedSample(f"shard {shard} of {self.spec} breaks off: {first_line(error)}") from None
        except OSError as error:
            raise UserError(f"Cannot read {self.spec}: {first_line(error)}. Check it, then run again.") from None


def open_shards(data: str | DataSpec) -> list[Shards] | None:
    """The sources that `data` means, or None if it is a manifest, a folder of images or a table in memory."""
    spec = DataSpec.of(data)
    name = spec.place
    if spec.table is not None or name.startswith(("words:", "world:")):
        return None
    if name.startswith("pipe:"):
        raise UserError(f"{name}: commands are not run. Name the shards' address itself, or download them first.")
    if "::" in name:
        parts = [open_shards(replace(spec, place=part)) for part in name.split("::")]
        if None in parts:
            raise UserError(f"'::' joins shards, and part of {name} is not. List other data as [a.csv, b.csv].")
        return [source for part in parts for source in part or ()]
    ending = (name.partition("?")[0] if "://" in name else name).lower()
    if ending.endswith(ARCHIVE_ENDINGS):
        return [Archives("WebDataset shards", _expand(name), spec)]
    if (spec.path / "state.json").is_file() or (spec.path / "dataset_dict.json").is_file():
        return [_saved_set(spec)]
    if folder := benchmark_folder(spec):
        return [BenchmarkArchives(folder, spec)]
    if spec.path.is_dir():
        pattern = _shard_pattern(spec.path, spec)
        return open_shards(replace(spec, place=pattern)) if pattern else None
    if ending.endswith(".parquet") and not (spec.path.is_file() and _lists_pictures(spec.path, spec)):
        files = _expand(name)
        escaped = [file if "://" in file else glob.escape(file) for file in files]
        stream = _datasets(spec, "load_dataset", "parquet", data_files=escaped, split="train", streaming=True)
        return [ArrowSet("Parquet shards", files, spec, stream)]
    match = HUB_ID.fullmatch(name)
    if match and (match["marked"] or not (spec.path.parent.is_dir() or ending.endswith(FILE_ENDINGS))):
        return [_hub_set(spec, match["marked"] or match["bare"], match["config"])]
    return None


def streamed(names: Sequence[Any], stream: bool | str) -> list[Shards] | None:
    """The sources of data that is to be read a shard at a time: on request, or because it is large.

    Says how their first samples are read. Returns None for data that is read whole.
    """
    if stream is False:
        return None
    specs = list(map(DataSpec.of, names))
    opened = list(map(open_shards, specs))
    sources = [source for part in opened for source in part or ()]
    is_large = sum(math.inf if source.size is None else source.size for source in sources) > STREAM_ABOVE
    if not (stream is True or is_large):
        return None
    for spec, part in zip(specs, opened, strict=True):
        if not part:
            raise UserError(f"{spec} is not shards, so it cannot be streamed. Set stream=false.")
        if spec.split is not None and part[0].split is None:
            raise UserError(f"{spec}: a split cannot be picked out of a stream. Name its shards, or set stream=false.")
        _describe_stream(spec, part[0]).log()
    return sources


def with_test_split(spec: DataSpec) -> DataSpec:
    """For scoring: a CLIP_benchmark set means its test split, unless `@SPLIT` or a split's own folder names another."""
    if spec.table is not None or spec.split is not None:
        return spec
    if os.path.isfile(spec.path / "nshards.txt"):  # noqa: PTH113 - never raises
        return replace(spec, place=str(spec.path.resolve().parent), split=spec.path.resolve().name)
    return replace(spec, split="test") if _is_hub_benchmark(spec) or "test" in _benchmark_splits(spec.path) else spec


def benchmark_folder(spec: DataSpec) -> Path | None:
    """The folder of a CLIP_benchmark set, or None for other data. Of one on the hub, the named split is downloaded."""
    if not _is_hub_benchmark(spec):
        return spec.path if _benchmark_splits(spec.path) else None
    from huggingface_hub import snapshot_download

    try:
        patterns = ["*.txt", f"{spec.split or 'train'}/*"]
        return Path(snapshot_download(spec.place.removeprefix("hf:"), repo_type="dataset", allow_patterns=patterns))
    except Exception as error:  # the client's errors share no base class
        raise UserError(f"Cannot fetch {spec}: {first_line(error)}. Check the name and your connection.") from None


def _is_hub_benchmark(spec: DataSpec) -> bool:
    return spec.place.removeprefix("hf:").startswith("clip-benchmark/") and not spec.path.exists()


def _benchmark_splits(folder: Path) -> list[str]:
    is_folder = os.path.isdir(folder)  # noqa: PTH112 - never raises
    return sorted(file.parent.name for file in folder.glob("*/nshards.txt")) if is_folder else []


def _saved_set(spec: DataSpec) -> ArrowSet:
    saved = _datasets(spec, "load_from_disk", str(spec.path))
    form, split = "a saved data set", None
    if isinstance(saved, dict):
        split = spec.split or "train"
        if split not in saved:
            example = f"{spec.path}@{next(iter(saved))}"
            raise UserError(f"{spec.path} has the splits {', '.join(saved)}. Name one, as in {example}.")
        form, saved = f"the split '{split}' of {form} that has {', '.join(saved)}", saved[split]
    files = [file["filename"] for file in saved.cache_files]
    return ArrowSet(form, files, spec, saved.to_iterable_dataset(max(1, min(len(files), len(saved)))), split)


def _hub_set(spec: DataSpec, name: str, config: str | None) -> ArrowSet:
    split = spec.split or "train"
    builder = _datasets(spec, "load_dataset_builder", name, config)
    stream = _datasets(spec, "load_dataset", name, config, split=split, streaming=True)
    files = list(map(str, builder.config.data_files.get(split, ())))
    source = ArrowSet(f"the split '{split}' of a hub data set", files, spec, stream, split)
    if source.size is None and split in (builder.info.splits or ()):
        source.size = builder.info.splits[split].num_bytes or None
    return source


def _datasets(spec: DataSpec, function: str, *arguments: Any, **options: Any) -> Any:
    import datasets

    try:
        return getattr(datasets, function)(*arguments, **options)
    except Exception as error:  # the library, pyarrow and the hub's client share no base class
        cause = f"{spec} does not exist here or on the hub, or cannot be read: {first_line(error)}"
        raise UserError(f"{cause}. Check the name.") from None


def _shard_pattern(folder: Path, spec: DataSpec) -> str | None:
    """The pattern of a folder's shards, if they are its data: it has no manifest and no loose images."""
    ending = next((ending for ending in (*ARCHIVE_ENDINGS, ".parquet") if any(folder.glob(f"*{ending}"))), None)
    if ending is None:
        return None
    manifest = own_manifest(folder)
    is_listed = manifest is not None and (
        manifest.suffix != ".parquet" or (ending == ".parquet" and _lists_pictures(manifest, spec))
    )
    return None if is_listed or any(image_files(folder)) else f"{glob.escape(str(folder))}/*{ending}"


def _lists_pictures(path: Path, spec: DataSpec) -> bool:
    """Whether a Parquet file is a manifest, whose column of pictures is text, and not a shard."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        schema = pq.read_schema(path)
    except (pa.ArrowException, OSError):
        return True  # reading it says what is wrong
    pictures = map_columns(schema.names, spec, PREFERRED).names("image")
    return not any("binary" in str(one.type) or ("struct" in str(one.type) and one.name in pictures) for one in schema)


def _describe_stream(spec: DataSpec, source: Shards) -> Account:
    account = Account(str(spec), f"a stream of {source.form}, whose first samples have")
    advice = "If pictures and captions lie apart in an archive, pack it again with `tar --sort=name`."
    with suppress(MalformedSample):  # training warns of a shard that breaks off
        for sample in with_downloads(list(islice(source.read(0), FIRST_SAMPLES))):
            source.remark_on(sample, account)
            try:
                sample.pictures(account)
            except MalformedSample as fault:
                account.tally(f"samples are skipped: {{cases}}. {advice}", str(fault))
    account.require(spec.columns)
    if "negative_image" in account.used:
        account.warnings.append(f"{spec}: a stream makes no use of its negative_image column. Set stream=false.")
    return account


def _expand(pattern: str) -> list[str]:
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


def _open(place: str) -> IO[bytes]:
    if ADDRESS.fullmatch(place):
        return io.BufferedReader(RemoteFile(place), 2**18)
    if "://" not in place:
        return Path(place).open("rb")
    import fsspec

    system, path = fsspec.url_to_fs(place)
    return system.open(path, "rb")
