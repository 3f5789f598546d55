"""The source images of a data set, with what the engines and the gate need to know of them."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from mmcontent.config.sections.variants import Masks
from mmcontent.records.record import Record
from mmcontent.records.scan import DatasetScan
from mmcontent.utils.hashing import file_digest, stable_hash
from mmcontent.utils.logging import info
from mmcontent.utils.progress import distributed_map
from mmcontent.variants.edits import Choice, Trait, Vocabulary
from mmcontent.variants.lookalikes import Look, LookAlikes
from mmcontent.variants.masks.cutouts import Source, load_source

CLUTTER_POOL = 48  # cut-outs that may appear behind the objects


def source_rows(records: Sequence[Record]) -> list[list[Record]]:
    """For each source image of each instance, its rows: one for each caption."""
    rows: dict[tuple[Path, str], list[Record]] = defaultdict(list)
    for record in records:
        if record.source is None:
            rows[record.image, record.instance].append(record)
    return list(rows.values())


class Sources:
    """Indexed as `source_rows` is. Those to be `varied` get a mask from a model if they have no other.

    Looks take a pass over the images, so they wait until they are asked for. All processes must ask together.
    """

    def __init__(self, scan: DatasetScan, vocabulary: Vocabulary, masks: Masks, varied: Collection[int]) -> None:
        self.rows, self.vocabulary = source_rows(scan.records), vocabulary
        self.records = [next((row for row in rows if row.mask), rows[0]) for rows in self.rows]
        whole = [index for index in varied if not (self.looks[index].is_cut_out or self.records[index].mask)]
        if masks.auto:
            self._segment(whole, masks)
        self.digests = [
            "".join(scan.seen[path].digest if path in scan.seen else file_digest(path) for path in files if path)
            for files in ((record.image, record.mask) for record in self.records)
        ]
        self.load = lru_cache(32)(self._load)
        self.cutout = lru_cache(2 * CLUTTER_POOL)(lambda index: self._load(index, 256).cutout())

    @cached_property
    def looks(self) -> list[Look]:
        return distributed_map("Finding the objects", _look, self.records)

    @cached_property
    def lookalikes(self) -> LookAlikes:
        return LookAlikes(self.records, self.looks)

    @cached_property
    def protected(self) -> Mapping[str, Collection[Trait]]:
        return self.lookalikes.protected()

    @cached_property
    def _pool(self) -> np.ndarray:
        """Picking by digest keeps the pool, and so the cached variants, stable as a data set grows."""
        cut_out = [index for index, look in enumerate(self.looks) if look.is_cut_out]
        return np.array(sorted(cut_out, key=self.digests.__getitem__)[:CLUTTER_POOL], dtype=int)

    def allowed(self, instance: str) -> dict[str, list[Choice]]:
        """The choices that leave this instance recognisable."""
        return self.vocabulary.allowed(self.protected.get(instance, ("colour", "texture")))

    def unlike(self, index: int) -> list[int]:
        """Cut-outs that could not be mistaken for this one."""
        return self._pool[~self.lookalikes.resembling(index, self._pool)].tolist()

    def clutter(self, index: int, seed: int) -> list[int]:
        return sorted(self.unlike(index), key=lambda other: stable_hash(seed, self.digests[other]))[:4]

    def _load(self, index: int, longest: int) -> Source:
        return load_source(self.records[index], longest)

    def _segment(self, indices: Sequence[int], settings: Masks) -> None:
        if not indices:
            return
        from mmcontent.variants.masks.segmentation import Segmenter

        info(f"{len(indices)} images have no mask or plain backdrop, so a model looks for their objects.")
        segmenter = Segmenter(settings)

        def segment(index: int) -> tuple[Record, Look]:
            record = segmenter.masked(self.records[index])
            look = _look(record)
            return record if look.is_cut_out else replace(record, mask=None), look

        for index, found in zip(
            indices, distributed_map("Making masks", segment, indices, one_by_one=True), strict=True
        ):
            self.records[index], self.looks[index] = found


def _look(record: Record) -> Look:
    return Look.of(load_source(record, 256))
