"""What the scale benchmarks share: a measured process, a synthetic catalogue and a tiny model for the gate."""

import csv
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

COLOURS = ("red", "green", "blue", "yellow", "orange", "purple", "brown", "black", "pink", "teal")
KINDS = ("mug", "bottle", "box", "lamp", "bag", "vase", "toy", "clock")
SIDE = 256


def measure(
    *arguments: object, environment: Mapping[str, object] | None = None, on_line: Callable[[str], None] | None = None
) -> dict[str, float]:
    """Run Python in a fresh process, and return its time and its peak memory, libraries included. It needs Linux."""
    variables = os.environ | {name: str(value) for name, value in (environment or {}).items()} | {"COLUMNS": "400"}
    started = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as job:
        for line in job.stdout:
            print(line, end="", file=sys.stderr)
            if on_line:
                on_line(line)
        _, status, usage = os.wait4(job.pid, 0)
        job.returncode = status
    if status:
        sys.exit("The measured process failed.")
    return {
        "seconds": round(time.perf_counter() - started, 1),
        "processor_seconds": round(usage.ru_utime + usage.ru_stime, 1),
        "peak_gb": round(usage.ru_maxrss * 1024 / 1e9, 3),
    }


def measure_cold_run(
    folder: Path, *settings: object, cache_gb: float = 50, on_line: Callable[[str], None] | None = None
) -> dict[str, float]:
    """`measure` for `mmcontent train` into `folder/run`, with an empty cache of its own. It adds the disk's use."""
    if folder.exists():
        sys.exit(f"{folder} exists, and a resumed run would measure nothing. Choose another folder.")
    environment = {"MMCONTENT_CACHE": folder / "cache", "MMCONTENT_CACHE_GB": cache_gb}
    command = ["-m", "mmcontent", "train", *settings, f"output={folder / 'run'}"]
    cost = measure(*command, environment=environment, on_line=on_line)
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
