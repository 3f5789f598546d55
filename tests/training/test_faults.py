"""Faults of the machine end in recovery or a clear message, and harm no earlier work."""

import errno
import os
from pathlib import Path

import pytest
import torch

import mmcontent
from mmcontent.records.reading import read_records
from mmcontent.training import checkpoints
from mmcontent.training.grad_cache import GradCache
from support.helpers import assert_same_weights, words


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MMCONTENT_CACHE", str(tmp_path / "shared"))


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["full disk", "out of memory"])
def test_a_run_says_what_ran_out_and_resumes(cli, quick, tmp_path, monkeypatch, fault):
    quick |= {"train.save_every": 1}
    mmcontent.train(quick, output=tmp_path / "whole")
    save, accumulate = checkpoints.save_file, GradCache.accumulate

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
                GradCache, "accumulate", lambda *given: torch.empty(2**58) if is_due() else accumulate(*given)
            )
        result = cli("train", *words(quick))
    assert result.code == 2 and {"full disk": "No space left", "out of memory": "micro_batch"}[fault] in result.err
    assert "Resuming at step 2" in cli("train", *words(quick)).err
    assert_same_weights(quick["output"], tmp_path / "whole")


def test_a_full_cache_costs_only_time(catalog, own_cache, monkeypatch, capsys):
    images, model = [record.image for record in read_records(catalog)], mmcontent.load("tiny:clip", cache=True)

    def full(path, content):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, "write_bytes", full)
    assert torch.equal(model.embed_images(images), mmcontent.load("tiny:clip", cache=False).embed_images(images))
    assert "without the cache" in capsys.readouterr().err
