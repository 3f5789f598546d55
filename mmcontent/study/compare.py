"""Recipes side by side: each is tuned on validation data, trained with several seeds, and scored on a suite."""

from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from mmcontent.config.run import resolve_recipe
from mmcontent.config.schema import Recipe
from mmcontent.config.settings import merge, read_settings
from mmcontent.encoders.model import Model, load
from mmcontent.evaluation.inputs import FORMAT
from mmcontent.evaluation.suites import load_suite
from mmcontent.evaluation.sweep import identity_score
from mmcontent.evaluation.testsets import TestSet
from mmcontent.pipeline import run_recipe
from mmcontent.study.summary import over_seeds, write_summary
from mmcontent.utils import distributed
from mmcontent.utils.errors import UserError
from mmcontent.utils.hashing import digest
from mmcontent.utils.logging import info, warn

Settings = Mapping[str, Any]
Results = Mapping[str, Any]

SHOWN = {"recall@1": "picture", "map": "mAP", "text_acc1": "caption", "acc1": "zero-shot"}


def compare(
    recipes: Sequence[Path],
    shared: Settings,
    grid: Mapping[str, Sequence[str]],
    suite: str,
    data: Path | None,
    seeds: int,
    out: Path,
) -> dict[str, Any]:
    """`shared` overrides every recipe. `grid` holds the values that each may choose from, with its first seed."""
    choices = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
    plans = _plans(recipes, shared, choices, seeds, out)
    chosen, missing = load_suite(suite, data, {})
    for line in missing:
        warn(line)
    sets = [TestSet.read(*one) for one in chosen.sets.items()]
    if not any(one.identity or one.zeroshot for one in sets):
        raise UserError(f"{suite} has no identity or zero-shot task. Add 'instance' or 'class' labels.")
    bases = dict.fromkeys(plan[0][0].model for plan in plans.values())
    rows = [_row("base" if len(bases) == 1 else name, [_scores(load(name), sets)], {}, []) for name in bases]
    summary = {"format": FORMAT, "title": chosen.title, "seeds": seeds, "rows": rows}
    for name, plan in plans.items():
        tried = [_train(runs[0]) for runs in plan]
        best = max(range(len(plan)), key=lambda at: len(plan) > 1 and _validation_score(tried[at]))
        results = [tried[best], *map(_train, plan[best][1:])]
        scores = [_scores(load(recipe.output), sets) for recipe in plan[best]]
        rows.append(_row(name, scores, choices[best], results))
        distributed.on_main(lambda: write_summary(out, summary))
    return summary


def _plans(
    recipes: Sequence[Path], shared: Settings, choices: Sequence[Settings], seeds: int, out: Path
) -> dict[str, list[list[Recipe]]]:
    """For each recipe, choice and seed, the run. All are checked before any trains."""
    if len({path.stem for path in recipes}) < len(recipes):
        raise UserError("Two recipes have the same file name, which names their row. Rename one.")
    if owned := [key for key in ("seed", "output") if key in shared or key in choices[0]]:
        raise UserError(f"A comparison sets {owned[0]} itself. Use --seeds and --out.")

    def run(path: Path, choice: Settings, seed: int) -> Recipe:
        folder = out / "runs" / path.stem / f"{digest(choice)[:6] + '-' if choice else ''}seed-{seed}"
        recipe = resolve_recipe(merge(read_settings(path), shared, choice, {"seed": seed, "output": folder}))
        if len(choices) > 1 and not (recipe.validation.queries or recipe.validation.zeroshot):
            raise UserError("--tune has no real data to choose on. Set validation.queries or validation.zeroshot.")
        return recipe

    return {path.stem: [[run(path, one, seed) for seed in range(seeds)] for one in choices] for path in recipes}


def _train(recipe: Recipe) -> dict[str, Any]:
    info(f"\n{recipe.output}")
    return run_recipe(recipe)


def _is_validated(run: Results) -> bool:
    return "zeroshot" in run["after"] or ("identity" in run["after"] and not run["synthetic"])


def _validation_score(run: Results) -> float:
    """By identity if there are real queries, and else by zero-shot accuracy."""
    if "identity" in run["after"] and not run["synthetic"]:
        return identity_score(run["after"]["identity"]["metrics"])
    return run["after"]["zeroshot"]["metrics"]["acc1"]


def _scores(model: Model, sets: Sequence[TestSet]) -> dict[str, float]:
    model = model.remembering()
    scores: dict[str, float] = {}
    for test in sets:
        for task in (test.identity, test.zeroshot):
            metrics = task.evaluate(model)["metrics"] if task else {}
            scores |= {f"{test.name}: {words}": metrics[key] for key, words in SHOWN.items() if key in metrics}
    return scores


def _row(name: str, scores: Sequence[Mapping[str, float]], choice: Settings, runs: Sequence[Results]) -> dict[str, Any]:
    """`validation` is what to choose between rows by, since the figures are of test data."""
    validated = [{"score": _validation_score(run)} for run in runs if _is_validated(run)]
    return {
        "name": name,
        "chosen": dict(choice),
        "interpolate": [run["interpolate"] for run in runs],
        "validation": over_seeds(validated)["score"] if validated else None,
        "figures": over_seeds(scores),
    }
