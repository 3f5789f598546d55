"""Which checks `mmcontent doctor` runs, and in what order."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import torch

from mmcontent.training.doctor import probes
from mmcontent.training.doctor.checks import Check, Outcome, run_check, watchdog
from mmcontent.training.doctor.environment import EXTRAS, without_home
from mmcontent.training.doctor.gradients import GradientChecker
from mmcontent.utils import distributed
from mmcontent.utils.distributed import NETWORK_ADVICE

WORKER_ADVICE = "In a container, give it more shared memory (--shm-size). Or set train.workers=0."
OUTPUT_LINES = 150  # that are kept of a launch that failed. The launcher's own traceback takes the last 40
COMPILE_PATIENCE = 5  # times the usual timeout


def examine(timeout: float, launch: bool = True, with_compile: bool = False) -> Iterator[Outcome]:
    """Run the checks, and yield each outcome as it comes. Under a launcher, call it within `init_distributed`.

    Args:
        timeout: The seconds after which one check counts as hung, which ends the process.
        launch: Whether a single process should start others, to check that they work together.
        with_compile: Whether to check `train.compile`, which takes minutes.
    """
    gradients = GradientChecker()
    checks = [*_machine_checks(), *_gradient_checks(gradients)]
    if with_compile:
        timeout *= COMPILE_PATIENCE
        compiled = partial(gradients.check, "tiny:siglip", {"train.compile": True})
        checks.append(Check("gradients with torch.compile", compiled, "Leave train.compile off."))
    if distributed.world_size() > 1:
        yield from run_checks([*_communication_checks(), *checks, *_parallel_checks(gradients)], timeout)
        return
    yield from run_checks(checks, timeout)
    if launch:
        yield from _launch_here(timeout)
    else:
        yield Outcome("several processes", "skipped", "--no-launch was given")


def run_checks(checks: Sequence[Check], timeout: float) -> Iterator[Outcome]:
    """Several processes stop at the first failure, after which they may no longer be in step."""
    for index, check in enumerate(checks):
        outcome = run_check(check, timeout)
        yield outcome
        if outcome.status == "failed" and distributed.world_size() > 1:
            yield from (Outcome(rest.name, "skipped", "an earlier check failed") for rest in checks[index + 1 :])
            return


def _machine_checks() -> list[Check]:
    return [
        *(Check(f"extra {name}", partial(probes.extra, name), "Upgrade or remove it.") for name in EXTRAS),
        Check("native libraries", probes.native_libraries),
        Check("cache", probes.cache_folder, "Set MMCONTENT_CACHE to a folder with room."),
        Check("devices", probes.devices, "Check the driver against torch's build."),
        Check("dropout", probes.dropout_replay, "Use no dropout, or a micro-batch as large as the batch."),
        Check("optimizer", probes.optimizer),
    ]


def _gradient_checks(gradients: GradientChecker) -> list[Check]:
    siglip = partial(gradients.check, "tiny:siglip")
    clip = partial(gradients.check, "tiny:clip")
    micro_batches = {"train.micro_batch": 3, "train.checkpoint_activations": True}
    checks = [
        Check("gradients in fp32", partial(siglip, {})),
        Check("gradients in bf16", partial(siglip, {"train.precision": "bf16"}), "Use another train.precision."),
        Check("gradients in fp16", partial(siglip, {"train.precision": "fp16"}), "Use another train.precision."),
        Check("gradients in micro-batches", partial(siglip, micro_batches)),
        Check("gradients of CLIP's last block", partial(clip, {"tune": "last:1", "train.micro_batch": 4})),
    ]
    if sys.platform == "linux":
        checks.append(Check("gradients with loader workers", partial(siglip, {"train.workers": 2}), WORKER_ADVICE))
    return checks


def _communication_checks() -> list[Check]:
    return [
        Check("messages between processes", probes.host_messages, NETWORK_ADVICE),
        Check("collectives", probes.collectives, NETWORK_ADVICE),
    ]


def _parallel_checks(gradients: GradientChecker) -> list[Check]:
    step = partial(gradients.check, "tiny:siglip", {"train.micro_batch": 3})
    return [
        Check("gradients with DDP", step),
        Check("gradients with FSDP2", partial(step, sharded=True), "Use recipes/accelerate/ddp.yaml."),
        Check("shared cache", probes.shared_cache, "Set MMCONTENT_CACHE to one folder that all machines share."),
    ]


def _launch_here(timeout: float) -> Iterator[Outcome]:
    """Start a process for each GPU, or two on the CPU if there are not several, and run this module in them."""
    gpus = 0 if distributed.on_cpu() else torch.cuda.device_count()
    environment = os.environ | {"OMP_NUM_THREADS": "1"} | ({} if gpus > 1 else {"ACCELERATE_USE_CPU": "true"})
    launcher = [
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        f"--nproc-per-node={max(2, gpus)}",
    ]
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder) / "outcomes.jsonl"
        results.touch()
        command = [sys.executable, *launcher, "-m", __name__, str(results), str(timeout)]
        job = subprocess.run(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        outcomes = [Outcome(*json.loads(line)) for line in results.read_text("utf-8").splitlines()]
    yield from outcomes
    if job.returncode:
        output = without_home("\n".join(job.stdout.splitlines()[-OUTPUT_LINES:]))
        yield Outcome(
            "several processes", "failed", f"they ended with status {job.returncode}. {NETWORK_ADVICE}", output
        )


def _run_launched(results: Path, timeout: float) -> None:
    with watchdog(timeout), distributed.init_distributed():
        for outcome in run_checks([*_communication_checks(), *_parallel_checks(GradientChecker())], timeout):
            if distributed.is_main():
                with results.open("a", encoding="utf-8") as file:
                    print(json.dumps(outcome), file=file)
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    _run_launched(Path(sys.argv[1]), float(sys.argv[2]))
