"""The table that closes a run."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich.text import Text

from mmcontent.cli.tables.base import make_console, make_table
from mmcontent.cli.tables.evaluate import metric_rows
from mmcontent.config.schema import Recipe
from mmcontent.evaluation.metric_names import LABELS


def print_comparison(results: Mapping[str, Any], recipe: Recipe) -> None:
    """A run's scores before and after, its notes, and where its files are."""
    console = make_console()
    folder = Path(recipe.output)
    rows = []
    for task, before in results["before"].items():
        for old, new in zip(metric_rows(before), metric_rows(results["after"][task]), strict=True):
            rows.append(_row(old.label, old.value, new.value, old.n))
    if drift := results["drift"]:
        rows.append(_row(f"drift: {LABELS['agreement']}", 1.0, drift["agreement"]["value"], drift["pictures"]))
    if rows:
        console.print(make_table([f"% at α = {results['interpolate']:g}", "before", "after", "change", "n"], rows))
    for note in results["notes"]:
        console.print(note, style="yellow", soft_wrap=True)
    if results["queries"]:
        console.print(f"Queries:  {results['queries']}", soft_wrap=True)
        console.print(f"Searches: {folder / 'searches.png'}", soft_wrap=True)
    console.print(f"Report:   {folder / 'report.html'}", soft_wrap=True)
    command = shlex.join(["mmcontent", "export", str(folder), "--out", str(folder / "export")])
    console.print(f"Model:    {folder / 'export'}" if recipe.export else f"Export:   {command}", soft_wrap=True)


def _row(label: str, old: float, new: float, count: int) -> list[str | Text]:
    change = round(100 * (new - old), 1)
    colour = "green" if change > 0 else "red" if change < 0 else ""
    return [label, f"{100 * old:.1f}", f"{100 * new:.1f}", Text(f"{change:+z.1f}", style=colour), str(count)]
