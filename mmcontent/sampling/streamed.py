"""Training on streamed shards, in memory that does not grow with the data."""

import hashlib
import io
import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from mmcontent.config.schema import Recipe
from mmcontent.encoders.cache import Item
from mmcontent.encoders.model import Model
from mmcontent.records.images import UnreadableImage, load_image
from mmcontent.records.manifest import words_as_record
from mmcontent.records.samples import MalformedSample, Sample
from mmcontent.records.shards import Shards, open_shards
from mmcontent.sampling.sampler import Batch, draw_views
from mmcontent.sampling.views import InstanceGroup, View, build_groups, style_values
from mmcontent.utils import distributed
from mmcontent.utils.errors import UserError
from mmcontent.utils.hashing import digest, stable_hash
from mmcontent.utils.logging import info, warn
from mmcontent.utils.threads import threaded
from mmcontent.variants.captions.rules import mark_style
from mmcontent.variants.planning import generator_of, vocabulary_of
from mmcontent.variants.preparation import vary_shards

GRACE = 20  # unreadable samples that are borne before the budget applies
MAX_WARNINGS = 10

Drawn = list[tuple[View, int]]


class StreamedData:
    """The counterpart of `IndexedData`. It fills no cache, and makes variants only if the recipe asks for them."""

    def __init__(self, recipe: Recipe, sources: Sequence[Shards]) -> None:
        self.recipe, self.name = recipe, ", ".join(recipe.data)
        self.counts: dict[str, Any] = {}
        self.originals = self.sources = sources
        if recipe.train.steps is None:
            raise UserError(f"{self.name} is streamed, so its length is unknown. Set train.steps, or stream=false.")
        if recipe.cache is True:
            raise UserError(f"{self.name} is streamed, with no cache. Set cache=auto, or stream=false.")
        generator_of(recipe)
        self.steps = recipe.train.steps

    def fingerprint(self) -> str:
        return digest("streamed", [source.fingerprint for source in self.originals])

    def usual_alpha(self) -> float:
        return 0.5

    def make_views(self, folder: Path) -> None:
        settings, captions = self.recipe.variants, self.recipe.captions
        asks_for_variants = settings.per_image or (
            settings.per_image is None and ("diffusion" in settings.engine or settings.fraction < 1 or settings.shards)
        )
        if asks_for_variants or captions.model or captions.captioner:
            only_words = self.recipe.changed("variants", per_image=0)
            copies = vary_shards(self.originals, self.recipe if asks_for_variants else only_words, folder)
            self.sources = open_shards(copies) or ()
        info(f"Streaming {sum(source.count for source in self.sources)} shards.")

    def held_out(self, folder: Path) -> None:
        return None

    def images(self) -> list[Item]:
        return []

    def texts(self) -> list[str]:
        return []

    def sampler(self, base: Model) -> tuple["StreamSampler", int]:
        base.images.folder = base.texts.folder = None
        return StreamSampler(self.sources, self.recipe), self.steps


@dataclass
class Position:
    """Where one process is. The block that starts at `offset` in its `shard` is read again on resume."""

    round: int = 0
    shard: int = 0
    offset: int = 0
    used: int = 0  # samples of that block
    read: int = 0
    skipped: int = 0


