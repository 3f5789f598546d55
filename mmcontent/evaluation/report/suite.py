"""Scoring several models on a suite of test sets, with a report."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from mmcontent.config.run import Run
from mmcontent.config.sections.objective import CONTENT
from mmcontent.encoders.loading import best_device, load_base, trained_weights
from mmcontent.encoders.model import Model
from mmcontent.evaluation.api import AnyModel, load_for_scoring
from mmcontent.evaluation.identity import COSINE
from mmcontent.evaluation.report.comparison import Comparison
from mmcontent.evaluation.report.writing import REPORT_FILES, write_report
from mmcontent.evaluation.suites import load_suite
from mmcontent.evaluation.sweep import COARSE, Point, sweep_alphas
from mmcontent.evaluation.testsets import TestSet
from mmcontent.records.directory import input_paths
from mmcontent.search.inputs import Data
from mmcontent.search.scoring import require_scoring
from mmcontent.utils import distributed
from mmcontent.utils.errors import UserError
from mmcontent.utils.logging import info, warn
from mmcontent.utils.outputs import output_folder


def evaluate_suite(
    suite: Data,
    models: AnyModel | Iterable[AnyModel] | Mapping[str, AnyModel],
    out: str | Path,
    *,
    data: str | Path | None = None,
    sets: Mapping[str, Data] | None = None,
    gallery: Data | None = None,
    sweep: bool = False,
    space: str = CONTENT,
    scoring: str = COSINE,
    precision: str | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Score models on a suite, with paired bootstrap intervals, and write a report.

    Args:
        suite: The name of a shipped suite, a YAML file, or any data, which is scored on every task that it allows.
        models: Names of models or loaded ones, or a mapping from what to call each. Changes are from the first.
        out: The folder for `report.html`, `report.json`, `report.md` and `predictions.csv`.
        data: The folder that holds the suite's sets.
        sets: The data of single sets, by their names.
        gallery: What the queries search, where `suite` is data.
        sweep: Also score each run among the models at other degrees of interpolation.
        space: Score the models' heads for this style property, in place of their own embeddings.
        scoring: How identity is scored, as in `evaluate_identity`.
        precision: That of the named models' frozen layers, as in `load`. The default is fp32.
        overwrite: Replace files in `out` that this function did not write, or that were changed since.

    Returns:
        What `report.json` holds.
    """
    require_scoring(scoring)
    named = _name_models(models)
    paths = {name: Path(model).expanduser() for name, model in named.items() if not isinstance(model, Model)}
    runs = {name: Run(path) for name, path in paths.items() if Run(path).exists()}
    folder = Path(out).expanduser()
    if not named or (sweep and not runs):
        raise UserError(f"There is no {'run to sweep' if named else 'model to score'}. Name one with --model.")
    if sweep and space != CONTENT:
        raise UserError("Style heads are not interpolated, so there is nothing to sweep. Drop --sweep or --space.")
    if Run(folder).exists():
        raise UserError(f"{out} is a run, whose own report would be lost. Choose another folder.")
    chosen, missing = load_suite(suite, Path(data) if data else None, sets or {}, gallery)
    for line in missing:
        warn(line)
    inputs = [*paths.values(), *input_paths(suite), *chosen.input_paths()]
    with output_folder(folder, "eval suite", inputs=inputs, overwrite=overwrite, writes=REPORT_FILES):
        tests = [TestSet.read(name, entry) for name, entry in chosen.sets.items()]
        title = chosen.title if space == CONTENT else f"{chosen.title}, in the space of {space}"
        comparison = Comparison(title, tests, scoring)
        comparison.notes += missing
        for name, model in named.items():
            info(f"Scoring {name}")
            _add(comparison, name, load_for_scoring(model, precision, space))
        if sweep:
            for name, run in runs.items():
                points = _sweep(run, tests, scoring, precision or "fp32")
                comparison.sweeps.append({"model": name, "alpha": run.alpha(), "points": points})
        distributed.on_main(lambda: write_report(folder, comparison))
    return comparison.summary()


def _name_models(models: AnyModel | Iterable[AnyModel] | Mapping[str, AnyModel]) -> dict[str, AnyModel]:
    if isinstance(models, Mapping):
        return dict(models)
    listed = [models] if isinstance(models, str | Path | Model) else models
    return {f"model {number}" if isinstance(one, Model) else str(one): one for number, one in enumerate(listed, 1)}


def _add(comparison: Comparison, name: str, model: Model) -> None:
    overlaps = [one.test.overlap.of(model.lineage, name) for one in comparison.sets]
    for overlap in overlaps:
        overlap.log()
    if not model.has_text:
        comparison.notes.append(f"{name} has no text tower, so it has no scores that need text.")
    comparison.add(name, model, overlaps)


def _sweep(run: Run, tests: Sequence[TestSet], scoring: str, precision: str) -> list[Point]:
    base = Model.of(load_base(run.recipe(), run)[0].to(best_device()), True, precision)
    identity = [test.identity for test in tests if test.identity]
    zeroshot = [test.zeroshot for test in tests if test.zeroshot and "zeroshot" in test.tasks]
    model_at = partial(base.tuned, trained_weights(run))
    return sweep_alphas(model_at, [*COARSE, run.alpha()], identity, zeroshot, scoring=scoring)
