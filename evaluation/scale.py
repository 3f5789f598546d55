"""Time and memory at scale. Each benchmark makes its own data, and measures whole fresh processes. It needs Linux.

    python evaluation/scale.py BENCHMARK OUT [--sizes N ...]

catalogue   a default `train` with a tiny model and the gate, at 2,000 and 20,000 products
copies      `check` on 5,000 copies of one picture
rows        `check --no-decode` on 100,000 and 1,000,000 rows
loss        the loss of 32,768 images and texts
stream      one pass over a stream of 4,000 and of 40,000 samples
ranking     identity evaluation of 100,000 queries in a gallery as large
instances   what training on 5,000 rendered objects gains on unseen ones
"""

import argparse
import io
import json
import shutil
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from scale_tools import measure, measure_cold_run, product_picture, write_catalogue, write_tiny_gate_model

Metrics = dict[str, Any]

LOSS = """
import sys, torch, mmcontent
size = int(sys.argv[2])
images, texts = (torch.randn(size, 768, requires_grad=True) for _ in range(2))
mmcontent.InstanceLoss(form=sys.argv[1])(images, torch.arange(size) // 2, texts).total.backward()
assert images.grad.isfinite().all() and texts.grad.any()
"""
RANKING = """
import sys, torch
from mmcontent.evaluation.identity import IdentityTask
from mmcontent.records.record import Record
size = int(sys.argv[1])
gallery = torch.randn(size, 768)
queries = torch.randn(size, 768).mul_(5).add_(gallery)
task = IdentityTask.of(*([Record(f"{kind}{row}", str(row)) for row in range(size)] for kind in "qg"))
print("top-1", (task.rank(queries, gallery).first_match == 0).double().mean().item())
"""
SAMPLES_PER_SHARD = 2000
STREAM_BATCH_SIZE = 200
FILES_PER_FOLDER = 1000


def catalogue(out: Path, products: int) -> Metrics:
    data = write_catalogue(out, products)
    gate = write_tiny_gate_model(out / "gate-model")
    return measure_cold_run(out / f"train-{products}", "model=tiny:siglip", f"data={data}", f"gate.model={gate}")


def copies(out: Path, count: int) -> Metrics:
    """One placeholder picture in as many files, each under an id of its own."""
    folder = out / f"copies-{count}"
    folder.mkdir(exist_ok=True)
    product_picture(0).save(folder / "0.jpg")
    for index in range(1, count):
        shutil.copyfile(folder / "0.jpg", folder / f"{index}.jpg")
    rows = [f"{index}.jpg,item {index},item-{index}\n" for index in range(count)]
    (folder / "manifest.csv").write_text("".join(["image,caption,instance\n", *rows]))
    return measure("-m", "mmcontent", "check", folder / "manifest.csv", environment={"MMCONTENT_CACHE": folder})


def rows(out: Path, count: int) -> Metrics:
    """A manifest of distinct files, which are links to a few empty ones."""
    with (out / "manifest.csv").open("w") as manifest:
        manifest.write("image,caption,instance,class\n")
        for row in range(count):
            image = out / f"images/{row // FILES_PER_FOLDER}/{row}.jpg"
            if row % FILES_PER_FOLDER == 0:
                image.parent.mkdir(parents=True, exist_ok=True)
                image.touch()
            elif not image.exists():
                image.hardlink_to(image.with_name(f"{row - row % FILES_PER_FOLDER}.jpg"))
            manifest.write(f"{image.relative_to(out)},a photo of item {row},item-{row // 2},class-{row // 2000}\n")
    return measure("-m", "mmcontent", "check", out / "manifest.csv", "--no-decode")


def loss(out: Path, size: int) -> Metrics:
    return {form: measure("-c", LOSS, form, size) for form in ("softmax", "sigmoid")}


