"""The last stage of a run: choose α, compare the tuned model with its base, and write the results."""

from functools import partial
from typing import Any, Literal

from torch import Tensor

from mmcontent.config.run import Run
from mmcontent.encoders.model import Model
from mmcontent.evaluation.report.comparison import Comparison
from mmcontent.evaluation.report.writing import write_report
from mmcontent.evaluation.sweep import COARSE, FINE, best_alpha
from mmcontent.evaluation.sweep import sweep as sweep_alphas
from mmcontent.evaluation.validation import Validation
from mmcontent.utils import distributed
from mmcontent.utils.files import write_json


def report_run(
    run: Run,
    base: Model,
    weights: dict[str, Tensor],
    validation: Validation,
    *,
    alpha: float | Literal["auto"],
    sweep: bool = False,
) -> dict[str, Any]:
    """Score a finished run, write its results and report, and return what `results.json` holds."""
    tasks: Any = [[task] if task else [] for task in (validation.identity, validation.zeroshot)]
    is_auto = alpha == "auto"
    points = []
    if alpha == "auto":
        points = sweep_alphas(partial(base.tuned, weights), FINE, *tasks)
        alpha = best_alpha(points)
        distributed.on_main(lambda: write_json(run.facts_file, run.facts() | {"interpolate": alpha}))
    elif sweep:
        points = sweep_alphas(partial(base.tuned, weights), [*COARSE, alpha], *tasks)
    before, after = base.remembering(), base.tuned(weights, alpha).remembering()
    results = validation.compare(before, after, run.folder / "searches.png") | {"interpolate": alpha}
    comparison = Comparison(run.folder.resolve().name, validation.test_sets(), validation.notes(is_auto), log=run.log())
    comparison.add("before", before)
    comparison.add("after", after, origin=None if validation.synthetic else run.folder)
    comparison.sweeps += [{"model": "", "alpha": alpha, "points": points}] if points else []
    distributed.on_main(lambda: write_json(run.folder / "results.json", results))
    distributed.on_main(lambda: write_report(run.folder, comparison))
    return results
