"""Comparing models on test sets, and writing the comparison as HTML, JSON and Markdown."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from mmcontent.config.run import Run
from mmcontent.config.sections.objective import CONTENT
from mmcontent.encoders.loading import best_device, load_base, trained_weights
from mmcontent.encoders.model import Model, load
from mmcontent.evaluation.report.comparison import Comparison
from mmcontent.evaluation.report.writing import write_report
from mmcontent.evaluation.suites import load_suite
from mmcontent.evaluation.sweep import COARSE, Point, sweep
from mmcontent.evaluation.testsets import TestSet
from mmcontent.utils import distributed
from mmcontent.utils.errors import UserError
from mmcontent.utils.logging import info, warn


def evaluate_suite(
    suite: str | Path,
    models: str | Path | Iterable[str | Path],
    out: str | Path,
    *,
    data: str | Path | None = None,
    sets: Mapping[str, str | Path] | None = None,
    sweep: bool = False,
    space: str = CONTENT,
) -> dict[str, Any]:
    """Score models on a suite and write the report to `out`. Differences are from the first model.

    `data` is the folder that holds the suite's sets, and `sets` gives the places of single ones.
    With `sweep`, each run among the models is also scored at other degrees of interpolation.
    `space` scores the models' heads for one style property, in place of their own embeddings.
    """
    names = [str(models)] if isinstance(models, str | Path) else list(dict.fromkeys(map(str, models)))
    runs = {name: run for name in names if (run := Run(Path(name).expanduser())).exists()}
    if not names or (sweep and not runs):
        raise UserError(f"There is no {'run to sweep' if names else 'model to score'}. Name one with --model.")
    if sweep and space != CONTENT:
        raise UserError("Style heads are not interpolated, so there is nothing to sweep. Drop --sweep or --space.")
    if Run(Path(out).expanduser()).exists():
        raise UserError(f"{out} is a run, whose own report would be lost. Choose another folder.")
    places = {name: str(place) for name, place in (sets or {}).items()}
    chosen, missing = load_suite(suite, Path(data) if data else None, places)
    for line in missing:
        warn(line)
    title = chosen.title if space == CONTENT else f"{chosen.title}, in the space of {space}"
    comparison = Comparison(title, [TestSet.read(*one) for one in chosen.sets.items()], missing)
    for name in names:
        info(f"Scoring {name}")
        comparison.add(name, load(name, space=space), origin=name)
    for name, run in runs.items() if sweep else ():
        comparison.sweeps.append({"model": name, "alpha": run.alpha(), "points": _sweep(run, comparison.sets)})
    distributed.on_main(lambda: write_report(Path(out).expanduser(), comparison))
    return comparison.summary()


def _sweep(run: Run, sets: Sequence[TestSet]) -> list[Point]:
    base, weights = Model.of(load_base(run.recipe(), run)[0].to(best_device())), trained_weights(run)
    identity = [one.identity for one in sets if one.identity]
    zeroshot = [one.zeroshot for one in sets if one.zeroshot and "zeroshot" in one.tasks]
    return sweep(lambda alpha: base.tuned(weights, alpha), [*COARSE, run.alpha()], identity, zeroshot)
