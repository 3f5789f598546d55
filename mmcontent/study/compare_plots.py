"""A comparison of recipes as a table and a plot."""

import warnings
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from mmcontent.evaluation.report.plots import STYLE
from mmcontent.study.summary import Summary, Table, format_percent
from mmcontent.utils.pages import markdown_table


def table(summary: Summary) -> Table:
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


@matplotlib.rc_context(STYLE)
def plot(summary: Summary, path: Path) -> None:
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
    with warnings.catch_warnings(action="ignore"):  # of letters that the font lacks
        figure.savefig(path, dpi=110)


def _metric_names(summary: Summary) -> list[str]:
    """Of all rows, since an image-only model has fewer."""
    return list(dict.fromkeys(key for row in summary["rows"] for key in row["figures"]))
