"""Hooks into the trainer's loop."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from mmcontent.encoders.model import Model

if TYPE_CHECKING:
    from mmcontent.training.loop import TrainingLoop


class Callback:
    """Override any of these methods. Each runs on every process.

    A callback may read `trainer.step` and `trainer.steps`, call `trainer.log` and `trainer.current_model`, and set
    `trainer.should_stop` to end training after the step in hand.
    """

    def on_train_start(self, trainer: "TrainingLoop") -> None:
        """Before the first step. On a resumed run, `trainer.step` is not 0."""

    def on_before_update(self, trainer: "TrainingLoop") -> None:
        """When `trainer.named_parameters()` hold the step's gradients, before they are clipped."""

    def on_step_end(self, trainer: "TrainingLoop") -> None:
        """After the optimizer's step. `trainer.step` counts it."""

    def on_log(self, trainer: "TrainingLoop", step: int, metrics: Mapping[str, float]) -> None:
        """With the metrics of `step`. They arrive one step late, so that a GPU never waits for them to be read."""

    def on_train_end(self, trainer: "TrainingLoop") -> None:
        """After the last step, and also when training fails or is stopped."""


class Validate(Callback):
    """Logs `score` of the model before training, every so many steps, and at the end."""

    def __init__(self, score: Callable[[Model], Mapping[str, float]], every: int | None = None) -> None:
        self.score = score
        self.every = every

    def on_train_start(self, trainer: "TrainingLoop") -> None:
        if trainer.step == 0:
            self._log(trainer, trainer.base)

    def on_step_end(self, trainer: "TrainingLoop") -> None:
        if trainer.is_due(self.every):
            self._log(trainer, trainer.current_model())

    def _log(self, trainer: "TrainingLoop", model: Model) -> None:
        if metrics := self.score(model):
            trainer.log(metrics)
