"""Does drift track the real loss of zero-shot accuracy?

    python evaluation/drift.py runs/signs runs/grocery --zeroshot art/ --captions grozi/val.csv=grozi/catalog.csv

For each run and each α, this prints the agreement with the base model, as a run's report gives it, beside the
accuracy lost on each set. It ends with the correlation of drift, which is one minus the agreement, with the mean
loss. Give only sets that the runs were not trained on.
"""

import argparse
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from scipy.stats import pearsonr, spearmanr

from mmcontent.config.run import Run
from mmcontent.encoders.loading import best_device, load_base, trained_weights
from mmcontent.encoders.model import Model
from mmcontent.evaluation.drift import Drift
from mmcontent.evaluation.identity import IdentityTask
from mmcontent.evaluation.zeroshot import ZeroShotTask

BANDS = ((0.97, 1.0), (0.9, 0.97), (-1.0, 0.9))  # of agreement

Accuracy = Callable[[Model], float]


def by_class(data: str) -> Accuracy:
    """Zero-shot top-1."""
    task = ZeroShotTask.read(data)
    return lambda model: task.score(model, brief=True).overall["acc1"].value


def by_caption(pair: str) -> Accuracy:
    """Photo → caption top-1, for `QUERIES=GALLERY`."""
    queries, gallery = pair.split("=", 1)
    task = IdentityTask.read(queries, gallery)
    return lambda model: task.score(model, brief=True).metrics["text_acc1"].value


def measure(run: Run, alphas: Sequence[float], sets: dict[str, Accuracy]) -> Iterator[dict[str, Any]]:
    """For each α, the agreement and the points lost on each set."""
    base = Model.of(load_base(run.recipe(), run)[0].to(best_device()), cache=True)
    weights = trained_weights(run)
    drift = Drift(base)
    before = {name: accuracy(base) for name, accuracy in sets.items()}
    for alpha in alphas:
        model = base.tuned(weights, alpha)
        losses = {name: 100 * (before[name] - accuracy(model)) for name, accuracy in sets.items()}
        yield {"run": str(run.folder), "alpha": alpha, "agreement": drift.agreement(model).value, "losses": losses}


def print_summary(points: Sequence[dict[str, Any]]) -> None:
    drifts = [1 - point["agreement"] for point in points]
    losses = [fmean(point["losses"].values()) for point in points]
    if len(set(losses)) < 2:
        print("The loss is the same at every point, so these sets cannot show whether drift tracks it.")
        return
    pearson = pearsonr(drifts, losses).statistic
    spearman = spearmanr(drifts, losses).statistic
    print(f"\nOver {len(points)} points: Pearson {pearson:.2f}, Spearman {spearman:.2f}")
    for low, high in BANDS:
        if inside := [loss for drift, loss in zip(drifts, losses, strict=True) if low < 1 - drift <= high]:
            print(
                f"Agreement up to {high:.0%}: {len(inside)} points lose {fmean(inside):.1f} on average, "
                f"from {min(inside):.1f} to {max(inside):.1f}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", nargs="+", type=Path)
    parser.add_argument("--zeroshot", action="append", default=[], metavar="DATA", help="images with classes")
    parser.add_argument("--captions", action="append", default=[], metavar="QUERIES=GALLERY", help="photo → caption")
    parser.add_argument("--alphas", nargs="+", type=float, default=[0.2, 0.4, 0.7, 1.0])
    parser.add_argument("--json", type=Path, help="also write the points to this new file")
    given = parser.parse_args()
    if not given.zeroshot and not given.captions:
        parser.error("give --zeroshot or --captions")
    if given.json and given.json.exists():
        parser.error(f"{given.json} exists")
    sets = {data: by_class(data) for data in given.zeroshot} | {pair: by_caption(pair) for pair in given.captions}
    print("run", "α", "agreement", *sets, sep="\t")
    points = []
    for folder in given.runs:
        for point in measure(Run(folder), given.alphas, sets):
            losses = (f"{loss:.1f}" for loss in point["losses"].values())
            print(folder, point["alpha"], f"{point['agreement']:.1%}", *losses, sep="\t", flush=True)
            points.append(point)
    if given.json:
        given.json.write_text(json.dumps(points, indent=2))
    print_summary(points)


if __name__ == "__main__":
    main()
