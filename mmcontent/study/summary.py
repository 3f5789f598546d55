"""A comparison as one table and one plot."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from mmcontent.evaluation.report.plots import STYLE
from mmcontent.utils.files import atomic, write_json
from mmcontent.utils.pages import markdown_table


def over_seeds(scores: Sequence[Mapping[str, float]]) -> dict[str, Any]:
    columns = {key: [one[key] for one in scores] for key in scores[0]}
    return {
        key: {"mean": fmean(values), "deviation": stdev(values) if values[1:] else None, "seeds": values}
        for key, values in columns.items()
    }


def write_summary(folder: Path, summary: Mapping[str, Any]) -> None:
    write_json(folder / "compare.json", summary)
    with atomic(folder / "compare.md") as draft:
        note = f"Percent, as the mean ± the standard deviation of {summary['seeds']} seeds."
        draft.write_text(f"{markdown_table(*table(summary))}\n\n{note}\n", "utf-8", errors="replace")
    with atomic(folder / "compare.png") as draft:
        _plot(summary, draft)


def table(summary: Mapping[str, Any]) -> tuple[list[str], list[list[str]]]:
    rows = summary["rows"]
    tuned = list(rows[-1]["chosen"])
    cells = [
        [
            row["name"],
            *map(cell, row["figures"].values()),
            cell(row["validation"]) if row["validation"] else "",
            ", ".join(f"{alpha:g}" for alpha in row["interpolate"]),
            *(str(row["chosen"].get(key, "")) for key in tuned),
        ]
        for row in rows
    ]
    return ["", *rows[0]["figures"], "validation", "α", *tuned], cells


def cell(figure: Mapping[str, Any]) -> str:
    spread = "" if figure["deviation"] is None else f" ± {100 * figure['deviation']:.1f}"
    return f"{100 * figure['mean']:z.1f}{spread}"


@matplotlib.rc_context(STYLE)
def _plot(summary: Mapping[str, Any], path: Path) -> None:
    """A panel for each figure, with a dot for each seed and a line at the base model."""
    rows = summary["rows"]
    keys = list(rows[0]["figures"])
    figure = Figure((1.6 + 1.9 * len(keys), 0.9 + 0.26 * len(rows)), layout="constrained")
    for axes, key in zip(figure.subplots(1, len(keys), sharey=True, squeeze=False)[0], keys, strict=True):
        axes.axvline(100 * rows[0]["figures"][key]["mean"], color="C0", linewidth=1)
        for place, row in enumerate(rows):
            found = row["figures"][key]
            axes.plot([100 * one for one in found["seeds"]], [place] * len(found["seeds"]), "o", color="C1", alpha=0.35)
            axes.plot(100 * found["mean"], place, "|", color="#1d2329", markersize=11)
        axes.set(title=key, xlabel="%", ylim=(len(rows) - 0.5, -0.5))
        axes.set_yticks(range(len(rows)), [row["name"] for row in rows])
        axes.grid(axis="y", color="#eaeef2")
    with warnings.catch_warnings(action="ignore"):  # of letters that the font lacks
        figure.savefig(path, dpi=110)
