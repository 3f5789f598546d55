"""The report's plots, each as the address of an `img`."""

import base64
import io
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

STYLE: Any = {
    "text.parse_math": False,  # users' names may hold dollar signs
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": "cycler(color=['#8c959f', '#0969da', '#d4762c', '#1a7f37', '#8250df', '#cf222e'])",
    "legend.frameon": False,
}
CURVES = {
    "loss": ("image_image", "image_text", "text_text", "setting", "keep", "distill", "style"),
    "geometry": ("alignment", "uniformity"),
    "validation, by plain cosine": ("identity/map", "synthetic_identity/map", "zeroshot/acc1"),
}
SWEEP_AXES = {"identity": "identity score, %", "zeroshot": "zero-shot top-1, %"}
MAX_POINTS = 500
PANEL = (4.2, 2.9)  # inches
MARGINS = {"left": 0.62, "right": 0.15, "bottom": 0.48, "top": 0.3}


@matplotlib.rc_context(STYLE)
def open_set_curves(models: Sequence[str], curves: Sequence[Sequence[float]]) -> str:
    """Each model's share of known queries accepted against that of unknown ones, as the threshold falls."""
    figure, (axes,) = _panels(1)
    lines = [axes.plot(np.linspace(0, 100, len(one)), 100 * np.array(one), drawstyle="steps-post")[0] for one in curves]
    axes.set(xlim=(0, 100), ylim=(0, 102), xlabel="unknown accepted, %", ylabel="known accepted and right, %")
    axes.legend(lines, list(map(_short, models)))
    return _address(figure)


@matplotlib.rc_context(STYLE)
def alpha_curve(sweep: Mapping[str, Any]) -> str:
    """A panel for each thing that was measured against α, with the α in use marked."""
    points = sweep["points"]
    measured = [key for key in SWEEP_AXES if key in points[0]]
    alphas = [point["alpha"] for point in points]
    figure, panels = _panels(len(measured))
    for axes, key in zip(panels, measured, strict=True):
        percent = [100 * point[key] for point in points]
        in_use = percent[alphas.index(sweep["alpha"])]
        axes.plot(alphas, percent, "o-", color="C1", markersize=4)
        axes.plot(sweep["alpha"], in_use, "o", color="C2", markersize=9, label=f"α = {sweep['alpha']:g}, in use")
        axes.set(xlabel="α", ylabel=SWEEP_AXES[key])
        axes.ticklabel_format(useOffset=False)
    panels[0].legend()
    return _address(figure)


@matplotlib.rc_context(STYLE)
def training_curves(log: Sequence[Mapping[str, Any]]) -> str:
    """A panel for each of `CURVES` that the log holds."""
    logged = {name for entry in log for name, value in entry.items() if value is not None}
    titles = [title for title, names in CURVES.items() if logged & set(names)]
    if not titles:
        return ""
    figure, panels = _panels(len(titles))
    for axes, title in zip(panels, titles, strict=True):
        for index, name in enumerate(name for name in CURVES[title] if name in logged):
            series = [(entry["step"], entry[name]) for entry in log if entry.get(name) is not None]
            steps, values = zip(*series[:: 1 + len(series) // MAX_POINTS], strict=True)
            axes.plot(steps, values, "o-" if len(steps) < 20 else "-", label=name, color=f"C{index + 1}", linewidth=1)
        axes.set(xlabel="step", ylabel=title)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.legend()
    return _address(figure)


def _panels(count: int) -> tuple[Figure, list[Axes]]:
    """Axes side by side, at fixed margins, since automatic layout would take longer than the drawing."""
    width, height = PANEL
    figure = Figure((count * width, height))
    inner_width = (width - MARGINS["left"] - MARGINS["right"]) / (count * width)
    inner_height = (height - MARGINS["bottom"] - MARGINS["top"]) / height
    lefts = [(index * width + MARGINS["left"]) / (count * width) for index in range(count)]
    panels = [figure.add_axes((left, MARGINS["bottom"] / height, inner_width, inner_height)) for left in lefts]
    for axes in panels:
        axes.locator_params(nbins=5)
    return figure, panels


def _short(name: str) -> str:
    return name if len(name) <= 40 else f"…{name[-39:]}"


def _address(figure: Figure) -> str:
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # of letters that the font lacks
        figure.savefig(file, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}"
