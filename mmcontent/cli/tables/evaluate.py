"""What the `eval` commands print."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.text import Text

from mmcontent.cli.tables.base import print_line, print_table
from mmcontent.evaluation.inputs import Prompts
from mmcontent.evaluation.report import tables
from mmcontent.utils.text import printable

COLOURS = {"good": "green", "bad": "red", "": ""}


def print_results(compared: Mapping[str, Any]) -> None:
    """What `evaluate_identity`, `evaluate_zeroshot` or `evaluate_boxes` returns for a list."""
    print_figures("", _print_legend(compared["models"]), compared["figures"])
    fullest = max(compared["results"], key=lambda result: len(result["metrics"]))
    if "scoring" in fullest:
        print_line(tables.SCORINGS[fullest["scoring"]])
    if fullest.get("prompts"):
        print_line(tables.prompts_line(fullest["prompts"]))


def print_suite(report: Mapping[str, Any], folder: Path) -> None:
    """A suite's headline table, or else a table for each of its sets."""
    columns = _print_legend(report["models"])
    if report["headline"]:
        print_figures("", columns, report["headline"])
    for name, test in report["sets"].items():
        if not report["headline"]:
            print_figures(name, columns, test["figures"])
            for prompts in test["prompts"].values():
                print_line(tables.prompts_line(Prompts(**prompts).texts))
        for note in tables.notes(test):
            print_line(f"{name}: {note}", style="yellow")
    for note in report["notes"]:
        print_line(note, style="yellow")
    if any(test["identity"] for test in report["sets"].values()):
        print_line(tables.SCORINGS[report["scoring"]])
    print_line(f"Report, with every metric and prompt: {folder / 'report.html'}")


def print_figures(title: str, models: Sequence[str], figures: Mapping[str, tables.Figure]) -> None:
    """A row for each figure, with the intervals of the changes, or those of the values if there is one model."""
    rows = []
    for figure in figures.values():
        label, *cells = tables.row(figure)
        if len(models) > 1:
            cells[: len(models)] = [tables.Cell(cell.value) for cell in cells[: len(models)]]
        texts = [Text(printable(str(cell)), COLOURS[cell.verdict]) for cell in (label, *cells)]
        rows.append([*texts, Text(str(figure["n"] or ""))])
    headings = [title, *tables.headings(models)[1:], "n"]
    headings[-2] += " (95% interval)"
    print_table(headings, rows)


def _print_legend(models: Sequence[str]) -> list[str]:
    """Give each of several models a letter to head its column, since their names are long."""
    if len(models) == 1:
        return ["score"]
    letters = [chr(ord("A") + index) for index in range(len(models))]
    for letter, model in zip(letters, models, strict=True):
        print_line(f"{letter}: {model}")
    return letters