class StreamSampler:
    """Each process reads its own shards, in blocks that it shuffles. The stream never ends, so none waits."""

    def __init__(self, sources: Sequence[Shards], recipe: Recipe) -> None:
        self.recipe, self.position = recipe, Position()
        self.shards = [(source, shard) for source in sources for shard in range(source.count)]
        vocabulary = vocabulary_of(recipe.variants)
        self.allowed = vocabulary.allowed(("colour", "texture"))
        self.values = style_values(vocabulary, recipe.style.properties)
        self.cues = vocabulary.cues if recipe.captions.split else {}
        self._stream = self._samples()

    def batch(self, step: int) -> Batch:
        views = self._draw(np.random.default_rng([self.recipe.seed, 2, step, distributed.rank()]))
        return Batch.of(views, self.recipe.train.augment, len(self.recipe.style.properties))

    def state(self) -> dict[str, int]:
        return asdict(self.position)

    def restore(self, states: Any) -> None:
        if len(states) != distributed.world_size():
            raise UserError(
                f"{self.recipe.output} streamed its data on {len(states)} processes, and this job has "
                f"{distributed.world_size()}. Resume with {len(states)}, or choose a new output."
            )
        self.position = Position(**states[distributed.rank()])
        self._stream = self._samples()

    def _draw(self, rng: np.random.Generator) -> Drawn:
        """This process's share of `batch_size` images, or all that it has if that is fewer."""
        wanted, samples = len(distributed.shard(range(self.recipe.train.batch_size or 192))), self._distinct_samples()
        views: Drawn = []
        # As many at once as are sure to be needed, so that they can be decoded side by side.
        while some := list(islice(samples, max(0, math.ceil((wanted - len(views)) / self.recipe.train.views)))):
            for drawn in threaded(self._views_or_fault, list(zip(some, rng.spawn(len(some)), strict=True))):
                self.position.read += 1
                if isinstance(drawn, UserError):
                    self._skip(drawn)
                else:
                    views += drawn
        return views[:wanted]

    def _distinct_samples(self) -> Iterator[Sample]:
        names, rounds_ended = set(), 0
        while rounds_ended < 2:
            if (sample := next(self._stream)) is None:
                rounds_ended += 1
            elif sample.name not in names:
                names.add(sample.name)
                yield sample

    def _views_or_fault(self, job: tuple[Sample, np.random.Generator]) -> Drawn | UserError:
        try:
            return self._views(*job)
        except (MalformedSample, UnreadableImage) as fault:
            return fault

    def _views(self, sample: Sample, rng: np.random.Generator) -> Drawn:
        pictures = {Path(f"{sample.name}/{index}"): picture for index, picture in enumerate(sample.pictures())}
        records = [words_as_record(row, path, sample.name) for path, one in pictures.items() for row in one.rows]
        records = [mark_style(record, self.cues) for record in records]
        positives, settings = self.recipe.objective.positives, self.recipe.variants
        units = build_groups(
            records, positives, (), lambda _: self.allowed, settings.prompts, settings.seed, self.values
        )
        drawn = draw_views(InstanceGroup(None, [view for unit in units for view in unit.views]), self.recipe.train, rng)
        near_duplicates = stable_hash(hashlib.sha256(next(iter(pictures.values())).image).hexdigest())
        for view, _ in drawn:
            if isinstance(view.image, Path):
                file = io.BytesIO(pictures[view.image].image)
                view.image, view.identity = (
                    load_image(file, name=sample.name),
                    view.identity._replace(near_duplicates=near_duplicates),
                )
        return drawn

    def _skip(self, fault: UserError) -> None:
        self.position.skipped += 1
        skipped, read, budget = self.position.skipped, self.position.read, self.recipe.max_unreadable
        if skipped > max(budget * read, GRACE * (budget > 0)):
            raise UserError(
                f"{skipped} of {read} samples are unreadable, more than the {budget:.0%} allowed: {fault}. "
                "Repair the shards, or raise max_unreadable."
            )
        if skipped <= MAX_WARNINGS:
            warn(f"Skipped, because {fault}.", every_rank=True)

    def _samples(self) -> Iterator[Sample | None]:
        """Samples without end, and None after each round over the shards."""
        at, seed, processes = self.position, self.recipe.seed, distributed.world_size()
        # With fewer shards than processes, all read every shard and each keeps its own samples.
        stride = processes if len(self.shards) < processes else 1
        while True:
            order = np.random.default_rng([seed, 3, at.round]).permutation(len(self.shards))
            for index in (order if stride > 1 else order[distributed.rank() :: processes])[at.shard :]:
                source, shard = self.shards[index]
                reader = islice(
                    self._until_broken(source.read(shard, at.offset)), distributed.rank() % stride, None, stride
                )
                while block := list(islice(reader, self.recipe.train.shuffle_block)):
                    rng = np.random.default_rng([seed, 4, at.round, index, at.offset])
                    for row in rng.permutation(len(block))[at.used :]:
                        at.used += 1
                        yield block[row]
                    at.offset, at.used = at.offset + stride * len(block), 0
                at.shard, at.offset = at.shard + 1, 0
            at.round, at.shard = at.round + 1, 0
            yield None

    def _until_broken(self, samples: Iterator[Sample]) -> Iterator[Sample]:
        try:
            yield from samples
        except MalformedSample as fault:
            if self.position.round == 0:
                warn(f"The rest of a shard is skipped, because {fault}.", every_rank=True)
