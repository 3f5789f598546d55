"""Monitoring a run's metrics. Each step's are read during the next step, so that the GPU is never idle."""

import math
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from mmcontent.losses.gather import Embeddings
from mmcontent.losses.relations import relate
from mmcontent.utils.devices import Download
from mmcontent.utils.errors import UserError
from mmcontent.utils.logging import warn

MAX_SKIPS = 10  # non-finite steps in a row; fp16 gets twice as many, to find its loss scale
COLLAPSED = -0.02  # uniformity above this means that all images have about the same embedding
NEED_PAIRS = ("alignment", "uniformity")  # NaN in a batch that has none
MAX_ROWS = 1024  # of a batch, for those two metrics


class StepMetrics(NamedTuple):
    on_device: Mapping[str, Tensor]
    lr: float
    images: int  # over all processes


class _Unread(NamedTuple):
    step: int
    names: list[str]
    values: Download
    known: dict[str, float]


class Monitor:
    """Reads each step's metrics, warns of collapse, and stops a run whose loss stays non-finite.

    Args:
        report: Gets each step's number and metrics.
        scales_loss: Whether a loss scaler is at work, which skips steps as a matter of course.
    """

    def __init__(self, report: Callable[[int, dict[str, float]], None], scales_loss: bool) -> None:
        self.report = report
        self.scales_loss = scales_loss
        self.skips = 0  # steps in a row
        self._unread: _Unread | None = None
        self._warned_of_collapse = False
        self.restart_clock()

    def add(self, step: int, metrics: StepMetrics) -> None:
        values = Download(torch.stack([value.float() for value in metrics.on_device.values()]))
        self.catch_up()
        known = {"lr": metrics.lr, "images_per_second": metrics.images / (time.perf_counter() - self._since)}
        self._unread = _Unread(step, list(metrics.on_device), values, known)
        self.restart_clock()

    def restart_clock(self) -> None:
        self._since = time.perf_counter()

    def catch_up(self) -> None:
        """Read the last step's metrics now."""
        if not (unread := self._unread):
            return
        self._unread = None
        read = zip(unread.names, unread.values.result().tolist(), strict=True)
        metrics = {name: value for name, value in read if not (name in NEED_PAIRS and math.isnan(value))}
        self._count_skips(unread.step, math.isfinite(metrics["loss"] + metrics["grad_norm"]))
        if metrics.get("uniformity", -1) > COLLAPSED and unread.step > 1 and not self._warned_of_collapse:
            self._warned_of_collapse = True
            warn(f"At step {unread.step} all images have nearly the same embedding. If it lasts, lower train.lr.")
        self.report(unread.step, metrics | unread.known)

    def _count_skips(self, step: int, is_finite: bool) -> None:
        self.skips = 0 if is_finite else self.skips + 1
        if self.skips >= MAX_SKIPS * (2 if self.scales_loss else 1):
            raise UserError(
                f"The loss or its gradient was not finite for {self.skips} steps in a row, up to step "
                f"{step}. Resume with train.precision=fp32, or train into a new output with a lower train.lr."
            )
        if self.skips and not self.scales_loss:
            warn(f"Step {step} is skipped, because its loss or gradient is not finite.")


@torch.no_grad()
def geometry(views: Embeddings) -> dict[str, Tensor]:
    """Alignment and uniformity (Wang and Isola, 2020) of the first rows of a batch. NaN where there are no pairs."""
    embeddings = views.embeddings[:MAX_ROWS]
    identities = views.identities[:MAX_ROWS]
    distances = (2 - 2 * embeddings @ embeddings.T).clamp(min=0)
    positive, _ = relate(identities, identities)
    distinct = torch.ones_like(positive).triu(1)
    return {
        "alignment": (distances * positive).sum() / positive.sum(),
        "uniformity": (((-2 * distances).exp() * distinct).sum() / distinct.sum()).log(),
    }
