from collections import Counter

import pytest

from mmcontent.utils.errors import UserError
from mmcontent.variants.edits import VOCABULARIES, draw_edit, load_vocabulary
from mmcontent.variants.engines.compose.engine import check_vocabulary, paintable

GENERAL = load_vocabulary("general")


def edits(choices, count=200):
    return [draw_edit(choices, 7, index) for index in range(count)]


def test_a_few_edits_already_follow_the_weights():
    store = load_vocabulary("store").properties
    for series in range(20):
        piles = sum(draw_edit(store, series, index).effect("count") == "pile" for index in range(20))
        assert abs(piles - 7) <= 2


def test_the_fingerprint_follows_the_meaning_of_a_file(tmp_path):
    def fingerprint(choice):
        (tmp_path / "v.yaml").write_text(f"properties:\n  light:\n    - {choice}\n")
        return load_vocabulary(str(tmp_path / "v.yaml")).fingerprint()

    assert fingerprint("{words: dim}") == fingerprint("{weight: 1, words: [dim]}") != fingerprint("{words: dark}")


@pytest.mark.parametrize("name", VOCABULARIES)
def test_built_in_vocabularies_can_be_painted(name):
    check_vocabulary(load_vocabulary(name), name)


def test_each_scene_draws_only_its_own_choices_in_its_share():
    drawn = edits(paintable(GENERAL.properties, True, True))
    shares = Counter(edit.choices["scene"].name for edit in drawn)
    total = sum(choice.weight for choice in GENERAL.properties["scene"])
    for choice in GENERAL.properties["scene"]:
        assert shares[choice.name] / len(drawn) == pytest.approx(choice.weight / total, abs=0.02)
    for edit in drawn:
        scene = edit.choices["scene"].name
        assert bool(edit.effect("count")) == (scene == "store")
        assert (edit.effect("pose") in ("tight", "partial")) == (scene == "camera")
        assert "scene" not in edit.style


def test_an_engine_without_scenes_draws_from_all_of_them():
    effects = {edit.effect("light") for edit in edits({"light": GENERAL.properties["light"]})}
    assert {"dark", "warm"} <= effects


def test_an_instance_whose_orientation_matters_is_never_turned():
    turning = {"tilted", "slanted", "pile", "few"}
    for protected, expected in (([], turning), (["orientation"], set())):
        drawn = edits(GENERAL.allowed(protected))
        assert {edit.effect(name) for edit in drawn for name in ("pose", "count")} & turning == expected
    assert not any(edit.changes_medium for edit in edits(GENERAL.allowed(["colour", "texture"])))


def test_mistakes_name_their_fix(tmp_path):
    with pytest.raises(UserError, match=r"no vocabulary 'stor'. Use general"):
        load_vocabulary("stor")
    (tmp_path / "v.yaml").write_text("properties:\n  light:\n    - {when: night}\n  scene:\n    - {name: night}\n")
    with pytest.raises(UserError, match=r"'when: night'.*property above"):
        load_vocabulary(str(tmp_path / "v.yaml"))
