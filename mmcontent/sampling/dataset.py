"""What the trainer needs of its data, whether that is indexed or streamed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from mmcontent.losses.relations import Identity
from mmcontent.sampling.views import View


class Example(NamedTuple):
    """An image or a text in a batch."""

    item: Any
    identity: Identity
    seed: int = 0  # for an image's crop and patches


@dataclass
class Batch:
    """One process's part of a step. Nothing in it is decoded yet."""

    images: list[Example] = field(default_factory=list)
    texts: list[Example] = field(default_factory=list)

    @classmethod
    def of(cls, views: Sequence[tuple[View, int]]) -> "Batch":
        """Each view's image, one of its texts, and one of each kind of hard negative, chosen by its seed."""
        batch = cls()
        for view, seed in views:
            rng = np.random.default_rng(seed)
            batch.images.append(Example(view.image, view.identity, seed))
            if view.captions:
                text = view.draw_text(rng)
                batch.texts.append(Example(text.words, text.identity(view.identity)))
            for negatives, examples in ((view.negative_images, batch.images), (view.negative_texts, batch.texts)):
                if negatives:
                    item, identity = negatives[rng.integers(len(negatives))]
                    examples.append(Example(item, identity, seed + 1))
        return batch


class TrainingData(Protocol):
    """A source of batches. The main process makes a small plan for each step, and a loader's worker carries it out."""

    name: str
    """For messages."""

    steps: int
    """The length of the run."""

    @property
    def views(self) -> Sequence[View]:
        """Every view, if they are known beforehand. A stream's are not."""

    def plan(self, step: int) -> Any:
        """What decides this process's part of a step. Steps are planned in order."""

    def batch(self, plan: Any) -> Batch:
        """The batch of a plan. It must neither change the data set nor wait for other processes."""

    def skip(self, fault: str) -> None:
        """Take note of an image that could not be read, or raise `UserError` if that is too much."""

    def state(self) -> Any:
        """Whatever, besides the step, decides this process's next plans, as JSON. None if nothing does."""

    def restore(self, states: Any) -> None:
        """Go on from the states of all processes."""


Embed = Callable[[list[Any]], Any]  # from images to the base model's embeddings
