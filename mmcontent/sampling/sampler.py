"""The instance sampler. A batch depends on the seed and the step alone, not on processes or restarts."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from mmcontent.config.sections.training import Train
from mmcontent.encoders.cache import Item
from mmcontent.losses.relations import Identities
from mmcontent.records.images import load_image
from mmcontent.sampling.views import InstanceGroup, View
from mmcontent.utils import distributed
from mmcontent.utils.threads import threaded
from mmcontent.variants.engines.crops import random_crop


class Batch(NamedTuple):
    """One process's part of a step."""

    images: list[Item]
    image_identities: Identities
    texts: list[str]
    text_identities: Identities

    @classmethod
    def of(cls, views: Sequence[tuple[View, int]], augment: bool, styles: int) -> "Batch":
        """From views, each with the seed that picks its text and its crop."""
        rngs = [np.random.default_rng(seed) for _, seed in views]
        texts = [view.draw_text(rng) for (view, _), rng in zip(views, rngs, strict=True) if view.captions]
        images: list[Any] = [view.image for view, _ in views]
        if augment:
            images = list(threaded(lambda at: random_crop(load_image(images[at]), rngs[at]), range(len(images))))
        # Two crops of one file are two views.
        identities = [view.identity._replace(view=seed) if augment else view.identity for view, seed in views]
        return cls(
            images,
            Identities.of(identities, are_texts=False, styles=styles),
            [text for text, _ in texts],
            Identities.of([identity for _, identity in texts], are_texts=True, styles=styles),
        )


def draw_views(unit: InstanceGroup, settings: Train, rng: np.random.Generator) -> list[tuple[View, int]]:
    """`train.views` different views, or all if there are fewer. With fresh crops, one image may serve again.

    Of several views, one is always a real image. That is what galleries hold, and it pins the variants down.
    Each of the others is real with the chance `train.real_share`, since only real images show other sides.
    """
    order = rng.permutation(len(unit.views))
    if settings.views > 1:
        real, made = ([at for at in order if unit.views[at].is_variant == kind] for kind in (False, True))
        count = 1 + rng.binomial(settings.views - 1, settings.real_share)
        order = np.array(real[:count] + made + real[count:])
    chosen = np.resize(order, settings.views) if settings.augment else order[: settings.views]
    return [(unit.views[index], int(rng.integers(1, 2**60))) for index in chosen]


class InstanceSampler:
    """Goes through all units in rounds, in small groups of look-alikes so that negatives are hard.

    `embed` gives the base embeddings of images. It is called only to find look-alikes with no class.
    """

    def __init__(
        self, units: Sequence[InstanceGroup], settings: Train, seed: int, embed: Callable[[list[Item]], np.ndarray]
    ) -> None:
        self.units, self.settings, self.seed = units, settings, seed
        self.per_batch = min(len(units), (settings.batch_size or 192) // settings.views)
        self.group_size = min(max(2, self.per_batch // 4), 16)
        self.classes: dict[str | None, list[int]] = defaultdict(list)
        for index, unit in enumerate(units):
            self.classes[unit.label].append(index)
        self.unlabelled = np.array(self.classes.pop(None, []), dtype=int)
        self.embeddings = np.zeros((len(self.unlabelled), 1))
        if len(self.unlabelled) and self.per_batch < len(units):
            self.embeddings = embed([units[index].views[0].image for index in self.unlabelled])
        self._order = lru_cache(1)(self._shuffle)

    @property
    def steps_per_epoch(self) -> float:
        """An epoch draws as many images as there are."""
        drawn = np.mean([min(len(unit.views), self.settings.views) for unit in self.units]) * self.per_batch
        return float(sum(len(unit.views) for unit in self.units) / drawn)

    def batch(self, step: int) -> Batch:
        """This process's share of the batch."""
        views = self.views(step)
        return Batch.of(distributed.shard(views), self.settings.augment, len(views[0][0].identity.style))

    def state(self) -> None:
        return None

    def restore(self, states: None) -> None:
        pass

    def views(self, step: int) -> list[tuple[View, int]]:
        round_, position = divmod(step, -(-len(self.units) // self.per_batch))
        # The last batch of a round is filled up from the round's start.
        chosen = self._order(round_).take(np.arange(self.per_batch) + position * self.per_batch, mode="wrap")
        rng = np.random.default_rng([self.seed, 1, step])
        return [drawn for index in chosen for drawn in draw_views(self.units[index], self.settings, rng)]

    def _shuffle(self, round_: int) -> np.ndarray:
        rng = np.random.default_rng([self.seed, 0, round_])
        groups = self._neighbourhoods(rng.permutation(len(self.unlabelled)), rng)
        for members in self.classes.values():
            groups += np.array_split(rng.permutation(members), -(-len(members) // self.group_size))
        return np.concatenate([groups[index] for index in rng.permutation(len(groups))])

    def _neighbourhoods(self, rows: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        """Halve along the line between two members until the groups are small: near-linear, and new each round."""
        if len(rows) <= self.group_size:
            return [self.unlabelled[rows]]
        points = self.embeddings[rows]
        first = points[rng.integers(len(rows))]
        direction = first - points[np.argmin(points @ first)]
        halves = np.array_split(rows[np.argsort(points @ direction, kind="stable")], 2)
        return [group for half in halves for group in self._neighbourhoods(half, rng)]
