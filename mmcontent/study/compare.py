"""Recipes side by side: each is tuned on validation data, trained with several seeds, and scored on a suite."""

from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from mmcontent.config.migrate import FORMAT
from mmcontent.config.resolve import resolve_recipe
from mmcontent.config.schema import Recipe
from mmcontent.config.settings import merge, read_settings
from mmcontent.encoders.model import load
from mmcontent.evaluation.suites import load_suite
from mmcontent.evaluation.sweep import identity_score
from mmcontent.evaluation.testsets import TestSet
from mmcontent.pipeline import run_recipe
from mmcontent.records.spec import anchored
from mmcontent.study.summary import Summary, TextTable, format_percent, over_seeds, study_folder, write_summary
from mmcontent.utils import distributed
from mmcontent.utils.errors import UserError
from mmcontent.utils.hashing import digest
from mmcontent.utils.logging import info, warn
from mmcontent.utils.pages import markdown_table

Settings = Mapping[str, Any]
Results = Mapping[str, Any]  # what a run's `results.json` holds

METRIC_LABELS = {"recall@1": "picture", "map": "mAP", "text_acc1": "caption", "acc1": "zero-shot"}


class Candidate(NamedTuple):
    """One point of the grid for one recipe, and its run for each seed."""

    choice: Settings
    runs: list[Recipe]


