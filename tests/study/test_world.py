import json

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression

from mmcontent.cli.study import MethodName
from mmcontent.study import world as study
from mmcontent.study import world_training
from mmcontent.study.scenes import TEST_OBJECTS, TRAIN_OBJECTS, World, WorldConfig

OBJECTS = np.arange(TRAIN_OBJECTS)


def rng():
    return np.random.default_rng(0)


def test_the_traits_decide_the_class_in_model_b_alone():
    worlds = [World(WorldConfig(model, 0.9, 1), 0) for model in "AB"]
    a, b = (
        LogisticRegression(C=100, max_iter=500).fit(one.traits[:3000], one.labels[:3000]).score(one.traits, one.labels)
        for one in worlds
    )
    assert 0.3 < a < 0.6
    assert b > 0.97


def test_the_tie_holds_in_photos_and_neither_in_edits_nor_when_swapped():
    world = World(WorldConfig("B", 0.9, 1), 0)
    scenes = world.photos, world.sample_scenes(OBJECTS, rng()), world.sample_scenes(OBJECTS, rng(), 0.9, swapped=True)
    tied = [(one.backgrounds == world.labels[OBJECTS]).mean() for one in scenes]
    assert tied == pytest.approx([0.9 + 0.1 / 6, 1 / 6, 0.1 / 6], abs=0.025)


def test_captions_tell_more_objects_apart_the_more_they_reveal():
    counts = [len(set(World(WorldConfig("A", 0, reveal), 0).captions)) for reveal in range(4)]
    assert counts[:2] == [6, 60]
    assert counts[1] < counts[2] < counts[3]


def test_a_lost_variant_fits_its_caption_and_is_never_a_test_object():
    world = World(WorldConfig("B", 0.9, 2), 0)
    shown = world_training.two_views(world, OBJECTS, "edits", 0.3, rng()).objects[TRAIN_OBJECTS:]
    assert (shown != OBJECTS).mean() == pytest.approx(0.3, abs=0.04)
    assert (world.words[shown] == world.words[OBJECTS]).all()
    assert not set(shown) & set(range(TRAIN_OBJECTS, TRAIN_OBJECTS + TEST_OBJECTS))


def test_a_background_changes_the_corners_and_not_the_object():
    world = World(WorldConfig("B", 0.9, 1), 0)
    scenes = world.photos.select(np.flatnonzero(world.labels[OBJECTS] == 2)[:8])
    first, second = world.render(scenes), world.render(scenes._replace(backgrounds=(scenes.backgrounds + 1) % 6))
    torch.testing.assert_close(first[..., 16, 16], second[..., 16, 16])
    assert (first - second)[..., 0, 0].abs().amax(dim=1).min() > 0.05


@pytest.mark.slow
def test_instance_positives_find_unseen_objects_and_class_positives_do_not(cli, tmp_path, monkeypatch):
    assert list(MethodName) == list(world_training.METHODS)
    command = ["study", "world", "--out", tmp_path, "--model", "b", "--steps", 80, "--seeds", 1, "--lost", 1]
    command += [word for name in ("class_edits", "instance", "looc") for word in ("--method", name)]
    first = cli(*command)
    by_class, whole, looc, lost = (
        {key: one["mean"] for key, one in row["figures"].items()}
        for row in json.loads((tmp_path / "world.json").read_text())["rows"]
    )
    assert whole["instance"] > 2 * by_class["instance"]
    assert whole["instance"] > 1.2 * lost["instance"]
    assert looc["background/by words"] > 0.9
    assert min(Image.open(tmp_path / name).width for name in ("world.png", "samples.png")) > 500
    monkeypatch.setattr(study, "train_encoder", None)  # a second call has nothing left to train
    assert cli(*command).out == first.out
