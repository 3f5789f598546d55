"""Faults of the machine end in recovery or a clear message, and harm no earlier work."""

import errno
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from helpers import assert_same_weights, words
from safetensors.torch import load_file

import mmcontent
from mmcontent import UserError, storage
from mmcontent.encoders.tiny import tiny_folder
from mmcontent.files import cache_home
from mmcontent.records.reading import read_records
from mmcontent.training import checkpoints
from mmcontent.training.gradients import Gradients


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MMCONTENT_CACHE", str(tmp_path / "shared"))


@pytest.mark.parametrize("fault", ["full disk", "out of memory"])
def test_a_run_says_what_ran_out_and_resumes(cli, quick, tmp_path, monkeypatch, fault):
    quick |= {"train.save_every": 1}
    mmcontent.train(quick, output=tmp_path / "whole")
    save, accumulate = checkpoints.save_file, Gradients.accumulate

    def is_due():
        return (tmp_path / "run/checkpoints/step-00000002.safetensors").exists()

    def save_until_full(tensors, path, metadata):
        if is_due():
            path.write_bytes(b"the start")
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        save(tensors, path, metadata)

    with monkeypatch.context() as patch:
        if fault == "full disk":
            patch.setattr(checkpoints, "save_file", save_until_full)
        else:
            patch.setattr(
                Gradients, "accumulate", lambda *given: torch.empty(2**58) if is_due() else accumulate(*given)
            )
        result = cli("train", *words(quick))
    assert result.code == 2 and {"full disk": "No space left", "out of memory": "micro_batch"}[fault] in result.err
    assert "Resuming at step 2" in cli("train", *words(quick)).err
    assert_same_weights(quick["output"], tmp_path / "whole")


def test_a_full_cache_costs_only_time(catalog, own_cache, monkeypatch, capsys):
    images, model = [record.image for record in read_records(catalog)], mmcontent.load("tiny:clip")

    def full(path, content):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, "write_bytes", full)
    assert torch.equal(model.embed_images(images), mmcontent.load("tiny:clip", cache=False).embed_images(images))
    assert "without the cache" in capsys.readouterr().err


def test_jobs_that_share_a_cache_and_evict_each_other_agree(own_cache, monkeypatch):
    images = [record.image for record in read_records("world:train:24")]
    expected = mmcontent.load("tiny:siglip", cache=False).embed_images(images)
    monkeypatch.setenv("MMCONTENT_CACHE_GB", "0.0001")
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(
            lambda model: model.embed_images(images), [mmcontent.load("tiny:siglip") for _ in range(4)]
        ):
            torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)
    assert 0 < storage.usage()["activations"][1] <= 1.2e5


def test_the_cache_evicts_what_was_used_longest_ago_and_clears_only_itself(cli, own_cache, tmp_path, monkeypatch):
    images = [record.image for record in read_records("world:train:8")]
    mmcontent.load("tiny:siglip").embed_images(images)
    entries = list((cache_home() / "activations").rglob("*.safetensors"))
    for entry in entries:
        os.utime(entry, (1, 1))
    mmcontent.load("tiny:siglip").embed_images(images[:2])
    used = {entry for entry in entries if entry.stat().st_mtime > 1}
    monkeypatch.setenv("MMCONTENT_CACHE_GB", str(2.5 * entries[0].stat().st_size / 1e9))
    storage.trim()
    assert len(used) == 2 and set(filter(Path.exists, entries)) == used
    (tmp_path / "shared/models").mkdir()
    assert "activations" in cli("cache", "--clear").out
    assert list((tmp_path / "shared").iterdir()) == [tmp_path / "shared/models"]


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
