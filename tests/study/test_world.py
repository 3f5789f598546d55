import json

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression

from mmcontent.cli.study import Method
from mmcontent.study import learners
from mmcontent.study import world as study
from mmcontent.study.scenes import TRAINING, UNSEEN, Laws, World

OBJECTS = np.arange(TRAINING)


def rng():
    return np.random.default_rng(0)


def test_the_traits_decide_the_class_in_model_b_alone():
    worlds = [World(Laws(model, 0.9, 1), 0) for model in "AB"]
    a, b = (
        LogisticRegression(C=100, max_iter=500).fit(one.traits[:3000], one.labels[:3000]).score(one.traits, one.labels)
        for one in worlds
    )
    assert 0.3 < a < 0.6
    assert b > 0.97


def test_the_tie_holds_in_photos_and_neither_in_edits_nor_when_swapped():
    world = World(Laws("B", 0.9, 1), 0)
    shots = world.photos, world.shots(OBJECTS, rng()), world.shots(OBJECTS, rng(), 0.9, swapped=True)
    tied = [(one.backgrounds == world.labels[OBJECTS]).mean() for one in shots]
    assert tied == pytest.approx([0.9 + 0.1 / 6, 1 / 6, 0.1 / 6], abs=0.025)


def test_captions_tell_more_objects_apart_the_more_they_reveal():
    counts = [len(set(World(Laws("A", 0, reveal), 0).captions)) for reveal in range(4)]
    assert counts[:2] == [6, 60]
    assert counts[1] < counts[2] < counts[3]


def test_a_lost_variant_fits_its_caption_and_is_never_a_test_object():
    world = World(Laws("B", 0.9, 2), 0)
    shown = learners.two_views(world, OBJECTS, "edits", 0.3, rng()).objects[TRAINING:]
    assert (shown != OBJECTS).mean() == pytest.approx(0.3, abs=0.04)
    assert (world.words[shown] == world.words[OBJECTS]).all()
    assert not set(shown) & set(range(TRAINING, TRAINING + UNSEEN))


def test_a_background_changes_the_corners_and_not_the_object():
    world = World(Laws("B", 0.9, 1), 0)
    shots = world.photos.at(np.flatnonzero(world.labels[OBJECTS] == 2)[:8])
    first, second = world.render(shots), world.render(shots._replace(backgrounds=(shots.backgrounds + 1) % 6))
    torch.testing.assert_close(first[..., 16, 16], second[..., 16, 16])
    assert (first - second)[..., 0, 0].abs().amax(dim=1).min() > 0.05


def test_instance_positives_find_unseen_objects_and_class_positives_do_not(cli, tmp_path, monkeypatch):
    assert list(Method) == list(learners.METHODS)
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
    monkeypatch.setattr(study, "train", None)  # a second call has nothing left to train
    assert cli(*command).out == first.out
