"""Metrics with bootstrap intervals, and the forms that they take in JSON.

An *estimate* is an array: a statistic's value on the data, followed by its value on each bootstrap resample. The
resamples depend on the data alone, so subtracting two models' estimates gives their paired difference.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from mmcontent.config.migrate import FORMAT
from mmcontent.utils.grouping import codes

RESAMPLES = 1000
COVERAGE = 0.95
WEIGHTS_AT_ONCE = 2**22

# What tables call each key of a result's `metrics`, in the order in which they show them.
LABELS = {
    "recall@1": "image → image, top-1",
    "recall@5": "image → image, top-5",
    "map": "image → image, mAP",
    "open_set/recall@1": "top-1 with unknown objects as misses",
    "open_set/auroc": "known against unknown, AUROC",
    "open_set/accepted@10%": "known accepted at 10% unknown",
    "open_set/accepted@1%": "known accepted at 1% unknown",
    "cosine/recall@1": "by plain cosine, top-1",
    "cosine/map": "by plain cosine, mAP",
    "within_class/recall@1": "within class, top-1",
    "within_class/map": "within class, mAP",
    "across_domains/recall@1": "across domains, top-1",
    "across_domains/map": "across domains, mAP",
    "text_acc1": "image → caption, top-1",
    "name_acc1": "image → name, top-1",
    "sentence_acc1": "sentence → image, top-1",
    "composed/acc1": "picture and words → image, top-1",
    "composed/picture_acc1": "picture alone → image, top-1",
    "composed/words_acc1": "words alone → image, top-1",
    "acc1": "zero-shot, top-1",
    "acc5": "zero-shot, top-5",
    "mean_per_class_recall": "zero-shot, mean per class",
    "ap50": "AP at IoU 0.5, all guesses",
    "precision": "precision of accepted boxes",
    "recall": "recall of accepted boxes",
    "box_recall": "recall of boxes, any name",
}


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
            return np.concatenate([(weights @ sums) / (weights @ counts) for weights in self._draw()])

    def estimate(self, statistic: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """The estimate of any statistic, which maps how often each sample counts, [k, samples], to k values."""
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.concatenate([statistic(weights[:, self.groups]) for weights in self._draw()])

    def _draw(self) -> Iterator[np.ndarray]:
        """How often each group counts: in the data, and then in the resamples, some at a time."""
        yield np.ones((1, self.count))
        rng = np.random.default_rng(0)
        size = max(1, WEIGHTS_AT_ONCE // len(self.groups))
        for start in range(0, self.resamples, size):
            draws = rng.integers(self.count, size=(min(size, self.resamples - start), self.count))
            offsets = self.count * np.arange(len(draws))[:, None]
            yield np.bincount((draws + offsets).ravel(), minlength=draws.size).reshape(draws.shape).astype(float)


class Metric(NamedTuple):
    """One model's score on one measure.

    Attributes:
        label: What tables call it.
        estimate: Its value, followed by its value on each bootstrap resample.
        is_share: Whether it is a fraction that is shown in percent and is better when higher.
        n: The number of samples behind it, where that is known.
    """

    label: str
    estimate: np.ndarray
    is_share: bool = True
    n: int | None = None

    @property
    def value(self) -> float:
        return float(self.estimate[0])


Metrics = dict[str, Metric]


def mean_metrics(resampler: Resampler, outcomes: Mapping[str, ArrayLike]) -> Metrics:
    """The mean of each sample's outcome, for keys of `LABELS`. NaN does not count; a key of all NaN is left out."""
    metrics = {}
    for key, values in outcomes.items():
        if count := int((~np.isnan(np.asarray(values, float))).sum()):
            metrics[key] = Metric(LABELS[key], resampler.mean(values), n=count)
    return metrics


def summary(estimate: np.ndarray | None) -> dict[str, float | None]:
    """The `value`, and the `low` and `high` ends of its percentile interval. What was not measured is None."""
    if estimate is None:
        return {"value": None, "low": None, "high": None}
    resampled = estimate[1:][np.isfinite(estimate[1:])]
    tails = [(1 - COVERAGE) / 2, (1 + COVERAGE) / 2]
    low, high = np.quantile(resampled, tails).tolist() if len(resampled) else (None, None)
    return {"value": float(estimate[0]), "low": low, "high": high}


def as_result(task: str, metrics: Mapping[str, Metric], count: int) -> dict[str, Any]:
    """What every result JSON holds. `counts` has the `n` of each metric for which that is not `count`."""
    summaries = {key: summary(metric.estimate) for key, metric in metrics.items()}
    return {
        "format": FORMAT,
        "task": task,
        "n": count,
        "metrics": {key: metric.value for key, metric in metrics.items()} | {"n": count},
        "intervals": {key: [one["low"], one["high"]] for key, one in summaries.items() if one["low"] is not None},
        "counts": {key: metric.n for key, metric in metrics.items() if metric.n not in (None, count)},
    }


def compare_metrics(models: Sequence[Mapping[str, Metric]]) -> dict[str, dict[str, Any]]:
    """Set several models' metrics on the same data side by side. Results call this their `figures`.

    Returns:
        For each key, its `label`, `is_share` and `n`; `values`, with a `summary` for each model; and
        `changes`, with that of each later model's paired difference from the first.
    """
    compared = {}
    fullest_first = sorted(models, key=len, reverse=True)
    for key, known in {key: metric for metrics in fullest_first for key, metric in metrics.items()}.items():
        first, *later = (metrics[key].estimate if key in metrics else None for metrics in models)
        compared[key] = {
            "label": known.label,
            "is_share": known.is_share,
            "n": known.n,
            "values": [summary(one) for one in (first, *later)],
            "changes": [summary(None if one is None or first is None else one - first) for one in later],
        }
    return compared
