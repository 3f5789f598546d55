"""The table that closes a run."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmcontent.cli.tables.base import print_line
from mmcontent.cli.tables.evaluate import print_figures
from mmcontent.config.schema import Recipe


def print_comparison(results: Mapping[str, Any], recipe: Recipe) -> None:
    """A run's scores before and after, what they mean, and where its files are."""
    folder = Path(recipe.output)
    if results["figures"]:
        print_figures(f"α = {results['interpolate']:g}", ["before", "after"], results["figures"])
    for sentence in results["summary"]:
        print_line(sentence)
    for note in results["notes"]:
        print_line(note, style="yellow")
    if results["queries"]:
        print_line(f"Queries:  {results['queries']}")
    print_line(f"Report:   {folder / 'report.html'}")
    command = shlex.join(["mmcontent", "export", str(folder), "--out", str(folder / "export")])
    print_line(f"Model:    {folder / 'export'}" if recipe.export else f"Export:   {command}")
