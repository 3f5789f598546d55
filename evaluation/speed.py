"""mmcontent beside open_clip's trainer and clip_benchmark, on the same work, in turns.

    python evaluation/speed.py OUT [--only full head last zeroshot] [--threads 1] [--profile] [--device cuda]

Weights are random and the pictures are rendered, so nothing is downloaded. Each side runs in a process of its own.
The clock leaves out imports, loading and fingerprinting the model, and saving. It needs Linux and `make setup`.
"""

import argparse
import logging
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import Any

import open_clip
import scipy.spatial  # noqa: F401 - would be imported on the clock
import torch
from open_clip_train import main as open_clip_main
from safetensors.torch import save_file
from torch.profiler import profile
from torch.utils.benchmark import Timer
from torch.utils.flop_counter import FlopCounterMode

import mmcontent
from mmcontent.cli.entry import reuse_freed_memory
from mmcontent.encoders import kernels
from mmcontent.evaluation import api
from mmcontent.records.images import load_image
from mmcontent.records.reading import read_records
from mmcontent.training import trainer
from mmcontent.utils.files import write_json
from mmcontent.utils.private_apis import onednn_linear

Job = argparse.Namespace
Figures = dict[str, Any]

TUNING = {"full": ("full", 3), "head": ("head", 20), "last": ("last:2", 20)}  # the mode, and its usual epochs
USUAL = {
    "cpu": {"images": 32, "batch": 16, "precision": "fp32", "workers": 0},
    "cuda": {"images": 8192, "batch": 256, "precision": "bf16", "workers": 8},
}
DENSE_BF16_TFLOPS = {"H100 PCIe": 756, "H100": 989, "H200": 989, "A100": 312}
TEMPLATE = "a photo of a {}."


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

    def figures(self, items: int) -> Figures:
        host = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        peak = torch.cuda.max_memory_allocated() if torch.cuda.is_initialized() else host
        return {"per_second": items / self.seconds, "peak_gb": peak / 1e9}


class Finished(Exception):
    pass


class Finish(mmcontent.Callback):
    """Ends the job after its last step. With a profiler, that step is profiled."""

    def __init__(self, profiler: profile | None) -> None:
        self.profiler = profiler

    def on_step_end(self, loop: Any) -> None:
        if self.profiler and loop.step == loop.steps - 1:
            self.profiler.start()
        if loop.step == loop.steps:
            if self.profiler:
                self.profiler.stop()
            raise Finished


def train_mmcontent(job: Job, profiler: profile | None = None) -> Figures:
    """Image-text pairs alone, as open_clip trains. A full fine-tune also crops afresh at each step, as it does."""
    reuse_freed_memory()  # as the command line does
    clock = Clock()
    clock.watch(trainer.Trainer, "__init__")
    clock.watch(trainer.Trainer, "train")
    clock.watch(trainer, "load_encoder", -1)
    clock.watch(mmcontent.Encoder, "merged_copy", -1)
    clock.watch(trainer, "cut_for_tuning", -1)
    objective = {"image_image": 0, "setting": 0, "image_text_temperature": "model"}
    train = {"epochs": job.epochs, "batch_size": job.batch, "views": 1, "lr": 1e-5, "patch_dropout": 0}
    train |= {"augment": job.tune == "full", "precision": job.precision, "compile": job.compile, "workers": job.workers}
    settings = {"tune": job.tune, "tune_text": job.tune, "objective": objective, "train": train}
    loop = trainer.Trainer(_name(job), job.data, settings, callbacks=[Finish(profiler)])
    with suppress(Finished):
        loop.train()
    figures = clock.figures(job.epochs * job.images)
    towers = zip((loop.encoder.image, loop.encoder.text), (loop.base.images, loop.base.texts), strict=True)
    pair = [(tower, tower.collate(rows.rows([item]))) for (tower, rows), item in zip(towers, _pair(job), strict=True)]
    kernels.prefers_onednn = lambda: False  # the counter knows only torch's own products
    flops = _flops(lambda: sum(tower.run_trained(features).sum() for tower, features in pair))
    trained = sum(one.numel() for one in loop.named_parameters().values() if one.requires_grad)
    return figures | {"work": (loop.step, trained), "flops": flops}


