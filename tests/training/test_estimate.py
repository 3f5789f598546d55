import pytest

import mmcontent
from mmcontent import estimate
from mmcontent.encoders.tower import Tower
from mmcontent.estimate import Costs, Estimate
from support.helpers import assert_same_weights


@pytest.mark.parametrize("augment", [False, True])
def test_it_counts_the_images_that_a_run_encodes_and_trains_on(quick, tmp_path, monkeypatch, batches, augment):
    """With a cost of one second for each image, and none for texts, its seconds are counts."""
    monkeypatch.setenv("MMCONTENT_CACHE", str(tmp_path / "cache"))
    estimates, encoded, run_frozen = [], [], Tower.run_frozen
    monkeypatch.setattr(
        estimate, "_measure", lambda _, item, share=1: Costs() if isinstance(item, str) else Costs(1, 1, 1)
    )
    monkeypatch.setattr(
        "mmcontent.pipeline.estimate_run", lambda *given: estimates.append(estimate.estimate_run(*given))
    )
    monkeypatch.setattr(Tower, "run_frozen", lambda tower, inputs: encoded.extend(inputs) or run_frozen(tower, inputs))
    mmcontent.train(quick | {"train.steps": 12}, augment=augment)
    drawn = sum(len(batch.images) for batch in batches)
    if augment:
        assert estimates == [Estimate(16, 0, pytest.approx(2 * drawn), 0)]
    else:
        validation_images = 16 + 4
        assert sum(one.ndim == 3 for one in encoded) == 24 + validation_images
        assert estimates == [Estimate(16, 24, pytest.approx(drawn), 24)]


def test_measuring_changes_no_weight(quick, tmp_path, monkeypatch, capsys):
    quick |= {"tune": "lora", "lora.dropout": 0.3, "train.steps": 2}
    mmcontent.train(quick)
    assert "training will take about" in capsys.readouterr().err
    monkeypatch.setattr("mmcontent.pipeline.estimate_run", lambda *_: "")
    mmcontent.train(quick, output=tmp_path / "unmeasured")
    assert_same_weights(quick["output"], tmp_path / "unmeasured")


def test_it_reads_in_round_units():
    expected = "Filling the cache will take up to 2.0 h and 1.3 GB of disk, and training will take about 31 min."
    assert str(Estimate(0, 7200, 1850, 1_260_000_000)) == expected
