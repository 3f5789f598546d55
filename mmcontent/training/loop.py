"""The loop around the training step: callbacks, checkpoints, and stopping on request."""

import math
import signal
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager

from torch import Tensor, nn

from mmcontent.config.run import Run
from mmcontent.config.schema import TrainingSettings
from mmcontent.encoders.model import Model
from mmcontent.losses.terms import OwnLoss
from mmcontent.sampling.dataset import TrainingData
from mmcontent.training import checkpoints, parallel
from mmcontent.training.calibration import calibrated_logits
from mmcontent.training.loader import Augmentation, BatchLoader, BatchReader, worker_count
from mmcontent.training.monitor import Monitor, StepMetrics
from mmcontent.training.preparation import build_loss
from mmcontent.training.step import TrainingStep
from mmcontent.training.whitening import fit_whitening
from mmcontent.utils import distributed
from mmcontent.utils.errors import Stopped
from mmcontent.utils.logging import info
from mmcontent.utils.progress import bar

SAVE_SECONDS = 15 * 60  # the longest time between checkpoints


class Callback:
    """Hooks into the training loop. Override any of these methods. Each runs on every process.

    A callback may read `trainer.step` and `trainer.steps`, call `trainer.log` and `trainer.current_model`, and set
    `trainer.should_stop` to end training after the current step.
    """

    def on_train_start(self, trainer: "TrainingLoop") -> None:
        """Before the first step. On a resumed run, `trainer.step` is not 0."""

    def on_before_update(self, trainer: "TrainingLoop") -> None:
        """When `trainer.named_parameters()` hold the step's gradients, before they are clipped."""

    def on_step_end(self, trainer: "TrainingLoop") -> None:
        """After the optimizer's step. `trainer.step` counts it."""

    def on_log(self, trainer: "TrainingLoop", step: int, metrics: Mapping[str, float]) -> None:
        """With the metrics of `step`. Those of training arrive one step late, so that a GPU never waits for them."""

    def on_train_end(self, trainer: "TrainingLoop") -> None:
        """After the last step, and also when training fails or is stopped."""