def stream(out: Path, samples: int) -> Metrics:
    shards = max(1, samples // SAMPLES_PER_SHARD)
    for shard in range(shards):
        _write_shard(out / f"{shard:02}.tar", np.random.default_rng(shard))
    data = [f"data={out}/{{00..{shards - 1:02}}}.tar", "stream=true", "variants.prompts=0"]
    steps = [f"train.steps={samples // STREAM_BATCH_SIZE}", f"train.batch_size={STREAM_BATCH_SIZE}"]
    return measure_cold_run(out / f"stream-{samples}", "model=tiny:siglip", *data, *steps, "train.micro_batch=50")


def ranking(out: Path, size: int) -> Metrics:
    return measure("-c", RANKING, size)


def instances(out: Path, count: int) -> Metrics:
    """The base is a tiny model that was taught as CLIP is, by images and captions."""
    out = out / f"instances-{count}"
    pairs = ["data=world:train:600", "variants.per_image=0", "train.views=1", "train.augment=true", "train.steps=400"]
    measure_cold_run(out / "base", "recipes/tiny.yaml", *pairs)
    base = out / "base/run/export"
    validation = ["validation.queries=world:queries:240", "validation.gallery=world:gallery:240"]
    variants = ["variants.size=64", "variants.per_image=3", "gate.enabled=false"]  # sized for a CPU
    cost = measure_cold_run(out / "many", f"model={base}", f"data=world:train:{count}", *variants, *validation)
    return _map_on_unseen(base, out / "many/run", out) | cost


def _map_on_unseen(base: Path, tuned: Path, out: Path) -> Metrics:
    """On 240 other instances: in composed settings of another seed, and in the world's own busy ones."""
    flags = ["--per-image", 4, "--size", 64, "--seed", 1, "--no-gate"]
    measure("-m", "mmcontent", "variants", "world:gallery:240", "--out", out / "composed", *flags)
    queries = {"composed": str(out / "composed"), "busy": "world:queries:240"}
    sets = {name: {"data": data, "gallery": "world:gallery:240", "tasks": "identity"} for name, data in queries.items()}
    (out / "suite.yaml").write_text(json.dumps({"title": "Unseen instances", "sets": sets}))
    models = ["--model", base, "--model", tuned]
    measure("-m", "mmcontent", "eval", "suite", out / "suite.yaml", *models, "--out", out / "report")
    report = json.loads((out / "report/report.json").read_text())
    return {name: test["figures"]["identity/map"] for name, test in report["sets"].items()}


def _write_shard(path: Path, rng: np.random.Generator) -> None:
    with tarfile.open(path, "w") as archive:
        for index in range(SAMPLES_PER_SHARD):
            picture = io.BytesIO()
            Image.fromarray(rng.integers(0, 256, (96, 96, 3), dtype=np.uint8)).save(picture, "JPEG", quality=95)
            for ending, content in (("jpg", picture.getvalue()), ("txt", f"item {rng.integers(10**9)}".encode())):
                header = tarfile.TarInfo(f"{index}.{ending}")
                header.size = len(content)
                archive.addfile(header, io.BytesIO(content))


BENCHMARKS: dict[str, tuple[Callable[[Path, int], Metrics], list[int]]] = {
    "catalogue": (catalogue, [2000, 20_000]),
    "copies": (copies, [5000]),
    "rows": (rows, [100_000, 1_000_000]),
    "loss": (loss, [32_768]),
    "stream": (stream, [4000, 40_000]),
    "ranking": (ranking, [100_000]),
    "instances": (instances, [5000]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", choices=BENCHMARKS)
    parser.add_argument("out", type=Path)
    parser.add_argument("--sizes", type=int, nargs="+", help="in place of the benchmark's own")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    benchmark, sizes = BENCHMARKS[arguments.benchmark]
    results = [{"size": size} | benchmark(arguments.out.resolve(), size) for size in arguments.sizes or sizes]
    for result in results[1:]:
        if "seconds" in result:
            result["times_the_first"] = round(result["seconds"] / results[0]["seconds"], 2)
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
