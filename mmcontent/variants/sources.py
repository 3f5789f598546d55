"""The source images of a data set, with what the engines and the gate need to know of them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property, lru_cache

from mmcontent.records.record import Record
from mmcontent.records.scan import DatasetScan
from mmcontent.utils.hashing import file_digest
from mmcontent.utils.progress import distributed_map
from mmcontent.variants.edits import Choice, Trait
from mmcontent.variants.lookalikes import Look, LookAlikes, turned_lookalikes
from mmcontent.variants.masks.automatic import find_masks
from mmcontent.variants.masks.boxes import isolate
from mmcontent.variants.masks.cutouts import Source, load_source
from mmcontent.variants.settings import VariantSettings

ALL_TRAITS: tuple[Trait, ...] = ("colour", "texture", "orientation")


def source_rows(records: Sequence[Record]) -> list[list[Record]]:
    """The rows of each source, one for each caption. A source is a real image, or a box in one, of a known instance."""
    rows = defaultdict(list)
    for record in records:
        if record.source is None and not record.unknown:
            rows[record.image, record.box, record.instance].append(record)
    return list(rows.values())


class Sources:
    """The source images, indexed as `source_rows` is.

    `records`, `digests` and `looks` may take a pass over the images, so they are computed on first use. All processes
    must reach that first use together.

    Args:
        scan: The data.
        settings: The vocabulary, and how masks are found.
        to_cut_out: The sources that get a mask from their box or from models, if they have no other.

    Attributes:
        rows: For each source, its records as they were given: one for each caption.
    """

    def __init__(self, scan: DatasetScan, settings: VariantSettings, to_cut_out: Sequence[int] = ()) -> None:
        self.settings = settings
        self.vocabulary = settings.vocabulary
        self.rows = source_rows(scan.records)
        self._file_digests = {path: seen.digest for path, seen in scan.seen.items()}
        if to_cut_out:
            self._add_masks(to_cut_out)

    @cached_property
    def records(self) -> list[Record]:
        """For each source, the record that engines paint from. It has the mask, and a boxed object's own picture."""
        records = [next((row for row in rows if row.mask), rows[0]) for rows in self.rows]
        boxed = defaultdict(list)
        for record in records:
            if record.box:
                boxed[record.image].append(record)

        def isolated(record: Record) -> Record:
            others = [one.box for one in boxed[record.image] if one.box and one.instance != record.instance]
            return isolate(record, others, self._digest(record)) if record.box or others else record

        return distributed_map("Cropping boxes", isolated, records) if boxed else records

    @cached_property
    def digests(self) -> list[str]:
        """For each source, a hash of its pixels and its mask."""
        return list(map(self._digest, self.records))

    @cached_property
    def load(self) -> Callable[[int, int], Source]:
        """From an index and a longest side to the picture with its mask. Do not change what it returns."""
        return lru_cache(32)(lambda index, longest: load_source(self.records[index], longest))

    @cached_property
    def looks(self) -> list[Look]:
        return distributed_map("Finding the objects", _look, self.records)

    @cached_property
    def lookalikes(self) -> LookAlikes:
        return LookAlikes(self.records, self.looks)

    @cached_property
    def protected(self) -> Mapping[str, Collection[Trait]]:
        """For each instance, the traits that no edit may remove."""
        traits = self.lookalikes.protected()
        if any(
            "orientation" in choice.removes for choices in self.vocabulary.properties.values() for choice in choices
        ):
            instances = [record.instance for record in self.records]
            for instance in turned_lookalikes([look.polar for look in self.looks], instances):
                traits[instance].add("orientation")
        return traits

    def row(self, index: int, position: int) -> Record:
        """The record whose caption variant number `position` starts from."""
        return self.rows[index][position % len(self.rows[index])]

    def allowed(self, instance: str) -> dict[str, list[Choice]]:
        """The choices that leave this instance recognisable."""
        return self.vocabulary.allowed(self.protected.get(instance, ALL_TRAITS))

    def _digest(self, record: Record) -> str:
        files = filter(None, (record.image, record.mask))
        return "".join(self._file_digests.get(path) or file_digest(path) for path in files)

    def _add_masks(self, indices: Sequence[int]) -> None:
        masked = find_masks(self.records, [look.is_cut_out for look in self.looks], indices, self.settings)
        looks = distributed_map("Finding the objects", _look, masked.values())
        for (index, record), look in zip(masked.items(), looks, strict=True):
            if look.is_cut_out:
                self.records[index] = record
                self.looks[index] = look


def _look(record: Record) -> Look:
    return Look.of(load_source(record, 256))
