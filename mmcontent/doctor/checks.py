"""The checks of `mmcontent doctor`. Most take one real training step, and compare its gradient with the CPU's."""

import faulthandler
import importlib
import json
import logging
import os
import shutil
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch
from accelerate.utils import patch_environment
from torch import Tensor

from mmcontent.doctor.environment import EXTRAS, version, without_home
from mmcontent.training import parallel
from mmcontent.training.loader import WORKER_ADVICE
from mmcontent.training.loop import Callback, TrainingLoop
from mmcontent.training.trainer import Trainer
from mmcontent.utils import distributed
from mmcontent.utils.cache import cache_home
from mmcontent.utils.devices import best_device
from mmcontent.utils.distributed import NETWORK_ADVICE
from mmcontent.utils.errors import UserError, first_line
from mmcontent.utils.logging import logger

STEP: dict[str, Any] = {
    "tune": "full",
    "cache": False,
    "objective.temperature": 0.5,  # the default ones would magnify the rounding of a model with random weights
    "objective.image_text_temperature": "model",
    "train.steps": 1,
    "train.batch_size": 14,  # which no usual number of processes shares out evenly
    "train.micro_batch": 14,
    "train.augment": True,
    "train.workers": 0,
    "train.precision": "fp32",
}
# The largest difference between two gradients, as a share of the CPU's norm. A wrong reduction gives 0.5 or more.
MAX_ERROR = {"fp32": 1e-3, "fp16": 0.02, "bf16": 0.1}
FP16_LOSS_SCALE = 256  # the usual start may overflow, which costs a run one step but would leave no gradient here
SHARED_FOLDER_SECONDS = 10  # that a network file system may take to show a new file
COMPILE_PATIENCE = 5  # times the usual timeout
OUTPUT_LINES = 150  # that are kept of a launch that failed


class Skipped(Exception):
    """A check does not apply to this machine."""


class Check(NamedTuple):
    """`run` returns what it found, or raises. `advice` is what to try if it fails."""

    name: str
    run: Callable[[], str]
    advice: str = ""


class Outcome(NamedTuple):
    name: str
    status: Literal["ok", "failed", "skipped"]
    detail: str
    traceback: str | None = None


def examine(timeout: float, launch: bool = True, with_compile: bool = False) -> Iterator[Outcome]:
    """Run the checks, and yield each outcome as it comes. Under a launcher, call it within `init_distributed`.

    Args:
        timeout: The seconds after which one check counts as hung, which ends the process.
        launch: Whether a single process should start others, to check that they work together.
        with_compile: Whether to check `train.compile`, which takes minutes.
    """
    checks = [Check(f"extra {name}", partial(check_extra, name), "Upgrade or remove it.") for name in EXTRAS]
    checks.append(Check("cache", check_cache, "Set MMCONTENT_CACHE to a folder with room that all machines share."))
    for precision in ("fp32", "bf16", "fp16"):
        run = partial(check_gradients, {"train.precision": precision, "train.micro_batch": 5})
        checks.append(Check(f"gradients in {precision}", run, "Set another train.precision, or check the driver."))
    if sys.platform == "linux":
        run = partial(check_gradients, {"train.workers": 2})
        checks.append(Check("gradients with loader workers", run, WORKER_ADVICE))
    if with_compile:
        timeout *= COMPILE_PATIENCE
        run = partial(check_gradients, {"train.compile": True})
        checks.append(Check("gradients with torch.compile", run, "Leave train.compile off."))
    is_launched = distributed.world_size() > 1
    yield from run_checks([*_parallel_checks(), *checks] if is_launched else checks, timeout)
    if launch and not is_launched:
        yield from _launch(timeout)
    elif not is_launched:
        yield Outcome("several processes", "skipped", "--no-launch was given")


def run_checks(checks: Sequence[Check], timeout: float) -> Iterator[Outcome]:
    """A check fails if it fails on any process. Several processes stop there, since they may be out of step."""
    for check in checks:
        with watchdog(timeout):
            outcomes = distributed.on_all(partial(_outcome, check))
        failures = [outcome for outcome in outcomes if outcome.status == "failed"]
        yield (failures or outcomes)[0]
        if failures and len(outcomes) > 1:
            return


