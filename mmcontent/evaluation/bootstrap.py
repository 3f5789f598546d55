"""Bootstrap intervals. An estimate is an array: its value on the data, then on each resample.

Resamples depend on the data alone, so subtracting two models' estimates gives a paired difference.
"""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

RESAMPLES, COVERAGE = 1000, 0.95
WEIGHTS_AT_ONCE = 2**22


class Figure(NamedTuple):
    label: str
    estimate: np.ndarray
    is_share: bool = True  # shown as a percentage, and better when higher
    domain: str | None = None


class Resampler:
    """Draws whole units, such as instances, because photos of one object succeed or fail together."""

    def __init__(self, units: Sequence[Hashable]) -> None:
        self.units = codes(units)
        self.count = int(self.units.max()) + 1

    def mean(self, values: object) -> np.ndarray:
        return self.means(values, np.zeros(len(self.units), int))[:, 0]

    def means(self, values: object, groups: np.ndarray) -> np.ndarray:
        """An estimate for each group. NaN values do not count, and a group that a resample misses is NaN."""
        numbers = np.asarray(values, float)
        known, shape = ~np.isnan(numbers), (self.count, int(groups.max()) + 1)
        sums, counts = (
            sparse.csr_array((one, (self.units, groups)), shape) for one in (np.where(known, numbers, 0), 1.0 * known)
        )
        with np.errstate(invalid="ignore"):
            return np.concatenate([(weights @ sums) / (weights @ counts) for weights in self._unit_weights()])

    def weights(self) -> np.ndarray:
        """How often each sample counts in the data and in each resample."""
        return np.concatenate(list(self._unit_weights()))[:, self.units]

    def _unit_weights(self) -> Iterator[np.ndarray]:
        yield np.ones((1, self.count))
        rng, size = np.random.default_rng(0), max(1, WEIGHTS_AT_ONCE // self.count)
        for start in range(0, RESAMPLES, size):
            draws = rng.integers(self.count, size=(min(size, RESAMPLES - start), self.count))
            yield np.array([np.bincount(draw, minlength=self.count) for draw in draws], float)


def summary(estimate: np.ndarray) -> dict[str, float | None]:
    """The value and its percentile interval, which a bare value lacks."""
    resampled = estimate[1:][np.isfinite(estimate[1:])]
    tails = [(1 - COVERAGE) / 2, (1 + COVERAGE) / 2]
    low, high = np.quantile(resampled, tails).tolist() if len(resampled) else (None, None)
    return {"value": float(estimate[0]), "low": low, "high": high}


def codes(values: Sequence[Hashable]) -> np.ndarray:
    """0, 1, 2 and so on, in order of first appearance."""
    seen: dict[Hashable, int] = {}
    return np.array([seen.setdefault(value, len(seen)) for value in values])
