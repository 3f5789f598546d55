"""mmcontent beside open_clip's trainer and clip_benchmark, on the same work, in turns.

    python evaluation/speed.py OUT [--device cuda] [--only full head last zeroshot memory start]

Weights are random and the pictures are rendered, so nothing is downloaded. It needs Linux and `make setup`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

from mmcontent.records.images import load_image
from mmcontent.records.reading import read_records
from mmcontent.utils.files import write_json

Figures = dict[str, Any]

CASES = ("full", "head", "last", "zeroshot", "memory", "start")
USUAL = {
    "cpu": {"images": 32, "batch": 16, "precision": "fp32", "workers": 0},
    "cuda": {"images": 8192, "batch": 256, "precision": "bf16", "workers": 8},
}
DENSE_BF16_TFLOPS = {"H100 PCIe": 756, "H100": 989, "H200": 989, "A100": 312}


class Bench:
    def __init__(self, given: argparse.Namespace) -> None:
        self.given, self.out = given, given.out.resolve()

    def full(self) -> Figures:
        rounds = self._train("full", epochs=3)
        row = self._row(rounds, pairs=3 * self.given.images)
        peak = self.given.peak_tflops or _peak_tflops(self.given.device)
        for name, side in zip(("ours", "peer"), rounds[0], strict=True):
            row[name]["share_of_peak"] = side["flops"] * row[name]["per_second"] / (1e12 * peak)
        return {"Full fine-tune": row | {"peak_tflops": peak}}

    def head(self) -> Figures:
        rounds, pairs = self._train("head", epochs=20, ours=2), 20 * self.given.images
        return {
            "Head, cold cache": self._row([(cold, peer) for cold, _, peer in rounds], pairs),
            "Head, warm cache": self._row([(warm, peer) for _, warm, peer in rounds], pairs),
        }

    def last(self) -> Figures:
        return {"Last two blocks, cold cache": self._row(self._train("last:2", epochs=20), 20 * self.given.images)}

    def zeroshot(self) -> Figures:
        """Three times the rounds, since the sides lie closer together than a shared machine's noise."""
        count, repeats = 4 * self.given.images, 3 * self.given.repeats
        job = {"data": str(self._pairs(count).with_suffix(""))}
        rounds = [self._round(job, "classify_mmcontent", "classify_clip_benchmark") for _ in range(repeats)]
        return {"Zero-shot, cold cache": self._row(rounds, count)}

    def memory(self) -> Figures:
        """Two steps, since the first has no optimizer state yet."""
        jobs = [{"tune": "full", "epochs": 2, "batch": size, "data": str(self._pairs(size))} for size in (16, 256)]
        small, large = (self._round(job, "train_mmcontent")[0]["peak_gb"] for job in jobs)
        return {"Peak GB at batch 256 and 16": {"256": large, "16": small, "ratio": large / small}}

    def start(self) -> Figures:
        def seconds(*words: str) -> float:
            started = time.perf_counter()
            subprocess.run([sys.executable, "-m", "mmcontent", *words], capture_output=True, check=False)
            return time.perf_counter() - started

        commands = {"help": ["--help"], "recipe error": ["train", "data=a", "output=b", "train.lr=fast"]}
        return {"Seconds to": {name: median(seconds(*words) for _ in range(9)) for name, words in commands.items()}}

    def _train(self, tune: str, epochs: int, ours: int = 1) -> list[list[Figures]]:
        job = {"tune": tune, "epochs": epochs, "data": str(self._pairs(self.given.images))}
        rounds = [self._round(job, *["train_mmcontent"] * ours, "train_open_clip") for _ in range(self.given.repeats)]
        if len(work := {(side["steps"], side["trained"]) for sides in rounds for side in sides}) > 1:
            sys.exit(f"The sides did not do the same work. Their steps and trained weights: {work}")
        return rounds

    def _round(self, job: Figures, *sides: str) -> list[Figures]:
        """Each side in turn. They start with an empty cache, and share it."""
        shared = {key: getattr(self.given, key) for key in ("model", "device", "compile", *USUAL["cpu"])}
        shared["name"] = f"open_clip:{self.given.model}:{self._weights()}"
        results = []
        with tempfile.TemporaryDirectory(dir=self.out) as work, (self.out / "sides.log").open("a") as log:
            variables = {"MMCONTENT_CACHE": work, "ACCELERATE_USE_CPU": str(self.given.device == "cpu").lower()}
            for index, side in enumerate(sides):
                named, result = json.dumps(shared | job | {"output": f"run-{index}"}), Path(work) / "result.json"
                command = [sys.executable, Path(__file__).resolve().with_name("speed_sides.py"), side, named, result]
                if subprocess.call(command, cwd=work, env=os.environ | variables, stdout=log, stderr=log):
                    sys.exit(f"{side} failed: see {log.name}.")
                results.append(json.loads(result.read_text()))
        return results

    def _row(self, rounds: list[Any], pairs: int) -> Figures:
        ours, peer = (
            {
                "per_second": pairs / median(one["seconds"] for one in side),
                "peak_gb": median(one["peak_gb"] for one in side),
            }
            for side in zip(*rounds, strict=True)
        )
        return {"ours": ours, "peer": peer, "ratio": ours["per_second"] / peer["per_second"], "rounds": rounds}

    def _weights(self) -> Path:
        """A file of seeded random weights, since mmcontent loads no architecture without weights."""
        import open_clip
        import torch
        from safetensors.torch import save_file

        path = self.out / f"{self.given.model}.safetensors"
        if not path.exists():
            torch.manual_seed(0)
            save_file(open_clip.create_model(self.given.model).state_dict(), path)
        return path

    def _pairs(self, count: int) -> Path:
        """A manifest of JPEG files with short captions, beside their class folders."""
        manifest = self.out / f"pairs-{count}.csv"
        if not manifest.exists():
            lines = ["image,caption"]
            for record in read_records(f"world:train:{count}"):
                path = manifest.with_suffix("") / str(record.label) / f"{record.instance}.jpg"
                path.parent.mkdir(parents=True, exist_ok=True)
                load_image(record.image).resize((400, 300)).save(path, quality=90)
                lines.append(f"{path},{record.caption}")
            manifest.write_text("\n".join(lines) + "\n")
        return manifest


