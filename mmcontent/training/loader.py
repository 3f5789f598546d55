"""The data loader: torch's `DataLoader` over a data set's plans, with a whole batch for each worker."""

import os
import pickle
import random
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, get_worker_info

from mmcontent.config.sections.training import Train
from mmcontent.encoders.cache import Activations
from mmcontent.losses.relations import View
from mmcontent.records.images import UnreadableImage, load_image
from mmcontent.sampling.dataset import Batch, TrainingData
from mmcontent.utils import distributed
from mmcontent.utils.devices import seeded
from mmcontent.utils.errors import UserError, first_line
from mmcontent.utils.threads import threaded
from mmcontent.variants.engines.crops import random_crop

MAX_WORKERS = 8
WORKER_ADVICE = "In a container, give it more shared memory (--shm-size). Or set train.workers=0."

Augmentation = Callable[[Image.Image], Image.Image]


class BatchReader(Dataset[Batch | bytes | UserError]):
    """Carries out a plan: draws the batch, and decodes its images or reads their cached activations.

    Args:
        data: Draws the batches.
        activations: Those of the image tower.
        settings: The recipe's `train` section.
        augment: A function in place of the random crop of `train.augment`.
    """

    def __init__(
        self, data: TrainingData, activations: Activations, settings: Train, augment: Augmentation | None
    ) -> None:
        self.data = data
        self.reader = activations.reader
        self.size = activations.tower.input_size[::-1]
        self.patches = activations.tower.patches
        self.settings = settings
        self.augment = augment

    def __getitem__(self, plan: Any) -> Batch | bytes | UserError:
        try:
            batch = self._read(plan)
        except UserError as error:  # raised in a worker, it would come back wrapped in a traceback
            return error
        return _for_transfer(batch) if get_worker_info() else batch

    def _read(self, plan: Any) -> Batch:
        batch = self.data.batch(plan)
        # A user's function draws from global generators, which threads would share.
        outcomes = list(map(self._load, batch.images) if self.augment else threaded(self._load, batch.images))
        images = [outcome for outcome in outcomes if isinstance(outcome, View)]
        faults = [outcome for outcome in outcomes if isinstance(outcome, str)]
        return Batch(images, batch.texts, self._kept_patches(images), faults)

    def _load(self, view: View) -> View | str:
        """The view with its pixels or activations as its item, or else why it cannot be read."""
        try:
            if self.settings.augment:  # two crops of one file are two views, so each gets its own key
                view = view._replace(item=self._augmented(view), key=view.seed)
            return view._replace(item=self.reader.load([view.item])[0])
        except UnreadableImage as fault:
            return str(fault)

    def _augmented(self, view: View) -> Tensor | Image.Image:
        if self.augment is None:
            crop = random_crop(view.item, self.size, np.random.default_rng([view.seed, 1]))
            return torch.from_numpy(np.array(crop)).permute(2, 0, 1)
        with _seeded_everywhere(view.seed):
            image = self.augment(load_image(view.item))
        if not isinstance(image, Image.Image):
            raise UserError(
                f"augment returned a {type(image).__name__}. Return a PIL image: the model resizes and normalises it."
            )
        return image

    def _kept_patches(self, images: list[View]) -> np.ndarray | None:
        """Patch dropout (FLIP; Li et al., 2023). Each view's seed decides, so the process count does not matter."""
        if not (self.settings.patch_dropout and self.patches and images):
            return None
        count = max(1, round(self.patches * (1 - self.settings.patch_dropout)))
        rows = [np.random.default_rng([view.seed, 2]).permutation(self.patches)[:count] for view in images]
        return np.sort(rows, axis=1)


