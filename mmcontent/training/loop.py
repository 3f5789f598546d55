"""The training loop, on Accelerate."""

import math
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Protocol

import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from torch import Tensor, nn

from mmcontent import ranks
from mmcontent.encoders.model import Model
from mmcontent.errors import Stopped, UserError
from mmcontent.files import number
from mmcontent.objectives.gather import summed
from mmcontent.objectives.geometry import geometry
from mmcontent.objectives.losses import InstanceLoss
from mmcontent.progress import bar, say, warn
from mmcontent.recipe.schema import Recipe
from mmcontent.runs import Run
from mmcontent.training import checkpoints, sharding
from mmcontent.training.calibration import calibrated_logits
from mmcontent.training.gradients import Gradients
from mmcontent.training.journal import Journal
from mmcontent.training.optimizers import objective_optimizer, parameter_groups, peak_rate, schedule, tower_optimizer
from mmcontent.training.sampler import Batch

MOST_SKIPS = 10  # non-finite steps in a row; fp16 gets twice as many, to find its loss scale
COLLAPSED = -0.02  # uniformity above this means that all images have about the same embedding

Validate = Callable[[dict[str, Tensor]], Mapping[str, float]]


class Sampler(Protocol):
    def batch(self, step: int) -> Batch: ...

    def state(self) -> Any:
        """Whatever, besides the step, decides the next batches. It goes into checkpoints as JSON."""

    def restore(self, state: Any) -> None: ...


