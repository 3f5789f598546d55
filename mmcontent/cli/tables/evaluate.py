"""What the `eval` commands print."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from rich.text import Text

from mmcontent.cli.tables.base import make_console, make_table
from mmcontent.evaluation.metric_names import LABELS
from mmcontent.evaluation.report import tables
from mmcontent.utils.text import printable

COLOURS = {"good": "green", "bad": "red", "": ""}


class MetricRow(NamedTuple):
    label: str
    value: float
    n: int
    interval: list[float] | None = None


def print_result(result: Mapping[str, Any]) -> None:
    """The result of `eval identity` or `eval zeroshot`."""
    rows = []
    for row in metric_rows(result):
        interval = " to ".join(f"{100 * end:.1f}" for end in row.interval or ())
        rows.append([row.label, f"{100 * row.value:.1f}", interval, str(row.n)])
    make_console().print(make_table(["", "%", "95% interval", "n"], rows))


def print_suite(summary: Mapping[str, Any], folder: Path) -> None:
    """A table for each set of a report, with a letter for each model."""
    console = make_console()
    letters = [chr(ord("A") + index) for index in range(len(summary["models"]))]
    for letter, model in zip(letters, summary["models"], strict=True):
        console.print(f"{letter}: {model}", soft_wrap=True)
    for name, test in summary["sets"].items():
        rows = [[Text(printable(cell.value), COLOURS[cell.verdict]) for cell in row] for row in tables.rows(test)]
        console.print(make_table([f"{name}, {test['n']} images", *tables.headings(letters)[1:]], rows))
        for note in tables.notes(test):
            console.print(note, style="yellow", soft_wrap=True)
        for note in test["known"]:
            console.print(note, soft_wrap=True)
    console.print(f"Report, with intervals: {folder / 'report.html'}", soft_wrap=True)


def metric_rows(result: Mapping[str, Any]) -> Iterator[MetricRow]:
    """The metrics of one task's result, and then top-1 in each domain."""
    for key, label in LABELS.items():
        if key in result["metrics"]:
            count = result["counts"].get(key, result["n"])
            yield MetricRow(label, result["metrics"][key], count, result["intervals"].get(key))
    for domain, metrics in result.get("domains", {}).items():
        yield MetricRow(f"  {domain}, top-1", metrics["acc1"], metrics["n"])
