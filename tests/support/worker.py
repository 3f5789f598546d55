"""What the tests of several processes launch. One launch may do many jobs."""

import json
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import torch
from accelerate.commands import launch

import mmcontent
from mmcontent.cli import main
from mmcontent.cli.console import show_messages
from mmcontent.evaluation.report import page
from mmcontent.training import checkpoints, parallel
from mmcontent.training.loop import TrainingLoop
from mmcontent.utils import distributed


class Done(Exception):
    pass


class SaveGradients(mmcontent.Callback):
    """Saves the raw gradients of the first step, before any clipping or Adam."""

    def __init__(self, out):
        self.out = out

    def on_before_update(self, trainer):
        trained = trainer.named_parameters().items()
        self.gradients = {name: parallel.whole(one.grad) for name, one in trained if one.grad is not None}

    def on_step_end(self, trainer):
        trainer.log({})  # which first reports the step's own metrics

    def on_log(self, trainer, step, metrics):
        if "loss" in metrics:
            saved = {"gradients": self.gradients, "loss": metrics["loss"], "processes": distributed.world_size()}
            if distributed.is_main():
                torch.save(saved, self.out)
            raise Done


def gradients(model, data, settings, out):
    with suppress(Done):
        mmcontent.Trainer(model, data, settings, callbacks=[SaveGradients(out)]).train()


def train(settings, out=None):
    try:
        results = mmcontent.train(settings)
    except mmcontent.UserError as error:
        results = {"error": str(error)}
    if out:
        Path(f"{out}.{os.environ.get('RANK', 0)}").write_text(json.dumps(results))


def fail_in_a_loader_worker(data, rank):
    """The traceback keeps the loader's workers alive until the process exits, and they must not hold that up."""

    def augment(image):
        return 1 / 0 if os.environ["RANK"] == str(rank) else image

    mmcontent.Trainer("tiny:clip", data, {"train.workers": 1, "train.steps": 9}, augment=augment).train()


def export(model, out, tower, rank):
    with distributed.init_distributed():
        distributed.on_all(lambda: distributed.rank() == rank and mmcontent.export_model(model, out, tower=tower))


def doctor():
    sys.argv[1:] = ["doctor"]
    main()


def accelerate(words):
    launch.launch_command(launch.launch_command_parser().parse_args(words))


def command(settings, signal_name, moment, step, rank=0):
    """Run the command line, and signal one rank and its loader's workers in the middle of a step or of a save."""
    before_update = TrainingLoop._before_update
    save_file = checkpoints.save_file
    os.setpgid(0, 0)

    def strike():
        if distributed.rank() == rank and os.fork() == 0:  # from another process, as a scheduler would
            os.killpg(0, getattr(signal, signal_name))
            os._exit(0)
        if distributed.rank() == rank:
            os.wait()

    def update_struck(trainer):
        if moment == "step" and trainer.step == step:
            strike()
        return before_update(trainer)

    def save_struck(tensors, path, metadata):
        save_file(tensors, path, metadata)
        if moment == "save" and json.loads(metadata["state"])["step"] == step:
            os.truncate(path, 1000)
            strike()

    TrainingLoop._before_update = update_struck
    checkpoints.save_file = save_struck
    sys.argv[1:] = ["train", *(f"{key}={value}" for key, value in settings.items())]
    main()


def do_jobs(jobs, environment, log):
    os.environ.clear()
    os.environ.update(environment)
    torch.set_num_threads(1)
    output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(output, 1)
    os.dup2(output, 2)
    show_messages()
    page.write_report_page = lambda *_: None  # as in conftest.py
    for job in json.loads(jobs):
        os.environ["ACCELERATE_USE_FSDP"] = str(job.pop("fsdp", False)).lower()
        globals()[job.pop("do")](**job)
