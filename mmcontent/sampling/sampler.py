"""The instance sampler. A batch depends on the seed and the step alone, not on processes or restarts."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor
from torch.utils.data import Sampler

from mmcontent.losses.gather import group_rank, group_size
from mmcontent.utils.errors import UserError

MAX_LOOKALIKES = 16  # instances that come into a batch together
REAL_SHARE = 0.7  # the chance that a view after the first is a real image

Draw = tuple[int, int]  # an image's index, and the seed for its crop, its text and its patches


class InstanceSampler(Sampler[list[int]]):
    """Draws batches of several images each of several instances: P × K sampling (Hermans et al., 2017).

    It goes through all instances in rounds, in small groups of look-alikes, so that negatives are hard. Give it to a
    `DataLoader` as `batch_sampler`. Under `torch.distributed`, each process gets its share of every batch.

    Args:
        instances: The instance of each image in the data set.
        batch_size: Images in a batch, over all processes. It is smaller if the data cannot fill it.
        views: Images of each instance in a batch.
        classes: The class of each image, or None where it has none. Instances of one class are look-alikes.
        embeddings: For instances with no class, neighbours in these are look-alikes. It has one row for each index
            in `unlabelled`: the first image of each such instance.
        is_variant: Whether each image is a variant. One of an instance's views is always real.
        real_share: The chance that a further view is real, while the instance has real ones left.
        repeat: Whether an image may be drawn twice, as suits images that are augmented afresh.
        seed: Decides every batch.
    """

    def __init__(
        self,
        instances: Sequence[Hashable] | Tensor,
        batch_size: int,
        views: int = 2,
        *,
        classes: Sequence[Hashable] | None = None,
        embeddings: ArrayLike | None = None,
        is_variant: Sequence[bool] | None = None,
        real_share: float = REAL_SHARE,
        repeat: bool = False,
        seed: int = 0,
    ) -> None:
        members: dict[Hashable, list[int]] = defaultdict(list)
        for index, instance in enumerate(instances.tolist() if isinstance(instances, Tensor) else instances):
            members[instance].append(index)
        if not members or not 0 < views <= batch_size:
            raise UserError(f"No batch of {batch_size} holds {views} views of one of {len(members)} instances.")
        self.groups = list(members.values())
        self.views = views
        self.is_variant = [False] * len(instances) if is_variant is None else is_variant
        self.real_share = real_share
        self.repeat = repeat
        self.seed = seed
        self.epoch = 0
        self.instances_per_batch = min(len(self.groups), batch_size // views)
        self.embeddings = embeddings
        self._by_class: dict[Hashable, list[int]] = defaultdict(list)
        for position, group in enumerate(self.groups):
            self._by_class[None if classes is None else classes[group[0]]].append(position)
        self._without_class = np.array(self._by_class.pop(None, []), dtype=int)
        self._lookalikes = min(max(2, self.instances_per_batch // 4), MAX_LOOKALIKES)
        self._round: tuple[int, np.ndarray] | None = None

    @property
    def unlabelled(self) -> list[int]:
        """The images whose `embeddings` would find look-alikes. There are none if each batch holds every instance."""
        if self.instances_per_batch == len(self.groups):
            return []
        return [self.groups[position][0] for position in self._without_class]

    @property
    def steps_per_epoch(self) -> float:
        """An epoch draws as many images as there are."""
        drawn = np.mean([min(len(group), self.views) for group in self.groups]) * self.instances_per_batch
        return float(sum(map(len, self.groups)) / drawn)

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch that the next iteration gives. Otherwise each gives the one after the last."""
        self.epoch = epoch

    def __len__(self) -> int:
        return math.ceil(self.steps_per_epoch)

    def __iter__(self) -> Iterator[list[int]]:
        first = self.epoch * len(self)
        self.epoch += 1
        for step in range(first, first + len(self)):
            indices = [index for index, _ in self.draw(step)]
            rank, processes = group_rank(), group_size()
            yield indices[len(indices) * rank // processes : len(indices) * (rank + 1) // processes]

    def draw(self, step: int) -> list[Draw]:
        """The whole batch of one step."""
        size = self.instances_per_batch
        round_, position = divmod(step, math.ceil(len(self.groups) / size))
        # The last batch of a round is filled up from the round's start.
        chosen = self._order(round_).take(np.arange(size) + position * size, mode="wrap")
        rng = np.random.default_rng([self.seed, 1, step])
        batch = []
        for group in (self.groups[position] for position in chosen):
            is_variant = [self.is_variant[index] for index in group]
            draws = draw_views(is_variant, self.views, self.real_share, self.repeat, rng)
            batch += [(group[member], seed) for member, seed in draws]
        return batch

    def _order(self, round_: int) -> np.ndarray:
        if self._round is None or self._round[0] != round_:
            rng = np.random.default_rng([self.seed, 0, round_])
            points = np.zeros((len(self._without_class), 1))
            if self.embeddings is not None and self.unlabelled:
                points = np.asarray(self.embeddings)
            parts = self._neighbourhoods(points, rng.permutation(len(points)), rng)
            for members in self._by_class.values():
                parts += np.array_split(rng.permutation(members), math.ceil(len(members) / self._lookalikes))
            self._round = round_, np.concatenate([parts[index] for index in rng.permutation(len(parts))])
        return self._round[1]

    def _neighbourhoods(self, points: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        """Halve along the line between two members until the parts are small: near-linear, and new each round."""
        if len(rows) <= self._lookalikes:
            return [self._without_class[rows]]
        mine = points[rows]
        first = mine[rng.integers(len(rows))]
        direction = first - mine[np.argmin(mine @ first)]
        halves = np.array_split(rows[np.argsort(mine @ direction, kind="stable")], 2)
        return [part for half in halves for part in self._neighbourhoods(points, half, rng)]


def draw_views(
    is_variant: Sequence[bool], views: int, real_share: float, repeat: bool, rng: np.random.Generator
) -> list[Draw]:
    """`views` of one instance's images, or all of them if it has fewer and may not `repeat` any.

    Of several views, one is always a real image. Galleries hold real images, so variants must match those.
    Each of the others is real with the chance `real_share`, since only real images show other sides.
    """
    order = rng.permutation(len(is_variant))
    if views > 1:
        real = [index for index in order if not is_variant[index]]
        variants = [index for index in order if is_variant[index]]
        count = 1 + rng.binomial(views - 1, real_share)
        order = np.array(real[:count] + variants + real[count:])
    chosen = np.resize(order, views) if repeat else order[:views]
    return [(int(index), int(rng.integers(1, 2**60))) for index in chosen]
