"""The launch recipes, as Accelerate and a shell read them."""

import os
import re
import subprocess
from pathlib import Path

import pytest
import torch
from accelerate.commands import launch

from mmcontent.utils.devices import choose_precision

RECIPES = Path(__file__).parents[2] / "recipes/accelerate"


def test_under_the_fsdp_recipe_every_process_loads_the_whole_model(monkeypatch):
    environments = []
    monkeypatch.setattr(
        launch, "multi_gpu_launcher", lambda args: environments.append(launch.prepare_multi_gpu_env(args))
    )
    words = ["--config_file", str(RECIPES / "fsdp2.yaml"), "--main_process_port", "0", "-m", "mmcontent"]
    launch.launch_command(launch.launch_command_parser().parse_args(words))
    assert environments[0]["ACCELERATE_USE_FSDP"] == "true"
    assert environments[0]["FSDP_CPU_RAM_EFFICIENT_LOADING"] == "false"


@pytest.mark.parametrize(("named", "expected"), [("bf16", "bf16"), ("no", "fp32")])
def test_a_launchers_mixed_precision_is_obeyed(monkeypatch, named, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"amx_bf16": named == "no"})
    monkeypatch.delenv("ACCELERATE_MIXED_PRECISION")
    given = launch.launch_command_parser().parse_args(["--mixed_precision", named, "--dynamo_backend=no", "train.py"])
    environments = []
    monkeypatch.setattr(
        launch, "simple_launcher", lambda args: environments.append(launch.prepare_simple_launcher_cmd_env(args)[1])
    )
    launch.launch_command(given)
    monkeypatch.setattr(os, "environ", environments[0])
    assert choose_precision(torch.device("cpu")) == expected


def test_slurm_leaves_the_workers_nearly_all_of_the_notice_to_save(tmp_path):
    programs = {
        "scontrol": "echo first; echo second",
        "srun": 'shift; SLURM_NODEID=1 exec "$@"',
        ".venv/bin/accelerate": 'printf "%s\\n" "$TORCH_ELASTIC_SHUTDOWN_TIMEOUT" "$@"',
    }
    (tmp_path / ".venv/bin").mkdir(parents=True)
    for name, code in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{code}\n")
        (tmp_path / name).chmod(0o755)
    slurm = {"SLURM_JOB_NODELIST": "nodes", "SLURM_NNODES": "2", "SLURM_GPUS_ON_NODE": "8"}
    environment = slurm | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    command = ["bash", RECIPES / "slurm.sh", "data=my photos"]
    timeout, *words = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).splitlines()
    notice = int(re.search(r"--signal=TERM@(\d+)", (RECIPES / "slurm.sh").read_text())[1])
    assert 0.8 * notice < int(timeout) < notice
    assert "--num_processes 16 --machine_rank 1 --main_process_ip first" in " ".join(words)
    assert words[-2:] == ["train", "data=my photos"]