class BatchLoader:
    """Gives the batches from `step` on, and prefetches the next ones while the current one trains.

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
            worker_init_fn=_obey_only_the_parent,
            generator=torch.Generator(),  # or it would draw from the global one
        )
        self._batches = _lazily(loader)
        self._thread = ThreadPoolExecutor(1) if not workers and reader.augment is None else None
        self._coming: Future[Any] | None = None

    def take(self) -> Batch:
        """The next batch. All processes must call it, and an error in one is raised in all."""
        taken: list[Batch] = []

        def take_mine() -> int:
            taken.append(self._next())
            return len(taken[0].images)

        if not sum(distributed.on_all(take_mine)):
            raise UserError(f"{self.data.name} has no usable sample. Look at a shard with `check`.")
        return taken[0]

    def state(self) -> Any:
        """The states from which `TrainingData.restore` resumes after the last batch that was taken."""
        states = distributed.on_all(lambda: self._states[0])
        return None if states[0] is None else states

    def close(self) -> None:
        if self._thread:
            self._thread.shutdown()
        self._batches.close()

    def _next(self) -> Batch:
        batch = self._coming.result() if self._coming else next(self._batches)
        if isinstance(batch, UserError):
            raise batch
        if isinstance(batch, bytes):
            batch = _with_values(pickle.loads(batch), torch.from_numpy)
        for fault in batch.faults:
            self.data.skip(fault)
        self._states.popleft()
        if self._thread:
            self._coming = self._thread.submit(next, self._batches, None)
        return batch

    def _plans(self, first: int) -> Iterator[Any]:
        for step in range(first, self.data.steps):
            plan = self.data.plan(step)
            self._states.append(self.data.state())
            yield plan


def worker_count(settings: Train, device: torch.device) -> int:
    """On a CPU the model can use every core, so by default there are workers only beside an accelerator."""
    if sys.platform != "linux":
        if settings.workers:
            raise UserError("train.workers needs Linux, where processes can be forked. Set it to 0.")
        return 0
    if settings.workers is not None:
        return settings.workers
    cores = len(os.sched_getaffinity(0)) // int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    return 0 if device.type == "cpu" else max(0, min(MAX_WORKERS, cores - 1))


def _for_transfer(batch: Batch) -> Batch | bytes:
    """A worker's batch with its tensors in shared memory, or as bytes for the pipe if /dev/shm has no room.

    The `DataLoader` would move them there itself, but on a thread whose errors are lost, and then wait for ever.
    Each block of shared memory takes a file descriptor, so tensors of one type become slices of one block.
    """
    tensors = [view.item.values for view in batch.images if view.item.values is not None]
    slices = {}
    try:
        for dtype in {tensor.dtype for tensor in tensors}:
            alike = [tensor for tensor in tensors if tensor.dtype == dtype]
            block = torch.cat([tensor.flatten() for tensor in alike]).share_memory_()
            slices[dtype] = iter(block.split([tensor.numel() for tensor in alike]))
    except RuntimeError:
        return pickle.dumps(_with_values(batch, Tensor.numpy))
    return _with_values(batch, lambda tensor: next(slices[tensor.dtype]).view(tensor.shape))


def _with_values(batch: Batch, convert: Callable[[Any], Any]) -> Batch:
    images = [
        view if view.item.values is None else view._replace(item=view.item._replace(values=convert(view.item.values)))
        for view in batch.images
    ]
    return replace(batch, images=images)


def _obey_only_the_parent(worker: int) -> None:
    """Let a worker end on its parent's SIGTERM, and on no other signal to stop.

    Terminals and schedulers signal every process of a job, and the last step before saving still needs its batch.
    """
    parent = os.getppid()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})

    def wait() -> None:
        while signal.sigwaitinfo({signal.SIGTERM}).si_pid != parent:
            pass
        os._exit(0)

    threading.Thread(target=wait, daemon=True).start()


@contextmanager
def _seeded_everywhere(seed: int) -> Iterator[None]:
    """Seed each global generator that a user's augmentation may draw from, and put their states back afterwards."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    random.seed(seed)
    np.random.seed(seed % 2**32)
    try:
        with seeded(seed):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _lazily(loader: DataLoader[Any]) -> Generator[Any, None, None]:
    """A generator, so that workers start with the first batch and end when it is closed."""
    try:
        batches = iter(loader)
    except OSError as error:  # their queues need a little of /dev/shm too
        raise UserError(f"The data loader cannot start its workers: {first_line(error)}. {WORKER_ADVICE}") from None
    yield from batches


def _unchanged(batch: Any) -> Any:
    return batch
