"""A comparison's metrics as cells of text, for the page, the Markdown and the terminal alike."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

MISSING = "n/a"


class Cell(NamedTuple):
    """A number and its interval as text. `verdict` is `good` or `bad` for a change whose interval leaves out zero."""

    value: str
    interval: str = ""
    verdict: str = ""


def headings(models: Sequence[str]) -> list[str]:
    """Above `rows`: nothing, each model, and each later model's change."""
    changes = ["change"] if len(models) == 2 else [f"change: {name}" for name in models[1:]]
    return ["", *models, *changes]


def rows(test: Mapping[str, Any]) -> list[list[Cell]]:
    """A row for each metric of one set of `report.json`."""
    return [
        [
            Cell(f"{metric['label']}, %" if metric["is_share"] else metric["label"]),
            *(_cell(one, metric, sign="") for one in metric["values"]),
            *(_cell(one, metric, sign="+") for one in metric["changes"]),
        ]
        for metric in test["figures"].values()
    ]


def notes(test: Mapping[str, Any]) -> list[str]:
    """The warnings about one set of `report.json`."""
    published = [
        f"The published top-1 of {one['model']} is {100 * one['acc1']:.2f}; "
        f"ours deviates by {100 * one['deviation']:+.2f}."
        for one in test["published"]
    ]
    return [*test["notes"], *published]


def drift_sentence(drift: Mapping[str, Any]) -> str:
    """The `drift` of `report.json` in words."""
    value, low, high = (100 * drift["agreement"][key] for key in ("value", "low", "high"))
    return (
        f"Agreement with the base model is {value:.1f}% ({low:.1f} to {high:.1f}): the correlation between the two "
        f"models' scores for {drift['words']} general words, as the mean over {drift['pictures']} pictograms."
    )


def _cell(summary: Mapping[str, Any], metric: Mapping[str, Any], sign: str) -> Cell:
    if summary["value"] is None:
        return Cell(MISSING)
    is_share = metric["is_share"]
    digits = 1 if is_share or any(abs(one["value"] or 0) >= 10 for one in metric["values"]) else 2

    def written(value: float) -> str:
        return f"{100 * value if is_share else value:{sign}z.{digits}f}"

    if summary["low"] is None:
        return Cell(written(summary["value"]))
    verdict = "good" if summary["low"] > 0 else "bad" if summary["high"] < 0 else ""
    interval = f"{written(summary['low'])} to {written(summary['high'])}"
    return Cell(written(summary["value"]), interval, verdict if sign and is_share else "")
