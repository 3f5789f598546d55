"""The world study's tables and plots."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from mmcontent.study.scenes import CLASSES, World
from mmcontent.study.summary import Summary, TextTable, format_percent
from mmcontent.study.world_training import two_views
from mmcontent.utils.pages import markdown_table

SCORES = ("instance", "class, same tie", "class, tie swapped")
PROBES = ("colours", "class", "background", "light", "by words")
PLOTTED = {"instance": "unseen instance, top-1", "class, tie swapped": "class, tie swapped"}


def tables(summary: Summary) -> list[TextTable]:
    """One table of the scores, and one of what a probe reads from each space."""
    score_rows = []
    probe_rows = []
    for row in summary["rows"]:
        metrics = row["figures"]
        name = f"{row['model']}: {row['name']}"
        if row["lost"]:
            name += f", {row['lost']:.0%} lost"
        score_rows.append([name, *(format_percent(metrics[key]) for key in SCORES)])
        for space in dict.fromkeys(key.partition("/")[0] for key in metrics if "/" in key):
            probe_rows.append([name, space, *(format_percent(metrics.get(f"{space}/{key}")) for key in PROBES)])
    return [(["", *SCORES], score_rows), (["", "space", *PROBES], probe_rows)]


def markdown(summary: Summary) -> str:
    note = f"Percent on unseen objects, as the mean ± the standard deviation of {summary['seeds']} seeds."
    return "\n\n".join([*(markdown_table(*table) for table in tables(summary)), f"{note} Colours are R².\n"])


def plot_samples(world: World) -> Figure:
    """Two objects of each class, in each kind of view."""
    rng = np.random.default_rng(0)
    objects = np.concatenate([np.flatnonzero(world.labels == label)[:2] for label in range(CLASSES)])
    second_views = np.arange(len(objects), 2 * len(objects))
    rows = {
        "training photo": world.photos.select(objects),
        "edit": two_views(world, objects, "edits", 0, rng).select(second_views),
        "from its caption": two_views(world, objects, "generated", 0, rng).select(second_views),
        "tie swapped": world.sample_scenes(objects, rng, world.config.tie, swapped=True),
    }
    figure = Figure((8, 2.5), layout="constrained")
    for axes, (title, scenes) in zip(figure.subplots(len(rows)), rows.items(), strict=True):
        axes.imshow(np.hstack(list(world.render(scenes).permute(0, 2, 3, 1).numpy())))
        axes.set(xticks=[], yticks=[], frame_on=False)
        axes.set_ylabel(title, rotation=0, ha="right", va="center")
    return figure


def plot_results(summary: Summary) -> Figure:
    """Bars for each method and model, and curves over the share of variants that lost their identity."""
    intact = [row for row in summary["rows"] if not row["lost"]]
    methods = list(dict.fromkeys(row["name"] for row in intact))
    models = list(dict.fromkeys(row["model"] for row in intact))
    sweep = [row for row in summary["rows"] if row["name"] == "instance" and row["model"] == models[-1]]
    figure = Figure((10, 3.2), layout="constrained")
    panels = figure.subplots(1, 3 if len(sweep) > 1 else 2)
    bar_height = 0.8 / len(models)
    for axes, (key, title) in zip(panels, PLOTTED.items(), strict=False):
        for index, model in enumerate(models):
            means, deviations = _percentages([row for row in intact if row["model"] == model], key)
            positions = np.arange(len(methods)) + (index + 0.5) * bar_height - 0.4
            axes.barh(positions, means, bar_height, xerr=deviations, label=f"model {model}")
        axes.set(title=title, xlabel="%", xlim=(0, 100), ylim=(len(methods) - 0.5, -0.5))
        axes.set_yticks(range(len(methods)), methods)
    panels[0].legend(loc="upper right")
    if len(sweep) > 1:
        _plot_sweep(panels[2], sweep, models[-1])
    return figure


def _plot_sweep(axes: Any, rows: Sequence[Summary], model: str) -> None:
    shares = [100 * row["lost"] for row in rows]
    for colour, (key, title) in zip(("C2", "C3"), PLOTTED.items(), strict=True):
        axes.errorbar(shares, *_percentages(rows, key), fmt="o-", color=colour, label=title)
    axes.set(title=f"instance positives, model {model}", xlabel="variants that lost their identity, %")
    axes.set(ylabel="%", ylim=(0, 103))
    axes.legend()


def _percentages(rows: Sequence[Summary], key: str) -> tuple[list[float], list[float]]:
    means = [100 * row["figures"][key]["mean"] for row in rows]
    deviations = [100 * (row["figures"][key]["deviation"] or 0.0) for row in rows]
    return means, deviations
