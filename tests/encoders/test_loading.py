import json
import shutil

import pytest
import torch
from safetensors.torch import load_file

import mmcontent
from mmcontent import UserError
from mmcontent.encoders.tiny import tiny_folder
from support.helpers import words


def test_an_unreachable_hub_is_named(cli, quick, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    result = cli("train", *words(quick | {"model": "someone/not-cached"}))
    assert result.code == 2 and "someone/not-cached" in result.err and "connection" in result.err


@pytest.mark.parametrize(
    ("kind", "pickled"), [("tiny:clip", "pytorch_model.bin"), ("vit", "open_clip_pytorch_model.bin")]
)
def test_pickled_weights_load_only_on_request(models, tmp_path, monkeypatch, kind, pickled):
    folder = mmcontent.export_model(models(kind), tmp_path / "model")
    (weights,) = folder.glob("*.safetensors")
    torch.save(load_file(weights), folder / pickled)
    weights.unlink()
    with pytest.raises(UserError, match="MMCONTENT_ALLOW_PICKLE=1"):
        mmcontent.load(folder)
    monkeypatch.setenv("MMCONTENT_ALLOW_PICKLE", "1")
    assert mmcontent.load(folder).encoder.fingerprint() == mmcontent.load(models(kind)).encoder.fingerprint()


def test_a_models_own_code_never_runs(tmp_path):
    folder = shutil.copytree(tiny_folder("clip"), tmp_path / "model")
    (folder / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (folder / "config.json").write_text(json.dumps({"model_type": "mine", "auto_map": {"AutoConfig": "custom.Config"}}))
    with pytest.raises(UserError, match="custom code"):
        mmcontent.load(folder)
    assert not (tmp_path / "ran").exists()
