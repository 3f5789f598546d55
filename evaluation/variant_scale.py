"""How the searches behind variants grow with the catalogue.

    python evaluation/variant_scale.py [--sizes 2000 20000]

Times are processor seconds, the least of two runs; set OMP_NUM_THREADS=1. The searches run on synthetic descriptions of
the real sizes, so that decoding and DINOv2, which take the same time for each image, do not hide their growth.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from mmcontent.records.record import Record
from mmcontent.variants.gate.negatives import HardNegatives
from mmcontent.variants.lookalikes import GRID, Look, LookAlikes

DESCRIPTOR = 6915  # values with DINOv2-small
# The products in a class, and how far they lie from the one shape that all share.
CATALOGUES = {"varied": (10, 10.0), "similar on white": (1, 0.3), "one class": (10**9, 10.0)}


def unit_vectors(count: int, dim: int, spread: float) -> np.ndarray:
    """Points that vary in 24 directions around a common one."""
    rng = np.random.default_rng(0)
    basis = rng.standard_normal((25, dim), dtype=np.float32)
    weights = np.column_stack([np.ones(count), spread / 5 * rng.standard_normal((count, 24))]).astype(np.float32)
    points = weights @ basis
    points /= np.sqrt(np.einsum("ij,ij->i", points, points))[:, None]
    return points


def lookalike_search(count: int, class_size: int, spread: float) -> Callable[[], object]:
    colours = np.random.default_rng(1).uniform(0, 100, (count, 16, 3)).astype(np.float32)
    outlines = unit_vectors(count, GRID**2, spread)
    looks = [Look(outline, colour, True) for outline, colour in zip(outlines, colours, strict=True)]
    records = [Record(Path(str(row)), str(row), f"product {row}", str(row // class_size)) for row in range(count)]
    return lambda: LookAlikes(records, looks).protected()


def negative_search(count: int, class_size: int, spread: float) -> Callable[[], object]:
    descriptors = unit_vectors(count, DESCRIPTOR, spread).astype(np.float16)
    instances = np.arange(count)

    def search() -> None:
        negatives = HardNegatives(descriptors, instances, instances // class_size, exact=False)
        for row in range(count):
            negatives.of(row)

    return search


def seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(2):
        started = time.process_time()
        work()
        times.append(time.process_time() - started)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sizes", type=int, nargs=2, default=[2000, 20_000])
    given = parser.parse_args()
    for search in (lookalike_search, negative_search):
        for name, catalogue in CATALOGUES.items():
            small, large = (seconds(search(count, *catalogue)) for count in given.sizes)
            print(f"{search.__name__:18}{name:18}{small:7.2f} s {large:7.2f} s {large / small:6.1f} times", flush=True)


if __name__ == "__main__":
    main()
