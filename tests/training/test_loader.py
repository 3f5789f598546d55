"""Batches depend on the seed and the step alone, whoever loads them."""

import errno
import random
import resource

import numpy as np
import pytest
import torch
from PIL import ImageEnhance

import mmcontent
from mmcontent import UserError
from mmcontent.records.manifest import write_rows
from mmcontent.records.reading import read_records
from support.helpers import assert_same_weights, interrupt, log_of, losses_of, write_shards


def dim(image):
    return ImageEnhance.Brightness(image).enhance(random.random() + torch.rand(1).item())


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["cached", "own augmentation", "streamed"])
def test_workers_give_the_weights_of_the_main_process_and_resume(quick, tmp_path, kind):
    quick |= {"train.save_every": 2, "train.patch_dropout": 0.5, "train.augment": kind == "streamed"}
    if kind == "streamed":
        quick |= {"data": write_shards(tmp_path, [9, 9], corrupt=[3]), "stream": True, "variants.per_image": 0}
    parts = {"augment": dim} if kind == "own augmentation" else {}
    mmcontent.train(quick, output=tmp_path / "main", **parts)
    interrupt(quick | {"train.workers": 2}, at=3, **parts)
    mmcontent.train(output=quick["output"], **parts)
    assert_same_weights(quick["output"], tmp_path / "main")
    assert losses_of(quick["output"]) == losses_of(tmp_path / "main")


def test_workers_go_on_when_shared_memory_is_full(catalog):
    """A limit on the size of files stops a worker from making shared memory, as a full /dev/shm does."""

    def without_shared_memory(image):
        if torch.utils.data.get_worker_info():
            resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
            with pytest.raises(RuntimeError):
                torch.ones(1000).share_memory_()
        return dim(image)

    def trained(workers):
        settings = {"train": {"steps": 2, "workers": workers, "patch_dropout": 0.5}}
        return mmcontent.Trainer("tiny:siglip", catalog, settings, augment=without_shared_memory).fit()

    torch.testing.assert_close(trained(workers=1), trained(workers=0), atol=0, rtol=0)


def test_workers_that_cannot_start_end_the_run_with_the_cause(catalog, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    trainer = mmcontent.Trainer("tiny:siglip", catalog, {"train.workers": 1})
    monkeypatch.setattr("_multiprocessing.SemLock", full)
    with pytest.raises(UserError, match=r"No space left.*--shm-size"):
        trainer.train()


def test_augment_is_the_python_spelling_of_train_augment(catalog):
    def trained(settings, **augment):
        return mmcontent.Trainer("tiny:siglip", catalog, {"train.steps": 1} | settings, **augment).fit()

    torch.testing.assert_close(trained({}, augment=True), trained({"train.augment": True}), atol=0, rtol=0)
    torch.testing.assert_close(trained({}, augment=dim), trained({"train.augment": True}, augment=dim), atol=0, rtol=0)


def test_each_view_keeps_its_own_patches(catalog, batches):
    mmcontent.Trainer("tiny:siglip", catalog, {"train": {"steps": 2, "patch_dropout": 0.75}}).train()
    patches = np.concatenate([batch.patches for batch in batches])
    assert patches.shape == (16, 16) and patches.max() == 63
    assert len({tuple(row) for row in patches.tolist()}) == 16
    assert all(len(set(row)) == 16 for row in patches.tolist())


@pytest.mark.slow
def test_hard_negatives_join_the_batch_and_raise_the_loss(catalog, tmp_path, batches):
    records = read_records(catalog)
    rows = [{"image": one.image, "caption": one.caption} for one in records[:2]]
    negatives = [{"neg_caption": f"not {one.caption}", "neg_image": one.image} for one in records[2:4]]
    write_rows(tmp_path / "plain.csv", rows)
    write_rows(tmp_path / "hard.csv", [row | more for row, more in zip(rows, negatives, strict=True)])
    settings = {"model": "tiny:clip", "tune": "head", "variants.per_image": 0, "variants.prompts": 0, "train.steps": 1}
    for name in ("plain", "hard"):
        mmcontent.train(settings, data=tmp_path / f"{name}.csv", output=tmp_path / name, masks={"auto": False})
    assert [len(batch.images) for batch in batches] == [2, 4]
    assert {view.item for view in batches[1].texts} - {view.item for view in batches[0].texts} == {
        one["neg_caption"] for one in negatives
    }
    assert losses_of(tmp_path / "hard")[0] > losses_of(tmp_path / "plain")[0]


def test_captions_that_are_equal_once_cut_are_not_pushed_apart(quick, catalog, tmp_path):
    opening = "a well made item from our family shop " * 12
    images = [one.image for one in read_records(catalog)[:4]]
    write_rows(tmp_path / "m.csv", [{"image": image, "caption": f"{opening}{at}"} for at, image in enumerate(images)])
    mmcontent.train(quick | {"variants.per_image": 0, "train.steps": 1}, data=tmp_path / "m.csv")
    assert log_of(quick["output"])[0]["image_text"] == 0  # with no negative left


def test_an_augmentation_that_returns_no_picture_is_refused(catalog):
    with pytest.raises(UserError, match="returned a Tensor"):
        mmcontent.Trainer("tiny:clip", catalog, {"train.steps": 1}, augment=lambda image: torch.ones(3)).train()
