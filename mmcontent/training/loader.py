"""The data loader: torch's `DataLoader` over a data set's plans, a whole batch to each worker."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, get_worker_info

from mmcontent.config.sections.training import Train
from mmcontent.encoders.cache import Activations, Loaded
from mmcontent.losses.relations import Identities
from mmcontent.records.images import UnreadableImage, load_image
from mmcontent.records.lazy import LazyImage
from mmcontent.sampling.dataset import Example, TrainingData
from mmcontent.training.runtime import seeded_everywhere
from mmcontent.training.signals import leave_signals_to_the_parent
from mmcontent.utils import distributed
from mmcontent.utils.errors import UserError
from mmcontent.utils.threads import threaded
from mmcontent.variants.augmentation import augmented_view

MAX_WORKERS = 8

Augmentation = Callable[[Image.Image], Image.Image]


@dataclass
class LoadedBatch:
    """One process's part of a step, after all the work that needs no accelerator."""

    images: list[Loaded]
    image_identities: Identities
    texts: list[str]
    text_identities: Identities
    patches: Tensor | None = None  # which patch tokens of each image train, [images, kept]
    faults: tuple[str, ...] = ()  # why images are missing
    stacked: Tensor | None = None  # the images' values, on their way from a worker

    def packed(self) -> "LoadedBatch":
        """With one tensor for all images, since each tensor that leaves a worker needs its own shared memory."""
        values = [one.values for one in self.images if one.values is not None]
        if len(values) < len(self.images) or len({(one.shape, one.dtype) for one in values}) != 1:
            return self
        return replace(self, images=[one._replace(values=None) for one in self.images], stacked=torch.stack(values))

    def unpacked(self) -> "LoadedBatch":
        if self.stacked is None:
            return self
        images = [one._replace(values=values) for one, values in zip(self.images, self.stacked, strict=True)]
        return replace(self, images=images, stacked=None)


class BatchReader(Dataset[LoadedBatch | UserError]):
    """Carries out a plan: draws the batch, and decodes its images or reads their cached activations."""

    def __init__(
        self, data: TrainingData, activations: Activations, settings: Train, styles: int, augment: Augmentation | None
    ) -> None:
        self.data = data
        self.reader = activations.reader
        self.size = activations.tower.input_size[::-1]
        self.patches = activations.tower.patches
        self.settings = settings
        self.styles = styles
        self.augment = augment
        self.is_fresh = settings.augment or augment is not None

    def __getitem__(self, plan: Any) -> LoadedBatch | UserError:
        try:
            batch = self._read(plan)
        except UserError as error:  # raised in a worker, it would come back wrapped in a traceback
            return error
        return batch.packed() if get_worker_info() else batch

    def _read(self, plan: Any) -> LoadedBatch:
        batch = self.data.batch(plan)
        # A user's function draws from global generators, which threads would share.
        outcomes = list(map(self._load, batch.images) if self.augment else threaded(self._load, batch.images))
        readable = [one for one, outcome in zip(batch.images, outcomes, strict=True) if isinstance(outcome, Loaded)]
        # Two crops of one file are two views.
        identities = [one.identity._replace(view=one.seed) if self.is_fresh else one.identity for one in readable]
        return LoadedBatch(
            [outcome for outcome in outcomes if isinstance(outcome, Loaded)],
            Identities.of(identities, are_texts=False, styles=self.styles),
            [text.item for text in batch.texts],
            Identities.of([text.identity for text in batch.texts], are_texts=True, styles=self.styles),
            self._kept_patches(readable),
            tuple(outcome for outcome in outcomes if isinstance(outcome, str)),
        )

    def _load(self, example: Example) -> Loaded | str:
        try:
            return self.reader.load([self._augmented(example) if self.is_fresh else example.item])[0]
        except UnreadableImage as fault:
            return str(fault)

    def _augmented(self, example: Example) -> Any:
        image = example.item
        if self.settings.augment:
            image = augmented_view(image, self.size, np.random.default_rng([example.seed, 1]))
        if self.augment is None:
            return torch.from_numpy(np.array(image)).permute(2, 0, 1)
        with seeded_everywhere(example.seed):
            image = self.augment(image.load() if isinstance(image, LazyImage) else load_image(image))
        if not isinstance(image, Image.Image):
            raise UserError(
                f"augment returned a {type(image).__name__}. Return a PIL image: the model resizes and normalises it."
            )
        return image

    def _kept_patches(self, images: list[Example]) -> Tensor | None:
        """By each view's own seed, so that neither micro-batches nor processes change them (FLIP; Li et al., 2023)."""
        if not (self.settings.patch_dropout and self.patches and images):
            return None
        count = max(1, round(self.patches * (1 - self.settings.patch_dropout)))
        rows = [np.random.default_rng([one.seed, 2]).permutation(self.patches)[:count] for one in images]
        return torch.from_numpy(np.sort(rows, axis=1))


