"""The callbacks of a run: validation, and the log with its trackers."""

import importlib.util
import json
import math
from collections.abc import Callable, Mapping
from typing import Any

from mmcontent.config.run import Run
from mmcontent.config.sections.training import Log
from mmcontent.encoders.model import Model
from mmcontent.training.loop import Callback, TrainingLoop
from mmcontent.utils import distributed
from mmcontent.utils.errors import UserError
from mmcontent.utils.files import atomic, write_errors


class Validate(Callback):
    """Logs `score` of the model before training, every so many steps, and at the end."""

    def __init__(self, score: Callable[[Model], Mapping[str, float]], every: int | None = None) -> None:
        self.score = score
        self.every = every

    def on_train_start(self, trainer: TrainingLoop) -> None:
        if trainer.step == 0:
            self._log(trainer, trainer.base)

    def on_step_end(self, trainer: TrainingLoop) -> None:
        if trainer.is_due(self.every):
            self._log(trainer, trainer.current_model())

    def _log(self, trainer: TrainingLoop, model: Model) -> None:
        if metrics := self.score(model):
            trainer.log(metrics)


def require_trackers(settings: Log) -> None:
    """Refuse a tracker that is not installed, before any work is done."""
    for name in settings.trackers:
        if importlib.util.find_spec(name) is None:
            raise UserError(f"log.trackers names {name}, which is not installed. Run: pip install {name}")


class MetricsLogger(Callback):
    """Writes each logged step to a run's `log.jsonl` and to its trackers, on the main process."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.trackers: list[Any] = []

    def on_train_start(self, trainer: TrainingLoop) -> None:
        """Start the trackers, and drop log entries after the resumed step, since those steps will be repeated."""
        if not distributed.is_main():
            return
        path = self.run.log_file
        lines = path.read_bytes().splitlines(keepends=True) if path.exists() and trainer.step else []
        with atomic(path) as draft:
            draft.write_bytes(b"".join(line for line in lines if _step_of(line) <= trainer.step))
        settings = trainer.settings.flat()
        plain = {key: value if isinstance(value, int | float) else str(value) for key, value in settings.items()}
        for name in trainer.settings.log.trackers:
            tracker = self._tracker(name, trainer.settings.log.project)
            tracker.start()
            self.trackers.append(tracker)
            tracker.store_init_configuration(plain)

    def on_log(self, trainer: TrainingLoop, step: int, metrics: Mapping[str, float]) -> None:
        if not distributed.is_main():
            return
        entry = {name: value if math.isfinite(value) else None for name, value in metrics.items()}
        with write_errors(self.run.log_file), self.run.log_file.open("a", encoding="utf-8") as file:
            file.write(json.dumps({"step": step, **entry}) + "\n")
        for tracker in self.trackers:
            tracker.log(dict(metrics), step=step)

    def on_train_end(self, trainer: TrainingLoop) -> None:
        while self.trackers:
            self.trackers.pop().finish()

    def _tracker(self, name: str, project: str) -> Any:
        from accelerate import tracking

        if name == "tensorboard":
            return tracking.TensorBoardTracker(project, self.run.folder)
        return {"wandb": tracking.WandBTracker, "trackio": tracking.TrackioTracker}[name](project)


def _step_of(line: bytes) -> float:
    try:
        return json.loads(line)["step"] if line.endswith(b"\n") else math.inf
    except (ValueError, KeyError, TypeError):  # cut short by a crash
        return math.inf