def compare(
    recipes: Sequence[Path],
    shared: Settings,
    grid: Mapping[str, Sequence[str]],
    suite: str,
    data: Path | None,
    seeds: int,
    out: Path,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Train and score recipes, and write `compare.json`, `.md` and `.png`. Finished runs are reused.

    Args:
        recipes: The recipe files. Each one's name is that of its row.
        shared: Settings that override every recipe.
        grid: For some keys, the values that each recipe chooses from, on validation data and with its first seed.
        suite: What to score on: a suite's name or file, or any data.
        data: The folder that holds the suite's sets.
    """
    choices = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
    plan = _plan(recipes, shared, choices, seeds, out)
    title, test_sets = _read_suite(suite, data)
    with study_folder(out, "compare", [*recipes, suite], overwrite):
        bases = dict.fromkeys(candidates[0].runs[0].model for candidates in plan.values())
        rows = [_row("base" if len(bases) == 1 else name, [_score(name, test_sets)], {}, []) for name in bases]
        summary = {"format": FORMAT, "title": title, "seeds": seeds, "rows": rows}
        for name, candidates in plan.items():
            best, results = _tune_and_train(candidates)
            rows.append(_row(name, [_score(run.output, test_sets) for run in best.runs], best.choice, results))
            distributed.on_main(lambda: write_summary(out / "compare", summary, markdown(summary), plot))
    return summary


def _plan(
    recipes: Sequence[Path], shared: Settings, choices: Sequence[Settings], seeds: int, out: Path
) -> dict[str, list[Candidate]]:
    """The candidates of each row. Every run's recipe is checked before any trains."""
    if len({path.stem for path in recipes}) < len(recipes):
        raise UserError("Two recipes have the same file name, which names their row. Rename one.")
    for key in ("seed", "output"):
        if key in shared or key in choices[0]:
            raise UserError(f"A comparison sets {key} itself. Use --seeds and --out.")

    def resolve(path: Path, choice: Settings, seed: int) -> Recipe:
        prefix = f"{digest(choice)[:6]}-" if choice else ""
        own = {"seed": seed, "output": out / "runs" / path.stem / f"{prefix}seed-{seed}"}
        recipe = resolve_recipe(merge(read_settings(path), shared, choice, own), anchored)
        if len(choices) > 1 and not (recipe.validation.queries or recipe.validation.zeroshot):
            raise UserError("--tune has no real data to choose on. Set validation.queries or validation.zeroshot.")
        return recipe

    return {
        path.stem: [Candidate(choice, [resolve(path, choice, seed) for seed in range(seeds)]) for choice in choices]
        for path in recipes
    }


def _read_suite(name: str, data: Path | None) -> tuple[str, list[TestSet]]:
    suite, missing = load_suite(name, data, {})
    for message in missing:
        warn(message)
    test_sets = [TestSet.read(set_name, entry) for set_name, entry in suite.sets.items()]
    if not any(test_set.identity or test_set.zeroshot for test_set in test_sets):
        raise UserError(f"{name} has no identity or zero-shot task. Add 'instance' or 'class' labels.")
    return suite.title, test_sets


def _tune_and_train(candidates: Sequence[Candidate]) -> tuple[Candidate, list[Results]]:
    """The candidate whose first seed validates best, and the results of all its seeds."""
    first_seeds = [_train(candidate.runs[0]) for candidate in candidates]
    scores = [_validation_score(results) or 0.0 for results in first_seeds]
    best = scores.index(max(scores))
    return candidates[best], [first_seeds[best], *map(_train, candidates[best].runs[1:])]


def _train(recipe: Recipe) -> Results:
    info(f"Run {recipe.output}")
    return run_recipe(recipe)


def _validation_score(results: Results) -> float | None:
    """By identity if there were real queries, else by zero-shot accuracy, and None if there was neither."""
    after = results["after"]
    if "identity" in after and not results["synthetic"]:
        return identity_score(after["identity"]["metrics"])
    return after["zeroshot"]["metrics"]["acc1"] if "zeroshot" in after else None


def _score(name: str, test_sets: Sequence[TestSet]) -> dict[str, float]:
    model = load(name, cache=True).remembering()
    scores: dict[str, float] = {}
    for test_set in test_sets:
        for task in (test_set.identity, test_set.zeroshot):
            metrics = task.evaluate(model)["metrics"] if task else {}
            scores |= {
                f"{test_set.name}: {text}": metrics[key] for key, text in METRIC_LABELS.items() if key in metrics
            }
    return scores


def _row(name: str, scores: Sequence[Mapping[str, float]], choice: Settings, runs: Sequence[Results]) -> dict[str, Any]:
    """`validation` is what to choose between rows by, since the other metrics are of test data."""
    validation = [{"score": score} for score in map(_validation_score, runs) if score is not None]
    return {
        "name": name,
        "chosen": dict(choice),
        "interpolate": [results["interpolate"] for results in runs],
        "validation": over_seeds(validation)["score"] if validation else None,
        "figures": over_seeds(scores),
    }


def table(summary: Summary) -> TextTable:
    """A row for each recipe: its test metrics, its validation score, its α, and the values that it chose."""
    rows = summary["rows"]
    tuned_keys = list(rows[-1]["chosen"])
    cells = [
        [
            row["name"],
            *(format_percent(row["figures"].get(key)) for key in _metric_names(summary)),
            format_percent(row["validation"]),
            ", ".join(f"{alpha:g}" for alpha in row["interpolate"]),
            *(str(row["chosen"].get(key, "")) for key in tuned_keys),
        ]
        for row in rows
    ]
    return ["", *_metric_names(summary), "validation", "α", *tuned_keys], cells


def markdown(summary: Summary) -> str:
    note = f"Percent, as the mean ± the standard deviation of {summary['seeds']} seeds."
    return f"{markdown_table(*table(summary))}\n\n{note}\n"


def plot(summary: Summary) -> Figure:
    """A panel for each metric, with a dot for each seed and a line at the base model."""
    rows = summary["rows"]
    keys = _metric_names(summary)
    figure = Figure((1.6 + 1.9 * len(keys), 0.9 + 0.26 * len(rows)), layout="constrained")
    for axes, key in zip(figure.subplots(1, len(keys), sharey=True, squeeze=False)[0], keys, strict=True):
        for position, row in enumerate(rows):
            if metric := row["figures"].get(key):
                if position == 0:
                    axes.axvline(100 * metric["mean"], color="C0", linewidth=1)
                values = [100 * value for value in metric["seeds"]]
                axes.plot(values, [position] * len(values), "o", color="C1", alpha=0.35)
                axes.plot(100 * metric["mean"], position, "|", color="#1d2329", markersize=11)
        axes.set(title=key, xlabel="%", ylim=(len(rows) - 0.5, -0.5))
        axes.set_yticks(range(len(rows)), [row["name"] for row in rows])
        axes.grid(axis="y", color="#eaeef2")
    return figure


def _metric_names(summary: Summary) -> list[str]:
    """Of all rows, since an image-only model has fewer."""
    return list(dict.fromkeys(key for row in summary["rows"] for key in row["figures"]))
