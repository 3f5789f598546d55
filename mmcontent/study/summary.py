"""What the studies share: metrics over seeds, and the folder that holds a study's summary."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from mmcontent.evaluation.report.plots import STYLE
from mmcontent.utils.files import atomic, write_json
from mmcontent.utils.outputs import Inputs, output_folder

Summary = Mapping[str, Any]  # what a study's JSON file holds; each of its rows has its metrics under "figures"
TextTable = tuple[list[str], list[list[str]]]  # headings and rows


def over_seeds(metrics: Sequence[Mapping[str, float]]) -> dict[str, Any]:
    """The mean, the standard deviation and the values of each metric, from the metrics of each seed."""
    summaries = {}
    for key in metrics[0]:
        values = [of_seed[key] for of_seed in metrics]
        deviation = stdev(values) if len(values) > 1 else None
        summaries[key] = {"mean": fmean(values), "deviation": deviation, "seeds": values}
    return summaries


def format_percent(metric: Mapping[str, Any] | None) -> str:
    """One of `over_seeds`' summaries as "mean ± deviation", or nothing for None."""
    if metric is None:
        return ""
    mean = f"{100 * metric['mean']:z.1f}"
    return mean if metric["deviation"] is None else f"{mean} ± {100 * metric['deviation']:.1f}"


def study_folder(out: Path, name: str, inputs: Inputs, overwrite: bool) -> AbstractContextManager[None]:
    """Guard the output of `mmcontent study NAME`: `NAME.json`, `.md` and `.png`, beside its resumable work."""
    writes = (f"{name}.json", f"{name}.md", f"{name}.png", "samples.png")
    return output_folder(out, f"study {name}", inputs=inputs, overwrite=overwrite, writes=writes)


def write_summary(stem: Path, summary: Summary, markdown: str, figure: Callable[[Summary], Figure]) -> None:
    """Write the summary as JSON, as Markdown and as a plot, under the path `stem` with each one's suffix."""
    write_json(stem.with_suffix(".json"), summary)
    with atomic(stem.with_suffix(".md")) as draft:
        draft.write_text(markdown, "utf-8", errors="replace")
    save_plot(stem.with_suffix(".png"), lambda: figure(summary))


def save_plot(path: Path, draw: Callable[[], Figure]) -> None:
    # matplotlib warns of each letter that its font lacks.
    with matplotlib.rc_context(STYLE), warnings.catch_warnings(action="ignore"), atomic(path) as draft:
        draw().savefig(draft, dpi=110, bbox_inches="tight")
