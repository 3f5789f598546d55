"""The training loop."""

import math
import signal
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing

import torch
from torch import Tensor, nn

from mmcontent.config.run import Run
from mmcontent.config.schema import TrainingSettings
from mmcontent.encoders.model import Model
from mmcontent.losses.geometry import geometry
from mmcontent.sampling.dataset import TrainingData
from mmcontent.training import checkpoints, fsdp
from mmcontent.training.calibration import calibrated_logits
from mmcontent.training.callbacks import Callback
from mmcontent.training.grad_cache import GradCache
from mmcontent.training.loader import Augmentation, BatchLoader, BatchReader, worker_count
from mmcontent.training.memory import micro_batch
from mmcontent.training.metrics_logger import MetricsLogger
from mmcontent.training.monitor import Monitor, StepMetrics
from mmcontent.training.optimizers import encoder_optimizer, loss_optimizer, parameter_groups, schedule, step_unless
from mmcontent.training.preparation import build_loss
from mmcontent.training.runtime import Runtime
from mmcontent.training.signals import stop_requests
from mmcontent.training.whitening import fit_whitening
from mmcontent.utils import distributed
from mmcontent.utils.devices import tf32
from mmcontent.utils.errors import Stopped
from mmcontent.utils.hashing import stable_hash
from mmcontent.utils.logging import info
from mmcontent.utils.progress import bar