def _peak_tflops(device: str) -> float:
    """The maker's figure for a known GPU, or else the best rate of a large matrix product."""
    import torch
    from torch.utils.benchmark import Timer

    from mmcontent.encoders.kernels import onednn_linear, prefers_onednn

    name = torch.cuda.get_device_name() if device == "cuda" else ""
    if known := [rate for card, rate in DENSE_BF16_TFLOPS.items() if card in name]:
        return known[0]
    side, kind = (8192, torch.bfloat16) if device == "cuda" else (2048, torch.float32)
    square = torch.randn(side, side, dtype=kind, device=device)
    multiply = onednn_linear if device == "cpu" and prefers_onednn() else torch.matmul
    names = {"multiply": multiply, "square": square}
    timer = Timer("multiply(square, square)", globals=names, num_threads=torch.get_num_threads())
    return 2 * side**3 / min(timer.blocked_autorange(min_run_time=2).times) / 1e12


def _line(figures: Figures) -> str:
    shown = {name: value for name, value in figures.items() if name != "rounds"}
    return ", ".join(
        f"{name} ({_line(value)})" if isinstance(value, dict) else f"{name} {value:.4g}"
        for name, value in shown.items()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--model", default="ViT-B-32", help="an architecture of open_clip")
    parser.add_argument("--device", choices=USUAL, default="cpu")
    parser.add_argument("--precision", choices=("fp32", "bf16"))
    parser.add_argument("--compile", action="store_true", help="on both sides, and on the clock")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--peak-tflops", type=float)
    for name in ("images", "batch", "workers"):
        parser.add_argument(f"--{name}", type=int)
    parser.set_defaults(**USUAL[parser.parse_args().device])
    given = parser.parse_args()
    if given.images % given.batch:
        parser.error("--images must be a multiple of --batch, since open_clip drops a part batch.")
    given.out.mkdir(parents=True, exist_ok=True)
    results = {"settings": vars(given) | {"out": None}}
    for case in given.only:
        for title, figures in getattr(Bench(given), case)().items():
            print(f"{title}: {_line(figures)}", flush=True)
            results[title] = figures
        write_json(given.out / "speed.json", results)


if __name__ == "__main__":
    main()
