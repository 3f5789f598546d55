"""Starting jobs of several processes."""

import json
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


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def start(*command):
    return subprocess.Popen(
        [sys.executable, *map(str, command)],
        env=os.environ | ENVIRONMENT,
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
    path = folder / f"{uuid.uuid4()}.json"
    path.write_text(json.dumps(jobs, default=str))
    torchrun = ["-m", "torch.distributed.run", f"--nproc-per-node={processes}", f"--master-port={free_port()}"]
    return finish(start(*(torchrun if processes > 1 else []), worker.__file__, path))


def accelerate(config, *options):
    return ["-m", "accelerate.commands.launch", "--config_file", LAUNCHERS / config, *options, "-m", "mmcontent"]
