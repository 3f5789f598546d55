"""A measured value with its bootstrap resamples, and the forms that it takes in JSON."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mmcontent.evaluation.bootstrap import Resampler, summary
from mmcontent.evaluation.metric_names import LABELS

UNMEASURED = {"value": None, "low": None, "high": None}


class Metric(NamedTuple):
    """One model's score on one measure.

    Attributes:
        label: What tables call it.
        estimate: Its value, followed by its value on each bootstrap resample.
        is_share: Whether it is a fraction that is shown in percent and is better when higher.
        domain: The one domain that it is about, if any.
        n: The number of samples behind it, where that is known.
    """

    label: str
    estimate: np.ndarray
    is_share: bool = True
    domain: str | None = None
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


def as_result(metrics: Mapping[str, Metric], count: int) -> dict[str, Any]:
    """The `metrics`, `intervals` and `counts` of a result. `counts` has each `n` that is not `count`."""
    summaries = {key: summary(metric.estimate) for key, metric in metrics.items()}
    return {
        "metrics": {key: metric.value for key, metric in metrics.items()} | {"n": count},
        "intervals": {key: [one["low"], one["high"]] for key, one in summaries.items() if one["low"] is not None},
        "counts": {key: metric.n for key, metric in metrics.items() if metric.n not in (None, count)},
    }


def compare_metrics(models: Sequence[Mapping[str, Metric]]) -> dict[str, dict[str, Any]]:
    """Set several models' metrics on the same data side by side.

    Returns:
        For each key, its `label`, `is_share` and `domain`; `values`, with one entry for each model; and `changes`,
        with the paired difference of each later model from the first. An entry has `value`, `low` and `high`,
        which are None where a model lacks the metric.
    """
    compared = {}
    fullest_first = sorted(models, key=len, reverse=True)
    for key, known in {key: metric for metrics in fullest_first for key, metric in metrics.items()}.items():
        first, *later = (metrics.get(key) for metrics in models)
        compared[key] = {
            "label": known.label,
            "is_share": known.is_share,
            "domain": known.domain,
            "values": [summary(one.estimate) if one else dict(UNMEASURED) for one in (first, *later)],
            "changes": [summary(one.estimate - first.estimate) if one and first else dict(UNMEASURED) for one in later],
        }
    return compared


def in_table_order(metrics: Mapping[str, Metric]) -> Metrics:
    """Metrics whose keys are those of `LABELS`, in its order."""
    return {key: metrics[key] for key in LABELS if key in metrics}
