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


def warnings_of(caplog, data, model):
    caplog.clear()
    mmcontent.evaluate_zeroshot(data, model)
    return " ".join(one.getMessage() for one in caplog.records if one.levelname == "WARNING")


def test_new_photos_of_known_instances_are_no_leakage(trained, caplog):
    assert warnings_of(caplog, "world:queries:12", trained.folder) == ""
    assert "knows 10 of the 12 instances" in caplog.text
    report = json.loads((trained.folder / "report.json").read_text())["sets"]["validation.queries"]
    assert report["overlaps"] == [False, False] and report["notes"] == []


def test_shared_and_copied_pictures_are_found_however_the_model_is_given(trained, leaky, caplog, tmp_path):
    for model in (trained.folder, mmcontent.load(trained.folder)):
        assert "3 of the 7 images" in warnings_of(caplog, leaky, model)
    export = shutil.copytree(trained.folder / "export", tmp_path / "export")
    assert "2 of the 7 images" in warnings_of(caplog, leaky, export)
    assert warnings_of(caplog, leaky, "tiny:siglip") == ""


def test_a_run_that_stored_no_signatures_still_knows_its_exact_pictures(trained, leaky, caplog, tmp_path):
    run = shutil.copytree(trained.folder, tmp_path / "run")
    stored = json.loads((run / "trained_on.json").read_text())
    (run / "trained_on.json").write_text(json.dumps({key: stored[key] for key in ("images", "instances")}))
    assert "2 of the 7 images" in warnings_of(caplog, leaky, run)


def test_a_child_answers_for_its_parents_data(trained, plain_settings, leaky, caplog, tmp_path):
    settings = plain_settings | {"model": trained.folder, "data": "world:queries:2", "train.steps": 1}
    results = mmcontent.train(settings, output=tmp_path / "child", validation={"zeroshot": leaky})
    assert any("3 of the 7 images" in note for note in results["notes"])
    assert "3 of the 7 images" in warnings_of(caplog, leaky, tmp_path / "child")


def test_a_report_and_a_card_mark_the_leakage(cli, trained, leaky, tmp_path):
    options = ["--model", "tiny:siglip", "--model", trained.folder, "--out", tmp_path / "out", "--sweep"]
    result = cli("eval", "suite", leaky, *options)
    assert result.code == 0 and "3 of the 7 images" in result.out
    report = json.loads((tmp_path / "out/report.json").read_text())
    assert report["sets"]["test"]["overlaps"] == [False, True]
    accuracies = {point["alpha"]: point["zeroshot"] for point in report["sweeps"][0]["points"]}
    values = [one["value"] for one in report["sets"]["test"]["figures"]["zeroshot/acc1"]["values"]]
    assert [accuracies[0], accuracies[trained.results["interpolate"]]] == values
    card = mmcontent.export_model(trained.folder, tmp_path / "model", results=tmp_path / "out") / "README.md"
    assert "test (overlaps the training data) | zero-shot, top-1" in card.read_text()
