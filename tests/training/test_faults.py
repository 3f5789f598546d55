"""Faults of the machine end in recovery or a clear message, and harm no earlier work."""

import errno
import os
from pathlib import Path

import pytest
import torch

import mmcontent
from mmcontent.records.reading import read_records
from mmcontent.training import checkpoints
from mmcontent.training.step import TrainingStep
from support.helpers import assert_same_weights, interrupt, words


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MMCONTENT_CACHE", str(tmp_path / "shared"))


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["full disk", "out of memory"])
def test_a_run_says_what_ran_out_and_resumes(cli, quick, tmp_path, monkeypatch, fault):
    quick |= {"train.save_every": 1}
    mmcontent.train(quick, output=tmp_path / "whole")
    save, step = checkpoints.save_file, TrainingStep.__call__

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
            patch.setattr(TrainingStep, "__call__", lambda *given: torch.empty(2**58) if is_due() else step(*given))
        result = cli("train", *words(quick))
    assert result.code == 2 and {"full disk": "No space left", "out of memory": "micro_batch"}[fault] in result.err
    assert "Resuming at step 2" in cli("train", *words(quick)).err
    assert_same_weights(quick["output"], tmp_path / "whole")


@pytest.mark.parametrize("name", ["base.json", "run.json", "recipe.yaml", "trained_on.json", "weights.safetensors"])
def test_a_run_goes_on_after_any_of_its_files_could_not_be_written(quick, tmp_path, monkeypatch, name):
    quick |= {"variants.per_image": 0, "train.steps": 2}
    replace = os.replace

    def full(source, target):
        if Path(target) == tmp_path / "run" / name:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(target))
        replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", full)
        with pytest.raises(mmcontent.UserError, match=f"Cannot write .*{name}: No space left"):
            mmcontent.train(quick)
    mmcontent.train(quick)
    mmcontent.train(quick, output=tmp_path / "whole")
    assert_same_weights(quick["output"], tmp_path / "whole")


def test_a_run_inside_its_own_data_folder_is_not_read_as_data(quick, catalog, monkeypatch, capsys):
    monkeypatch.chdir(catalog.parent / "pictures")
    quick |= {"data": ".", "output": "run", "train.save_every": 2}
    interrupt(quick, at=3)
    mmcontent.train(quick)
    messages = capsys.readouterr().err
    assert messages.count("The data has 24 images of 8 instances") == 2 and "Resuming at step 2" in messages
    assert "Warning" not in messages


def test_a_full_cache_costs_only_time(catalog, own_cache, monkeypatch, capsys):
    images, model = [record.image for record in read_records(catalog)], mmcontent.load("tiny:clip", cache=True)

    def full(path, content):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, "write_bytes", full)
    assert torch.equal(model.embed_images(images), mmcontent.load("tiny:clip", cache=False).embed_images(images))
    assert "without the cache" in capsys.readouterr().err
