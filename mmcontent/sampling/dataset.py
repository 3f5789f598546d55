"""Examples, batches, and the interface that indexed and streamed data sets share."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from mmcontent.losses.relations import View


@dataclass
class Example:
    """One entry of a data set: an image, with the texts and the hard negatives that may join it in a batch.

    Attributes:
        image: The image.
        group: What a batch draws several images of: the instance, or a file for `objective.positives=image`.
        label: Its class. Instances of one class come into a batch together.
        is_variant: Whether it was generated.
        captions: Each caption of the image, with its instance's other prompts that have the same content.
        negative_images: The user's hard negatives.
        negative_texts: The same for texts.
    """

    image: View
    group: Hashable = None
    label: str | None = None
    is_variant: bool = False
    captions: list[tuple[View, Sequence[View]]] = field(default_factory=list)
    negative_images: list[View] = field(default_factory=list)
    negative_texts: list[View] = field(default_factory=list)

    def draw_text(self, rng: np.random.Generator) -> View:
        """Half the time the image's own caption, else another prompt for its instance."""
        text, prompts = self.captions[rng.integers(len(self.captions))]
        if prompts and rng.random() < 0.5:
            text = prompts[int(rng.integers(len(prompts)))]
        return text._replace(same=self.image.same, near_duplicates=self.image.near_duplicates)


@dataclass
class Batch:
    """One process's part of a step.

    Attributes:
        images: The images. The loader decodes them, or reads their cached activations.
        texts: The texts.
        patches: With patch dropout, the patches of each image that the trained layers see, `[images, kept]`.
        faults: For each image that the loader left out, why it could not be read.
    """

    images: list[View] = field(default_factory=list)
    texts: list[View] = field(default_factory=list)
    patches: np.ndarray | None = None
    faults: Sequence[str] = ()

    @classmethod
    def of(cls, draws: Iterable[tuple[Example, int]]) -> "Batch":
        """Each example's image, one of its texts, and one hard negative of each kind, chosen by the seed beside it."""
        batch = cls()
        for example, seed in draws:
            rng = np.random.default_rng(seed)
            batch.images.append(example.image._replace(seed=seed))
            if example.captions:
                batch.texts.append(example.draw_text(rng))
            for negatives, views in ((example.negative_images, batch.images), (example.negative_texts, batch.texts)):
                if negatives:
                    views.append(negatives[rng.integers(len(negatives))]._replace(seed=seed + 1))
        return batch


class TrainingData(Protocol):
    """A source of batches. The main process makes a small plan for each step, and a loader's worker carries it out."""

    name: str
    """For messages."""

    steps: int
    """The length of the run."""

    @property
    def examples(self) -> Sequence[Example]:
        """The examples of all instances. A stream's are not known beforehand, so it has none."""

    def plan(self, step: int) -> Any:
        """A small description of this process's part of a step. Steps are planned in order."""

    def batch(self, plan: Any) -> Batch:
        """The batch of a plan. It must neither change the data set nor wait for other processes."""

    def skip(self, fault: str) -> None:
        """Count an image that could not be read, or raise `UserError` if there are too many."""

    def state(self) -> Any:
        """This process's position in the data, as JSON. None if the step alone determines it."""

    def restore(self, states: Any) -> None:
        """Resume from the states of all processes."""
