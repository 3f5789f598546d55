"""Training data whose records all fit in memory."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from mmcontent.config.defaults import total_steps
from mmcontent.config.sections.training import Train
from mmcontent.losses.relations import View
from mmcontent.records.record import Record
from mmcontent.sampling.dataset import Batch, Example
from mmcontent.sampling.sampler import InstanceSampler
from mmcontent.utils import distributed
from mmcontent.utils.errors import UserError
from mmcontent.variants.captions.prompts import Prompt

SURELY_DRAWN = 4  # epochs, after which nearly every image and text has been drawn, so all are cached
NEGATIVE_SHARE = 0.25  # of a batch's images; this many pictures that show no instance come on top


class IndexedData:
    """`TrainingData` over a list of examples.

    Args:
        name: For messages.
        examples: What to draw from.
        settings: The recipe's `train` section.
        seed: Decides every batch.
        negatives: Images that show no instance.
    """

    def __init__(
        self, name: str, examples: Sequence[Example], settings: Train, seed: int, negatives: Sequence[View] = ()
    ) -> None:
        self.name = name
        self.examples = examples
        self.negatives = negatives
        self.sampler = InstanceSampler(
            [example.group for example in examples],
            settings.batch_size,
            settings.views,
            classes=[example.label for example in examples],
            is_variant=[example.is_variant for example in examples],
            repeat=settings.augment,
            seed=seed,
        )
        self.steps = total_steps(settings, self.sampler.steps_per_epoch)

    def find_lookalikes(self, embed: Callable[[list[Any]], Tensor]) -> None:
        """Let instances with no class come in groups of neighbours under `embed`. Call it before the first batch."""
        if indices := self.sampler.unlabelled:
            self.sampler.embeddings = embed([self.examples[index].image.item for index in indices]).numpy()

    def drawn(self) -> tuple[list[Any], list[str]]:
        """The images and the texts that the steps will draw, on any process."""
        views = [view for example in self.examples for view in (example.image, *example.negative_images)]
        images = {view.key: view.item for view in (*views, *self.negatives)}
        texts = {view.item for example in self.examples for view in example.negative_texts}
        for caption, prompts in (pair for example in self.examples for pair in example.captions):
            texts.update(view.item for view in (caption, *prompts))
        steps = range(self.steps + 1)  # one more batch calibrates the logits
        negatives = len(self.negatives) / (NEGATIVE_SHARE * len(self.examples))  # epochs that draw each about once
        if len(steps) < SURELY_DRAWN * self.sampler.steps_per_epoch * max(1, len(texts) / len(images), negatives):
            images, texts = {}, set()
            for batch in (Batch.of(self._draw(step)) for step in steps):
                images |= {view.key: view.item for view in batch.images}
                texts.update(view.item for view in batch.texts)
        return list(images.values()), sorted(texts)

    def plan(self, step: int) -> int:
        return step

    def batch(self, plan: int) -> Batch:
        return Batch.of(distributed.shard(self._draw(plan)))

    def skip(self, fault: str) -> None:
        """Every image was readable when the run began, and leaving one out now would change its batches."""
        raise UserError(f"{fault}, though it could be read when the run began. Put it back, and run again to resume.")

    def state(self) -> None:
        return None

    def restore(self, states: None) -> None:
        pass

    def _draw(self, step: int) -> list[tuple[Example, int]]:
        """The examples of a step on all processes, each with its seed."""
        draws = [(self.examples[index], seed) for index, seed in self.sampler.draw(step)]
        rng = np.random.default_rng([self.sampler.seed, 5, step])
        count = min(len(self.negatives), math.ceil(NEGATIVE_SHARE * len(draws)))
        for index in rng.choice(len(self.negatives), count, replace=False):
            draws.append((Example(self.negatives[index]), int(rng.integers(1, 2**60))))
        return draws


def with_unlisted_sources(records: Sequence[Record]) -> list[Record]:
    """Add the source pictures of listed variants, so that a manifest of variants is enough to train on."""
    listed = {record.image for record in records}
    sources = {}
    for record in records:
        if record.source and record.original not in listed and record.source.is_file():
            prompt = Prompt.of(record)
            caption = prompt.subject if prompt else None
            source = replace(
                record, image=record.source, caption=caption, style={}, source=None, engine=None, seed=None, mode=None
            )
            sources[record.source, record.instance, caption] = source
    return [*sources.values(), *records]
