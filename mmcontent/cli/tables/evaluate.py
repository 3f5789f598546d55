"""What the `eval` commands print."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.text import Text

from mmcontent.cli.tables.base import make_console, make_table
from mmcontent.evaluation.inputs import Prompts
from mmcontent.evaluation.report import tables
from mmcontent.utils.text import printable

COLOURS = {"good": "green", "bad": "red", "": ""}


def print_results(compared: Mapping[str, Any]) -> None:
    """What `evaluate_identity`, `evaluate_zeroshot` or `evaluate_boxes` returns for a list."""
    console = make_console()
    print_figures("", _print_legend(compared["models"]), compared["figures"])
    fullest = max(compared["results"], key=lambda result: len(result["metrics"]))
    if "scoring" in fullest:
        console.print(tables.SCORINGS[fullest["scoring"]], soft_wrap=True)
    if fullest.get("prompts"):
        console.print(tables.prompts_line(fullest["prompts"]), soft_wrap=True)


def print_suite(report: Mapping[str, Any], folder: Path) -> None:
    """A suite's headline table, or else a table for each of its sets."""
    console = make_console()
    columns = _print_legend(report["models"])
    if report["headline"]:
        print_figures("", columns, report["headline"])
    for name, test in report["sets"].items():
        if not report["headline"]:
            print_figures(name, columns, test["figures"])
            for prompts in test["prompts"].values():
                console.print(tables.prompts_line(Prompts(**prompts).texts), soft_wrap=True)
        for note in tables.notes(test):
            console.print(f"{name}: {note}", style="yellow", soft_wrap=True)
    for note in report["notes"]:
        console.print(note, style="yellow", soft_wrap=True)
    if any(test["identity"] for test in report["sets"].values()):
        console.print(tables.SCORINGS[report["scoring"]], soft_wrap=True)
    console.print(f"Report, with every metric and prompt: {folder / 'report.html'}", soft_wrap=True)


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
    console = make_console()
    widths = (3 + max(map(len, column)) for column in zip(headings, *rows, strict=True))
    console.width = max(console.width, sum(widths) + 2)  # a figure that is cut off would be a wrong one
    console.print(make_table(headings, rows))


def _print_legend(models: Sequence[str]) -> list[str]:
    """Give each of several models a letter to head its column, since their names are long."""
    if len(models) == 1:
        return ["score"]
    letters = [chr(ord("A") + index) for index in range(len(models))]
    for letter, model in zip(letters, models, strict=True):
        make_console().print(f"{letter}: {model}", soft_wrap=True)
    return letters
