"""What a tuning mode is, and the modes that only choose stages."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from torch import nn

from mmcontent.config.sections.tuning import Lora
from mmcontent.encoders.tower import Stage, Tower
from mmcontent.utils.errors import UserError

if TYPE_CHECKING:
    from mmcontent.encoders.encoder import Encoder


class TuningMode(ABC):
    """Says which weights of a tower train. The stages before the first of them are cached.

    Args:
        argument: What follows the mode's name and a colon, such as the 3 of `last:3`, or "".
        lora: The recipe's `lora` section.
        seed: For new weights. A run is loaded by making them again, and moving them towards the trained ones.

    Attributes:
        adds_adapters: Whether `prepare` adds modules that `merge` folds away.
    """

    adds_adapters = False

    def __init__(self, argument: str, lora: Lora, seed: int) -> None:
        self.argument = argument
        self.lora = lora
        self.seed = seed

    def prepare(self, encoder: "Encoder", towers: Sequence[Tower]) -> None:  # noqa: B027
        """Check the model, and add any modules to it. `towers` are those that have this mode."""

    @abstractmethod
    def parameters(self, tower: Tower) -> Iterable[nn.Parameter]:
        """The weights that train."""

    def cut(self, tower: Tower) -> int:
        """The index of the first stage that is run at every step."""
        trains = [any(weight.requires_grad for weight in stage.parameters()) for stage in tower.stages]
        return trains.index(True) if any(trains) else len(trains)

    def merge(self, encoder: "Encoder") -> None:  # noqa: B027
        """Fold what `prepare` added into the library's model. Replace its weights, since copies may share them."""


class Frozen(TuningMode):
    """Nothing trains, and whole embeddings are cached."""

    def parameters(self, tower: Tower) -> Iterable[nn.Parameter]:
        return []


class Head(TuningMode):
    """The pooling head or projection trains."""

    def parameters(self, tower: Tower) -> Iterable[nn.Parameter]:
        return tower.stages[-1].parameters()


class LastBlocks(TuningMode):
    """The last N blocks train, and all that follows them. A tower with fewer trains all its blocks."""

    def prepare(self, encoder: "Encoder", towers: Sequence[Tower]) -> None:
        if not self.argument.isdecimal() or int(self.argument) < 1:
            raise UserError(f"last:{self.argument} does not give a number of blocks. Use last:N, as in last:2.")
        most = max(len(tower.blocks) for tower in towers)
        if int(self.argument) > most:
            raise UserError(f"tune=last:{self.argument}, but the model has {most} blocks. Use last:{most} or full.")

    def parameters(self, tower: Tower) -> Iterable[nn.Parameter]:
        return _parameters([*tower.blocks[-int(self.argument) :], *tower.stages[-2:]])


class Full(TuningMode):
    """Everything trains."""

    def parameters(self, tower: Tower) -> Iterable[nn.Parameter]:
        return tower.parameters()


def _parameters(stages: Iterable[Stage]) -> list[nn.Parameter]:
    return [weight for stage in stages for weight in stage.parameters()]
