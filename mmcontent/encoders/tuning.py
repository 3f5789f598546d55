"""Tuning modes, which choose the weights of an encoder that train. `Encoder.tune` applies them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from mmcontent.config.sections.tuning import Lora
from mmcontent.encoders.names import split_name
from mmcontent.encoders.tower import Tower
from mmcontent.utils.devices import seeded
from mmcontent.utils.errors import UserError
from mmcontent.utils.registry import Registry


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

    def prepare(self, encoder: Any, towers: Sequence[Tower]) -> None:  # noqa: B027
        """Check the `Encoder`, and add any modules to it. `towers` are those that have this mode."""

    @abstractmethod
    def parameters(self, tower: Tower) -> Iterable[nn.Parameter]:
        """The weights that train."""

    def cut(self, tower: Tower) -> int:
        """The index of the first stage that is run at every step."""
        trains = [any(weight.requires_grad for weight in stage.parameters()) for stage in tower.stages]
        return trains.index(True) if any(trains) else len(trains)

    def merge(self, encoder: Any) -> None:  # noqa: B027
        """Fold what `prepare` added into the library's model. Replace its weights, since copies may share them."""


class Frozen(TuningMode):
    """Nothing trains."""

    def parameters(self, tower: Tower) -> Iterable[nn.Parameter]:
        return []

    def cut(self, tower: Tower) -> int:
        """Whole embeddings are cached, except where the head only projects: those rows are shared with `head`."""
        return -1 if tower.splits and tower.layout is None else len(tower.stages)


class Head(TuningMode):
    """The pooling head or projection trains."""

    def parameters(self, tower: Tower) -> Iterable[nn.Parameter]:
        return tower.stages[-1].parameters()


class LastBlocks(TuningMode):
    """The last N blocks train, and all that follows them. A tower with fewer trains all its blocks."""

    def prepare(self, encoder: Any, towers: Sequence[Tower]) -> None:
        if not self.argument.isdecimal() or int(self.argument) < 1:
            raise UserError(f"last:{self.argument} does not give a number of blocks. Use last:N, as in last:2.")
        most = max(len(tower.blocks) for tower in towers)
        if int(self.argument) > most:
            raise UserError(f"tune=last:{self.argument}, but the model has {most} blocks. Use last:{most} or full.")

    def parameters(self, tower: Tower) -> Iterable[nn.Parameter]:
        stages = [*tower.blocks[-int(self.argument) :], *tower.stages[-2:]]
        return [weight for stage in stages for weight in stage.parameters()]


class Full(TuningMode):
    """Everything trains."""

    def parameters(self, tower: Tower) -> Iterable[nn.Parameter]:
        return tower.parameters()


class ClapAdapter(nn.Module):
    """It starts as the identity. Interpolation scales `up` alone, which is the paper's α."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.down = nn.Linear(width, width)
        self.up = nn.Linear(width, width, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.up(self.down(nn.functional.silu(features)))


class Clap(TuningMode):
    """CLAP (Cai et al., ECCV 2024): both towers stay frozen, and share one residual adapter after their heads."""

    def prepare(self, encoder: Any, towers: Sequence[Tower]) -> None:
        if len(towers) < 2:
            raise UserError("clap trains one adapter for an image and a text tower. Set tune=clap and tune_text=null.")
        if encoder.text.adapter:
            raise UserError("The model is a tune=clap run, and has its adapter already. Start from its base model.")
        with torch.no_grad():
            width = encoder.encode_text("a").shape[1]
        with seeded(self.seed):
            encoder.set_clap_adapter(ClapAdapter(width).to(encoder.text.device))

    def parameters(self, tower: Tower) -> Iterable[nn.Parameter]:
        return tower.adapter.parameters() if tower.adapter else []

    def cut(self, tower: Tower) -> int:
        return -1  # as for `head`, so that the two modes share a cache


TUNING_MODES: Registry[TuningMode] = Registry(
    "tuning mode",
    TuningMode,
    {
        "frozen": "mmcontent.encoders.tuning:Frozen",
        "head": "mmcontent.encoders.tuning:Head",
        "last": "mmcontent.encoders.tuning:LastBlocks",
        "full": "mmcontent.encoders.tuning:Full",
        "lora": "mmcontent.encoders.lora:LowRankAdapters",
        "clap": "mmcontent.encoders.tuning:Clap",
    },
    extras={"lora": "lora"},
)


def require_modes(*names: str | None) -> None:
    """Refuse a mode that does not exist or is not installed. It needs no model."""
    for name in names:
        if name and name != "auto":
            split_name(TUNING_MODES, name)
