import pytest
import torch

import mmcontent
from support.helpers import log_of, weights, words
from support.launchers import accelerate, free_port

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")]


def train_on_gpu(monkeypatch, settings, launcher=("-m", "mmcontent")):
    """In a new process, because Accelerate chooses a process's device once."""
    import subprocess
    import sys

    with monkeypatch.context() as patch:
        patch.delenv("ACCELERATE_USE_CPU")
        subprocess.run([sys.executable, *map(str, launcher), "train", *words(settings)], check=True, timeout=600)
    return [entry["loss"] for entry in log_of(settings["output"]) if "loss" in entry]


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_a_gpu_follows_the_cpu(quick, tmp_path, monkeypatch, precision):
    quick |= {"tune": "full", "train.lr": 1e-3, "train.steps": 40, "train.micro_batch": 4}
    mmcontent.train(quick, output=tmp_path / "cpu")
    losses = train_on_gpu(monkeypatch, quick | {"train.precision": precision})
    assert losses[0] == pytest.approx(log_of(tmp_path / "cpu")[0]["loss"], rel=0.03)
    assert sum(losses[-5:]) < sum(losses[:5])
    assert {tensor.dtype for tensor in weights(quick["output"]).values()} == {torch.float32}


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="fewer than two CUDA devices")
@pytest.mark.parametrize("config", ["ddp.yaml", "fsdp2.yaml"])
def test_two_gpus_follow_one(quick, tmp_path, monkeypatch, config):
    quick |= {"tune": "full", "train.micro_batch": 3, "train.precision": "fp32"}
    one = train_on_gpu(monkeypatch, quick | {"output": tmp_path / "one"})
    options = accelerate(config, "--main_process_port", free_port())
    two = train_on_gpu(monkeypatch, quick, ["-m", "accelerate.commands.launch", *options])
    assert two == pytest.approx(one, rel=1e-3)


@pytest.mark.parametrize("tune", ["head", "full"])
def test_a_step_never_waits_for_the_gpu(quick, monkeypatch, tune):
    watching = """
import torch
from mmcontent.cli import main
from mmcontent.training.loop import TrainingLoop
take_step = TrainingLoop.take_step
def watched(trainer, loader):
    torch.cuda.set_sync_debug_mode("error" if trainer.step else "default")
    step = take_step(trainer, loader)
    torch.cuda.set_sync_debug_mode("default")
    return step
TrainingLoop.take_step = watched
main()
"""
    assert len(train_on_gpu(monkeypatch, quick | {"tune": tune, "train.precision": "bf16"}, ("-c", watching))) == 4


def test_a_compiled_run_follows_the_eager_one(quick, tmp_path, monkeypatch):
    eager = train_on_gpu(monkeypatch, quick | {"tune": "full", "output": tmp_path / "eager"})
    assert train_on_gpu(monkeypatch, quick | {"tune": "full", "train.compile": True}) == pytest.approx(eager, rel=1e-2)
