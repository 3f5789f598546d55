"""`mmcontent doctor`: what this machine has, and whether training computes the right gradients on it.

Most checks take one real training step with a tiny model, and compare its gradient with that of one CPU process.
"""

import faulthandler
import os
import platform
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from importlib import metadata
from pathlib import Path
from typing import Any, Literal, NamedTuple

import psutil
import torch
from accelerate.utils import patch_environment
from torch import Tensor

from mmcontent import __version__
from mmcontent.training import parallel
from mmcontent.training.loader import WORKER_ADVICE
from mmcontent.training.loop import Callback, TrainingLoop
from mmcontent.training.trainer import Trainer
from mmcontent.utils import distributed
from mmcontent.utils.cache import cache_home
from mmcontent.utils.devices import best_device, choose_precision
from mmcontent.utils.errors import UserError, first_line
from mmcontent.utils.logging import silenced

LIBRARIES = re.compile(
    r"torch|torchvision|transformers|accelerate|huggingface.hub|datasets|numpy|pillow|diffusers|peft|open.clip.torch"
)
VARIABLES = re.compile(  # those that shape a run and hold no secret
    r"MMCONTENT_(CACHE_GB|ALLOW_PICKLE)|ACCELERATE_(USE_\w+|MIXED_PRECISION)|(CUDA|HIP)_VISIBLE_DEVICES|OMP_NUM_THREADS"
    r"|(NCCL|GLOO)_SOCKET_IFNAME|NCCL_(P2P|IB)_DISABLE|NVIDIA_TF32_OVERRIDE|HF_HUB_OFFLINE|(LOCAL_)?WORLD_SIZE"
)
STEP: dict[str, Any] = {
    "tune": "full",
    "cache": False,
    "objective.temperature": 0.5,  # the default ones would magnify the rounding of a model with random weights
    "objective.image_text_temperature": "model",
    "train.steps": 1,
    "train.batch_size": 14,  # which no usual number of processes shares out evenly
    "train.micro_batch": 5,
    "train.augment": True,
    "train.workers": 0,
    "train.precision": "fp32",
}
# The largest difference between two gradients, as a share of the CPU's norm. A wrong reduction gives 0.5 or more.
MAX_ERROR = {"fp32": 1e-3, "fp16": 0.02, "bf16": 0.1}
FP16_LOSS_SCALE = 256  # the usual start may overflow, which costs a run one step but would leave no gradient here
SHARED_FOLDER_SECONDS = 10  # that a network file system may take to show a new file
COMPILE_PATIENCE = 5  # times the usual timeout


class CheckResult(NamedTuple):
    name: str
    status: Literal["ok", "failed"]
    detail: str


def describe_machine() -> dict[str, str]:
    """Lines for a bug report, by their headings. They hold no token and no home folder."""
    processor = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    gpus = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    installed = sorted({(one.name.lower(), one.version) for one in metadata.distributions() if one.name})
    return {
        "mmcontent": __version__,
        "Python": f"{platform.python_version()} on {platform.platform()}",
        "Processor": f"{processor}, {os.cpu_count()} cores, {torch.get_num_threads()} threads",
        "Memory": f"{psutil.virtual_memory().total / 1e9:.1f} GB",
        "GPUs": "; ".join(f"{gpu.name}, {gpu.total_memory / 1e9:.0f} GB" for gpu in gpus) or "none",
        "Training runs on": f"{best_device().type} in {choose_precision(best_device())}, {parallel.describe()}",
        "Libraries": ", ".join(f"{name} {version}" for name, version in installed if LIBRARIES.fullmatch(name)),
        "Cache": _without_home(str(cache_home())),
        "Variables": " ".join(f"{name}={os.environ[name]}" for name in sorted(filter(VARIABLES.fullmatch, os.environ))),
    }


