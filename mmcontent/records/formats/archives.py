"""WebDataset shards. `datasets` would take its columns from the first samples, but ours may differ in each."""

import tarfile
import tempfile
import zlib
from collections.abc import Iterator
from itertools import groupby, islice
from pathlib import Path, PurePosixPath
from typing import IO

from mmcontent.records.account import Account, listing
from mmcontent.records.cells import SUFFIXES
from mmcontent.records.formats.shard_files import measure
from mmcontent.records.samples import MalformedSample, Sample
from mmcontent.records.spec import DataSpec
from mmcontent.utils import limits
from mmcontent.utils.errors import UserError, first_line

ENDINGS = (".tar", ".tar.gz", ".tgz")

Member = tuple[str, str, bytes | None]  # the sample's key, the rest of the name, and the content unless it is too large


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
        samples: list[tuple[str, dict[str, tuple[int, int] | None]]] = []
        latest: dict[str, dict[str, tuple[int, int] | None]] = {}
        with tempfile.TemporaryFile() as spool:
            for key, name, content in self._members(shard):
                if key not in latest or name in latest[key]:  # a name that comes twice starts another sample
                    latest[key] = {}
                    samples.append((key, latest[key]))
                latest[key][name] = None if content is None else (spool.tell(), spool.write(content))
            counts: dict[str, int] = {}
            for key, spans in samples:
                counts[key] = counts.get(key, 0) + 1
                fields = {name: span and _read_span(spool, *span) for name, span in spans.items()}
                yield self._sample(shard, key if counts[key] == 1 else f"{key} ({counts[key]})", fields)

    def _sample(self, shard: int, key: str, fields: dict[str, bytes | None]) -> Sample:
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
            if isinstance(error, UserError) or not (isinstance(error, OSError) or "://" in place):
                raise
            cause = (
                "it does not exist, or its server is down" if type(error) is FileNotFoundError else first_line(error)
            )
            raise UserError(f"Cannot read {place}: {cause}. Check it, then run again.") from None

    def _key(self, path: str) -> str:
        folder, slash, name = path.rpartition("/")
        if self.spec.reading.sample_key == "first_dot" or "." not in name:
            return folder + slash + name.partition(".")[0]
        return folder + slash + name.rpartition(".")[0].removesuffix(".mask")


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


def _read_span(file: IO[bytes], start: int, size: int) -> bytes:
    file.seek(start)
    return file.read(size)


def _open(place: str) -> IO[bytes]:
    if "://" not in place:
        return Path(place).open("rb")
    import fsspec

    try:
        system, path = fsspec.url_to_fs(place)
    except (ImportError, ValueError) as error:
        raise UserError(f"Cannot read {place}: {first_line(error)}. Or download the shards first.") from None
    # With no block size a download is one request, which a server that knows no ranges can answer too.
    return system.open(path, "rb", **({"block_size": 0} if place.startswith("http") else {}))
