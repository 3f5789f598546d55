"""Results as tables for the terminal."""

import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from mmcontent.config.schema import Recipe
from mmcontent.utils import cache
from mmcontent.utils.cache import cache_home

NAMES = {
    "recall@1": "image → image, top-1",
    "recall@5": "image → image, top-5",
    "map": "image → image, mAP",
    "text_acc1": "image → caption, top-1",
    "acc1": "zero-shot, top-1",
    "acc5": "zero-shot, top-5",
    "mean_per_class_recall": "zero-shot, mean per class",
}
MAX_LISTED = 20
NOTABLE_LOSS = 0.02


def print_check(report: Mapping[str, Any], to_stderr: bool) -> None:
    console = _console(to_stderr)
    counts = ("images", "instances", "classes", "domains", "captioned", "masked")
    console.print(_table([*counts, "skipped"], [[*(str(report[n]) for n in counts), str(len(report["skipped"]))]]))
    lines = [f"Skipped {skip['where']}: {skip['reason']}." for skip in report["skipped"]]
    for group in (lines, [f"Warning: {warning}" for warning in report["warnings"]]):
        for line in group[:MAX_LISTED]:
            console.print(line, style="yellow", soft_wrap=True)
        if len(group) > MAX_LISTED:
            console.print(f"... and {len(group) - MAX_LISTED} more, which --json lists.")
    needs = report["estimate"]
    disk, minutes = max(0.1, needs["disk_gb"]), max(1, needs["cpu_minutes"])
    console.print(
        f"A default run adds {needs['variants']:,} variants. It needs about {disk:,.1f} GB of disk and, "
        f"on this CPU, roughly {minutes:,.0f} min, not counting automatic masks.",
        soft_wrap=True,
    )


def print_cache(usage: Mapping[str, tuple[int, int]]) -> None:
    console = _console()
    console.print(f"{cache_home()}, capped at {cache.cap() / 1e9:g} GB by {cache.CAP_VARIABLE}", soft_wrap=True)
    console.print(
        _table(["", "files", "MB"], [[name, f"{n:,}", f"{size / 1e6:,.1f}"] for name, (n, size) in usage.items()])
    )


def print_result(result: Mapping[str, Any]) -> None:
    rows = [[name, f"{100 * value:.1f}", str(count)] for name, value, count in _figures(result)]
    _console().print(_table(["", "%", "n"], rows))


def print_comparison(results: Mapping[str, Any], recipe: Recipe) -> None:
    console, folder = _console(), Path(recipe.output)
    rows: list[list[str | Text]] = []
    for task, before in results["before"].items():
        for (name, old, count), (_, new, _) in zip(_figures(before), _figures(results["after"][task]), strict=True):
            change = Text(f"{100 * (new - old):+.1f}", style="green" if new > old else "red" if new < old else "")
            rows.append([name, f"{100 * old:.1f}", f"{100 * new:.1f}", change, str(count)])
    if rows:
        console.print(_table([f"% at α = {results['interpolate']:g}", "before", "after", "change", "n"], rows))
    for note in _notes(results):
        console.print(note, style="yellow", soft_wrap=True)
    if "identity" in results["after"]:
        console.print(f"Searches: {folder / 'searches.png'}", soft_wrap=True)
    console.print(f"Report:   {folder / 'report.html'}", soft_wrap=True)
    command = shlex.join(["mmcontent", "export", str(folder), "--out", str(folder / "export")])
    console.print(f"Model:    {folder / 'export'}" if recipe.export else f"Export:   {command}", soft_wrap=True)


def print_suite(summary: Mapping[str, Any], folder: Path) -> None:
    from mmcontent.evaluation.report import tables

    console, colours = _console(), {"good": "green", "bad": "red", "": ""}
    letters = [chr(ord("A") + index) for index in range(len(summary["models"]))]
    for letter, model in zip(letters, summary["models"], strict=True):
        console.print(f"{letter}: {model}", soft_wrap=True)
    for name, test in summary["sets"].items():
        rows = [[Text(cell.value, colours[cell.verdict]) for cell in row] for row in tables.rows(test)]
        console.print(_table([f"{name}, {test['n']} images", *tables.headings(letters)[1:]], rows))
        for note in tables.notes(test):
            console.print(note, style="yellow", soft_wrap=True)
    console.print(f"Report, with intervals: {folder / 'report.html'}", soft_wrap=True)


def print_matches(query: str, matches: Sequence[Mapping[str, Any]]) -> None:
    console = _console()
    console.print(f"{query}:{'' if matches else ' not in the gallery'}", soft_wrap=True)
    for match in matches:
        console.print(f"  {match['score']:.3f}  {match['instance']}  {match['image']}", soft_wrap=True)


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


def _figures(result: Mapping[str, Any]) -> Iterator[tuple[str, float, int]]:
    for key, name in NAMES.items():
        if key in result["metrics"]:
            yield name, result["metrics"][key], result["n"]
    for domain, metrics in result.get("domains", {}).items():
        yield f"  {domain}, top-1", metrics["acc1"], metrics["n"]


def print_simulations(rows: Sequence[Mapping[str, Any]]) -> None:
    keys = [f"{name}_r2" for name in ("content", "style", "style_from_content", "class", "identity", "private")]
    keys = [key for key in keys if any(row.get(key) is not None for row in rows)]

    def cell(row: Mapping[str, Any], key: str) -> str:
        published = f" ({row[f'published_{key}']:.2f})" if f"published_{key}" in row else ""
        return "" if row.get(key) is None else f"{row[key]:z.2f}{published}"

    print_table(
        ["R² (published)", *(key.removesuffix("_r2").replace("_", " ") for key in keys)],
        [[f"{row['study']}: {row['setting']}", *(cell(row, key) for key in keys)] for row in rows],
    )


def print_table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """At its full width, since a cut figure is a wrong one."""
    console = _console()
    console.width = max(
        console.width, sum(3 + max(map(len, column)) for column in zip(columns, *rows, strict=True)) + 2
    )
    console.print(_table(columns, rows))


def _table(columns: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> Table:
    table = Table(*columns, box=box.SIMPLE_HEAD)
    for column in table.columns[1:]:
        column.justify = "right"
    for row in rows:
        table.add_row(*row)
    return table


def _console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)
