"""The last stage of a run: choose α, compare the tuned model with its base, and write the results."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, Literal

from torch import Tensor

from mmcontent.config.run import Run
from mmcontent.encoders.lineage import Lineage
from mmcontent.encoders.model import Model
from mmcontent.evaluation.bootstrap import summary
from mmcontent.evaluation.drift import GLYPHS, LOW_AGREEMENT, Drift, prompts
from mmcontent.evaluation.overlap import Overlap
from mmcontent.evaluation.report.comparison import Comparison
from mmcontent.evaluation.report.searches import draw_searches
from mmcontent.evaluation.report.writing import write_report
from mmcontent.evaluation.sweep import COARSE, FINE, best_alpha, sweep_alphas
from mmcontent.evaluation.testsets import TestSet
from mmcontent.evaluation.validation import TEST_SPLIT, VARIANTS, Validation
from mmcontent.search.inputs import FORMAT
from mmcontent.utils import distributed
from mmcontent.utils.files import write_json

NOTABLE_LOSS = 0.02  # of zero-shot accuracy
LOWER_ALPHA = "Run again with a lower train.interpolate, which needs no retraining."


def report_run(
    run: Run,
    base: Model,
    weights: dict[str, Tensor],
    validation: Validation,
    *,
    alpha: float | Literal["auto"],
    sweep: bool = False,
) -> dict[str, Any]:
    """Score a finished run, and write its results and its report. Every process must call it.

    Args:
        run: The folder to write to.
        base: The model that training started from.
        weights: The trained weights, before interpolation.
        validation: What to score on.
        alpha: The degree of interpolation, or "auto" to choose it and record it in the run.
        sweep: Whether to plot other degrees too. Each takes a pass through the trained layers.

    Returns:
        What `results.json` holds: each task's result `before` and `after`, `interpolate`, `drift` and `notes`.
    """
    model_at = partial(base.tuned, weights)
    before = base.remembering()
    drift = Drift(before) if validation.measures_drift and base.has_text and not validation.zeroshot else None
    identity = [validation.identity] if validation.identity and validation.source != TEST_SPLIT else []
    zeroshot = [validation.zeroshot] if validation.zeroshot else []
    comparison = Comparison(run.folder.resolve().name, validation.test_sets())
    comparison.notes += validation.notes(base.has_text)
    points = []
    if alpha == "auto":
        points = sweep_alphas(model_at, FINE, identity, zeroshot, drift)
        alpha = best_alpha(points)
        distributed.on_main(lambda: write_json(run.facts_file, run.facts() | {"interpolate": alpha}))
        comparison.notes.append("α was chosen on these data, so the scores are a little optimistic.")
    elif sweep:
        points = sweep_alphas(model_at, [*COARSE, alpha], identity, zeroshot, drift)
    if points:
        comparison.sweeps.append({"model": "", "alpha": alpha, "points": points})

    after = model_at(alpha).remembering()
    tests = [one.test for one in comparison.sets]
    overlaps = [_overlap(test, base.lineage.with_run(run), "The tuned model") for test in tests]
    comparison.add("before", before, [_overlap(test, base.lineage, "The base model") for test in tests])
    comparison.add("after", after, overlaps)
    comparison.log = run.log()
    if drift:
        sizes = {"pictures": len(GLYPHS), "words": len(prompts())}
        comparison.drift = {"agreement": summary(drift.agreement(after).estimate), **sizes}

    results = {
        "format": FORMAT,
        "synthetic": validation.synthetic,
        "before": _results_of(comparison, 0),
        "after": _results_of(comparison, 1),
        "interpolate": alpha,
        "queries": validation.source if validation.identity else None,
        "drift": comparison.drift,
    }
    comparison.notes += _losses(results)
    results["notes"] = comparison.notes + [overlap.leakage for overlap in overlaps if overlap.leakage]
    distributed.on_main(lambda: _write(run, results, comparison))
    return results


def _overlap(test: TestSet, lineage: Lineage, model_name: str) -> Overlap:
    """Variants are made from the training pictures, as the report says."""
    return Overlap() if test.name == VARIANTS else test.overlap.of(lineage, model_name)


def _results_of(comparison: Comparison, model: int) -> dict[str, Any]:
    """One model's result on the first set of each task."""
    results: dict[str, Any] = {}
    for one in comparison.sets:
        scores = one.scores[model]
        if one.test.identity and scores.identity:
            results.setdefault("identity", one.test.identity.result(scores.identity))
        if one.test.zeroshot and scores.zeroshot:
            results.setdefault("zeroshot", one.test.zeroshot.result(scores.zeroshot))
    return results


def _losses(results: Mapping[str, Any]) -> Iterator[str]:
    if "zeroshot" in results["after"]:
        before, after = (results[when]["zeroshot"]["metrics"]["acc1"] for when in ("before", "after"))
        if before - after > NOTABLE_LOSS:
            yield f"Zero-shot accuracy fell. {LOWER_ALPHA}"
    if results["drift"] and results["drift"]["agreement"]["value"] < LOW_AGREEMENT:
        yield f"Agreement with the base is below {LOW_AGREEMENT:.0%}, so zero-shot skill may have fallen. {LOWER_ALPHA}"


def _write(run: Run, results: Mapping[str, Any], comparison: Comparison) -> None:
    write_json(run.folder / "results.json", results)
    if comparison.sets and (task := comparison.sets[0].test.identity):
        draw_searches(run.folder / "searches.png", task, *comparison.sets[0].rankings)
    write_report(run.folder, comparison)
