import json
import shutil
from dataclasses import replace

import pytest
from PIL import Image

import mmcontent
from mmcontent.records.images import load_image
from mmcontent.records.manifest import write_manifest
from mmcontent.records.reading import read_records

pytestmark = pytest.mark.slow


@pytest.fixture
def leaky(trained, tmp_path):
    """Two training pictures, a smaller JPEG of a third, and four other pictures."""
    load_image(trained.catalog[2].image).resize((160, 160), Image.Resampling.LANCZOS).save(tmp_path / "copy.jpg")
    copy = replace(trained.catalog[2], image=tmp_path / "copy.jpg")
    write_manifest(tmp_path / "test.csv", [*trained.catalog[:2], copy, *read_records("world:train:4")])
    return tmp_path / "test.csv"


def test_new_photos_of_known_instances_are_all_scored(trained):
    found = mmcontent.evaluate_zeroshot("world:queries:12", trained.folder)
    assert (found["n"], found["notes"]) == (48, [])


def test_training_pictures_and_their_copies_are_left_out_however_the_model_is_given(trained, leaky, tmp_path):
    for model in (trained.folder, mmcontent.load(trained.folder)):
        found = mmcontent.evaluate_zeroshot(leaky, model)
        assert found["n"] == 4 and "3 of the 7 images" in found["notes"][0]
    export = shutil.copytree(trained.folder / "export", tmp_path / "export")  # it carries no thumbnails
    assert mmcontent.evaluate_zeroshot(leaky, export)["n"] == 5
    assert mmcontent.evaluate_zeroshot(leaky, "tiny:siglip")["n"] == 7
    both = mmcontent.evaluate_zeroshot(leaky, ["tiny:siglip", trained.folder])
    assert [one["n"] for one in both["results"]] == [4, 4]


def test_a_child_answers_for_its_parents_data(trained, plain_settings, leaky, tmp_path):
    settings = plain_settings | {"model": trained.folder, "data": "world:queries:2", "train.steps": 1}
    results = mmcontent.train(settings, output=tmp_path / "child", validation={"zeroshot": leaky})
    assert [results[when]["zeroshot"]["n"] for when in ("before", "after")] == [4, 4]
    assert any("3 of the 7 images" in note for note in results["notes"])


def test_instances_that_a_model_was_trained_on_do_not_stand_in_for_unknown_objects(trained):
    def metrics(model):
        return mmcontent.evaluate_identity("world:queries:6", model, gallery="world:gallery:6")["metrics"]

    assert "open_set/auroc" in metrics("tiny:siglip") and "open_set/auroc" not in metrics(trained.folder)


def test_a_report_and_a_card_mark_scores_on_nothing_but_training_pictures(cli, trained, tmp_path):
    write_manifest(tmp_path / "test.csv", trained.catalog)
    options = ["--model", "tiny:siglip", "--model", trained.folder, "--out", tmp_path / "out", "--sweep"]
    result = cli("eval", "suite", tmp_path / "test.csv", *options)
    assert result.code == 0 and "training scores, not test scores" in result.out
    report = json.loads((tmp_path / "out/report.json").read_text())
    assert report["sets"]["test"]["overlaps"] == [False, True]
    accuracies = {point["alpha"]: point["zeroshot"] for point in report["sweeps"][0]["points"]}
    values = [one["value"] for one in report["sets"]["test"]["figures"]["zeroshot/acc1"]["values"]]
    assert [accuracies[0], accuracies[trained.results["interpolate"]]] == values
    card = mmcontent.export_model(trained.folder, tmp_path / "model", results=tmp_path / "out") / "README.md"
    assert "test (training data): zero-shot, top-1" in card.read_text()
