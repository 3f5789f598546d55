import numpy as np
import pytest
from scipy import stats

from mmcontent.evaluation import metrics
from mmcontent.evaluation.metrics import Resampler, summary


def test_intervals_equal_scipys_and_pairing_narrows_them():
    rng = np.random.default_rng(0)
    first = rng.random(400) < 0.7
    second, resampler = first | (rng.random(400) < 0.1), Resampler(range(400))
    for ours, values in [
        (resampler.mean(first), first),
        (resampler.mean(second) - resampler.mean(first), second ^ first),
    ]:
        theirs = stats.bootstrap([values * 1.0], np.mean, method="percentile", random_state=0).confidence_interval
        assert list(summary(ours).values()) == pytest.approx([values.mean(), *theirs], abs=0.006)
    copies = Resampler(np.repeat(range(400), 5).tolist()).mean(np.repeat(first, 5))
    assert summary(copies) == pytest.approx(summary(resampler.mean(first)))  # more photos of one object add nothing


def test_resamples_are_the_same_for_every_statistic_and_chunk_size(monkeypatch):
    values, groups = np.random.default_rng(0).random(40), np.arange(40) % 10
    expected = Resampler(groups).mean(values)
    monkeypatch.setattr(metrics, "WEIGHTS_AT_ONCE", 4000)
    assert Resampler(groups).estimate(lambda weights: weights @ values / weights.sum(axis=1)) == pytest.approx(expected)
    assert Resampler(groups, intervals=False).mean(values) == pytest.approx([values.mean()])
