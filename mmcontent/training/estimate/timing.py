"""Timing small samples of work. It needs no torch."""

import time
from collections.abc import Callable

import numpy as np

ENOUGH_SECONDS = 0.3  # a sample that took this long is not made larger
GROWTH = 4
HOST_ROUNDS = 16  # the first few can take four times as long as the rest
REFERENCE_HOST_SECONDS = 0.0022  # what `host_speed`'s loop takes on the machine where the constants were taken

clock = time.perf_counter


def seconds_of(work: Callable[[], object]) -> float:
    started = clock()
    work()
    return clock() - started


def seconds_per_item(work: Callable[[int], object], most: int) -> float:
    """The time for each item of `work(count)`, at the largest count up to `most` that is still quick to measure."""
    count = 1
    seconds = seconds_of(lambda: work(1))  # which also warms up
    while True:
        count = min(most, count * (GROWTH if seconds > ENOUGH_SECONDS / GROWTH**2 else GROWTH**2))
        seconds = seconds_of(lambda: work(count))  # noqa: B023
        if count >= most or seconds > ENOUGH_SECONDS:
            return seconds / count


def host_speed() -> float:
    """How fast plain Python runs here, relative to the reference machine."""
    timings = [seconds_of(lambda: sorted({str(one): one for one in range(10_000)})) for _ in range(HOST_ROUNDS)]
    return REFERENCE_HOST_SECONDS / max(min(timings), 1e-6)


def cpu_flops() -> float:
    """The rate of a matrix product on all the cores that NumPy uses."""
    side = 1024
    matrix = np.ones((side, side), np.float32)
    return 2 * side**3 / min(seconds_of(lambda: matrix @ matrix) for _ in range(4))