def train_open_clip(job: Job) -> Figures:
    main, clock = open_clip_main, Clock()
    states, train_one_epoch = [], main.train_one_epoch
    main.train_one_epoch = lambda state, *more, **named: states.append(state) or train_one_epoch(state, *more, **named)
    clock.watch(main, "get_data")
    clock.watch(main, "train_one_epoch")
    flags = {
        "model": job.model, "train-data": job.data, "dataset-type": "csv", "csv-separator": ",",
        "csv-img-key": "image", "csv-caption-key": "caption", "epochs": job.epochs, "batch-size": job.batch,
        "lr": 1e-5, "warmup": 1, "grad-clip-norm": 1, "device": job.device, "workers": job.workers,
        "precision": {"fp32": "fp32", "bf16": "amp_bf16"}[job.precision], "logs": "none",
    }  # fmt: skip
    words = [f"--{flag}={value}" for flag, value in flags.items()] + ["--torchcompile"] * job.compile
    if groups := {"full": 0, "head": 1, "last:2": 3}[job.tune]:  # a tower's projection is its last group
        words += ["--lock-image", f"--lock-image-unlocked-groups={groups}"]
        words += ["--lock-text", f"--lock-text-unlocked-layers={groups}"]
    main.main(words)
    figures = clock.figures(job.epochs * job.images)
    model = main.unwrap_model(states[-1].task.trainable_module)
    pixels = torch.zeros(1, 3, *model.visual.image_size, device=job.device)
    ids = open_clip.get_tokenizer(job.model)([_pair(job)[1]]).to(job.device)
    flops = _flops(lambda: model.encode_image(pixels).sum() + model.encode_text(ids).sum())
    trained = sum(one.numel() for one in model.parameters() if one.requires_grad)
    return figures | {"work": (states[-1].global_step, trained), "flops": flops}


def classify_mmcontent(job: Job) -> Figures:
    reuse_freed_memory()
    model, clock = mmcontent.load(_name(job), device=job.device, precision=job.precision), Clock()
    clock.watch(api, "evaluate_zeroshot")
    count = api.evaluate_zeroshot(job.data.with_suffix(""), model, template=TEMPLATE)["n"]
    return clock.figures(job.images) | {"work": count}


def classify_clip_benchmark(job: Job) -> Figures:
    from clip_benchmark.metrics import zeroshot_classification as peer
    from torchvision.datasets import ImageFolder

    model, _, transform = open_clip.create_model_and_transforms(job.model, device=job.device)
    images, tokenizer = ImageFolder(job.data.with_suffix(""), transform), open_clip.get_tokenizer(job.model)
    loader = torch.utils.data.DataLoader(images, batch_size=max(64, job.batch), num_workers=job.workers)
    # Its own `accuracy` fails on NumPy 2.4 and later.
    peer.accuracy = lambda logits, truth, topk: [
        logits.topk(k).indices.eq(truth[:, None]).any(dim=1).double().mean().item() for k in topk
    ]
    clock, templates = Clock(), [TEMPLATE.format("{c}")]
    clock.watch(peer, "evaluate")
    peer.evaluate(model.eval(), loader, tokenizer, images.classes, templates, job.device, amp=job.precision != "fp32")
    return clock.figures(job.images) | {"work": len(images)}


def profile_step(job: Job) -> Figures:
    """The share of one step's time that each of the busiest operators takes."""
    profiler = profile()
    train_mmcontent(Job(**vars(job) | {"epochs": 1}), profiler)
    key = "self_cpu_time_total" if job.device == "cpu" else "self_device_time_total"
    times = {event.key: getattr(event, key) for event in profiler.key_averages()}
    return {name: times[name] / sum(times.values()) for name in sorted(times, key=times.get, reverse=True)[:12]}


def peak_flops(job: Job) -> float:
    """The maker's figure for a known GPU, or else the best rate of a large matrix product."""
    name = torch.cuda.get_device_name() if job.device == "cuda" else ""
    if known := [rate for card, rate in DENSE_BF16_TFLOPS.items() if card in name]:
        return 1e12 * known[0]
    side, dtype = 8192 if name else 2048, torch.bfloat16 if job.precision == "bf16" else torch.float32
    multiply = onednn_linear if not name and kernels.prefers_onednn() else torch.matmul
    names = {"multiply": multiply, "square": torch.randn(side, side, dtype=dtype, device=job.device)}
    timer = Timer("multiply(square, square)", globals=names, num_threads=torch.get_num_threads())
    return 2 * side**3 / min(timer.blocked_autorange(min_run_time=2).times)


def compare(job: Job, ours: Callable[[Job], Figures], peer: Callable[[Job], Figures]) -> Figures:
    """The medians of each side over the rounds, and the ratio of their speeds in each round."""
    rounds = []
    for number in range(1, job.repeats + 1):
        rounds.append((_run(ours, job), _run(peer, job)))
        print(f"Round {number}:", " against ".join(f"{one['per_second']:.3g}" for one in rounds[-1]), flush=True)
    if len(work := {side.pop("work") for sides in rounds for side in sides}) > 1:
        sys.exit(f"The sides did not do the same work: {work}")
    sides = dict(zip(("ours", "peer"), zip(*rounds, strict=True), strict=True))
    figures = {name: {key: median(one[key] for one in side) for key in side[0]} for name, side in sides.items()}
    ratios = [mine["per_second"] / theirs["per_second"] for mine, theirs in rounds]
    return figures | {"ratio": median(ratios), "lowest_ratio": min(ratios), "highest_ratio": max(ratios)}


