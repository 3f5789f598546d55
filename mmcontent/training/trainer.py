"""The training loop, on Accelerate."""

import math
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

from accelerate import Accelerator
from accelerate.state import AcceleratorState
from torch import Tensor, nn

from mmcontent.config.run import Run
from mmcontent.config.schema import Recipe
from mmcontent.encoders.model import Model
from mmcontent.losses.geometry import geometry
from mmcontent.losses.instance import InstanceLoss
from mmcontent.losses.style import StyleLoss
from mmcontent.training import checkpoints, fsdp
from mmcontent.training.calibration import calibrated_logits
from mmcontent.training.grad_cache import GradCache
from mmcontent.training.loader import BatchLoader, Sampler
from mmcontent.training.memory import micro_batch
from mmcontent.training.metrics_logger import MetricsLogger
from mmcontent.training.monitor import Monitor, Step
from mmcontent.training.optimizers import (
    objective_optimizer,
    parameter_groups,
    peak_lr,
    schedule,
    step_unless,
    tower_optimizer,
)
from mmcontent.utils import distributed
from mmcontent.utils.errors import Stopped, UserError
from mmcontent.utils.hashing import stable_hash
from mmcontent.utils.logging import info, warn
from mmcontent.utils.progress import bar

Validate = Callable[[dict[str, Tensor]], Mapping[str, float]]


def make_accelerator(recipe: Recipe) -> Any:
    AcceleratorState._reset_state()  # an earlier run in this process may have used another precision
    asked = os.environ.get("ACCELERATE_MIXED_PRECISION", "no")
    if asked not in ("no", recipe.train.precision):
        warn(f"The launcher asks for {asked}, but precision belongs to the recipe. Set train.precision={asked}.")
    with fsdp.hidden_from_accelerate():
        accelerator = Accelerator(
            cpu=distributed.on_cpu(),
            mixed_precision=recipe.train.precision.replace("fp32", "no"),
            gradient_accumulation_steps=1,
            log_with=list(recipe.log.trackers) or None,
            project_dir=recipe.output,
        )
    if recipe.train.precision == "fp16" and accelerator.device.type == "cpu":
        raise UserError("train.precision=fp16 needs a GPU. Use bf16 or fp32 on a CPU.")
    return accelerator


