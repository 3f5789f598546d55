"""Training data that is streamed from shards, in memory that does not grow with the data."""

import hashlib
import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from mmcontent.config.sections.training import Train
from mmcontent.records.images import load_image
from mmcontent.records.lazy import Box, Crop, LazyImage
from mmcontent.records.record import Record, required_role
from mmcontent.records.rows import words_as_record
from mmcontent.records.samples import MalformedSample, Picture, Sample, with_downloads
from mmcontent.records.shards import Shards
from mmcontent.sampling.dataset import Batch, Example
from mmcontent.sampling.sampler import REAL_SHARE, draw_views
from mmcontent.sampling.views import ViewBuilder
from mmcontent.utils import distributed
from mmcontent.utils.errors import UserError
from mmcontent.utils.hashing import digest, stable_hash
from mmcontent.utils.logging import warn

GRACE = 20  # unreadable samples that are skipped before the budget applies
MAX_WARNINGS = 10


@dataclass
class Position:
    """One process's place in the stream. The block that starts at `offset` in its `shard` is read again on resume."""

    round: int = 0
    shard: int = 0
    offset: int = 0
    used: int = 0  # samples of that block
    read: int = 0
    skipped: int = 0


@dataclass
class StreamedImage(LazyImage):
    """An image's bytes, which a loader's worker decodes, and the box of its object if it has one."""

    content: bytes
    name: str
    box: Box | None = None

    @property
    def cache_key(self) -> str:
        return digest(hashlib.sha256(self.content).hexdigest(), self.box)

    def load(self) -> Image.Image:
        image = load_image(io.BytesIO(self.content), name=self.name)
        return Crop(Path(self.name), self.box).cut_from(image, image.size) if self.box else image

    def load_reduced(self, at_least: int) -> Image.Image:
        return self.load() if self.box else load_image(io.BytesIO(self.content), at_least, name=self.name)


class PlannedSample(NamedTuple):
    name: str
    pictures: list[Picture]
    rng: np.random.Generator


