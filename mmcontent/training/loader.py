"""The feed: draws and decodes the next batch while the present one trains."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol

from mmcontent.encoders.cache import Activations, Loaded
from mmcontent.sampling.sampler import Batch
from mmcontent.utils import distributed
from mmcontent.utils.errors import UserError


class Sampler(Protocol):
    def batch(self, step: int) -> Batch:
        """This process's share. It runs on a thread, so it must not wait for other processes."""

    def state(self) -> Any:
        """Whatever, besides the step, decides this process's next batches, as JSON. None if nothing does."""

    def restore(self, states: Any) -> None:
        """Go on from the states of all processes."""


class LoadedBatch(NamedTuple):
    batch: Batch
    images: list[Loaded]
    counts: list[int]  # of images, on each process


class BatchLoader:
    def __init__(self, sampler: Sampler, images: Activations, step: int, name: str) -> None:
        self.sampler, self.images, self.step, self.name = sampler, images, step, name
        self._thread = ThreadPoolExecutor(1)
        self._order()

    def take(self) -> LoadedBatch:
        counts = distributed.all_gather_object(lambda: len(self._coming.result()[1]))
        if not sum(counts):
            raise UserError(f"{self.name} has no usable sample. Look at a shard with `check`.")
        batch, images = self._coming.result()
        self.step += 1
        self._order()
        return LoadedBatch(batch, images, counts)

    def state(self) -> Any:
        """What `Sampler.restore` needs, as it stood before the batch that has not been taken yet."""
        states = distributed.all_gather_object(lambda: self._state)
        return None if states[0] is None else states

    def close(self) -> None:
        self._thread.shutdown()

    def _order(self) -> None:
        self._state = self.sampler.state()
        self._coming = self._thread.submit(self._load, self.step)

    def _load(self, step: int) -> tuple[Batch, list[Loaded]]:
        batch = self.sampler.batch(step)
        return batch, self.images.load(batch.images)
