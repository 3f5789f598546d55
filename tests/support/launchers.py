"""Starting jobs of several processes."""

import json
import multiprocessing
import os
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from support import worker

LAUNCHERS = Path(__file__).parents[2] / "recipes/accelerate"
LIMIT = 300
ENVIRONMENT = {"OMP_NUM_THREADS": "1", "ACCELERATE_USE_CPU": "true", "GLOO_SOCKET_IFNAME": "lo"}
WORLD_SIZES = ("WORLD_SIZE", "LOCAL_WORLD_SIZE")
PRELOADED = [
    "accelerate.commands.launch",
    "peft",
    "mmcontent.api",
    "mmcontent.cli",
    "mmcontent.encoders.hf",
    "mmcontent.encoders.tiny",
    "mmcontent.evaluation.report.page",
    "torch.distributed.fsdp",
    "transformers.models.auto.processing_auto",
    "transformers.models.siglip.modeling_siglip",
]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def rank_variables(rank, processes, port):
    """What a launcher tells each process."""
    values = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "RANK": rank, "LOCAL_RANK": rank}
    return {name: str(value) for name, value in (values | dict.fromkeys(WORLD_SIZES, processes)).items()}


def start(*command, environment=None):
    return subprocess.Popen(
        [sys.executable, *map(str, command)],
        env=os.environ | ENVIRONMENT | (environment or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(process):
    try:
        output, _ = process.communicate(timeout=LIMIT)
    except subprocess.TimeoutExpired:
        process.terminate()
        pytest.fail(f"The job hung:\n{process.communicate()[0]}")
    return process.returncode, output


def launch(processes, jobs, folder):
    """Do the worker's jobs on each rank. Returns the first exit status that is not 0, and all that was printed."""
    port = free_port()
    return _run([(jobs, rank_variables(rank, processes, port)) for rank in range(processes)], folder)


def launch_nodes(commands, folder):
    """The same for one `accelerate launch` on each of several nodes."""
    return _run([([{"do": "accelerate", "words": list(map(str, words))}], {}) for words in commands], folder)


def _run(work, folder):
    """Processes are forks of a server that has done the imports, which take longer than most jobs."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    log = folder / f"{uuid.uuid4()}.log"
    ranks = []
    for jobs, variables in work:
        arguments = json.dumps(jobs, default=str), os.environ | ENVIRONMENT | variables, log
        ranks.append(context.Process(target=worker.do_jobs, args=arguments))
        ranks[-1].start()
    for rank in ranks:
        rank.join(LIMIT)
        if rank.is_alive():
            for other in ranks:
                other.kill()
            pytest.fail(f"The job hung:\n{log.read_text()}")
    return next((rank.exitcode for rank in ranks if rank.exitcode), 0), log.read_text()


def accelerate(config, *options):
    """The arguments of `accelerate launch` that come before those of mmcontent."""
    return ["--config_file", LAUNCHERS / config, *options, "-m", "mmcontent"]