class StreamedData:
    """`TrainingData` over shards. Each process reads its own, in blocks that it shuffles.

    The stream never ends, so no process waits for another.

    Args:
        name: For messages.
        sources: The shards.
        builder: Turns a sample's records into examples.
        settings: The recipe's `train` section.
        seed: Decides every batch.
        max_unreadable: The share of samples that may be skipped.
        worded: Marks the style words in the captions of a sample's records.
    """

    examples: Sequence[Example] = ()

    def __init__(
        self,
        name: str,
        sources: Sequence[Shards],
        builder: ViewBuilder,
        settings: Train,
        seed: int,
        max_unreadable: float,
        worded: Callable[[list[Record]], list[Record]] = list,
    ) -> None:
        self.name = name
        self.shards = [(source, shard) for source in sources for shard in range(source.count)]
        self.builder = builder
        self.settings = settings
        self.steps = settings.steps or 0
        self.seed = seed
        self.max_unreadable = max_unreadable
        self.worded = worded
        self.position = Position()
        self._stream = self._samples()
        self._other_splits: set[str] = set()

    def plan(self, step: int) -> list[PlannedSample]:
        """Enough samples for this process's share of a batch, or all that it has if that is fewer."""
        rng = np.random.default_rng([self.seed, 2, step, distributed.rank()])
        planned = []
        missing = self._share
        for sample in self._distinct_samples() if missing else ():
            self.position.read += 1
            own_rng = rng.spawn(1)[0]
            try:
                pictures = self._training_pictures(sample)
            except MalformedSample as fault:
                self.skip(str(fault))
                continue
            if not pictures:
                continue
            planned.append(PlannedSample(sample.name, pictures, own_rng))
            missing -= self.settings.views if self.settings.augment else min(self.settings.views, len(pictures))
            if missing <= 0:
                break
        return planned

    def batch(self, plan: list[PlannedSample]) -> Batch:
        drawn = [draw for sample in plan for draw in self._draw(sample)]
        return Batch.of(drawn[: self._share])

    def skip(self, fault: str) -> None:
        self.position.skipped += 1
        skipped = self.position.skipped
        if skipped > max(self.max_unreadable * self.position.read, GRACE if self.max_unreadable else 0):
            raise UserError(
                f"{skipped} of {self.position.read} samples are unreadable, more than the {self.max_unreadable:.0%} "
                f"allowed: {fault}. Repair the shards, or raise max_unreadable."
            )
        if skipped <= MAX_WARNINGS:
            warn(f"Skipped, because {fault}.", every_rank=True)

    def state(self) -> dict[str, int]:
        return asdict(self.position)

    def restore(self, states: Any) -> None:
        if len(states) != distributed.world_size():
            raise UserError(
                f"The run streamed {self.name} on {len(states)} processes, and this job has "
                f"{distributed.world_size()}. Resume with {len(states)}, or choose a new output."
            )
        self.position = Position(**states[distributed.rank()])
        self._stream = self._samples()

    @property
    def _share(self) -> int:
        return len(distributed.shard(range(self.settings.batch_size)))

    def _training_pictures(self, sample: Sample) -> list[Picture]:
        pictures = []
        for picture in sample.pictures():
            split = picture.rows[0].get("split", "")
            if required_role(split, sample.name) == "train":
                pictures.append(picture)
            elif split not in self._other_splits:
                self._other_splits.add(split)
                warn(f"The split '{split}' is neither trained on nor scored, first at {sample.name}.", every_rank=True)
        return pictures

    def _draw(self, sample: PlannedSample) -> list[tuple[Example, int]]:
        pictures = {Path(f"{sample.name}/{index}"): picture for index, picture in enumerate(sample.pictures)}
        records = [words_as_record(row, path, sample.name) for path, one in pictures.items() for row in one.rows]
        builder = replace(
            self.builder, image=lambda one: StreamedImage(pictures[one.image].image, sample.name, one.box)
        )
        unknown = [record for record in records if record.unknown]
        negatives = [Example(builder.negative(builder.image(record), record.picture)) for record in unknown]
        records = [record for record in records if not record.unknown]
        draws = [(example, int(sample.rng.integers(1, 2**60))) for example in negatives[: self.settings.views]]
        if not records:
            return draws
        examples = builder.build(self.worded(records))
        firsts: dict[int, StreamedImage] = {}  # of each instance: its real picture, which comes before its variants
        for example in examples:
            first = firsts.setdefault(example.image.instance, example.image.item)
            example.image = example.image._replace(near_duplicates=stable_hash(first.cache_key))
        is_variant = [example.is_variant for example in examples]
        chosen = draw_views(is_variant, self.settings.views, REAL_SHARE, self.settings.augment, sample.rng)
        return [(examples[index], seed) for index, seed in chosen] + draws

    def _distinct_samples(self) -> Iterator[Sample]:
        names = set()
        rounds_ended = 0
        while rounds_ended < 2:
            if (sample := next(self._stream)) is None:
                rounds_ended += 1
            elif sample.name not in names:
                names.add(sample.name)
                yield sample

    def _samples(self) -> Iterator[Sample | None]:
        """Samples without end, and None after each round over the shards."""
        at = self.position
        rank = distributed.rank()
        processes = distributed.world_size()
        # With fewer shards than processes, all read every shard and each keeps its own samples.
        stride = processes if len(self.shards) < processes else 1
        while True:
            order = np.random.default_rng([self.seed, 3, at.round]).permutation(len(self.shards))
            mine = order if stride > 1 else order[rank::processes]
            for index in mine[at.shard :]:
                source, shard = self.shards[index]
                reader = islice(self._until_broken(source.read(shard, at.offset)), rank % stride, None, stride)
                while block := with_downloads(list(islice(reader, self.settings.shuffle_block))):
                    rng = np.random.default_rng([self.seed, 4, at.round, index, at.offset])
                    for row in rng.permutation(len(block))[at.used :]:
                        at.used += 1
                        yield block[row]
                    at.offset += stride * len(block)
                    at.used = 0
                at.shard += 1
                at.offset = 0
            at.round += 1
            at.shard = 0
            yield None

    def _until_broken(self, samples: Iterator[Sample]) -> Iterator[Sample]:
        try:
            yield from samples
        except MalformedSample as fault:
            if self.position.round == 0:
                self.skip(f"{fault}, which loses the rest of that shard")
