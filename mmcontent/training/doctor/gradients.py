"""The trainer's gradients on this machine, beside those of one CPU process in fp32 with the batch in one piece."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from accelerate.utils import patch_environment
from torch import Tensor

from mmcontent.encoders.loading import best_device
from mmcontent.training import fsdp
from mmcontent.training.callbacks import Callback
from mmcontent.training.doctor.checks import Failed, Skipped
from mmcontent.training.loop import TrainingLoop
from mmcontent.training.trainer import Trainer
from mmcontent.utils import distributed
from mmcontent.utils.logging import logger

DATA = "world:train:7"
# Mild temperatures, since the default ones would magnify the rounding of a model with random weights.
SETTINGS: dict[str, Any] = {
    "tune": "full",
    "cache": False,
    "objective.temperature": 0.5,
    "objective.image_text_temperature": "model",
    "train.steps": 1,
    "train.batch_size": 14,  # which no usual number of processes shares out evenly
    "train.micro_batch": 14,
    "train.augment": True,
    "train.workers": 0,
}
# Of the difference between two gradients, as a share of the reference's norm. A wrong reduction gives 0.5 or more.
MAX_ERROR = {"fp32": 1e-3, "tf32": 0.02, "fp16": 0.02, "bf16": 0.1}
FP16_LOSS_SCALE = 256  # the usual start may overflow, which costs a run one step but would leave no gradient here


class GradientProbe(Callback):
    """Keeps the raw gradients of a step as one vector."""

    gradients: Tensor

    def on_before_update(self, trainer: TrainingLoop) -> None:
        parameters = sorted(trainer.named_parameters().items())
        self.gradients = torch.cat([fsdp.whole(p.grad).flatten() for _, p in parameters if p.grad is not None])


class GradientChecker:
    """Compares gradients with references, which it computes once for each model and tuning mode."""

    def __init__(self) -> None:
        self._references: dict[tuple[str, str], Tensor] = {}

    def check(self, model: str, settings: Mapping[str, Any], sharded: bool = False) -> str:
        """Take one step with these settings, on this device and all processes, and say how far its gradient is off."""
        settings = SETTINGS | dict(settings)
        device = best_device()
        precision = settings.get("train.precision", "fp32")
        _require_precision(precision, device)
        expected = self._reference(model, settings["tune"])
        with patch_environment(**{fsdp.SWITCH: str(sharded).lower()}):
            found = first_gradients(model, settings)
        error = float((found - expected).norm() / expected.norm())
        limit = MAX_ERROR["tf32" if precision == "fp32" and device.type != "cpu" else precision]
        if not error <= limit:  # NaN fails too
            raise Failed(f"{error:.1e} from the CPU's, and the limit is {limit:g}")
        return f"{error:.1e} from the CPU's"

    def _reference(self, model: str, tune: str) -> Tensor:
        if (model, tune) not in self._references:
            with distributed.alone(), patch_environment(ACCELERATE_USE_CPU="true", WORLD_SIZE="1"):
                self._references[model, tune] = first_gradients(model, SETTINGS | {"tune": tune})
        return self._references[model, tune]


def first_gradients(model: str, settings: Mapping[str, Any]) -> Tensor:
    """The gradient of all that trains, at the first step and before clipping."""
    probe = GradientProbe()
    with _without_messages():
        trainer = Trainer(model, DATA, settings, callbacks=[probe])
        if trainer.runtime.scaler.is_enabled():
            trainer.runtime.scaler = torch.amp.GradScaler(trainer.runtime.device.type, FP16_LOSS_SCALE)
        trainer.train()
    return probe.gradients


def _require_precision(precision: str, device: torch.device) -> None:
    if precision == "fp16" and device.type == "cpu":
        raise Skipped("it needs a GPU")
    if precision == "bf16" and device.type == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False):
        raise Skipped("this GPU has no bf16; use fp16")


@contextmanager
def _without_messages() -> Iterator[None]:
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
