"""Train on each of six real data sets with one recipe, and compare the exported model with its base.

    python evaluation/benchmark.py datasets runs/benchmark                    # validation data: choose settings here
    python evaluation/benchmark.py datasets runs/benchmark --split test       # once, at the end
    python evaluation/benchmark.py datasets runs/quick --recipe recipes/quick.yaml --sets signs grozi --seeds 0 1

Recipe keys may follow as key=value. Running it again resumes. docs/benchmark.md describes the data and the table.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import mmcontent
from mmcontent.config.run import Run
from mmcontent.evaluation.identity import IdentityTask
from mmcontent.evaluation.metrics import compare_metrics
from mmcontent.evaluation.zeroshot import ZeroShotTask
from mmcontent.records.manifest import write_manifest
from mmcontent.records.reading import read_records
from mmcontent.utils.errors import UserError
from mmcontent.utils.files import write_json


class DataSet(NamedTuple):
    """The manifests of one set. With `unseen`, queries search each other; else they search the training pictures."""

    train: str
    val: str | None  # None holds objects out of `train`
    test: str
    unseen: bool = False

    @property
    def metric(self) -> str:
        return "map" if self.unseen else "recall@1"


SETS = {
    "signs": DataSet("catalog.csv", "val.csv", "test.csv"),
    "grozi": DataSet("catalog.csv", "val.csv", "test.csv"),
    "grocery": DataSet("catalog.csv", "store_val.csv", "store_test.csv"),
    "belongings": DataSet("train.csv", "val.csv", "test.csv"),
    "eth80": DataSet("train.csv", None, "test.csv", unseen=True),
    "lions": DataSet("train.csv", "val.csv", "test.csv", unseen=True),
}
ZERO_SHOT = {"val": ["art"], "test": ["pacs", "shape16", "art"]}
SYSTEMS = ("Base", "Base, full scoring", "Trained", "Trained, full scoring")
HELD_OUT = 2  # objects of each class


def hold_out(manifest: Path, folder: Path) -> tuple[Path, Path]:
    """Write manifests for training and validation that share no object."""
    records = read_records(manifest)
    objects = defaultdict(set)
    for record in records:
        objects[record.label].add(record.instance)
    held = {name for names in objects.values() for name in sorted(names)[-HELD_OUT:]}
    write_manifest(folder / "train.csv", [record for record in records if record.instance not in held])
    write_manifest(folder / "val.csv", [record for record in records if record.instance in held])
    return folder / "train.csv", folder / "val.csv"


def train(data: Path, run: Path, seed: int, settings: Sequence[str]) -> dict[str, float]:
    """Run the command as a user would, and return what it cost. A finished run keeps the cost that it had."""
    cost_file = run.with_name(f"{run.name}-cost.json")
    is_new = not cost_file.exists()
    command = [sys.executable, "-m", "mmcontent", "train", *settings]
    started = time.monotonic()
    process = subprocess.Popen([*command, f"data={data}", f"output={run}", f"seed={seed}", "export=true"])
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise UserError(f"Training on {data} failed. Run the same command again to resume.")
    if is_new:
        cost = {
            "processor_minutes": (usage.ru_utime + usage.ru_stime) / 60,
            "wall_minutes": (time.monotonic() - started) / 60,
            "peak_gb": usage.ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20),
        }
        write_json(cost_file, cost)
    return json.loads(cost_file.read_text())


def measure(name: str, seed: int, options: argparse.Namespace) -> dict[str, Any]:
    """Train on one set, and score the base and the export."""
    dataset = SETS[name]
    data = options.datasets / name / dataset.train
    run = options.out / f"{name}-{seed}"
    if options.split == "test":
        queries = data.with_name(dataset.test)
    elif dataset.val:
        queries = data.with_name(dataset.val)
    else:
        data, queries = hold_out(data, options.out / f"{name}-held-out")
        run = options.out / f"{name}-held-out-{seed}"
    task = IdentityTask.read(queries, None if dataset.unseen else data)
    settings = [*filter(None, [options.recipe]), *options.settings]
    if dataset.val:  # for the run's own report; it does not shape the weights
        settings.append(f"validation.queries={data.with_name(dataset.val)}")
        settings += [] if dataset.unseen else [f"validation.gallery={data}"]
    cost = train(data, run, seed, settings)

    base = mmcontent.load(Run(run).recipe().model, cache=True).remembering()
    tuned = mmcontent.load(run / "export", cache=True).remembering()
    # The mean of a picture's variants helps an untrained model. A trained one has learnt what they teach.
    manifest = run / "variants/manifest.csv"
    variants = read_records(manifest) if manifest.exists() and not dataset.unseen else []
    scores = [
        task.score(base),
        task.score(base, "full", variants=variants),
        task.score(tuned),
        task.score(tuned, "full"),
    ]
    if options.baseline:
        scores.append(task.score(mmcontent.load(options.baseline, cache=True)))
    zeroshot = {}
    for other in options.zeroshot:
        classes = ZeroShotTask.read(options.datasets / other)
        zeroshot[other] = compare_metrics([classes.score(model).metrics for model in (base, tuned)])["acc1"]
    return {
        "set": name,
        "seed": seed,
        "metric": dataset.metric,
        "queries": len(task.queries),
        "systems": [*SYSTEMS, *filter(None, [options.baseline])],
        "identity": compare_metrics([one.metrics for one in scores]),
        "lead": compare_metrics([scores[1].metrics, scores[3].metrics])[dataset.metric]["changes"][0],
        "zeroshot": zeroshot,
        "cost": cost,
    }


def table(results: Sequence[dict[str, Any]]) -> str:
    """The results as Markdown, in percent, with the paired 95% interval of each change."""

    def change(entry: dict[str, float | None]) -> str:
        value, low, high = (entry[key] for key in ("value", "low", "high"))
        interval = "" if low is None or high is None else f" [{100 * low:+.1f}, {100 * high:+.1f}]"
        return "" if value is None else f"{100 * value:+.1f}{interval}"

    others = list(results[0]["zeroshot"])
    header = ["Set", "Seed", "Metric", *results[0]["systems"], "Gain, cosine", "Gain, full scoring"]
    header += [*others, "CPU min", "Peak GB"]
    rows = [header, ["---"] * len(header)]
    for result in results:
        identity = result["identity"][result["metric"]]
        row = [result["set"], str(result["seed"]), "mAP" if result["metric"] == "map" else "Top-1"]
        row += [f"{100 * entry['value']:.1f}" for entry in identity["values"]]
        row += [change(identity["changes"][1]), change(result["lead"])]
        for scored in result["zeroshot"].values():
            row.append(f"{100 * scored['values'][1]['value']:.1f} ({change(scored['changes'][0])})")
        rows.append([*row, f"{result['cost']['processor_minutes']:.1f}", f"{result['cost']['peak_gb']:.1f}"])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def parse(words: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("datasets", type=Path, help="the folder that holds signs/, grozi/ and the rest")
    parser.add_argument("out", type=Path, help="where the runs and the results go")
    parser.add_argument("settings", nargs="*", metavar="key=value", help="recipe keys, the same for every set")
    parser.add_argument("--recipe", help="a recipe file in place of the defaults")
    parser.add_argument("--split", choices=list(ZERO_SHOT), default="val")
    parser.add_argument("--sets", nargs="+", choices=list(SETS), default=list(SETS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--zeroshot", nargs="*", help="folders of classes; by default art, and for test all three")
    parser.add_argument("--baseline", default="facebook/dinov2-small", help="another untrained model; '' for none")
    options = parser.parse_intermixed_args(words)
    if options.zeroshot is None:
        options.zeroshot = ZERO_SHOT[options.split]
    for name in (*options.sets, *options.zeroshot):
        if not (options.datasets / name).is_dir():
            parser.error(f"{options.datasets / name} is missing. Make it with: mmcontent prepare {name}")
    return options


def main(words: Sequence[str] | None = None) -> None:
    options = parse(words)
    options.out.mkdir(parents=True, exist_ok=True)
    results = []
    for seed in options.seeds:
        for name in options.sets:
            results.append(measure(name, seed, options))
            write_json(options.out / f"{options.split}.json", {"split": options.split, "results": results})
            (options.out / f"{options.split}.md").write_text(table(results), encoding="utf-8")
    print(table(results))


if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
