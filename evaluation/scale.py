"""Time and memory at scale. Each benchmark makes its own data, and measures whole fresh processes. It needs Linux.

    python evaluation/scale.py BENCHMARK OUT [--sizes N ...]

catalogue   a default `train` with a tiny model and the gate, at 2,000 and 20,000 products
copies      `check` on 5,000 copies of one picture
rows        `check --no-decode` on 100,000 and 1,000,000 rows
loss        the loss of 32,768 images and texts
stream      one pass over a stream of 4,000 and of 40,000 samples
"""

import argparse
import csv
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

Metrics = dict[str, Any]

LOSS = """
import sys, torch, mmcontent
size = int(sys.argv[2])
images, texts = (torch.randn(size, 768, requires_grad=True) for _ in range(2))
mmcontent.InstanceLoss(form=sys.argv[1])(images, torch.arange(size) // 2, texts).total.backward()
assert images.grad.isfinite().all() and texts.grad.any()
"""
SAMPLES_PER_SHARD = 2000
STREAM_BATCH_SIZE = 200
FILES_PER_FOLDER = 1000
COLOURS = ("red", "green", "blue", "yellow", "orange", "purple", "brown", "black", "pink", "teal")
KINDS = ("mug", "bottle", "box", "lamp", "bag", "vase", "toy", "clock")
SIDE = 256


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
    return measure("-m", "mmcontent", "check", folder / "manifest.csv", cache=folder)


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


def measure(*arguments: object, cache: Path | None = None) -> Metrics:
    """Run Python in a fresh process, and return its time and its peak memory, libraries included. It needs Linux."""
    variables = os.environ | ({"MMCONTENT_CACHE": str(cache)} if cache else {})
    started = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, env=variables, stdout=sys.stderr) as job:
        _, status, usage = os.wait4(job.pid, 0)
        job.returncode = status
    if status:
        sys.exit("The measured process failed.")
    return {
        "seconds": round(time.perf_counter() - started, 1),
        "processor_seconds": round(usage.ru_utime + usage.ru_stime, 1),
        "peak_gb": round(usage.ru_maxrss * 1024 / 1e9, 3),
    }


def measure_cold_run(folder: Path, *settings: object) -> Metrics:
    """`measure` for `mmcontent train` into `folder/run`, with an empty cache of its own. It adds the disk's use."""
    if folder.exists():
        sys.exit(f"{folder} exists, and a resumed run would measure nothing. Choose another folder.")
    cost = measure("-m", "mmcontent", "train", *settings, f"output={folder / 'run'}", cache=folder / "cache")
    files = {stat.st_ino: stat.st_blocks for stat in map(Path.lstat, folder.rglob("*"))}
    return cost | {"disk_gb": round(512 * sum(files.values()) / 1e9, 4), "files": len(files)}


def product_picture(index: int) -> Image.Image:
    """A distinct object on white: a polygon of one colour with a label of random blobs."""
    rng = np.random.default_rng(index)
    picture = Image.new("RGB", (SIDE, SIDE), "white")
    angles = np.linspace(0, 2 * np.pi, 5 + index % len(KINDS), endpoint=False)
    radii = SIDE * rng.uniform(0.28, 0.45, len(angles))
    corners = SIDE / 2 + radii[:, None] * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    ImageDraw.Draw(picture).polygon(corners.ravel().tolist(), fill=COLOURS[index // len(KINDS) % len(COLOURS)])
    label = Image.fromarray(rng.integers(0, 230, (4, 4, 3), dtype=np.uint8)).resize((SIDE // 4, SIDE // 4))
    picture.paste(label, (3 * SIDE // 8, 3 * SIDE // 8))
    return picture


def write_catalogue(folder: Path, products: int) -> Path:
    """A manifest of products with one picture, a caption and a class each. Catalogues in a folder share pictures."""
    (folder / "pictures").mkdir(parents=True, exist_ok=True)
    manifest = folder / f"catalog-{products}.csv"
    with manifest.open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["image", "caption", "instance", "class"])
        for index in range(products):
            name = f"pictures/{index}.jpg"
            if not (folder / name).exists():
                product_picture(index).save(folder / name, quality=90)
            kind = KINDS[index % len(KINDS)]
            rows.writerow([name, f"{COLOURS[index // len(KINDS) % len(COLOURS)]} {kind} {index}", f"p{index}", kind])
    return manifest


def write_tiny_gate_model(folder: Path) -> Path:
    """A DINOv2 of one narrow block with random weights, so that the gate's time is that of its search."""
    if not folder.exists():
        import torch
        import transformers

        torch.manual_seed(0)
        config = transformers.Dinov2Config(
            hidden_size=32, num_hidden_layers=1, num_attention_heads=2, mlp_ratio=2, image_size=32, patch_size=4
        )
        transformers.Dinov2Model(config).save_pretrained(folder)
        size = {"size": {"shortest_edge": 32}, "crop_size": {"height": 32, "width": 32}}
        transformers.BitImageProcessor(**size).save_pretrained(folder)
    return folder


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