def examine(timeout: float, with_compile: bool = False) -> Iterator[CheckResult]:
    """Run the checks, and yield each outcome as it comes. Under a launcher, they run on all processes together.

    Args:
        timeout: The seconds after which one check counts as hung, which ends the process.
        with_compile: Whether to check `train.compile`, which takes minutes.
    """
    checks: dict[str, tuple[Callable[[], str], str]] = {  # each with the advice for when it fails
        "cache": (check_cache, "Set MMCONTENT_CACHE to a folder with room that all machines share.")
    }
    for precision in dict.fromkeys(["fp32", choose_precision(best_device())]):
        check = partial(check_gradients, {"train.precision": precision})
        checks[f"gradients in {precision}"] = check, "Set another train.precision, or check the driver."
    if sys.platform == "linux":
        checks["gradients with loader workers"] = partial(check_gradients, {"train.workers": 2}), WORKER_ADVICE
    if with_compile:
        timeout *= COMPILE_PATIENCE
        checks["gradients with torch.compile"] = partial(check_gradients, {"train.compile": True}), "Leave it off."
    for name, (run, advice) in checks.items():
        try:
            with watchdog(timeout):
                outcome = CheckResult(name, "ok", run())
        except Exception as error:
            if distributed.world_size() > 1:  # the other processes may be waiting in a collective
                raise UserError(f"The check '{name}' failed: {first_line(error)}. {advice}") from None
            outcome = CheckResult(name, "failed", _without_home(f"{first_line(error)}. {advice}"))
        yield outcome


@contextmanager
def watchdog(timeout: float) -> Iterator[None]:
    """If the block takes longer, print every thread's stack and exit with 1. It works inside a stuck collective."""
    faulthandler.dump_traceback_later(timeout, exit=True, file=sys.__stderr__ or sys.stderr)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()


def check_cache() -> str:
    """Every process can write to the cache, and sees the file that the first one makes."""
    home = cache_home()
    home.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(prefix=".doctor-", dir=home, buffering=0) as file:
        file.write(bytes(4096))
        first = home / distributed.on_main(lambda: Path(file.name).name)
        deadline = time.monotonic() + SHARED_FOLDER_SECONDS
        while not first.exists() and time.monotonic() < deadline:
            time.sleep(0.2)
        seen = distributed.on_all(first.exists)
    if not all(seen):
        raise UserError(f"process {seen.index(False)} has another cache than the first")
    return f"writable, with {shutil.disk_usage(home).free / 1e9:,.1f} GB free"


def check_gradients(settings: Mapping[str, Any]) -> str:
    """Take one step with these settings on this device and all processes, and say how far its gradient is off."""
    expected = _cpu_gradient()
    error = float((_first_gradient(settings) - expected).norm() / expected.norm())
    limit = MAX_ERROR[settings.get("train.precision", "fp32")]
    if not error <= limit:  # NaN fails too
        raise UserError(f"{error:.1e} from the CPU's, and the limit is {limit:g}")
    return f"{error:.1e} from the CPU's"


class _GradientProbe(Callback):
    gradient: Tensor

    def on_before_update(self, trainer: TrainingLoop) -> None:
        parameters = sorted(trainer.named_parameters().items())
        self.gradient = torch.cat([parallel.whole(p.grad).flatten() for _, p in parameters if p.grad is not None])


@cache
def _cpu_gradient() -> Tensor:
    with distributed.alone(), patch_environment(ACCELERATE_USE_CPU="true", WORLD_SIZE="1"):
        return _first_gradient({"train.micro_batch": STEP["train.batch_size"]})


def _first_gradient(settings: Mapping[str, Any]) -> Tensor:
    """The gradient of all trained weights at the first step, before clipping, as one vector."""
    probe = _GradientProbe()
    with silenced("mmcontent"):
        trainer = Trainer("tiny:siglip", "world:train:7", {**STEP, **settings}, callbacks=[probe])
        step = trainer.training_step
        step.scaler = torch.amp.GradScaler(step.device.type, FP16_LOSS_SCALE, enabled=step.scaler.is_enabled())
        trainer.train()
    return probe.gradient


def _without_home(text: str) -> str:
    """With `~` for the user's folder, since a report gets pasted in public."""
    home = Path("~").expanduser()
    return text.replace(f"{home}{os.sep}", f"~{os.sep}") if home.name else text
