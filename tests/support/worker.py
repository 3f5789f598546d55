"""What the tests of several processes launch: `worker.py JOBS.json`. One launch does many jobs, since it is slow."""

import json
import os
import signal
import sys
from pathlib import Path

import torch

import mmcontent
from mmcontent.cli.console import show_messages
from mmcontent.training import checkpoints
from mmcontent.training.trainer import Trainer
from mmcontent.utils import distributed


class Done(Exception):
    pass


def gradients(settings, out):
    """Save the raw gradients of the first step, before any clipping or Adam."""

    def save(trainer, loss):
        named = {name: checkpoints.whole(p.grad) for name, p in trainer._parameters().items() if p.grad is not None}
        if distributed.is_main():
            torch.save({"gradients": named, "loss": loss.item(), "processes": distributed.world_size()}, out)
        raise Done

    update, Trainer._update = Trainer._update, save
    try:
        mmcontent.train(settings)
    except Done:
        pass
    finally:
        Trainer._update = update


def train(settings, out=None):
    try:
        results = mmcontent.train(settings)
    except mmcontent.UserError as error:
        results = {"error": str(error)}
    if out:
        Path(f"{out}.{os.environ.get('RANK', 0)}").write_text(json.dumps(results))


def command(settings, signal_name, moment, step, rank=0):
    """Run the command line, and send one process a signal in the middle of a step or of a save."""
    from mmcontent.cli import main

    def strike():
        if distributed.rank() == rank:
            os.kill(os.getpid(), getattr(signal, signal_name))

    update, save_file = Trainer._update, checkpoints.save_file

    def update_struck(trainer, loss):
        if moment == "step" and trainer.step == step:
            strike()
        return update(trainer, loss)

    def save_struck(tensors, path, metadata):
        save_file(tensors, path, metadata)
        if moment == "save" and json.loads(metadata["state"])["step"] == step:
            os.truncate(path, 1000)
            strike()

    Trainer._update, checkpoints.save_file = update_struck, save_struck
    sys.argv[1:] = ["train", *(f"{key}={value}" for key, value in settings.items())]
    main()


if __name__ == "__main__":
    show_messages()
    for job in json.loads(Path(sys.argv[1]).read_text()):
        os.environ["ACCELERATE_USE_FSDP"] = str(job.pop("fsdp", False)).lower()
        globals()[job.pop("do")](**job)
