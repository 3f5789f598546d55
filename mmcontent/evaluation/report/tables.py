"""Figures and prompts as text, for the page, the Markdown, the model card and the terminal alike.

A figure is one metric of several models, as `compare_metrics` gives it.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

MISSING = "n/a"
PROMPTS_SHOWN = 8
SCORINGS = {
    "cosine": "Pictures are matched by the plain cosine of their embeddings.",
    "fused": "Pictures are matched as `identify --scoring fused` matches them.",
    "full": "Pictures are matched as `identify` matches them, except in rows marked as plain cosine.",
}

Figure = Mapping[str, Any]


class Cell(NamedTuple):
    """A number and its interval as text. `verdict` is `good` or `bad` for a change whose interval leaves out zero."""

    value: str
    interval: str = ""
    verdict: str = ""

    def __str__(self) -> str:
        return f"{self.value} ({self.interval})" if self.interval else self.value


def headings(models: Sequence[str]) -> list[str]:
    """Above `row`: nothing, each model, and each later model's change."""
    changes = ["change"] if len(models) == 2 else [f"change: {name}" for name in models[1:]]
    return ["", *models, *changes]


def row(figure: Figure) -> list[Cell]:
    """The figure's label, each model's value, and each later model's change from the first."""
    return [
        Cell(f"{figure['label']}, %" if figure["is_share"] else figure["label"]),
        *(_cell(one, figure, sign="") for one in figure["values"]),
        *(_cell(one, figure, sign="+") for one in figure["changes"]),
    ]


def change_cell(figure: Figure, model: int = 1) -> Cell:
    """A model's change from the first."""
    return _cell(figure["changes"][model - 1], figure, sign="+")


def notes(test: Mapping[str, Any]) -> list[str]:
    """The warnings about one set of `report.json`."""
    published = [
        f"The published top-1 of {one['model']} is {100 * one['acc1']:.2f}; "
        f"this result deviates by {100 * one['deviation']:+.2f}."
        for one in test["published"]
    ]
    return [*test["notes"], *published]


def prompts_line(prompts: Sequence[str]) -> str:
    """The first few prompts, and how many more there are."""
    more = f", and {len(prompts) - PROMPTS_SHOWN:,} more" if prompts[PROMPTS_SHOWN:] else ""
    return f"Prompts: {', '.join(f'“{prompt}”' for prompt in prompts[:PROMPTS_SHOWN])}{more}"


def _cell(summary: Mapping[str, Any], figure: Figure, sign: str) -> Cell:
    if summary["value"] is None:
        return Cell(MISSING)
    is_share = figure["is_share"]
    digits = 1 if is_share or any(abs(one["value"] or 0) >= 10 for one in figure["values"]) else 2

    def written(value: float) -> str:
        return f"{100 * value if is_share else value:{sign}z.{digits}f}"

    if summary["low"] is None:
        return Cell(written(summary["value"]))
    verdict = "good" if summary["low"] > 0 else "bad" if summary["high"] < 0 else ""
    interval = f"{written(summary['low'])} to {written(summary['high'])}"
    return Cell(written(summary["value"]), interval, verdict if sign and is_share else "")
