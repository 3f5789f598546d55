"""The last stage of a run: choose α, compare the tuned model with its base, and write the results."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, Literal

from torch import Tensor

from mmcontent.config.migrate import FORMAT
from mmcontent.config.run import Run
from mmcontent.encoders.model import Model
from mmcontent.evaluation.comparison import Comparison
from mmcontent.evaluation.report.files import write_report
from mmcontent.evaluation.report.tables import change_cell
from mmcontent.evaluation.sweep import FINE, best_alpha, sweep_alphas
from mmcontent.evaluation.validation import Validation
from mmcontent.search.scoring import DEFAULT_SCORING
from mmcontent.utils import distributed
from mmcontent.utils.files import write_json

NOTABLE_LOSS = 0.02  # of zero-shot accuracy
SKILLS = {
    "identity/recall@1": "naming the object in a picture",
    "identity/open_set/auroc": "telling known objects from unknown ones",
    "zeroshot/acc1": "zero-shot classification",
}


def report_run(
    run: Run, base: Model, weights: dict[str, Tensor], validation: Validation, *, alpha: float | Literal["auto"]
) -> dict[str, Any]:
    """Score a finished run as `identify` would, and write its results and its report. Every process must call it.

    Args:
        run: The folder to write to.
        base: The model that training started from.
        weights: The trained weights, before interpolation.
        validation: What to score on.
        alpha: The degree of interpolation, or "auto" to choose it and record it in the run.

    Returns:
        What `results.json` holds: a `summary` in words, each task's result `before` and `after`, their paired
        differences in `figures`, `interpolate` and `notes`.
    """
    model_at = partial(base.tuned, weights)
    tests = validation.test_sets([base.lineage, base.lineage.with_run(run)])
    comparison = Comparison(run.folder.resolve().name, tests, DEFAULT_SCORING, log=run.log())
    comparison.notes += validation.notes(base.has_text)
    # The sets of the closing table.
    queried = [test for test in tests if test.identity][:1]
    classified = [test for test in tests if test.zeroshot and base.has_text]

    if alpha == "auto":
        identity = [test.identity for test in queried if test.identity]
        zeroshot = [test.zeroshot for test in classified if test.zeroshot]
        points = sweep_alphas(model_at, FINE, identity, zeroshot, DEFAULT_SCORING)
        alpha = best_alpha(points)
        distributed.on_main(partial(run.add_facts, interpolate=alpha))
        comparison.notes.append("α was chosen on these data, so the scores are a little optimistic.")
        comparison.sweeps.append({"model": "", "alpha": alpha, "points": points})
    comparison.add("before", base)
    comparison.add("after", model_at(alpha))

    results: dict[str, Any] = {"format": FORMAT, "before": {}, "after": {}, "figures": {}}
    for test in queried + classified:
        results["figures"] |= comparison.figures(test)
        for when, scores in zip(comparison.models, comparison.scores[test.name], strict=True):
            if test.identity and scores.identity:
                results[when]["identity"] = test.identity.result(scores.identity)
            if test.zeroshot and scores.zeroshot:
                results[when]["zeroshot"] = test.zeroshot.result(scores.zeroshot)
    results |= {
        "scoring": DEFAULT_SCORING,
        "synthetic": validation.synthetic,
        "queries": validation.source if queried else None,
        "interpolate": alpha,
    }
    is_test = not any(test.trained_models for test in queried + classified)
    results["summary"] = comparison.summary = list(summarize(results, is_test))
    results["notes"] = comparison.notes + [note for test in tests for note in test.notes]

    def write() -> None:
        write_json(run.folder / "results.json", results)
        write_report(run.folder, comparison)

    distributed.on_main(write)
    return results


def summarize(results: Mapping[str, Any], is_test: bool = True) -> Iterator[str]:
    """Whether the model got better, and then the figures behind that, in plain sentences."""
    figures = results["figures"]
    if not figures:
        yield "There was nothing to score the model on, so it is not known whether it got better."
        return
    yield _verdict(figures, results["synthetic"], is_test)
    if top1 := figures.get("identity/recall@1"):
        before, after = (round(one["value"] * top1["n"]) for one in top1["values"])
        queries = "synthetic pictures" if results["synthetic"] else "photos"
        yield (
            f"`identify` names {after:,} of {top1['n']:,} {queries} correctly with this model, "
            f"and {before:,} with the base model ({_change(top1)})."
        )
    if accepted := figures.get("identity/open_set/accepted@10%"):
        before, after = (round(one["value"] * accepted["n"]) for one in accepted["values"])
        if unknown := results["after"]["identity"]["unknown"]:
            share = figures["identity/open_set/recall@1"]["values"][1]["value"]
            yield (
                f"Another {unknown:,} show unknown objects. With no threshold each gets a wrong name, "
                f"so {share:.1%} of all the answers are right."
            )
        yield (
            f"At a threshold that rejects 90% of unknown objects, {after:,} of the {accepted['n']:,} known ones are "
            f"accepted and named correctly with this model, and {before:,} with the base model."
        )
    elif top1:
        yield (
            "How well it rejects unknown objects went unmeasured. To measure that, add photos of objects outside the "
            "catalogue to validation.queries, with the instance `unknown`."
        )
    if zeroshot := figures.get("zeroshot/acc1"):
        before, after = (one["value"] for one in zeroshot["values"])
        yield f"Zero-shot accuracy went from {before:.1%} to {after:.1%} ({_change(zeroshot)})."
        if before - after > NOTABLE_LOSS:
            yield "To lose less of it, run again with a lower train.interpolate, which needs no retraining."


def _verdict(figures: Mapping[str, Any], is_synthetic: bool, is_test: bool) -> str:
    """A change counts only if its interval leaves out zero."""
    verdicts = {skill: change_cell(figures[key]).verdict for key, skill in SKILLS.items() if key in figures}
    changes = [
        f"{word} at {' and at '.join(skills)}"
        for word, verdict in (("better", "good"), ("worse", "bad"))
        if (skills := [skill for skill in verdicts if verdicts[skill] == verdict])
    ]
    outcome = f"got {', but '.join(changes)}" if changes else "did not clearly get better or worse"
    if not is_test:
        return f"On pictures that it was trained on, the model {outcome}. These are training scores."
    if is_synthetic:
        return f"On synthetic pictures, the model {outcome}. It was not tried on real photos of your objects."
    return f"The model {outcome}."


def _change(figure: Mapping[str, Any]) -> str:
    cell = change_cell(figure)
    return f"{cell.value} points, 95% interval {cell.interval}"
