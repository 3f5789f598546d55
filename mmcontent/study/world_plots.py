"""The world study's tables and pictures."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from mmcontent.evaluation.report.plots import STYLE
from mmcontent.study.learners import two_views
from mmcontent.study.scenes import CLASSES, World
from mmcontent.study.summary import cell
from mmcontent.utils.files import atomic, write_json
from mmcontent.utils.pages import markdown_table

Table = tuple[list[str], list[list[str]]]

SCORES = ("instance", "class, same tie", "class, tie swapped")
READ = ("colours", "class", "background", "light", "by words")


def write_world(folder: Path, summary: Mapping[str, Any]) -> None:
    write_json(folder / "world.json", summary)
    note = (
        f"Percent on unseen objects, as the mean ± the standard deviation of {summary['seeds']} seeds. Colours are R²."
    )
    with atomic(folder / "world.md") as draft:
        draft.write_text("\n\n".join([*(markdown_table(*one) for one in tables(summary)), note]) + "\n", "utf-8")
    with atomic(folder / "world.png") as draft:
        _plot(summary["rows"], draft)


def tables(summary: Mapping[str, Any]) -> list[Table]:
    """The scores, and what a probe reads from each space."""
    scores, read = [], []
    for row in summary["rows"]:
        figures = row["figures"]
        name = f"{row['model']}: {row['name']}" + (f", {row['lost']:.0%} lost" if row["lost"] else "")
        scores.append([name, *(cell(figures[key]) for key in SCORES)])
        for space in dict.fromkeys(key.partition("/")[0] for key in figures if "/" in key):
            found = [figures.get(f"{space}/{key}") for key in READ]
            read.append([name, space, *(cell(one) if one else "" for one in found)])
    return [(["", *SCORES], scores), (["", "space", *READ], read)]


@matplotlib.rc_context(STYLE)
def write_samples(path: Path, world: World) -> None:
    rng = np.random.default_rng(0)
    objects = np.concatenate([np.flatnonzero(world.labels == label)[:2] for label in range(CLASSES)])
    second = np.arange(len(objects), 2 * len(objects))
    rows = {
        "training photo": world.photos.at(objects),
        "edit": two_views(world, objects, "edits", 0, rng).at(second),
        "from its caption": two_views(world, objects, "generated", 0, rng).at(second),
        "tie swapped": world.shots(objects, rng, world.laws.tie, swapped=True),
    }
    figure = Figure((8, 2.5), layout="constrained")
    for axes, (title, shots) in zip(figure.subplots(len(rows)), rows.items(), strict=True):
        axes.imshow(np.hstack(list(world.render(shots).permute(0, 2, 3, 1).numpy())))
        axes.set(xticks=[], yticks=[], frame_on=False)
        axes.set_ylabel(title, rotation=0, ha="right", va="center")
    with atomic(path) as draft:
        figure.savefig(draft, dpi=100, bbox_inches="tight")


@matplotlib.rc_context(STYLE)
def _plot(rows: list[Mapping[str, Any]], path: Path) -> None:
    whole = [row for row in rows if not row["lost"]]
    names, models = (list(dict.fromkeys(row[key] for row in whole)) for key in ("name", "model"))
    sweep = [row for row in rows if row["name"] == "instance" and row["model"] == models[-1]]
    titles = {"instance": "unseen instance, top-1", "class, tie swapped": "class, tie swapped"}
    figure = Figure((10, 3.2), layout="constrained")
    panels, height = figure.subplots(1, 2 + (len(sweep) > 1)), 0.8 / len(models)
    for axes, (key, title) in zip(panels, titles.items(), strict=False):
        for index, model in enumerate(models):
            means, spreads = _percent([row for row in whole if row["model"] == model], key)
            places = np.arange(len(names)) + (index + 0.5) * height - 0.4
            axes.barh(places, means, height, xerr=spreads, label=f"model {model}")
        axes.set(title=title, xlabel="%", xlim=(0, 100), ylim=(len(names) - 0.5, -0.5))
        axes.set_yticks(range(len(names)), names)
    panels[0].legend(loc="upper right")
    for axes in panels[2:]:
        for colour, (key, title) in zip(("C2", "C3"), titles.items(), strict=True):
            axes.errorbar(
                [100 * row["lost"] for row in sweep], *_percent(sweep, key), fmt="o-", color=colour, label=title
            )
        axes.set(title=f"instance positives, model {models[-1]}", xlabel="variants that lost their identity, %")
        axes.set(ylabel="%", ylim=(0, 103))
        axes.legend()
    figure.savefig(path, dpi=100)


def _percent(rows: list[Mapping[str, Any]], key: str) -> list[list[float]]:
    return [[100 * (row["figures"][key][part] or 0) for row in rows] for part in ("mean", "deviation")]