def make_accelerator(recipe: Recipe) -> Any:
    AcceleratorState._reset_state()  # an earlier run in this process may have used another precision
    asked = os.environ.get("ACCELERATE_MIXED_PRECISION", "no")
    if asked not in ("no", recipe.train.precision):
        warn(f"The launcher asks for {asked}, but precision belongs to the recipe. Set train.precision={asked}.")
    with sharding.hidden_from_accelerate():
        accelerator = Accelerator(
            cpu=ranks.on_cpu(),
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
        self.objective.to(accelerator.device)
        groups = parameter_groups(self.encoder, recipe)
        if sharding.is_requested():
            sharding.shard(self.encoder, accelerator.device)
        student = self.encoder if sharding.is_requested() else accelerator.prepare(self.encoder)
        optimizer = accelerator.prepare(tower_optimizer(self.encoder, groups))
        self.optimizers = [optimizer, objective_optimizer(self.objective, recipe)]
        micro_batch = recipe.train.micro_batch or (256 if recipe.tune == "head" else 16)
        self.gradients = Gradients(accelerator, student, base, self.objective, micro_batch)
        self.step = self.skips = 0
        self._warned_of_collapse = False

    def train(self, sampler: Sampler, validate: Validate) -> None:
        """Take the remaining steps and write the run's weights."""
        processes = f"{ranks.world_size()} processes" if ranks.world_size() > 1 else "1 process"
        say(
            f"{self.steps} steps on {self.accelerator.device.type}, {processes}{', sharded' * sharding.is_requested()}."
        )
        self._resume(sampler)
        journal = Journal(self.accelerator, self.recipe, self.run, self.step)
        if self.step == 0:
            journal.write(0, validate({}))
        saved_at = time.monotonic()
        with _stop_requests() as stop, bar("Training", self.steps, self.step) as advance:
            while self.step < self.steps:
                figures = self.take_step(sampler)
                advance(note=f"loss {figures['loss']:.3f}")
                if self._is_due(self.recipe.log.every):
                    journal.write(self.step, figures)
                if self._is_due(self.recipe.validation.every):
                    journal.write(self.step, validate(self.weights()))
                overdue = time.monotonic() - saved_at > 60 * self.recipe.train.save_minutes
                overdue, stopping = summed(torch.tensor([overdue, bool(stop)], device=self.accelerator.device).int())
                if overdue or stopping or self._is_due(self.recipe.train.save_every):
                    self._save(sampler)
                    saved_at = time.monotonic()
                if stopping and self.step < self.steps:
                    journal.close()
                    message = f"Stopped and saved at step {self.step}. The same command resumes."
                    raise Stopped(message, stop[0] if stop else signal.SIGTERM)
        journal.close()
        weights, base = self.weights(), self.gradients.base
        if not self.objective.model_logits():
            weights |= calibrated_logits(base, base.tuned(weights, 1), sampler.batch(self.step))
        ranks.on_main(lambda: checkpoints.save_tensors(self.run.weights_file, weights))

    def take_step(self, sampler: Sampler) -> dict[str, float]:
        started = time.perf_counter()
        share = schedule(self.step, self.steps, self.recipe.train.warmup)
        for optimizer in self.optimizers:
            optimizer.zero_grad()
            for group in optimizer.param_groups:
                group["lr"] = share * group["peak"]
        outcome = self.gradients.accumulate(sampler.batch(self.step), number(self.recipe.seed, self.step))
        norm = self._update(outcome.terms["loss"])
        self.step += 1
        shape = geometry(outcome.images)
        if shape.get("uniformity", -1) > COLLAPSED and self.step > 1 and not self._warned_of_collapse:
            self._warned_of_collapse = True
            warn(f"At step {self.step} all images have nearly the same embedding. If it lasts, lower train.lr.")
        speed = outcome.size / (time.perf_counter() - started)
        rate = share * peak_rate(self.recipe)
        return {**outcome.terms, **shape, "lr": rate, "grad_norm": norm, "images_per_second": speed}

    def weights(self) -> dict[str, Tensor]:
        """What differs from the base, under the stock model's names."""
        weights = {name: checkpoints.whole(value) for name, value in self.encoder.trained_parameters().items()}
        learned = self.objective.model_logits()
        for name, original in self.gradients.base.encoder.logit_parameters().items():
            if name in learned:
                weights[name] = checkpoints.whole(learned[name]).reshape(original.shape)
        return weights

    def _update(self, loss: float) -> float:
        """Step the optimizers, unless anything is not finite. All processes see the same figures."""
        limit = self.recipe.train.max_grad_norm or math.inf
        trained = list(self.encoder.trained_parameters().values())
        norm = checkpoints.whole(self.accelerator.clip_grad_norm_(trained, limit)).item()
        scaler = self.accelerator.scaler
        if math.isfinite(loss) and math.isfinite(norm):
            self.skips = 0
            for optimizer in self.optimizers:
                optimizer.step()
            return norm
        self.skips += 1
        if scaler:
            scaler.update()
        if self.skips >= MOST_SKIPS * (2 if scaler else 1):
            raise UserError(
                f"The loss or its gradient was not finite for {self.skips} steps in a row, up to step "
                f"{self.step + 1}. Train into a new output with a lower train.lr, or train.precision=fp32."
            )
        if not scaler:
            warn(f"Step {self.step + 1} is skipped, because its loss or gradient is not finite.")
        return norm

    def _is_due(self, every: int | None) -> bool:
        return self.step == self.steps or (every is not None and self.step % every == 0)

    def _parameters(self) -> dict[str, nn.Parameter]:
        return self.encoder.trained_parameters() | dict(self.objective.named_parameters("objective"))

    def _save(self, sampler: Sampler) -> None:
        scaler = self.accelerator.scaler
        state = {
            "step": self.step,
            "skips": self.skips,
            "scaler": scaler and scaler.state_dict(),
            "sampler": sampler.state(),
        }
        tensors = checkpoints.capture(self._parameters(), self.optimizers)
        checkpoints.save_checkpoint(self.run, checkpoints.Checkpoint(tensors, state))

    def _resume(self, sampler: Sampler) -> None:
        if checkpoint := checkpoints.latest_checkpoint(self.run):
            sampler.restore(checkpoint.state["sampler"])
            checkpoints.restore(checkpoint.tensors, self._parameters(), self.optimizers)
            self.step, self.skips = checkpoint.state["step"], checkpoint.state["skips"]
            if self.accelerator.scaler and checkpoint.state["scaler"]:
                self.accelerator.scaler.load_state_dict(checkpoint.state["scaler"])
            say(f"Resuming at step {self.step} of {self.steps}.")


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