class BatchLoader:
    """Hands out the batches from `step` on, loading the next ones while the present one trains.

    Args:
        reader: Carries out the data set's plans.
        step: The first step.
        workers: Worker processes. With none, one thread of this process reads ahead.
    """

    def __init__(self, reader: BatchReader, step: int, workers: int) -> None:
        self.data = reader.data
        self._states = deque([self.data.state()])  # before each batch that is planned but not taken, and after the last
        loader = DataLoader(
            reader,
            batch_size=None,
            sampler=self._plans(step),
            num_workers=workers,
            collate_fn=_unchanged,
            multiprocessing_context="fork" if workers else None,
            worker_init_fn=leave_signals_to_the_parent,
            generator=torch.Generator(),  # or it would draw from the global one
        )
        self._batches = _lazily(loader)
        self._thread = ThreadPoolExecutor(1) if not workers and reader.augment is None else None
        self._coming: Future[Any] | None = None

    def take(self) -> LoadedBatch:
        """The next batch. All processes must call it, and a fault in one is raised in all."""
        batches: list[LoadedBatch] = []
        counts = distributed.all_gather_object(partial(self._take_into, batches))
        if not sum(counts):
            raise UserError(f"{self.data.name} has no usable sample. Look at a shard with `check`.")
        return batches[0]

    def state(self) -> Any:
        """What `TrainingData.restore` needs to go on after the last batch that was taken."""
        states = distributed.all_gather_object(lambda: self._states[0])
        return None if states[0] is None else states

    def close(self) -> None:
        if self._thread:
            self._thread.shutdown()
        self._batches.close()

    def _take_into(self, batches: list[LoadedBatch]) -> int:
        batch = self._coming.result() if self._coming else next(self._batches)
        if isinstance(batch, UserError):
            raise batch
        for fault in batch.faults:
            self.data.skip(fault)
        self._states.popleft()
        if self._thread:
            self._coming = self._thread.submit(next, self._batches, None)
        batches.append(batch.unpacked())
        return len(batch.images)

    def _plans(self, first: int) -> Iterator[Any]:
        for step in range(first, self.data.steps):
            plan = self.data.plan(step)
            self._states.append(self.data.state())
            yield plan


def worker_count(settings: Train, device: torch.device) -> int:
    """On a CPU the model has use for every core, so by default there are workers only beside an accelerator."""
    if sys.platform != "linux":
        if settings.workers:
            raise UserError("train.workers needs Linux, where processes can be forked. Set it to 0.")
        return 0
    if settings.workers is not None:
        return settings.workers
    cores = len(os.sched_getaffinity(0)) // int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    return 0 if device.type == "cpu" else max(0, min(MAX_WORKERS, cores - 1))


def _lazily(loader: DataLoader[Any]) -> Any:
    """A generator, so that workers start with the first batch and end when it is closed."""
    yield from loader


def _unchanged(batch: Any) -> Any:
    return batch
