"""What the `eval` commands print."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rich.text import Text

from mmcontent.cli.tables.base import make_console, make_table

NAMES = {
    "recall@1": "image → image, top-1",
    "recall@5": "image → image, top-5",
    "map": "image → image, mAP",
    "text_acc1": "image → caption, top-1",
    "acc1": "zero-shot, top-1",
    "acc5": "zero-shot, top-5",
    "mean_per_class_recall": "zero-shot, mean per class",
}


def print_result(result: Mapping[str, Any]) -> None:
    rows = [[name, f"{100 * value:.1f}", str(count)] for name, value, count in metric_rows(result)]
    make_console().print(make_table(["", "%", "n"], rows))


def print_suite(summary: Mapping[str, Any], folder: Path) -> None:
    from mmcontent.evaluation.report import tables

    console, colours = make_console(), {"good": "green", "bad": "red", "": ""}
    letters = [chr(ord("A") + index) for index in range(len(summary["models"]))]
    for letter, model in zip(letters, summary["models"], strict=True):
        console.print(f"{letter}: {model}", soft_wrap=True)
    for name, test in summary["sets"].items():
        rows = [[Text(cell.value, colours[cell.verdict]) for cell in row] for row in tables.rows(test)]
        console.print(make_table([f"{name}, {test['n']} images", *tables.headings(letters)[1:]], rows))
        for note in tables.notes(test):
            console.print(note, style="yellow", soft_wrap=True)
    console.print(f"Report, with intervals: {folder / 'report.html'}", soft_wrap=True)


def metric_rows(result: Mapping[str, Any]) -> Iterator[tuple[str, float, int]]:
    for key, name in NAMES.items():
        if key in result["metrics"]:
            yield name, result["metrics"][key], result["n"]
    for domain, metrics in result.get("domains", {}).items():
        yield f"  {domain}, top-1", metrics["acc1"], metrics["n"]
