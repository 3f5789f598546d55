"""The report's plots, each as the address of an `img`."""

import base64
import io
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

STYLE: Any = {
    "text.parse_math": False,  # users' names may hold dollar signs
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": "cycler(color=['#8c959f', '#0969da', '#d4762c', '#1a7f37', '#8250df', '#cf222e'])",
    "legend.frameon": False,
}
CURVES = {
    "loss": ("image_image", "image_text", "text_text", "keep", "style"),
    "geometry": ("alignment", "uniformity"),
    "validation": ("identity/map", "synthetic_identity/map", "zeroshot/acc1"),
}
MAX_POINTS = 500


@matplotlib.rc_context(STYLE)
def domain_bars(models: Sequence[str], figures: Sequence[Mapping[str, Any]]) -> str:
    figure = Figure((7, 1 + 0.22 * len(figures) * (len(models) + 0.5)), layout="constrained")
    axes, height, bars = figure.subplots(), 0.8 / len(models), []
    for index in range(len(models)):
        values, lows, highs = (
            100 * np.array([one["values"][index][key] for one in figures]) for key in ("value", "low", "high")
        )
        places = np.arange(len(figures)) + (index + 0.5) * height - 0.4
        bars.append(axes.barh(places, values, height))
        axes.hlines(places, lows, highs, "#1d2329", linewidth=1)
    axes.set_yticks(range(len(figures)), [_short(one["domain"]) for one in figures])
    axes.set(xlim=(0, 100), xlabel="zero-shot top-1, %")
    axes.invert_yaxis()
    figure.legend([one[0] for one in bars], list(map(_short, models)), loc="outside upper center", ncols=2)
    return _address(figure)


@matplotlib.rc_context(STYLE)
def alpha_curve(sweep: Mapping[str, Any]) -> str:
    points, figure = sweep["points"], Figure((6, 3.6), layout="constrained")
    axes, measured = figure.subplots(), [key for key in ("zeroshot", "identity") if key in points[0]]
    labels = {"alpha": "α", "zeroshot": "zero-shot top-1, %", "identity": "identity score, %"}
    across, up = ["alpha", *measured][-2:]
    xs, ys = ([one[key] * (1 if key == "alpha" else 100) for one in points] for key in (across, up))
    axes.plot(xs, ys, "o-", color="#0969da", markersize=4)
    names: dict[tuple[float, float], list[str]] = {}
    for point, x, y in zip(points, xs, ys, strict=True):
        names.setdefault((x, y), []).append(f"{point['alpha']:g}")
        if point["alpha"] == sweep["alpha"]:
            axes.plot(x, y, "o", color="#d4762c", markersize=9, label=f"α = {sweep['alpha']:g}, in use")
    for place, alphas in names.items() if across != "alpha" else ():
        axes.annotate(f"α = {', '.join(alphas)}", place, (7, -3), textcoords="offset points")
    axes.margins(0.15)
    axes.set(xlabel=labels[across], ylabel=labels[up])
    axes.legend()
    return _address(figure)


@matplotlib.rc_context(STYLE)
def training_curves(log: Sequence[Mapping[str, Any]]) -> str:
    figure = Figure((10, 2.9), layout="constrained")
    for axes, (title, names) in zip(figure.subplots(1, len(CURVES)), CURVES.items(), strict=True):
        for index, name in enumerate(names):
            if series := [(entry["step"], entry[name]) for entry in log if entry.get(name) is not None]:
                steps, values = zip(*series[:: 1 + len(series) // MAX_POINTS], strict=True)
                axes.plot(
                    steps, values, "o-" if len(steps) < 20 else "-", label=name, color=f"C{index + 1}", linewidth=1
                )
        axes.set(title=title, xlabel="step")
        if axes.lines:
            axes.legend()
    return _address(figure)


def _short(name: str) -> str:
    return name if len(name) <= 40 else f"…{name[-39:]}"


def _address(figure: Figure) -> str:
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # of letters that the font lacks
        figure.savefig(file, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}"