class Trainer:
    """Trains a copy of `base`, which stays as it is to supply frozen activations and the keep term."""

    def __init__(self, accelerator: Any, base: Model, recipe: Recipe, steps: int) -> None:
        self.accelerator, self.recipe, self.steps, self.run = accelerator, recipe, steps, Run.of(recipe)
        self.encoder = base.encoder.trainable_copy(recipe.train.checkpoint_activations)
        self.objective = InstanceLoss(base.encoder.logit_parameters(), **recipe.objective.model_dump())
        self.objective.style = StyleLoss(recipe.style) if recipe.style.properties else None
        self.objective.to(accelerator.device)
        groups = parameter_groups(self.encoder, recipe)
        with accelerator.autocast():
            size = micro_batch(recipe, self.encoder, base)
        if recipe.train.compile:
            self.encoder.compile()
        if fsdp.is_requested():
            fsdp.shard(self.encoder, accelerator.device)
        student = self.encoder if fsdp.is_requested() else accelerator.prepare(self.encoder)
        optimizer = accelerator.prepare(tower_optimizer(self.encoder, groups))
        self.optimizers = [optimizer, objective_optimizer(self.objective, recipe)]
        self.gradients = GradCache(accelerator, student, base, self.objective, size)
        self.step = 0

    def train(self, sampler: Sampler, validate: Validate) -> None:
        """Take the remaining steps and write the run's weights."""
        processes = f"{distributed.world_size()} processes" if distributed.world_size() > 1 else "1 process"
        info(f"{self.steps} steps on {self.accelerator.device.type}, {processes}{', sharded' * fsdp.is_requested()}.")
        skips, base = self._resume(sampler), self.gradients.base
        with (
            closing(MetricsLogger(self.accelerator, self.recipe, self.run, self.step)) as metrics_logger,
            closing(BatchLoader(sampler, base.images, self.step, ", ".join(self.recipe.data))) as loader,
        ):
            if self.step == 0:
                metrics_logger.write(0, validate({}))
            with bar("Training", self.steps, self.step) as advance:
                self._take_steps(
                    loader, Monitor(metrics_logger, advance, skips, bool(self.accelerator.scaler)), validate
                )
            weights = self.weights()
            if not self.objective.model_logits():
                weights |= calibrated_logits(base, base.tuned(weights, 1), loader.take().batch)
        distributed.on_main(lambda: checkpoints.save_tensors(self.run.weights_file, weights))

    def _take_steps(self, loader: BatchLoader, monitor: Monitor, validate: Validate) -> None:
        save_by = time.monotonic() + 60 * self.recipe.train.save_minutes
        with _stop_requests() as stop:
            while self.step < self.steps:
                taken = self.take_step(loader)
                monitor.add(self.step, taken, self._is_due(self.recipe.log.every))
                if self._is_due(self.recipe.validation.every):
                    monitor.catch_up()
                    monitor.metrics_logger.write(self.step, validate(self.weights()))
                    monitor.restart_clock()
                overdue, stopping = _on_any_process(time.monotonic() > save_by, bool(stop))
                if overdue or stopping or self._is_due(self.recipe.train.save_every):
                    monitor.catch_up()
                    self._save(loader, monitor.skips)
                    save_by = time.monotonic() + 60 * self.recipe.train.save_minutes
                    monitor.restart_clock()
                if stopping and self.step < self.steps:
                    message = f"Stopped and saved at step {self.step}. The same command resumes."
                    raise Stopped(message, stop[0] if stop else signal.SIGTERM)

    def take_step(self, loader: BatchLoader) -> Step:
        """Nothing in here reads a value back from the device."""
        share = schedule(self.step, self.steps, self.recipe.train.warmup)
        for optimizer in self.optimizers:
            optimizer.zero_grad()
            for group in optimizer.param_groups:
                group["lr"] = share * group["peak"]
        load = loader.take()
        outcome = self.gradients.accumulate(load, stable_hash(self.recipe.seed, self.step))
        norm = self._update(outcome.terms["loss"])
        self.step += 1
        figures = {**outcome.terms, **geometry(outcome.images), "grad_norm": norm}
        return Step(figures, share * peak_lr(self.recipe), sum(load.counts))

    def weights(self) -> dict[str, Tensor]:
        """What differs from the base, under the stock model's names."""
        weights = {name: checkpoints.whole(value) for name, value in self.encoder.trained_parameters().items()}
        learned = self.objective.model_logits()
        for name, original in self.gradients.base.encoder.logit_parameters().items():
            if name in learned:
                weights[name] = checkpoints.whole(learned[name]).reshape(original.shape)
        return weights

    def _update(self, loss: Tensor) -> Tensor:
        """Step the optimizers, unless anything is not finite. All processes see the same figures."""
        trained = [parameter for group in self.optimizers[0].param_groups for parameter in group["params"]]
        limit = self.recipe.train.max_grad_norm or math.inf
        norm = fsdp.unsharded(self.accelerator.clip_grad_norm_(trained, limit))
        for optimizer in self.optimizers:
            step_unless(optimizer, ~(loss + norm).isfinite())
        return norm

    def _is_due(self, every: int | None) -> bool:
        return self.step == self.steps or (every is not None and self.step % every == 0)

    def _parameters(self) -> dict[str, nn.Parameter]:
        return self.encoder.trained_parameters() | dict(self.objective.named_parameters("objective"))

    def _save(self, loader: BatchLoader, skips: int) -> None:
        scaler = self.accelerator.scaler
        state = {
            "step": self.step,
            "skips": skips,
            "scaler": scaler and scaler.state_dict(),
            "sampler": loader.state(),
        }
        tensors = checkpoints.capture(self._parameters(), self.optimizers)
        checkpoints.save_checkpoint(self.run, checkpoints.Checkpoint(tensors, state))

    def _resume(self, sampler: Sampler) -> int:
        """Go on from the latest checkpoint, if any. Returns how many steps in a row had been skipped."""
        if not (checkpoint := checkpoints.latest_checkpoint(self.run)):
            return 0
        sampler.restore(checkpoint.state["sampler"])
        checkpoints.restore(checkpoint.tensors, self._parameters(), self.optimizers)
        self.step = checkpoint.state["step"]
        if self.accelerator.scaler and checkpoint.state["scaler"]:
            self.accelerator.scaler.load_state_dict(checkpoint.state["scaler"])
        info(f"Resuming at step {self.step} of {self.steps}.")
        return checkpoint.state["skips"]


def _on_any_process(*flags: bool) -> list[bool]:
    return [any(answers) for answers in zip(*distributed.all_gather_object(lambda: flags), strict=True)]


@contextmanager
def _stop_requests() -> Iterator[list[int]]:
    """Collect SIGTERM and Ctrl-C, so that the step in hand can finish and be saved."""
    received: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {one: signal.signal(one, lambda caught, _: received.append(caught)) for one in numbers}
    try:
        yield received
    finally:
        for one, handler in previous.items():
            signal.signal(one, handler)
