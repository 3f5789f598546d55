"""The device, the precision and the parallelism of one trainer.

Accelerate launches the processes and joins them. The rest is plain torch, since an `Accelerator` keeps its precision
in state that the whole process shares, and a notebook trains more than once.
"""

import os
import random
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from mmcontent.encoders.encoder import Encoder
from mmcontent.encoders.loading import best_device
from mmcontent.training import fsdp
from mmcontent.utils import distributed
from mmcontent.utils.devices import DTYPES
from mmcontent.utils.errors import UserError
from mmcontent.utils.logging import warn


class Runtime:
    """Runs a model in `precision` (`fp32`, `bf16` or `fp16`) on this process's device."""

    def __init__(self, precision: str = "fp32") -> None:
        self.precision = precision
        self.device = best_device()
        if precision == "fp16" and self.device.type == "cpu":
            raise UserError("train.precision=fp16 needs a GPU. Use bf16 or fp32 on a CPU.")
        asked = os.environ.get("ACCELERATE_MIXED_PRECISION", "no")
        if asked not in ("no", precision):
            warn(f"The launcher asks for {asked}, but precision belongs to the recipe. Set train.precision={asked}.")
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=precision == "fp16")

    def __str__(self) -> str:
        processes = distributed.world_size()
        words = [self.device.type, f"{processes} processes" if processes > 1 else "1 process"]
        if fsdp.is_requested():
            words.append("sharded")
        return ", ".join(words)

    def autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, DTYPES[self.precision], enabled=self.precision != "fp32")

    def parallel(self, encoder: Encoder) -> nn.Module:
        """The encoder to call, so that its gradients are averaged over the processes."""
        if fsdp.is_requested():
            fsdp.shard(encoder, self.device)
        elif distributed.world_size() > 1:
            return DistributedDataParallel(encoder)
        return encoder


def no_sync(model: nn.Module) -> AbstractContextManager[Any]:
    """Within this block, DDP leaves gradients on their process. FSDP goes on reducing them, to keep them sharded."""
    return model.no_sync() if isinstance(model, DistributedDataParallel) else nullcontext()


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's generators for the CPU and for `device`, and put their states back afterwards."""
    is_cpu = device.type == "cpu"
    with torch.random.fork_rng([] if is_cpu else [device], device_type="cuda" if is_cpu else device.type):
        torch.default_generator.manual_seed(seed)
        if not is_cpu:
            torch.get_device_module(device).manual_seed(seed)
        yield


@contextmanager
def seeded_everywhere(seed: int) -> Iterator[None]:
    """The same for each global generator that a user's augmentation may draw from: Python's, NumPy's and torch's."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    random.seed(seed)
    np.random.seed(seed % 2**32)
    try:
        with seeded(seed, torch.device("cpu")):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
