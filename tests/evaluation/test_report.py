import json
import os
import re
import shutil
from dataclasses import replace

import pytest

import mmcontent
from mmcontent.encoders.loading import load_encoder
from mmcontent.evaluation.sweep import best_alpha
from mmcontent.records.manifest import write_manifest
from mmcontent.records.reading import read_records
from support.helpers import weights, words

HOSTILE = '<script>document.title="run"</script><img src="http://127.0.0.1:9/x"> $a^$ | *b*'
BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@pytest.mark.skipif(not BROWSER and not os.environ.get("CI"), reason="needs Chromium on the PATH")
def test_the_report_stands_alone_and_shows_text_as_text(quick, tmp_path):
    from playwright.sync_api import sync_playwright

    records = read_records("world:queries:6")
    named = [
        replace(one, caption=HOSTILE + one.label, label=HOSTILE + one.label, domain=HOSTILE + str(index % 2))
        for index, one in enumerate(records)
    ]
    write_manifest(tmp_path / "photos.csv", named)
    data = {"queries": tmp_path / "photos.csv", "gallery": None, "zeroshot": tmp_path / "photos.csv"}
    mmcontent.train(quick, validation=data)
    with sync_playwright() as playwright:
        page, requests = playwright.chromium.launch(executable_path=BROWSER).new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "run/report.html").as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [(tmp_path / "run/report.html").as_uri()]
        assert page.locator("script").count() == 0 and HOSTILE in page.inner_text("body")
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.locator("img.plot").count() == 3 and page.locator("figure img").count() >= 7
    assert r"\<script\>" in (tmp_path / "run/report.md").read_text()


def test_the_report_agrees_with_the_results(quick, tmp_path):
    results = mmcontent.train(quick | {"train.lr": 0.01})
    report = json.loads((tmp_path / "run/report.json").read_text())
    figure = report["sets"]["validation.queries"]["figures"]["identity/map"]
    before, after = (results[when]["identity"]["metrics"]["map"] for when in ("before", "after"))
    assert [one["value"] for one in figure["values"] + figure["changes"]] == pytest.approx(
        [before, after, after - before]
    )
    assert all(one["low"] <= one["value"] <= one["high"] for one in figure["values"])


def test_auto_picks_alpha_on_real_validation_data_only(cli, quick, tmp_path):
    quick |= {"train.interpolate": "auto", "train.steps": 20, "train.lr": 3e-3}
    result = cli("train", *words({key: value for key, value in quick.items() if "validation" not in key}))
    assert result.code == 2 and "validation.queries" in result.err
    alpha = mmcontent.train(quick)["interpolate"]
    points = json.loads((tmp_path / "run/report.json").read_text())["sweeps"][0]["points"]
    assert len(points) == 11 and alpha == max(points, key=lambda point: point["identity"])["alpha"] > 0
    name, tuned = next(iter(weights(tmp_path / "run").items()))
    base, loaded = (load_encoder(one).library_model.state_dict()[name] for one in ("tiny:siglip", tmp_path / "run"))
    assert loaded.allclose(base.lerp(tuned, alpha))


def test_auto_gives_up_at_most_a_point_of_zero_shot_accuracy():
    rows = [(0, 0.5, 0.8), (0.3, 0.6, 0.8), (0.6, 0.7, 0.79), (1, 0.9, 0.78)]
    assert best_alpha([dict(zip(("alpha", "identity", "zeroshot"), row, strict=True)) for row in rows]) == 0.6


def test_training_data_among_the_test_data_is_pointed_out(cli, quick, catalog, tmp_path):
    mmcontent.train(quick, export=True)
    write_manifest(tmp_path / "test.csv", read_records(catalog)[:3] + read_records("world:gallery:4"))
    options = ["--model", "tiny:siglip", "--model", tmp_path / "run", "--out", tmp_path / "out", "--sweep"]
    result = cli("eval", "suite", tmp_path / "test.csv", *options)
    assert result.code == 0 and "3 of the 7 images" in result.out and "3 of the 7 instances" in result.out
    assert len(json.loads((tmp_path / "out/report.json").read_text())["sweeps"][0]["points"]) == 6
    card = mmcontent.export_model(tmp_path / "run", tmp_path / "model", results=tmp_path / "out") / "README.md"
    assert re.search(r"test \(overlaps the training data\) \| zero-shot, top-1 \| [\d.]+ \|", card.read_text())
    assert "3 of the 7 images" in cli("eval", "zeroshot", tmp_path / "test.csv", "--model", tmp_path / "run/export").err
    assert "trained on" not in cli("eval", "zeroshot", "world:gallery:4", "--model", tmp_path / "run").err