class TrainingLoop:
    """Trains a copy of `base`, which stays as it is to supply frozen activations and the keep term.

    Args:
        base: The model, cut for tuning.
        data: The source of batches.
        settings: With every default filled in.
        loss: A module in place of the loss that `settings.objective` describes.
        augment: A function from a PIL image to another, applied afresh at every step.
        callbacks: Hooks into the loop.
        run: Where the log and the checkpoints go, and from where training resumes.
    """

    def __init__(
        self,
        base: Model,
        data: TrainingData,
        settings: TrainingSettings,
        *,
        loss: nn.Module | None = None,
        augment: Augmentation | None = None,
        callbacks: Iterable[Callback] = (),
        run: Run | None = None,
    ) -> None:
        self.base = base
        self.data = data
        self.settings = settings
        self.run = run
        self.callbacks = [MetricsLogger(run), *callbacks] if run else list(callbacks)
        self.step = 0
        self.steps = data.steps
        self.should_stop = False
        self.runtime = Runtime(settings.train.precision)
        self.reader = BatchReader(data, base.images, settings.train, len(settings.style.properties), augment)
        self.loss = build_loss(base, data.views, settings, loss)
        self.encoder = base.encoder.trainable_copy(settings.train.checkpoint_activations)
        groups = parameter_groups(self.encoder, settings)
        with self.runtime.autocast():
            size = micro_batch(settings, self.encoder, base)
        if settings.train.compile:
            self.encoder.compile()
        self.grad_cache = GradCache(self.runtime, self.runtime.parallel(self.encoder), base, self.loss, size)
        self.optimizers = [encoder_optimizer(self.encoder, groups), loss_optimizer(self.loss, settings.train.lr)]
        self.monitor = Monitor(self._report, self.runtime.scaler.is_enabled())
        self._last_loss = math.nan

    def fit(self) -> dict[str, Tensor]:
        """Take the remaining steps. Returns the trained weights, before interpolation, under the model's names."""
        info(f"{self.steps} steps on {self.runtime}.")
        self._resume()
        workers = worker_count(self.settings.train, self.runtime.device)
        with ExitStack() as stack:
            loader = stack.enter_context(closing(BatchLoader(self.reader, self.step, workers)))
            stack.enter_context(tf32(self.runtime.device))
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
        return weights | fit_whitening(self.base, weights, self.data.views, self.settings.whitening)

    def take_step(self, loader: BatchLoader) -> StepMetrics:
        """One step of the optimizers. Nothing in here reads a value back from the device."""
        share = schedule(self.step, self.steps, self.settings.train.warmup)
        for optimizer in self.optimizers:
            optimizer.zero_grad()
            for group in optimizer.param_groups:
                group["lr"] = share * group["peak"]
        output = self.grad_cache.accumulate(loader.take(), stable_hash(self.settings.seed, self.step))
        norm = self._update(output.terms["loss"])
        self.step += 1
        metrics = {**output.terms, **geometry(output.images), "grad_norm": norm}
        return StepMetrics(metrics, self.optimizers[1].param_groups[0]["lr"], output.size)

    def named_parameters(self) -> dict[str, nn.Parameter]:
        """What trains: the encoder's weights under the model's names, and the loss's under `objective.`."""
        return self.encoder.trained_parameters() | dict(self.loss.named_parameters("objective"))

    def weights(self) -> dict[str, Tensor]:
        """What differs from the base so far, whole and on the CPU. All processes must call it."""
        weights = {name: fsdp.whole(value) for name, value in self.encoder.trained_parameters().items()}
        learned = self.loss.model_logits()
        for name, original in self.base.encoder.logit_parameters().items():
            if name in learned:
                weights[name] = fsdp.whole(learned[name]).reshape(original.shape)
        return weights

    @property
    def alpha(self) -> float:
        """The degree of interpolation. Until `auto` has chosen, that is half-way."""
        alpha = self.settings.train.interpolate
        return alpha if isinstance(alpha, float) else 0.5

    def current_model(self) -> Model:
        """The model so far, interpolated as the final one will be. All processes must call it."""
        return self.base.tuned(self.weights(), self.alpha)

    def log(self, metrics: Mapping[str, float]) -> None:
        """Send metrics of the present step to the callbacks, and so to the run's log."""
        self.monitor.catch_up()
        for callback in self.callbacks:
            callback.on_log(self, self.step, metrics)
        self.monitor.restart_clock()

    def is_due(self, every: int | None) -> bool:
        """Whether the step just taken is a multiple of `every`, or the last."""
        return _is_due(self.step, self.steps, every)

    def _take_steps(self, loader: BatchLoader) -> None:
        train = self.settings.train
        saved_at = time.monotonic()
        with stop_requests() as signals, bar("Training", self.steps, self.step) as advance:
            self.monitor.restart_clock()
            while self.step < self.steps and not self.should_stop:
                metrics = self.take_step(loader)
                self.monitor.add(self.step, metrics)
                advance(note="" if math.isnan(self._last_loss) else f"loss {self._last_loss:.3f}")
                for callback in self.callbacks:
                    callback.on_step_end(self)
                is_overdue = time.monotonic() > saved_at + 60 * train.save_minutes
                is_overdue, is_signalled, self.should_stop = _on_any_process(
                    is_overdue, bool(signals), self.should_stop
                )
                if is_overdue or is_signalled or self.should_stop or self.is_due(train.save_every):
                    self._save(loader)
                    saved_at = time.monotonic()
                if is_signalled and self.step < self.steps:
                    saved = f"Stopped and saved at step {self.step}. The same command resumes."
                    message = saved if self.run else f"Stopped at step {self.step}."
                    raise Stopped(message, signals[0] if signals else signal.SIGTERM)

    def _update(self, loss: Tensor) -> Tensor:
        """Step the optimizers, unless anything is not finite. All processes see the same values."""
        of_encoder, of_loss = self.optimizers
        scaler = self.runtime.scaler
        scaler.unscale_(of_encoder)
        for callback in self.callbacks:
            callback.on_before_update(self)
        trained = [parameter for group in of_encoder.param_groups for parameter in group["params"]]
        norm = fsdp.unsharded(nn.utils.clip_grad_norm_(trained, self.settings.train.max_grad_norm or math.inf))
        is_bad = ~torch.isfinite(loss + norm)
        if scaler.is_enabled():  # which finds out by itself
            scaler.step(of_encoder)
            scaler.update()
        else:
            step_unless(of_encoder, is_bad)
        step_unless(of_loss, is_bad)
        return norm

    def _report(self, step: int, metrics: dict[str, float]) -> None:
        self._last_loss = metrics["loss"]
        if _is_due(step, self.steps, self.settings.log.every):
            for callback in self.callbacks:
                callback.on_log(self, step, metrics)

    def _save(self, loader: BatchLoader) -> None:
        self.monitor.catch_up()
        if self.run:
            state = {
                "step": self.step,
                "skips": self.monitor.skips,
                "scaler": self.runtime.scaler.state_dict(),
                "sampler": loader.state(),
            }
            tensors = checkpoints.capture(self._saved_tensors(), self.optimizers)
            checkpoints.save_checkpoint(self.run, checkpoints.Checkpoint(tensors, state))
        self.monitor.restart_clock()

    def _resume(self) -> None:
        if not (checkpoint := self.run and checkpoints.latest_checkpoint(self.run)):
            return
        self.data.restore(checkpoint.state["sampler"])
        checkpoints.restore(checkpoint.tensors, self._saved_tensors(), self.optimizers)
        self.step = checkpoint.state["step"]
        self.monitor.skips = checkpoint.state["skips"]
        if checkpoint.state["scaler"]:
            self.runtime.scaler.load_state_dict(checkpoint.state["scaler"])
        info(f"Resuming at step {self.step} of {self.steps}.")

    def _saved_tensors(self) -> dict[str, Tensor]:
        return {**self.named_parameters(), **dict(self.loss.named_buffers("objective"))}


def _is_due(step: int, steps: int, every: int | None) -> bool:
    return step == steps or (every is not None and step % every == 0)


def _on_any_process(*flags: bool) -> list[bool]:
    return [any(answers) for answers in zip(*distributed.all_gather_object(lambda: flags), strict=True)]
