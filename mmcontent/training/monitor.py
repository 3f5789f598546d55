"""Watching a run's figures. Each step's are read during the next, so that a GPU never runs out of work."""

import math
import time
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from mmcontent.training.metrics_logger import MetricsLogger
from mmcontent.utils.devices import Download
from mmcontent.utils.errors import UserError
from mmcontent.utils.logging import warn
from mmcontent.utils.progress import Advance

MAX_SKIPS = 10  # non-finite steps in a row; fp16 gets twice as many, to find its loss scale
COLLAPSED = -0.02  # uniformity above this means that all images have about the same embedding
NEED_PAIRS = ("alignment", "uniformity")  # NaN in a batch that has none


class Step(NamedTuple):
    figures: Mapping[str, Tensor]
    rate: float
    size: int  # images, over all processes


class _Unread(NamedTuple):
    number: int
    names: list[str]
    values: Download
    known: dict[str, float]
    is_logged: bool


class Monitor:
    def __init__(self, metrics_logger: MetricsLogger, advance: Advance, skips: int, scales_loss: bool) -> None:
        self.metrics_logger, self.advance, self.skips, self.scales_loss = metrics_logger, advance, skips, scales_loss
        self._unread: _Unread | None = None
        self._warned_of_collapse = False
        self.restart_clock()

    def add(self, number: int, step: Step, is_logged: bool) -> None:
        values = Download(torch.stack([value.float() for value in step.figures.values()]))
        self.catch_up()
        known = {"lr": step.rate, "images_per_second": step.size / (time.perf_counter() - self._since)}
        self._unread = _Unread(number, list(step.figures), values, known, is_logged)
        self.restart_clock()

    def restart_clock(self) -> None:
        self._since = time.perf_counter()

    def catch_up(self) -> None:
        if not (step := self._unread):
            return
        self._unread = None
        read = zip(step.names, step.values.result().tolist(), strict=True)
        figures = {name: value for name, value in read if not (name in NEED_PAIRS and math.isnan(value))}
        self._count_skips(step.number, math.isfinite(figures["loss"] + figures["grad_norm"]))
        if figures.get("uniformity", -1) > COLLAPSED and step.number > 1 and not self._warned_of_collapse:
            self._warned_of_collapse = True
            warn(f"At step {step.number} all images have nearly the same embedding. If it lasts, lower train.lr.")
        self.advance(note=f"loss {figures['loss']:.3f}")
        if step.is_logged:
            self.metrics_logger.write(step.number, figures | step.known)

    def _count_skips(self, number: int, is_finite: bool) -> None:
        self.skips = 0 if is_finite else self.skips + 1
        if self.skips >= MAX_SKIPS * (2 if self.scales_loss else 1):
            raise UserError(
                f"The loss or its gradient was not finite for {self.skips} steps in a row, up to step "
                f"{number}. Train into a new output with a lower train.lr, or train.precision=fp32."
            )
        if self.skips and not self.scales_loss:
            warn(f"Step {number} is skipped, because its loss or gradient is not finite.")
