"""The time, disk and memory that `train` predicts, beside what it then takes. It needs Linux and an idle machine.

    python evaluation/scale_estimate.py DATASETS OUT [--only signs eth80 grocery catalogue] [KEY=VALUE ...]

Each run starts with an empty cache. `grocery` has a cache cap that it does not fit under, so each of its steps runs
the frozen layers; it is short for that reason. `catalogue` is 2,000 synthetic products with a tiny model, and needs
nothing from DATASETS, whose layout data/README.md gives. Keys apply to every run.
"""

import argparse
import json
import re
import time
from pathlib import Path
from typing import Any

from scale_tools import measure_cold_run, write_catalogue, write_tiny_gate_model

CASES = ("signs", "eth80", "grocery", "catalogue")
ESTIMATE = re.compile(r"about ([\d.,]+) (s|min|h|days), ([\d.,]+) ([MGT]B) of disk and ([\d.,]+) ([MGT]B) of memory")
UNITS = {"s": 1, "min": 60, "h": 3600, "days": 86400, "MB": 1e-3, "GB": 1, "TB": 1e3}
SMALL_CAP_GB = 0.05
DEFAULT_CAP_GB = 50


def settings_of(case: str, datasets: Path, out: Path) -> list[str]:
    if case == "catalogue":
        gate = write_tiny_gate_model(out / "gate-model")
        return ["model=tiny:siglip", f"data={write_catalogue(out, 2000)}", f"gate.model={gate}"]
    if case == "grocery":
        return [f"data={datasets}/grocery/catalog.csv", "variants.per_image=4", "train.steps=20", "train.batch_size=32"]
    return [f"data={datasets / case / ('train.csv' if case == 'eth80' else 'catalog.csv')}"]


def compare(folder: Path, settings: list[str], cache_gb: float) -> dict[str, Any]:
    """The clock starts when the estimate is printed, since it is of the work that remains."""
    predicted = {}
    printed_at = []

    def read_estimate(line: str) -> None:
        if match := ESTIMATE.search(line):
            printed_at.append(time.perf_counter())
            for index, key in enumerate(("seconds", "disk_gb", "peak_gb")):
                predicted[key] = float(match[2 * index + 1].replace(",", "")) * UNITS[match[2 * index + 2]]

    real = measure_cold_run(folder, *settings, cache_gb=cache_gb, on_line=read_estimate)
    real["seconds"] = round(time.perf_counter() - printed_at[0], 1)
    return {
        key: {"predicted": value, "real": real[key], "ratio": round(value / real[key], 2)}
        for key, value in predicted.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("datasets", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES)
    arguments = parser.parse_intermixed_args()
    out = arguments.out.resolve()
    for case in arguments.only:
        settings = settings_of(case, arguments.datasets, out) + arguments.settings
        result = compare(out / case, settings, SMALL_CAP_GB if case == "grocery" else DEFAULT_CAP_GB)
        print(json.dumps({case: result}), flush=True)


if __name__ == "__main__":
    main()
