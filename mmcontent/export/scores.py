"""The results that a model card shows, read from the reports of the very weights that are exported."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from mmcontent.config.documents import check_format
from mmcontent.config.run import Run
from mmcontent.utils.errors import UserError

REPORT_FILE = "report.json"
REPORT_FORMAT = 1
SYNTHETIC_SET = "held-out variants"
HIDDEN_METRICS = ("prompts", "probe")


class Score(NamedTuple):
    """One metric on one data set, as a fraction. `base_value` is the base model's, if the report has it."""

    dataset: str
    key: str
    label: str
    value: float
    base_value: float | None
    overlaps: bool  # whether the set overlaps the training data


def read_scores(run: Run | None, results: Path | None, fingerprints: Collection[str]) -> list[Score]:
    """The scores in the run's own report on real validation data, and those in the suite's report in `results`.

    Args:
        fingerprints: Of the exported weights, before and after adapters are merged.
    """
    scores = []
    if run and (own := _read_report(run.folder)):
        scores += [score for score in _scores(own, fingerprints, base_column=0) if score.dataset != SYNTHETIC_SET]
    if results:
        report = _read_report(results)
        if report is None:
            raise UserError(f"{results} has no readable {REPORT_FILE}. Name the --out folder of `eval suite`.")
        if _column(report, fingerprints) is None:
            raise UserError(f"{results} holds no results of these very weights. Run the suite on this model again.")
        scores += _scores(report, fingerprints, _column(report, [run.facts().get("model", "")] if run else []))
    return scores


def _read_report(folder: Path) -> dict[str, Any] | None:
    try:
        report = json.loads((folder / REPORT_FILE).read_bytes())
        check_format(report["format"], REPORT_FORMAT, folder / REPORT_FILE)
    except (OSError, ValueError, KeyError, TypeError):
        return None
    return report if "fingerprints" in report else None


def _column(report: dict[str, Any], fingerprints: Collection[str]) -> int | None:
    """The last of the report's models that has one of these fingerprints."""
    return max((column for column, known in enumerate(report["fingerprints"]) if known in fingerprints), default=None)


def _scores(report: dict[str, Any], fingerprints: Collection[str], base_column: int | None) -> list[Score]:
    if (column := _column(report, fingerprints)) is None:
        return []
    scores = []
    for name, dataset in report["sets"].items():
        for key, metric in dataset["figures"].items():
            values = [entry and entry["value"] for entry in metric["values"]]
            if metric["is_share"] and not key.startswith(HIDDEN_METRICS) and values[column] is not None:
                base_value = None if base_column is None else values[base_column]
                scores.append(
                    Score(name, key, metric["label"], values[column], base_value, dataset["overlaps"][column])
                )
    return scores