@contextmanager
def watchdog(timeout: float) -> Iterator[None]:
    """If the block takes longer, print every thread's stack and exit with 1. It works inside a stuck collective."""
    faulthandler.dump_traceback_later(timeout, exit=True, file=sys.__stderr__ or sys.stderr)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()


def check_extra(name: str) -> str:
    """Import an optional part, since a package can be installed and still not suit the versions of the others."""
    package, module = EXTRAS[name]
    if not version(package):
        raise Skipped(f"not installed; pip install '.[{name}]' adds it")
    importlib.import_module(module)
    return f"{package} {version(package)}"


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


def check_gradients(settings: Mapping[str, Any], sharded: bool = False) -> str:
    """Take one step with these settings on this device and all processes, and say how far its gradient is off."""
    device = best_device()
    precision = settings.get("train.precision", "fp32")
    if precision == "fp16" and device.type == "cpu":
        raise Skipped("it needs a GPU")
    if precision == "bf16" and device.type == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False):
        raise Skipped("this GPU has no bf16")
    expected = _cpu_gradient()
    with patch_environment(**{parallel.USE_FSDP: str(sharded).lower()}):
        error = float((_first_gradient(STEP | dict(settings)) - expected).norm() / expected.norm())
    limit = MAX_ERROR[precision]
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
        return _first_gradient(STEP)


def _first_gradient(settings: Mapping[str, Any]) -> Tensor:
    """The gradient of all trained weights at the first step, before clipping, as one vector."""
    probe = _GradientProbe()
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        trainer = Trainer("tiny:siglip", "world:train:7", settings, callbacks=[probe])
        step = trainer.training_step
        step.scaler = torch.amp.GradScaler(step.device.type, FP16_LOSS_SCALE, enabled=step.scaler.is_enabled())
        trainer.train()
    finally:
        logger.setLevel(level)
    return probe.gradient


def _outcome(check: Check) -> Outcome:
    try:
        return Outcome(check.name, "ok", check.run())
    except Skipped as reason:
        return Outcome(check.name, "skipped", str(reason))
    except UserError as error:
        detail, trace = first_line(error), None
    except Exception as error:
        detail, trace = f"{type(error).__name__}: {first_line(error)}", without_home(traceback.format_exc())
    if distributed.world_size() > 1:  # the others may be waiting in a collective, and never hear of it
        print(f"Process {distributed.rank()}, {check.name}: {trace or detail}", file=sys.stderr)
    return Outcome(check.name, "failed", without_home(f"{detail}. {check.advice}".strip()), trace)


def _parallel_checks() -> list[Check]:
    step = partial(check_gradients, {"train.micro_batch": 3})
    return [
        Check("gradients with DDP", step, NETWORK_ADVICE),
        Check("gradients with FSDP2", partial(step, sharded=True), "Use recipes/accelerate/ddp.yaml."),
    ]


def _launch(timeout: float) -> Iterator[Outcome]:
    """Start a process for each GPU, or two on the CPU if there are not several, and run this module in them."""
    gpus = 0 if distributed.on_cpu() else torch.cuda.device_count()
    environment = os.environ | {"OMP_NUM_THREADS": "1"} | ({} if gpus > 1 else {"ACCELERATE_USE_CPU": "true"})
    launcher = ["torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={max(2, gpus)}"]
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder) / "outcomes.jsonl"
        results.touch()
        command = [sys.executable, "-m", *launcher, "-m", __name__, str(results), str(timeout)]
        job = subprocess.run(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        yield from [Outcome(*json.loads(line)) for line in results.read_text("utf-8").splitlines()]
    if job.returncode:
        output = without_home("\n".join(job.stdout.splitlines()[-OUTPUT_LINES:]))
        yield Outcome("several processes", "failed", f"exit status {job.returncode}. {NETWORK_ADVICE}", output)


def _run_launched(results: Path, timeout: float) -> None:
    with watchdog(timeout), distributed.init_distributed():
        for outcome in run_checks(_parallel_checks(), timeout):
            if distributed.is_main():
                with results.open("a", encoding="utf-8") as file:
                    print(json.dumps(outcome), file=file)
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    _run_launched(Path(sys.argv[1]), float(sys.argv[2]))
