"""The table that closes a run."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmcontent.cli.tables.base import make_console
from mmcontent.cli.tables.evaluate import print_figures
from mmcontent.config.schema import Recipe


def print_comparison(results: Mapping[str, Any], recipe: Recipe) -> None:
    """A run's scores before and after, what they mean, and where its files are."""
    console = make_console()
    folder = Path(recipe.output)
    if results["figures"]:
        print_figures(f"α = {results['interpolate']:g}", ["before", "after"], results["figures"])
    for sentence in results["summary"]:
        console.print(sentence, soft_wrap=True)
    for note in results["notes"]:
        console.print(note, style="yellow", soft_wrap=True)
    if results["queries"]:
        console.print(f"Queries:  {results['queries']}", soft_wrap=True)
    console.print(f"Report:   {folder / 'report.html'}", soft_wrap=True)
    command = shlex.join(["mmcontent", "export", str(folder), "--out", str(folder / "export")])
    console.print(f"Model:    {folder / 'export'}" if recipe.export else f"Export:   {command}", soft_wrap=True)
