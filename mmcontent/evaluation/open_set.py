"""Open-set identification: a threshold on the best score should accept known objects and reject unknown ones.

A known query counts as accepted only if its first result is also right. This is the detection and identification
rate against the false alarm rate of Phillips, Grother and Micheals, "Evaluation Methods in Face Recognition" (2011).
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from mmcontent.evaluation.metrics import LABELS, Metric, Metrics, Resampler

RATES = {0.1: 1, 0.01: 100}  # shares of unknown queries accepted, and how many such queries it takes to report each
CURVE_POINTS = 101


@dataclass(frozen=True)
class OpenSet:
    """The best scores of known and of unknown queries.

    Attributes:
        known: The best score of each query whose instance is in the gallery.
        is_right: Whether that score is of the right instance.
        unknown: The best score of each query whose instance is not.
        instances: The instance of each known query, and then of each unknown one.
    """

    known: np.ndarray
    is_right: np.ndarray
    unknown: np.ndarray
    instances: Sequence[Hashable]

    def metrics(self) -> Metrics:
        """The area under the ROC curve, and the share of known queries that is accepted at each of `RATES`."""
        statistics = {"open_set/auroc": self._auroc}
        for rate, needed in RATES.items():
            if len(self.unknown) >= needed:
                statistics[f"open_set/accepted@{rate:.0%}"] = partial(self._accepted, rate=rate)
        resampler = Resampler(self.instances)
        return {key: Metric(LABELS[key], resampler.estimate(one), n=len(self.known)) for key, one in statistics.items()}

    def curve(self) -> list[float]:
        """The share of known queries that is accepted when 0%, 1% and so on to 100% of the unknown ones are."""
        weights = np.ones((1, len(self.instances)))
        return [float(self._accepted(weights, rate)[0]) for rate in np.linspace(0, 1, CURVE_POINTS)]

    def _auroc(self, weights: np.ndarray) -> np.ndarray:
        """The chance that a known query outscores an unknown one. A tie counts half."""
        scores, below = self._unknown_below(weights)
        known = weights[:, : len(self.known)]
        beaten = below[:, np.searchsorted(scores, self.known)] + below[:, np.searchsorted(scores, self.known, "right")]
        return (known * beaten).sum(axis=1) / (2 * known.sum(axis=1) * below[:, -1])

    def _accepted(self, weights: np.ndarray, rate: float) -> np.ndarray:
        """A known query passes if no more than `rate` of the unknown ones score as high as it does."""
        scores, below = self._unknown_below(weights)
        known = weights[:, : len(self.known)]
        total = below[:, -1:]
        passes = total - below[:, np.searchsorted(scores, self.known)] <= rate * total + 1e-9
        shares = (known * passes * self.is_right).sum(axis=1) / known.sum(axis=1)
        return np.where(total[:, 0] > 0, shares, np.nan)

    def _unknown_below(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The unknown scores in rising order, and the weight of the lowest 0, 1, 2 and so on of them."""
        order = self.unknown.argsort()
        below = weights[:, len(self.known) + order].cumsum(axis=1)
        return self.unknown[order], np.pad(below, ((0, 0), (1, 0)))
