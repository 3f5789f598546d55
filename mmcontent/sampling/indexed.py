"""Training data whose records all fit in memory."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from mmcontent.config.defaults import DEFAULT_BATCH_SIZE, DataSize, total_steps
from mmcontent.config.sections.training import Train
from mmcontent.records.record import Record
from mmcontent.sampling.dataset import Batch, Embed
from mmcontent.sampling.sampler import InstanceSampler
from mmcontent.sampling.views import View
from mmcontent.utils import distributed
from mmcontent.utils.errors import UserError
from mmcontent.variants.captions.prompts import Prompt

SURELY_DRAWN = 4  # epochs, after which so few images and texts are left undrawn that finding them does not pay


class IndexedData:
    """`TrainingData` over a list of views.

    Args:
        name: For messages.
        views: What to draw from.
        settings: The recipe's `train` section.
        seed: Decides every batch.
        is_fresh: Whether images are augmented at every step, so that one may serve as several views.
    """

    def __init__(self, name: str, views: Sequence[View], settings: Train, seed: int, is_fresh: bool = False) -> None:
        self.name = name
        self.views = views
        self.is_fresh = is_fresh
        self.sampler = InstanceSampler(
            [view.group for view in views],
            settings.batch_size or DEFAULT_BATCH_SIZE,
            settings.views,
            classes=[view.label for view in views],
            is_variant=[view.is_variant for view in views],
            real_share=settings.real_share,
            repeat=is_fresh,
            seed=seed,
        )
        self.steps = total_steps(settings, self.sampler.steps_per_epoch)

    def find_lookalikes(self, embed: Embed) -> None:
        """Let instances with no class come in groups of neighbours. Call it before the first batch."""
        if indices := self.sampler.unlabelled:
            self.sampler.embeddings = embed([self.views[index].image for index in indices]).numpy()

    def drawn(self) -> tuple[list[Any], list[str]]:
        """The images and the texts that the steps will draw, on any process."""
        images = {id(view.image): view.image for view in self.views}
        images |= {id(image): image for view in self.views for image, _ in view.negative_images}
        texts = {words for view in self.views for words, _ in view.negative_texts}
        for caption in (caption for view in self.views for caption in view.captions):
            texts.update(text.words for text in (caption.own, *caption.prompts))
        steps = range(self.steps + 1)  # one more batch calibrates the logits
        if len(steps) < SURELY_DRAWN * self.sampler.steps_per_epoch * max(1, len(texts) / len(images)):
            images, texts = {}, set()
            for batch in map(self._whole_batch, steps):
                images |= {id(example.item): example.item for example in batch.images}
                texts.update(example.item for example in batch.texts)
        return list(images.values()), sorted(texts)

    def plan(self, step: int) -> int:
        return step

    def batch(self, plan: int) -> Batch:
        return Batch.of([(self.views[index], seed) for index, seed in distributed.shard(self.sampler.draw(plan))])

    def skip(self, fault: str) -> None:
        """Every image was readable when the run began, and leaving one out now would change its batches."""
        raise UserError(f"{fault}, though it could be read when the run began. Put it back, and run again to resume.")

    def state(self) -> None:
        return None

    def restore(self, states: None) -> None:
        pass

    def _whole_batch(self, step: int) -> Batch:
        return Batch.of([(self.views[index], seed) for index, seed in self.sampler.draw(step)])


def data_size(records: Sequence[Record], further_variants: int = 0) -> DataSize:
    """The size of these records, once `further_variants` have been made."""
    views = {(record.image, record.instance): record for record in records}
    photos = Counter(record.instance for record in views.values() if record.source is None)
    several = sum(count > 1 for count in photos.values()) / max(1, len(photos))
    return DataSize(len({record.instance for record in records}), len(views) + further_variants, several)


def with_unlisted_sources(records: Sequence[Record]) -> list[Record]:
    """With the pictures that listed variants were made from, so that a manifest of variants is enough to train on."""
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
