"""Data that comes in shards: telling it from other data, and deciding whether to stream it."""

import glob
import math
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from mmcontent.config.sections.data import Columns, Reading
from mmcontent.records.account import Account
from mmcontent.records.columns import map_columns
from mmcontent.records.folders import image_files
from mmcontent.records.formats.archives import (
    ENDINGS,
    Archives,
    BenchmarkArchives,
    Shards,
    benchmark_splits,
    expand,
    note_grouping,
)
from mmcontent.records.formats.arrow_sets import ArrowSet
from mmcontent.records.manifest import TABLE_SUFFIXES
from mmcontent.records.samples import PREFERRED, MalformedSample, with_downloads
from mmcontent.records.spec import DataSpec, own_manifest
from mmcontent.utils.errors import UserError, first_line

HUB_ID = re.compile(r"(?:hf:(?P<marked>[^:@]+)|(?P<bare>\w[\w.-]*/[\w.-]+))(?::(?P<config>[^@]+))?")
FILE_ENDINGS = (*TABLE_SUFFIXES, ".jpg", ".png", ".yaml")
STREAM_ABOVE = 2**31  # bytes
FIRST_SAMPLES = 32  # from which a stream is described
UNSORTED = "If pictures and captions lie apart in an archive, pack it again with `tar --sort=name`."


def streamed(
    names: Sequence[Any], stream: bool | str, columns: Columns | None = None, reading: Reading | None = None
) -> list[Shards] | None:
    """The sources of data that is to be read a shard at a time: on request, or because it is large.

    Says how their first samples are read. Returns None for data that is read whole.
    """
    if stream is False:
        return None
    specs = [DataSpec.of(name, None, columns, reading) for name in names]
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
    if ending.endswith(ENDINGS):
        return [Archives(expand(name), spec)]
    if (spec.path / "state.json").is_file() or (spec.path / "dataset_dict.json").is_file():
        return [ArrowSet.of_saved(spec)]
    if folder := benchmark_folder(spec):
        return [BenchmarkArchives(folder, spec)]
    if spec.path.is_dir():
        pattern = shard_pattern(spec.path, spec)
        return open_shards(replace(spec, place=pattern)) if pattern else None
    if ending.endswith(".parquet"):
        is_manifest = spec.path.is_file() and _lists_pictures(spec.path, spec)
        return None if is_manifest else [ArrowSet.of_parquet(spec, expand(name))]
    match = HUB_ID.fullmatch(name)
    if match and (match["marked"] or not (spec.path.parent.is_dir() or ending.endswith(FILE_ENDINGS))):
        return [ArrowSet.of_hub(spec, match["marked"] or match["bare"], match["config"])]
    return None


def shard_pattern(folder: Path, spec: DataSpec) -> str | None:
    """The pattern of a folder's shards, if they are its data: it has no manifest and no loose images."""
    ending = next((ending for ending in (*ENDINGS, ".parquet") if any(folder.glob(f"*{ending}"))), None)
    if ending is None:
        return None
    manifest = own_manifest(folder)
    is_listed = manifest is not None and (
        manifest.suffix != ".parquet" or (ending == ".parquet" and _lists_pictures(manifest, spec))
    )
    return None if is_listed or any(image_files(folder)) else f"{glob.escape(str(folder))}/*{ending}"


def with_test_split(spec: DataSpec) -> DataSpec:
    """For scoring: a CLIP_benchmark set means its test split, unless `@SPLIT` or a split's own folder names another."""
    if spec.table is not None or spec.split is not None:
        return spec
    if os.path.isfile(spec.path / "nshards.txt"):  # noqa: PTH113 - never raises
        return replace(spec, place=str(spec.path.resolve().parent), split=spec.path.resolve().name)
    return replace(spec, split="test") if _is_hub_benchmark(spec) or "test" in benchmark_splits(spec.path) else spec


def benchmark_folder(spec: DataSpec) -> Path | None:
    """The folder of a CLIP_benchmark set, or None for other data. Of one on the hub, the named split is downloaded."""
    if not _is_hub_benchmark(spec):
        return spec.path if benchmark_splits(spec.path) else None
    from huggingface_hub import snapshot_download

    try:
        patterns = ["*.txt", f"{spec.split or 'train'}/*"]
        return Path(snapshot_download(spec.place.removeprefix("hf:"), repo_type="dataset", allow_patterns=patterns))
    except Exception as error:  # the client's errors share no base class
        raise UserError(f"Cannot fetch {spec}: {first_line(error)}. Check the name and your connection.") from None


def _is_hub_benchmark(spec: DataSpec) -> bool:
    return spec.place.removeprefix("hf:").startswith("clip-benchmark/") and not spec.path.exists()


def _lists_pictures(path: Path, spec: DataSpec) -> bool:
    """Whether a Parquet file is a manifest, whose column of pictures is text, and not a shard."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        schema = pq.read_schema(path)
    except (pa.ArrowException, OSError):
        return True  # reading it says what is wrong
    column = map_columns(schema.names, spec, PREFERRED).first("image")
    has_bytes = any("binary" in str(field.type) for field in schema)
    return not has_bytes and (column is None or "struct" not in str(schema.field(column).type))


def _describe_stream(spec: DataSpec, source: Shards) -> Account:
    account = Account(str(spec), f"a stream of {source.form}, whose first samples have")
    with suppress(MalformedSample):  # training warns of a shard that breaks off
        for sample in with_downloads(list(islice(source.read(0), FIRST_SAMPLES))):
            try:
                sample.pictures(account)
            except MalformedSample as fault:
                advice = f" {UNSORTED}" if isinstance(source, Archives) else ""
                account.tally(f"samples are skipped: {{cases}}.{advice}", str(fault))
            if isinstance(source, Archives):
                note_grouping(sample, account)
    spec.require_columns(account.used, account.unused)
    if "negative_image" in account.used:
        account.warnings.append(f"{spec}: a stream makes no use of its negative_image column. Set stream=false.")
    return account
