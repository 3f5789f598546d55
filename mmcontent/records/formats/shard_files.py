"""What readers of shards share: their protocol, and finding and fingerprinting their files."""

import glob
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Protocol

from braceexpand import braceexpand

from mmcontent.records.samples import Sample
from mmcontent.records.spec import DataSpec
from mmcontent.utils.errors import UserError
from mmcontent.utils.hashing import digest, partial_hash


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


def expand(pattern: str) -> list[str]:
    """The files or addresses that a name with ranges and wildcards means."""
    if Path(pattern).is_file():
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
    options = {**spec.shared_columns, **spec.columns}
    options |= spec.reading.model_dump(include={"encoding", "sample_key"}, exclude_defaults=True)
    if options:
        marks.append(options)
    stats = [Path(place).stat() for place in places if "://" not in place]
    size = sum(stat.st_size for stat in stats) if len(stats) == len(places) else None
    return Measures(size, digest(marks), digest(marks, [stat.st_mtime_ns for stat in stats]))
