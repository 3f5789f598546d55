"""One timed job for speed.py, in a process of its own: `speed_sides.py SIDE JOB_AS_JSON RESULT_FILE`.

Each side runs its own entry point. The clock leaves out imports, loading the model, the estimate of the run's cost,
validation and saving.
"""

import json
import resource
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import open_clip
import torch
from torch.utils.flop_counter import FlopCounterMode

Job = dict[str, Any]


class Finished(Exception):
    pass


class Clock:
    seconds = 0.0

    def watch(self, owner: object, name: str, sign: int = 1) -> None:
        """Add the time spent in a function, or with `sign=-1` take it off again."""
        function = getattr(owner, name)

        def timed(*arguments: Any, **keywords: Any) -> Any:
            started = _now()
            try:
                return function(*arguments, **keywords)
            finally:
                self.seconds += sign * (_now() - started)

        setattr(owner, name, timed)


def train_mmcontent(job: Job, clock: Clock) -> Job:
    import scipy.spatial  # noqa: F401 - would be imported on the clock

    from mmcontent import pipeline
    from mmcontent.encoders import kernels
    from mmcontent.training.loop import TrainingLoop

    loops = []

    def finish(loop: TrainingLoop, *_: object) -> None:
        loops.append(loop)
        raise Finished

    TrainingLoop._save = finish
    pipeline.Validation.needs_variants = False
    clock.watch(pipeline, "run_recipe")
    clock.watch(pipeline, "start", -1)
    clock.watch(pipeline.Validate, "on_step_end", -1)
    settings = {
        "model": job["name"], "data": job["data"], "output": job["output"], "tune": job["tune"],
        "variants.per_image": 0, "variants.prompts": 0, "masks.auto": False, "captions.split": False,
        "objective.image_image": 0, "objective.text_text": 0, "objective.keep": 0,
        "objective.image_text_temperature": "model", "train.views": 1, "train.augment": job["tune"] == "full",
        "train.epochs": job["epochs"], "train.batch_size": job["batch"], "train.lr": 1e-5, "train.save_every": 10**9,
        "train.save_minutes": 10**9, "train.precision": job["precision"], "train.compile": job["compile"],
        "train.patch_dropout": 0, "objective.setting": 0, "tune_text": job["tune"],
    }  # fmt: skip
    with suppress(Finished):
        _command("train", *(f"{key}={value}" for key, value in settings.items()))
    loop, stopped = loops[0], _stop(clock)
    encoder = loop.encoder
    inputs = zip((encoder.image, encoder.text), (loop.base.images, loop.base.texts), _example(job), strict=True)
    pair = [(tower, tower.collate(activations.rows([item]))) for tower, activations, item in inputs]
    trained = sum(one.numel() for one in (*encoder.trained_parameters().values(), loop.loss.image_text.logit_scale))
    kernels.prefers_onednn = lambda: False  # the counter knows only torch's own products
    flops = _flops(lambda: sum(tower.run_trained(features).sum() for tower, features in pair))
    return stopped | {"steps": loop.step, "trained": trained, "flops": flops}


def train_open_clip(job: Job, clock: Clock) -> Job:
    from open_clip_train import main

    states, train_one_epoch = [], main.train_one_epoch
    main.train_one_epoch = lambda state, *more, **named: states.append(state) or train_one_epoch(state, *more, **named)
    clock.watch(main, "get_data")
    clock.watch(main, "train_one_epoch")
    flags = {
        "model": job["model"], "train-data": job["data"], "dataset-type": "csv", "csv-separator": ",",
        "csv-img-key": "image", "csv-caption-key": "caption", "epochs": job["epochs"], "batch-size": job["batch"],
        "lr": 1e-5, "warmup": 1, "grad-clip-norm": 1, "device": job["device"], "workers": job["workers"],
        "precision": {"fp32": "fp32", "bf16": "amp_bf16"}[job["precision"]], "logs": "none",
    }  # fmt: skip
    words = [f"--{flag}={value}" for flag, value in flags.items()] + ["--torchcompile"] * job["compile"]
    if groups := {"full": 0, "head": 1, "last:2": 3}[job["tune"]]:  # a tower's projection is its last group
        words += ["--lock-image", f"--lock-image-unlocked-groups={groups}"]
        words += ["--lock-text", f"--lock-text-unlocked-layers={groups}"]
    main.main(words)
    model, stopped = main.unwrap_model(states[-1].task.trainable_module), _stop(clock)
    pixels = torch.zeros(1, 3, *model.visual.image_size, device=job["device"])
    ids = open_clip.get_tokenizer(job["model"])([_example(job)[1]]).to(job["device"])
    flops = _flops(lambda: model.encode_image(pixels).sum() + model.encode_text(ids).sum())
    trained = sum(one.numel() for one in model.parameters() if one.requires_grad)
    return stopped | {"steps": states[-1].global_step, "trained": trained, "flops": flops}


def classify_mmcontent(job: Job, clock: Clock) -> Job:
    import mmcontent
    from mmcontent.cli.entry import _reuse_freed_memory
    from mmcontent.evaluation import api

    _reuse_freed_memory()  # as the command line does
    model = mmcontent.load(job["name"], device=job["device"], precision=job["precision"])
    clock.watch(api, "evaluate_zeroshot")
    accuracy = api.evaluate_zeroshot(job["data"], model, template="a photo of a {}.")["metrics"]["acc1"]
    return _stop(clock) | {"acc1": accuracy}


def classify_clip_benchmark(job: Job, clock: Clock) -> Job:
    from clip_benchmark.metrics import zeroshot_classification as peer
    from torchvision.datasets import ImageFolder

    torch.manual_seed(0)  # the weights that speed.py saved for our side
    model, _, transform = open_clip.create_model_and_transforms(job["model"])
    images, tokenizer = ImageFolder(job["data"], transform), open_clip.get_tokenizer(job["model"])
    loader = torch.utils.data.DataLoader(images, batch_size=max(64, job["batch"]), num_workers=job["workers"])
    # Its own `accuracy` fails on NumPy 2.4 and later.
    peer.accuracy = lambda logits, truth, topk: [
        logits.topk(k).indices.eq(truth[:, None]).any(dim=1).double().mean().item() for k in topk
    ]
    model.to(job["device"]).eval()
    clock.watch(peer, "evaluate")
    amp = job["precision"] != "fp32"
    metrics = peer.evaluate(model, loader, tokenizer, images.classes, ["a photo of a {c}."], job["device"], amp=amp)
    return _stop(clock) | {"acc1": metrics["acc1"]}


def _command(*words: str) -> None:
    from mmcontent.cli import main

    sys.argv[1:] = words
    main()


def _example(job: Job) -> tuple[Path, str]:
    """The pair with the longest caption, to which a batch is padded."""
    rows = [line.split(",") for line in Path(job["data"]).read_text().splitlines()[1:]]
    image, caption = max(rows, key=lambda row: len(row[1]))
    return Path(image), caption


def _flops(loss: Any) -> int:
    with FlopCounterMode(display=False) as counter:
        loss().backward()
    return counter.get_total_flops()


def _now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def _stop(clock: Clock) -> Job:
    host = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak = torch.cuda.max_memory_allocated() if torch.cuda.is_initialized() else host
    return {"seconds": clock.seconds, "peak_gb": peak / 1e9}


if __name__ == "__main__":
    side, job, result = sys.argv[1:]
    Path(result).write_text(json.dumps(globals()[side](json.loads(job), Clock())))
