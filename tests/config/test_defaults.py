import pytest

from mmcontent import UserError
from mmcontent.config.defaults import DataSize, ModelSize, complete
from mmcontent.config.settings import build_settings

CATALOGUE = DataSize(instances=81, images=1377, several_photos=0)
ALBUM = DataSize(instances=29, images=493, several_photos=1)


def chosen(named, data=CATALOGUE, model=None):
    return complete(build_settings(named), data, model or ModelSize()).flat()


@pytest.mark.parametrize(
    ("named", "tune_text"),
    [
        ({}, "frozen"),
        ({"tune": "head"}, "frozen"),
        ({"tune_text": "last:1"}, "last:1"),
        ({"train.text_lr": 1e-4}, None),
        ({"objective.text_text": 1}, None),
        ({"tune": "full"}, None),
    ],
)
def test_with_tune_head_the_text_tower_trains_only_when_a_setting_asks_for_it(named, tune_text):
    assert chosen(named)["tune_text"] == tune_text


def test_a_rate_for_a_frozen_tower_is_refused():
    with pytest.raises(UserError, match="text tower is frozen"):
        chosen({"tune_text": "frozen", "train.text_lr": 1})


@pytest.mark.parametrize(
    ("named", "data", "expected"),
    [
        ({}, CATALOGUE, (1e-4, 500, 0.6)),
        ({}, ALBUM, (1e-4, 500, 1)),
        ({"cache": False}, ALBUM, (1e-4, 500, 1)),
        ({"train.lr": 1e-3}, ALBUM, (1e-3, 100, 0.6)),
        ({"train.augment": True}, CATALOGUE, (5e-4, 144, 0.4)),
        ({"tune": "full"}, ALBUM, (1e-5, 100, 0.6)),
        ({"train.steps": 9}, None, (5e-4, 9, 0.5)),
        ({"tune": "frozen", "tune_text": "lora"}, ALBUM, (2e-4, 100, 0.6)),
    ],
)
def test_the_rate_the_steps_and_alpha_are_chosen_together(named, data, expected):
    settings = chosen(named, data)
    assert (settings["train.lr"], settings["train.steps"], settings["train.interpolate"]) == expected


def test_an_image_only_model_trains_blocks_on_all_patches():
    settings = chosen({}, model=ModelSize(has_text=False))
    assert (settings["tune"], settings["train.patch_dropout"], settings["objective.setting"]) == ("last:2", 0, 0)


def test_a_large_catalogue_gets_fewer_epochs():
    large = DataSize(instances=20_000, images=80_000, several_photos=0)
    assert chosen({}, large)["train.steps"] == pytest.approx(5 * 80_000 / 96, abs=1)
