"""Memory at scale: a large loss, a long stream, a large search and a long manifest; and the gain on many instances.

    python evaluation/scale.py loss|stream|instances|search|check OUT

Peak memory is that of a whole fresh process, libraries included. It needs Linux.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

LOSS = """
import sys, torch, mmcontent
images, texts = (torch.randn(32768, 768, requires_grad=True) for _ in range(2))
mmcontent.InstanceLoss(form=sys.argv[1])(images, torch.arange(32768) // 2, texts).total.backward()
assert images.grad.isfinite().all() and texts.grad.any()
"""
SEARCH = """
import torch
from mmcontent.evaluation.identity import IdentityTask
from mmcontent.records.record import Record
gallery = torch.randn(100000, 768)
queries = torch.randn(100000, 768).mul_(5).add_(gallery)
task = IdentityTask.of(*([Record(f"{kind}{row}", str(row)) for row in range(100000)] for kind in "qg"))
print("top-1", (task.rank(queries, gallery).first_match == 0).double().mean().item())
"""
SHARD, BATCH = 2000, 200


def measured(*arguments: object) -> dict[str, float]:
    started = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen([sys.executable, *map(str, arguments)]).pid, 0)
    if status:
        sys.exit("The measured process failed.")
    return {"peak_gb": round(usage.ru_maxrss * 1024 / 1e9, 3), "seconds": round(time.perf_counter() - started)}


def train(output: Path, *settings: str) -> dict[str, float]:
    if output.exists():
        sys.exit(f"{output} exists, and a resumed run would measure nothing. Choose another folder.")
    return measured("-m", "mmcontent", "train", *settings, f"output={output}")


def loss(out: Path) -> dict[str, object]:
    return {form: measured("-c", LOSS, form) for form in ("softmax", "sigmoid")}


def stream(out: Path) -> dict[str, object]:
    """One pass over 2 shards and one over 20."""
    for shard in range(20):
        _write_shard(out / f"{shard:02}.tar", np.random.default_rng(shard))
    return {
        f"{count * SHARD} samples": train(
            out / f"stream-{count}",
            *("model=tiny:siglip", f"data={out}/{{00..{count - 1:02}}}.tar", "stream=true", "variants.prompts=0"),
            *(f"train.steps={count * SHARD // BATCH}", f"train.batch_size={BATCH}", "train.micro_batch=50"),
        )
        for count in (2, 20)
    }


def instances(out: Path) -> dict[str, object]:
    """The default training on 5,000 instances. Its base is a tiny model taught as CLIP is, by images and captions."""
    pairs = ("data=world:train:600", "variants.per_image=0", "train.views=1", "train.augment=true", "train.steps=400")
    train(out / "base", "recipes/tiny.yaml", *pairs)
    validation = ("validation.queries=world:queries:240", "validation.gallery=world:gallery:240")
    variants = ("variants.size=64", "variants.per_image=3", "gate.enabled=false")  # sized for a CPU
    cost = train(out / "many", f"model={out}/base/export", "data=world:train:5000", *variants, *validation)
    return {**_unseen(out), **cost}


def _unseen(out: Path) -> dict[str, object]:
    """mAP on 240 other instances: in composed settings of another seed, and in the world's own busy ones."""
    flags = ("--per-image", 4, "--size", 64, "--seed", 1, "--no-gate")
    measured("-m", "mmcontent", "variants", "world:gallery:240", "--out", out / "composed", *flags)
    places = {"composed": str(out / "composed"), "busy": "world:queries:240"}
    sets = {
        name: {"data": place, "gallery": "world:gallery:240", "tasks": "identity"} for name, place in places.items()
    }
    (out / "suite.yaml").write_text(json.dumps({"title": "Unseen instances", "sets": sets}))
    models = ("--model", out / "base/export", "--model", out / "many")
    measured("-m", "mmcontent", "eval", "suite", out / "suite.yaml", *models, "--out", out / "report")
    report = json.loads((out / "report/report.json").read_text())
    return {name: test["figures"]["identity/map"] for name, test in report["sets"].items()}


def check(out: Path) -> dict[str, object]:
    """Manifests of distinct files, which are empty."""
    figures: dict[str, object] = {}
    for count in (10**5, 10**6):
        with (out / "manifest.csv").open("w") as manifest:
            manifest.write("image,caption,instance,class\n")
            for row in range(count):
                image = out / f"images/{row // 1000}/{row}.jpg"
                if not image.exists():
                    image.parent.mkdir(parents=True, exist_ok=True)
                    image.hardlink_to(image.with_name(f"{row // 1000 * 1000}.jpg")) if row % 1000 else image.touch()
                manifest.write(f"{image.relative_to(out)},a photo of item {row},item-{row // 2},class-{row // 2000}\n")
        figures[f"{count} rows"] = measured("-m", "mmcontent", "check", out / "manifest.csv", "--no-decode")
    return figures


def search(out: Path) -> dict[str, object]:
    return {"100000 queries, 100000 in the gallery": measured("-c", SEARCH)}


def _write_shard(path: Path, rng: np.random.Generator) -> None:
    with tarfile.open(path, "w") as archive:
        for index in range(SHARD):
            picture = io.BytesIO()
            Image.fromarray(rng.integers(0, 256, (96, 96, 3), dtype=np.uint8)).save(picture, "JPEG", quality=95)
            for ending, content in (("jpg", picture.getvalue()), ("txt", f"item {rng.integers(10**9)}".encode())):
                header = tarfile.TarInfo(f"{index}.{ending}")
                header.size = len(content)
                archive.addfile(header, io.BytesIO(content))


def main() -> None:
    benchmarks = {benchmark.__name__: benchmark for benchmark in (loss, stream, instances, search, check)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("out", type=Path)
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    print(json.dumps(benchmarks[given.benchmark](given.out), indent=2))


if __name__ == "__main__":
    main()
