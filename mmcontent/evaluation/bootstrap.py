"""Bootstrap intervals. An estimate is an array: its value on the data, then its value on each resample.

Resamples depend on the data alone, so subtracting two models' estimates gives a paired difference.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from mmcontent.records.duplicates import connected_groups
from mmcontent.search.ranking import codes

RESAMPLES = 1000
COVERAGE = 0.95
WEIGHTS_AT_ONCE = 2**22


class Resampler:
    """A cluster bootstrap. It draws whole groups, because photos of one object succeed or fail together.

    Args:
        groups: The group of each sample, such as its instance.
        intervals: Whether to resample at all. Without, an estimate holds only its value.
    """

    def __init__(self, groups: Sequence[Hashable], intervals: bool = True) -> None:
        self.groups = codes(groups)
        self.count = int(self.groups.max()) + 1
        self.resamples = RESAMPLES if intervals else 0
        self._kept = list(self._draw()) if len(self.groups) * self.resamples <= WEIGHTS_AT_ONCE else None

    def mean(self, values: ArrayLike) -> np.ndarray:
        """The estimate of the mean of one value for each sample. NaN values do not count."""
        return self.means(values, np.zeros(len(self.groups), int))[:, 0]

    def means(self, values: ArrayLike, parts: np.ndarray) -> np.ndarray:
        """`mean` within each part of the samples, as [1 + resamples, parts]. A part that a resample misses is NaN."""
        numbers = np.asarray(values, float)
        is_known = ~np.isnan(numbers)
        shape = (self.count, int(parts.max()) + 1)
        sums = sparse.csr_array((np.where(is_known, numbers, 0), (self.groups, parts)), shape)
        counts = sparse.csr_array((is_known.astype(float), (self.groups, parts)), shape)
        with np.errstate(invalid="ignore"):
            return np.concatenate([(weights @ sums) / (weights @ counts) for weights in self._kept or self._draw()])

    def estimate(self, statistic: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """The estimate of any statistic, which maps how often each sample counts, [k, samples], to k values."""
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.concatenate([statistic(weights[:, self.groups]) for weights in self._kept or self._draw()])

    def _draw(self) -> Iterator[np.ndarray]:
        """How often each group counts: in the data, and then in the resamples, some at a time."""
        yield np.ones((1, self.count))
        rng = np.random.default_rng(0)
        size = max(1, WEIGHTS_AT_ONCE // len(self.groups))
        for start in range(0, self.resamples, size):
            draws = rng.integers(self.count, size=(min(size, self.resamples - start), self.count))
            offsets = self.count * np.arange(len(draws))[:, None]
            yield np.bincount((draws + offsets).ravel(), minlength=draws.size).reshape(draws.shape).astype(float)


def summary(estimate: np.ndarray) -> dict[str, float | None]:
    """The value and its percentile interval, which is None if there are no resamples."""
    resampled = estimate[1:][np.isfinite(estimate[1:])]
    tails = [(1 - COVERAGE) / 2, (1 + COVERAGE) / 2]
    low, high = np.quantile(resampled, tails).tolist() if len(resampled) else (None, None)
    return {"value": float(estimate[0]), "low": low, "high": high}


def mean_of_parts(estimates: np.ndarray) -> np.ndarray:
    """The plain mean of the columns of `Resampler.means`, without the parts that a resample misses."""
    with np.errstate(invalid="ignore"):
        return np.nansum(estimates, axis=1) / (~np.isnan(estimates)).sum(axis=1)


def linked_groups(*labelings: Sequence[Hashable]) -> list[int]:
    """For each sample, the first one that a chain of equal labels, in any of the labelings, links it to."""
    links = []
    for labels in labelings:
        first: dict[Hashable, int] = {}
        links += [(row, first.setdefault(label, row)) for row, label in enumerate(labels)]
    return connected_groups(len(labelings[0]), np.array(links)).tolist()