def benchmark(case: str, given: Job) -> Figures:
    images = 4 * given.images if case == "zeroshot" else given.images
    job = Job(**vars(given) | {"images": images, "data": given.out / f"pairs-{images}.csv"})
    _run(_write_inputs, job)
    if case == "zeroshot":
        return compare(job, classify_mmcontent, classify_clip_benchmark)
    job.tune, epochs = TUNING[case]
    job.epochs = given.steps * job.batch // job.images if given.steps else epochs
    figures = compare(job, train_mmcontent, train_open_clip) if job.repeats else {}
    if case == "full" and figures:  # the other cases skip the frozen layers, whose operations are not counted
        figures["peak_gflops"] = (peak := _run(peak_flops, job)) / 1e9
        for side in (figures["ours"], figures["peer"]):
            side["share_of_peak"] = side["flops"] * side["per_second"] / peak
    return figures | ({"profile": _run(profile_step, job)} if job.profile else {})


def _run(work: Callable[[Job], Any], job: Job) -> Any:
    """Do `work` in a fork of this process, which has done the imports, with an empty cache."""
    with tempfile.TemporaryDirectory(dir=job.out) as folder:
        os.environ |= {"MMCONTENT_CACHE": folder, "ACCELERATE_USE_CPU": str(job.device == "cpu").lower()}
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork"), _start, (job.threads, folder)) as pool:
            return pool.submit(work, job).result()


def _start(threads: int, folder: str) -> None:
    torch.set_num_threads(threads)
    os.chdir(folder)
    logging.disable(logging.WARNING)


def _write_inputs(job: Job) -> None:
    """Seeded random weights, and a manifest of JPEG files with short captions beside their class folders."""
    if not (weights := job.out / f"{job.model}.safetensors").exists():
        torch.manual_seed(0)
        save_file(open_clip.create_model(job.model).state_dict(), weights)
    if not job.data.exists():
        lines = ["image,caption"]
        for record in read_records(f"world:train:{job.images}"):
            path = job.data.with_suffix("") / str(record.label) / f"{record.instance}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            load_image(record.image).resize((400, 300)).save(path, quality=90)
            lines.append(f"{path},{record.caption}")
        job.data.write_text("\n".join(lines) + "\n")


def _name(job: Job) -> str:
    return f"open_clip:{job.model}:{job.out / job.model}.safetensors"


def _pair(job: Job) -> tuple[Path, str]:
    """The pair with the longest caption, to which a batch is padded."""
    rows = [line.split(",") for line in job.data.read_text().splitlines()[1:]]
    image, caption = max(rows, key=lambda row: len(row[1]))
    return Path(image), caption


def _flops(loss: Callable[[], Any]) -> int:
    with FlopCounterMode(display=False) as counter:
        loss().backward()
    return counter.get_total_flops()


def _now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def _line(figures: Figures) -> str:
    return ", ".join(
        f"{name} ({_line(value)})" if isinstance(value, dict) else f"{name} {value:.3g}"
        for name, value in figures.items()
    )


def main() -> None:
    cases = [*TUNING, "zeroshot"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=lambda name: Path(name).resolve())
    parser.add_argument("--only", nargs="+", choices=cases, default=cases)
    parser.add_argument("--model", default="ViT-B-32", help="an architecture of open_clip")
    parser.add_argument("--device", choices=USUAL, default="cpu")
    parser.add_argument("--precision", choices=("fp32", "bf16"))
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--steps", type=int, help="of each training job; by default 3 epochs for full, else 20")
    parser.add_argument("--repeats", type=int, default=3, help="rounds; 0 with --profile only profiles")
    parser.add_argument("--profile", action="store_true", help="also list the operators that one of our steps runs")
    parser.add_argument("--compile", action="store_true", help="on both sides, and on the clock")
    for name in ("images", "batch", "workers"):
        parser.add_argument(f"--{name}", type=int)
    parser.set_defaults(**USUAL[parser.parse_args().device])
    given = parser.parse_args()
    if given.images % given.batch or (given.steps or 0) * given.batch % given.images:
        parser.error("open_clip trains whole epochs of whole batches. Change --images, --batch or --steps.")
    given.out.mkdir(parents=True, exist_ok=True)
    results = {"settings": vars(given) | {"out": None}}
    for case in given.only:
        results[case] = benchmark(case, given)
        print(f"{case}: {_line(results[case])}", flush=True)
        write_json(given.out / "speed.json", results)


if __name__ == "__main__":
    main()
