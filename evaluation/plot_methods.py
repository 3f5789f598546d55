"""Plot each model's change in identity against its change in zero-shot accuracy, from a report of the suite `general`.

python evaluation/plot_methods.py reports/methods/report.json docs/plots/methods.png
"""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("report", type=Path)
    parser.add_argument("out", type=Path)
    given = parser.parse_args()
    report = json.loads(given.report.read_text("utf-8"))
    names = report["models"][1:]
    figure = Figure((8, 0.9 + 0.35 * len(names)), layout="constrained")
    for axes, label in zip(figure.subplots(1, 2, sharey=True), ("identity mean", "zero-shot mean"), strict=True):
        for row, change in enumerate(report["headline"][label]["changes"]):
            axes.plot([100 * change["low"], 100 * change["high"]], [row, row], color="C0")
            axes.plot(100 * change["value"], row, "o", color="C0")
        axes.axvline(0, color="grey", linewidth=1)
        axes.set(title=label.capitalize(), xlabel="Points over the base")
        axes.set_yticks(range(len(names)), names)
        axes.set_ylim(len(names) - 0.5, -0.5)
    figure.savefig(given.out, dpi=110)


if __name__ == "__main__":
    main()
