"""What the estimate counts. How well it predicts time is measured by evaluation/scale_estimate.py."""

import numpy as np
import pytest

import mmcontent
from mmcontent.encoders.tower import Tower
from mmcontent.training.estimate import run
from mmcontent.training.estimate.costs import Estimate, distinct_draws
from support.helpers import assert_same_weights, interrupt


@pytest.fixture
def workloads(monkeypatch, tmp_path):
    """What each estimate counted, starting from an empty cache."""
    monkeypatch.setenv("MMCONTENT_CACHE", str(tmp_path / "cache"))
    counted = []
    predict = run.predict
    monkeypatch.setattr(run, "predict", lambda work, rates: counted.append(work) or predict(work, rates))
    return counted


@pytest.mark.slow
def test_it_counts_the_images_that_a_run_encodes_and_only_what_remains_of_a_resumed_one(quick, workloads, monkeypatch):
    encoded = []
    run_frozen = Tower.run_frozen

    def counting(tower, inputs):
        if workloads:
            encoded.extend(one for one in inputs if one.ndim == 3)
        return run_frozen(tower, inputs)

    monkeypatch.setattr(Tower, "run_frozen", counting)
    quick |= {"train.steps": 12, "train.save_every": 4}
    interrupt(quick, at=9)
    assert workloads[0].images == pytest.approx(len(encoded), rel=0.05)
    mmcontent.train(quick)
    assert [(work.steps, work.variants) for work in workloads] == [(12, 16), (4, 0)] and workloads[1].images == 0


@pytest.mark.slow
def test_measuring_changes_no_weight(quick, tmp_path, monkeypatch):
    quick |= {"tune": "lora", "lora.dropout": 0.3, "train.steps": 2}
    mmcontent.train(quick)
    monkeypatch.setattr("mmcontent.pipeline.estimate_run", lambda *_: "")
    mmcontent.train(quick, output=tmp_path / "unmeasured")
    assert_same_weights(quick["output"], tmp_path / "unmeasured")


def test_distinct_draws_match_a_simulation():
    drawn = np.random.default_rng(0).integers(5000, size=4000)
    assert distinct_draws(5000, 4000) == pytest.approx(len(set(drawn)), rel=0.02)


def test_it_reads_in_round_units_and_names_what_it_leaves_out():
    estimate = Estimate({"variants": 10, "encoding": 7200, "training": 1830}, 1.26e9, 3.4e8, ["the caption models"])
    assert str(estimate) == (
        "The run will need about 2.5 h, 1.3 GB of disk and 340 MB of memory (encoding 2 h, training 30 min). "
        "That leaves out the caption models."
    )
