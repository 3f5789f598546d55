"""Parts from outside the package, as docs/python.md shows them."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import mmcontent
from mmcontent import UserError
from mmcontent.records.reading import read_records
from mmcontent.utils.registry import Registry
from support.helpers import log_of, weights, words

EXAMPLES = Path(__file__).parents[1] / "docs/examples"


@pytest.mark.slow
def test_an_engine_a_loss_term_a_tuning_mode_and_an_exporter_by_import_path(cli, quick, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    parts = {"variants.engine": "my_parts:Fog", "objective.terms": "my_parts:Centred*3", "tune": "my_parts:Norms"}
    settings = quick | parts | {"objective.text_text": 0, "objective.keep": 0, "train.interpolate": 1}
    result = cli("train", *words(settings))
    assert result.code == 0, result.err

    variants = read_records(tmp_path / "run/variants/manifest.csv")
    assert len(variants) == 16 and all(one.caption.endswith(("in fog", "on a misty day")) for one in variants)
    step = log_of(quick["output"])[1]
    assert step["Centred"] > 0
    built_in = step["image_image"] + step["image_text"] + 0.2 * step["setting"]
    assert step["loss"] == pytest.approx(built_in + 3 * step["Centred"], rel=1e-5)
    trained = {name: value for name, value in weights(quick["output"]).items() if "logit" not in name}
    assert trained and all("norm" in name for name in trained)

    result = cli("export", quick["output"], "--out", tmp_path / "out", "--format", "my_parts:WeightsOnly")
    assert result.code == 0, result.err
    exported = load_file(tmp_path / "out/weights.safetensors")
    torch.testing.assert_close({name: exported[name] for name in trained}, trained)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("fog", "There is no loss term 'fog'. Use keep, distill, setting, or your own"),
        ("nowhere:Term", "Cannot import the loss term nowhere:Term"),
        ("os:system", "os:system is no loss term. Give a class that derives from LossTerm"),
    ],
)
def test_a_part_that_cannot_serve_is_refused_by_name(name, message):
    with pytest.raises(UserError, match=message):
        mmcontent.InstanceLoss(terms=name)


def test_a_registered_part_is_found_by_its_name_and_never_shadows_ours():
    registry = Registry("path", Path, {"posix": "pathlib:PosixPath"})
    mine = type("Mine", (Path,), {})
    registry.register("mine", mine)
    assert (registry.get("mine"), registry.get("posix").__name__) == (mine, "PosixPath")
    with pytest.raises(UserError, match="built-in"):
        registry.register("posix", mine)
