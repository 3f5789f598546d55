"""The table that closes a run."""

import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rich.text import Text

from mmcontent.cli.tables.base import make_console, make_table
from mmcontent.cli.tables.evaluate import metric_rows
from mmcontent.config.schema import Recipe

NOTABLE_LOSS = 0.02


def print_comparison(results: Mapping[str, Any], recipe: Recipe) -> None:
    console, folder = make_console(), Path(recipe.output)
    rows: list[list[str | Text]] = []
    for task, before in results["before"].items():
        for (name, old, count), (_, new, _) in zip(
            metric_rows(before), metric_rows(results["after"][task]), strict=True
        ):
            change = Text(f"{100 * (new - old):+.1f}", style="green" if new > old else "red" if new < old else "")
            rows.append([name, f"{100 * old:.1f}", f"{100 * new:.1f}", change, str(count)])
    if rows:
        console.print(make_table([f"% at α = {results['interpolate']:g}", "before", "after", "change", "n"], rows))
    for note in _notes(results):
        console.print(note, style="yellow", soft_wrap=True)
    if "identity" in results["after"]:
        console.print(f"Searches: {folder / 'searches.png'}", soft_wrap=True)
    console.print(f"Report:   {folder / 'report.html'}", soft_wrap=True)
    command = shlex.join(["mmcontent", "export", str(folder), "--out", str(folder / "export")])
    console.print(f"Model:    {folder / 'export'}" if recipe.export else f"Export:   {command}", soft_wrap=True)


def _notes(results: Mapping[str, Any]) -> Iterator[str]:
    if results["synthetic"] and "identity" in results["after"]:
        yield (
            "The queries are synthetic: variants kept out of training. Real photos will score lower; "
            "set validation.queries and validation.gallery to measure them."
        )
    if "identity" not in results["after"]:
        yield "Identity went unmeasured. Set validation.queries to see what was gained."
    if "zeroshot" not in results["after"]:
        yield "Zero-shot skill went unmeasured. Set validation.zeroshot to see what was kept."
        return
    before, after = (results[when]["zeroshot"]["metrics"]["acc1"] for when in ("before", "after"))
    if before - after > NOTABLE_LOSS:
        yield "Zero-shot accuracy fell. Run again with a lower train.interpolate, which needs no retraining."
