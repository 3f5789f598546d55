"""The results that a model card shows, read from reports on the weights that are exported."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from mmcontent.config.migrate import migrate
from mmcontent.config.run import Run
from mmcontent.evaluation.report import tables
from mmcontent.evaluation.validation import VARIANTS
from mmcontent.utils.errors import UserError
from mmcontent.utils.pages import markdown_text

REPORT_FILE = "report.json"
SHOWN_TASKS = ("identity", "zeroshot", "retrieval")


class Score(NamedTuple):
    """One metric of the exported model, as a fraction.

    Attributes:
        row: What the card's table calls it.
        key: Its task and metric, such as `identity/map`.
        base_value: That of the model that it is compared with, if there is one.
        change: The difference from that, with its interval, as text.
    """

    row: str
    dataset: str
    key: str
    label: str
    value: float
    base_value: float | None
    change: str


class ScoreTable(NamedTuple):
    """The scores from one report.

    Attributes:
        other_model: The name of the model that they are compared with, unless it is known to be the run's base.
        notes: What a reader should know of them, in Markdown.
    """

    title: str
    scores: list[Score]
    other_model: str | None
    notes: str


def read_scores(run: Run | None, results: Path | None, fingerprints: Collection[str]) -> list[ScoreTable]:
    """The scores in the suite's report in `results`, and those in the run's own report on real validation data.

    Args:
        fingerprints: Of the exported weights, before and after adapters are merged.
    """
    found = []
    if results:
        report = _read_report(results)
        if report is None:
            raise UserError(f"{results} has no readable {REPORT_FILE}. Name the --out folder of `eval suite`.")
        if (column := _column(report, fingerprints)) is None:
            raise UserError(f"{results} holds no results of these weights. Run `eval suite` on this model again.")
        base = _column(report, [run.facts().get("model", "")] if run else [])
        found.append(_table(report["title"], report, column, base))
    if run and (own := _read_report(run.folder)) and _column(own, fingerprints) == 1:
        own["sets"].pop(VARIANTS, None)
        found.append(_table("The run's validation data", own, column=1, base=0))
    return [table for table in found if table.scores]


def _read_report(folder: Path) -> dict[str, Any] | None:
    try:
        report = json.loads((folder / REPORT_FILE).read_bytes())
    except (OSError, ValueError):
        return None
    return migrate("report", report, folder / REPORT_FILE) if isinstance(report, dict) and "sets" in report else None


def _column(report: Mapping[str, Any], fingerprints: Collection[str]) -> int | None:
    """The last of the report's models that has one of these fingerprints."""
    return max((column for column, known in enumerate(report["fingerprints"]) if known in fingerprints), default=None)


def _table(title: str, report: Mapping[str, Any], column: int, base: int | None) -> ScoreTable:
    """The report's headline if it has one, and else the main metrics of each set.

    The model in `column` is compared with that in `base`, or else with the report's first model.
    """
    other = base if base is not None else 0 if column else None
    sets = report["sets"]
    names = {name: f"{name} (training data)" if test["overlaps"][column] else name for name, test in sets.items()}
    rows = []
    for label, figure in report["headline"].items():
        parts = [metric.split("/", 1) for metric in figure["metrics"]]
        used = list(dict.fromkeys(name for name, _ in parts))
        row = f"{label} (training data)" if any(names[name] != name for name in used) else label
        rows.append((row, ", ".join(names[name] for name in used), parts[0][1], figure))
    if not rows:
        for name, test in sets.items():
            shown = [(key, one) for key, one in test["figures"].items() if key.startswith(SHOWN_TASKS)]
            rows += [(f"{names[name]}: {figure['label']}", names[name], key, figure) for key, figure in shown]
    scores = []
    for row, dataset, key, figure in rows:
        values = [one["value"] for one in figure["values"]]
        if figure["is_share"] and values[column] is not None:
            change = str(tables.change_cell(figure, column)) if other == 0 else ""
            base_value = None if other is None else values[other]
            scores.append(Score(row, dataset, key, figure["label"], values[column], base_value, change))
    scoring = tables.SCORINGS[report["scoring"]] if any(test["identity"] for test in sets.values()) else ""
    sizes = ", ".join(f"{test['n']:,} of {markdown_text(name)}" for name, test in sets.items())
    return ScoreTable(
        title, scores, report["models"][0] if base is None else None, f"{scoring} Images scored: {sizes}.".lstrip()
    )
