"""A comparison's figures as cells of text, for the page, the Markdown and the terminal alike."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class Cell(NamedTuple):
    value: str
    interval: str = ""
    verdict: str = ""  # `good` or `bad`, for a change whose interval leaves out zero


def headings(models: Sequence[str]) -> list[str]:
    changes = ["change"] if len(models) == 2 else [f"change: {name}" for name in models[1:]]
    return ["", *models, *changes]


def rows(test: Mapping[str, Any]) -> list[list[Cell]]:
    return [
        [
            Cell(figure["label"] + ", %" * figure["is_share"]),
            *(_cell(one, figure, "") for one in figure["values"]),
            *(_cell(one, figure, "+") for one in figure["changes"]),
        ]
        for figure in test["figures"].values()
    ]


def notes(test: Mapping[str, Any]) -> list[str]:
    published = [
        f"The published top-1 of {one['model']} is {100 * one['acc1']:.2f}; "
        f"ours deviates by {100 * one['deviation']:+.2f}."
        for one in test["published"]
    ]
    return [*test["notes"], *published]


def _cell(summary: Mapping[str, Any], figure: Mapping[str, Any], sign: str) -> Cell:
    is_share, is_large = figure["is_share"], abs(figure["values"][0]["value"]) >= 10

    def written(value: float) -> str:
        return f"{100 * value:{sign}z.1f}" if is_share else f"{value:{sign}z.{1 if is_large else 2}f}"

    if summary["low"] is None:
        return Cell(written(summary["value"]))
    verdict = "good" if summary["low"] > 0 else "bad" if summary["high"] < 0 else ""
    interval = f"{written(summary['low'])} to {written(summary['high'])}"
    return Cell(written(summary["value"]), interval, verdict if sign and is_share else "")