class TrainingLoop:
    """Trains a copy of `base`.

    Args:
        base: The model, cut for tuning.
        data: The source of batches.
        settings: The trainer's part of the recipe, with every default filled in.
        loss: A module in place of the loss that `settings.objective` describes.
        augment: A function in place of the random crop of `train.augment`.
        callbacks: Hooks into the loop.
        run: Where the checkpoints go, and from where training resumes.
    """

    def __init__(
        self,
        base: Model,
        data: TrainingData,
        settings: TrainingSettings,
        *,
        loss: OwnLoss | None = None,
        augment: Augmentation | None = None,
        callbacks: Iterable[Callback] = (),
        run: Run | None = None,
    ) -> None:
        self.base = base
        self.data = data
        self.settings = settings
        self.run = run
        self.callbacks = list(callbacks)
        self.step = 0
        self.steps = data.steps
        self.should_stop = False
        self.loss = build_loss(base, data, settings.objective, settings.style, loss)
        self.reader = BatchReader(data, base.images, settings.train, augment)
        self.training_step = TrainingStep(base, self.loss, data.steps, settings)
        self.encoder = self.training_step.encoder
        self.monitor = Monitor(self._report, self.training_step.scaler.is_enabled())
        self._last_loss = math.nan

    def fit(self) -> dict[str, Tensor]:
        """Take the remaining steps. Returns the trained weights, before interpolation, under the model's names."""
        device = self.training_step.device
        info(f"{self.steps} steps on {device.type} in {self.training_step.precision}, {parallel.describe()}.")
        self._resume()
        workers = worker_count(self.settings.train, device)
        with ExitStack() as stack:
            loader = stack.enter_context(closing(BatchLoader(self.reader, self.step, workers)))
            for callback in self.callbacks:
                stack.callback(callback.on_train_end, self)
                callback.on_train_start(self)
            self._take_steps(loader)
            states = loader.state()
        weights = self.weights()
        if self.base.has_text and not self.loss.model_logits():
            self.data.restore(states)
            next_batch = self.data.batch(self.data.plan(self.steps))
            weights |= calibrated_logits(self.base, self.base.tuned(weights, 1), next_batch)
        return weights | fit_whitening(self.base, weights, self.data.examples, self.settings.whitening)

    def take_step(self, loader: BatchLoader) -> StepMetrics:
        """Train on the loader's next batch."""
        metrics = self.training_step(loader.take(), self.step, self._before_update)
        self.step += 1
        return metrics

    def named_parameters(self) -> dict[str, nn.Parameter]:
        """What trains: the encoder's weights under the model's names, and the loss's under `objective.`."""
        return self.encoder.trained_parameters() | dict(self.loss.named_parameters("objective"))

    def weights(self) -> dict[str, Tensor]:
        """The weights that differ from the base model's so far, on the CPU. All processes must call it."""
        weights = {name: parallel.whole(value) for name, value in self.encoder.trained_parameters().items()}
        learned = self.loss.model_logits()
        for name, original in self.base.encoder.logit_parameters().items():
            if name in learned:
                weights[name] = parallel.whole(learned[name]).reshape(original.shape)
        return weights

    @property
    def alpha(self) -> float:
        """The degree of interpolation. It is 0.5 until `auto` has chosen one."""
        alpha = self.settings.train.interpolate
        return alpha if isinstance(alpha, float) else 0.5

    def current_model(self) -> Model:
        """The model so far, interpolated as the final one will be. All processes must call it."""
        return self.base.tuned(self.weights(), self.alpha)

    def log(self, metrics: Mapping[str, float]) -> None:
        """Send metrics of the current step to the callbacks, and so to the run's log."""
        self.monitor.catch_up()
        for callback in self.callbacks:
            callback.on_log(self, self.step, metrics)
        self.monitor.restart_clock()

    def is_due(self, every: int | None) -> bool:
        """Whether the step just taken is a multiple of `every`, or the last."""
        return self.step == self.steps or (every is not None and self.step % every == 0)

    def _take_steps(self, loader: BatchLoader) -> None:
        saved_at = time.monotonic()
        with _stop_requests() as signals, bar("Training", self.steps, self.step) as advance:
            self.monitor.restart_clock()
            while self.step < self.steps and not self.should_stop:
                metrics = self.take_step(loader)
                self.monitor.add(self.step, metrics)
                advance(note="" if math.isnan(self._last_loss) else f"loss {self._last_loss:.3f}")
                for callback in self.callbacks:
                    callback.on_step_end(self)
                flags = [time.monotonic() > saved_at + SAVE_SECONDS, bool(signals), self.should_stop]
                is_overdue, is_signalled, self.should_stop = map(any, zip(*distributed.on_all(flags.copy), strict=True))
                if is_overdue or is_signalled or self.should_stop or self.is_due(self.settings.train.save_every):
                    self._save(loader)
                    saved_at = time.monotonic()
                if is_signalled and self.step < self.steps:
                    saved = f"Stopped and saved at step {self.step}. The same command resumes."
                    message = saved if self.run else f"Stopped at step {self.step}."
                    raise Stopped(message, signals[0] if signals else signal.SIGTERM)

    def _before_update(self) -> None:
        for callback in self.callbacks:
            callback.on_before_update(self)

    def _report(self, step: int, metrics: dict[str, float]) -> None:
        self._last_loss = metrics["loss"]
        for callback in self.callbacks:
            callback.on_log(self, step, metrics)

    def _save(self, loader: BatchLoader) -> None:
        self.monitor.catch_up()
        if self.run:
            state = {
                "step": self.step,
                "skips": self.monitor.skips,
                "scaler": self.training_step.scaler.state_dict(),
                "sampler": loader.state(),
            }
            tensors = checkpoints.capture(self._saved_tensors(), self.training_step.optimizers)
            checkpoints.save_checkpoint(self.run, checkpoints.Checkpoint(tensors, state))
        self.monitor.restart_clock()

    def _resume(self) -> None:
        if not (checkpoint := self.run and checkpoints.latest_checkpoint(self.run)):
            return
        self.data.restore(checkpoint.state["sampler"])
        checkpoints.restore(checkpoint.tensors, self._saved_tensors(), self.training_step.optimizers)
        self.step = checkpoint.state["step"]
        self.monitor.skips = checkpoint.state["skips"]
        if checkpoint.state["scaler"]:  # only fp16 has one, and the precision may have changed
            self.training_step.scaler.load_state_dict(checkpoint.state["scaler"])
        info(f"Resuming at step {self.step} of {self.steps}.")

    def _saved_tensors(self) -> dict[str, Tensor]:
        return {**self.named_parameters(), **dict(self.loss.named_buffers("objective"))}


@contextmanager
def _stop_requests() -> Iterator[list[int]]:
    """Collect SIGTERM and Ctrl-C, so that the current step can finish and be saved."""
    received: list[int] = []
    is_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main_thread else ()
    previous = {number: signal.signal(number, lambda caught, _: received.append(caught)) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
