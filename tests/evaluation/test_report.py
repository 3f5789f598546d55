import csv
import json
import os
import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import mmcontent
from mmcontent.encoders.loading import load_encoder
from mmcontent.evaluation.inputs import short_name
from mmcontent.evaluation.report.run import summarize
from mmcontent.evaluation.sweep import best_alpha
from mmcontent.records.manifest import write_manifest
from mmcontent.records.reading import read_records
from support.helpers import weights, words

HOSTILE = '<script>document.title="run"</script><img src="missing.png"> $a^$ | *b*'
BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@pytest.mark.slow
@pytest.mark.skipif(not BROWSER and not os.environ.get("CI"), reason="needs Chromium on the PATH")
def test_the_report_stands_alone_and_shows_text_as_text(plain_settings, tmp_path):
    from playwright.sync_api import sync_playwright

    named = [
        replace(
            one,
            instance=HOSTILE + one.instance,
            caption=HOSTILE + one.label,
            label=HOSTILE + one.label,
            domain=HOSTILE + str(index % 2),
        )
        for index, one in enumerate(read_records("world:queries:6"))
    ]
    write_manifest(tmp_path / "photos.csv", named)
    data = {"queries": tmp_path / "photos.csv", "zeroshot": tmp_path / "photos.csv"}
    mmcontent.train(plain_settings, data="world:gallery:10", output=tmp_path / "run", validation=data)
    address = (tmp_path / "run/report.html").as_uri()
    with sync_playwright() as playwright:
        page, requests = playwright.chromium.launch(executable_path=BROWSER).new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address)
        assert [url for url in requests if not url.startswith("data:")] == [address]
        assert page.locator("script").count() == 0 and HOSTILE in page.inner_text("body")
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.locator("img.plot").count() == 2 and page.locator(".pairs figure img").count() >= 3
        assert "Wrong with both models" in page.inner_text("body")
        assert page.inner_text("h1 + .summary > p").startswith("The model ")
        page.set_viewport_size({"width": 400, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
    assert r"\<script\>" in (tmp_path / "run/report.md").read_text()


@pytest.mark.slow
def test_the_report_agrees_with_the_results(trained):
    report = json.loads((trained.folder / "report.json").read_text())
    metric = report["sets"]["validation.queries"]["figures"]["identity/map"]
    before, after = (trained.results[when]["identity"]["metrics"]["map"] for when in ("before", "after"))
    values = [one["value"] for one in metric["values"] + metric["changes"]]
    assert values == pytest.approx([before, after, after - before]) and before != after
    assert all(one["low"] <= one["value"] <= one["high"] for one in metric["values"])
    assert json.loads((trained.folder / "results.json").read_text()) == trained.results


@pytest.mark.slow
def test_the_closing_scores_are_those_of_identify_for_both_models(trained):
    queries = read_records("world:queries:12")[:40]  # the rest are unknown objects
    right = {}
    for when, model in (("before", "tiny:siglip"), ("after", trained.folder)):
        answers = mmcontent.identify([one.image for one in queries], "world:gallery:10", model)
        right[when] = sum(row["guess"] == one.instance for row, one in zip(answers, queries, strict=True))
        by_cosine = mmcontent.evaluate_identity("world:queries:12", model, gallery="world:gallery:10")["metrics"]
        found = trained.results[when]["identity"]["metrics"]
        assert found["recall@1"] == right[when] / 40 and "open_set/accepted@10%" in found
        assert found["open_set/recall@1"] == right[when] / 48
        assert found["map"] != found["cosine/map"] == pytest.approx(by_cosine["map"], abs=0.01)
    summary = " ".join(trained.results["summary"])
    assert f"names {right['after']} of 40 photos correctly with this model, and {right['before']} with" in summary
    assert "Another 8 show unknown objects" in summary and f"so {right['after'] / 48:.1%} of all" in summary


def figure(before, after, low, high):
    values = [{"value": value, "low": 0, "high": 1} for value in (before, after)]
    return {
        "is_share": True,
        "n": 40,
        "values": values,
        "changes": [{"value": after - before, "low": low, "high": high}],
    }


@pytest.mark.parametrize(
    ("top1", "zeroshot", "verdict"),
    [
        ((0.5, 0.7, 0.1, 0.3), (0.8, 0.79, -0.03, 0.01), "got better at naming the object in a picture."),
        ((0.5, 0.6, -0.1, 0.3), (0.8, 0.8, -0.01, 0.01), "did not clearly get better or worse."),
        ((0.5, 0.7, 0.1, 0.3), (0.8, 0.7, -0.2, -0.05), "in a picture, but worse at zero-shot classification."),
        ((0.7, 0.5, -0.3, -0.1), (0.8, 0.8, -0.01, 0.01), "got worse at naming the object in a picture."),
    ],
)
def test_the_summary_claims_only_changes_whose_interval_leaves_out_zero(top1, zeroshot, verdict):
    figures = {"identity/recall@1": figure(*top1), "zeroshot/acc1": figure(*zeroshot)}
    assert next(summarize({"figures": figures, "synthetic": False})).endswith(verdict)


@pytest.mark.slow
def test_a_report_names_no_place_and_holds_no_column_that_it_does_not_show(trained, tmp_path):
    folder = tmp_path / "home-of-alice"
    model = shutil.copytree(trained.folder / "export", folder / "model")
    write_manifest(
        folder / "q.csv", [replace(one, extra={"customer": "Bob"}) for one in read_records("world:queries:3")]
    )
    sets = {"q": {"data": str(folder / "q.csv"), "tasks": "identity"}, "lost": {"data": str(folder / "lost.csv")}}
    (tmp_path / "suite.yaml").write_text(json.dumps({"title": "T", "sets": sets}))
    assert mmcontent.evaluate_suite(tmp_path / "suite.yaml", model, tmp_path / "out")["models"] == ["model"]
    for file in [*(tmp_path / "out").glob("report.*"), *trained.folder.glob("report.*")]:
        assert not [one for one in ("of-alice", "customer", str(tmp_path.parent)) if one in file.read_text()], file
    assert short_name("https://user:secret@host/data/x.tar?token=secret") == "x.tar"
    assert short_name("open_clip:local-dir:/home/alice/runs/shop/export") == "shop/export"
    assert short_name("google/siglip-base-patch16-224") == "google/siglip-base-patch16-224"


@pytest.mark.slow
def test_predictions_accuracies_and_confusions_are_those_of_identify(trained):
    queries = read_records("world:queries:12")
    answers = mmcontent.identify([one.image for one in queries], "world:gallery:10", trained.folder)
    guesses = [row["guess"] for row in answers]
    with (trained.folder / "predictions.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["model"] == "after"]
    assert [(trained.folder / row["image"]).resolve() for row in rows] == [one.image.resolve() for one in queries]
    assert [row["guess"] for row in rows] == guesses
    assert [float(row["score"]) for row in rows] == pytest.approx([row["score"] for row in answers], abs=2e-3)
    assert [row["rank"] == "1" for row in rows] == [row["guess"] == row["instance"] for row in rows]
    assert [row["rank"] for row in rows[40:]] == [""] * 8

    report = json.loads((trained.folder / "report.json").read_text())["sets"]["validation.queries"]["identity"]
    pairs = [(one.instance, guess) for one, guess in zip(queries[:40], guesses, strict=False)]
    accuracies = {name: np.mean([guess == name for truth, guess in pairs if truth == name]) for name, _ in pairs}
    assert {one["instance"]: one["recall@1"][1] for one in report["instances"]} == accuracies
    assert report["instances"][0]["recall@1"][1] == min(accuracies.values())
    mistakes = Counter(pair for pair in pairs if pair[0] != pair[1]).most_common(8)
    assert [((one["instance"], one["taken_for"]), one["counts"][1]) for one in report["confusions"]] == mistakes


@pytest.mark.slow
def test_a_suite_takes_loaded_models_and_a_gallery(trained, tmp_path):
    models = {"base": "tiny:siglip", "tuned": mmcontent.load(trained.folder)}
    report = mmcontent.evaluate_suite("world:queries:12", models, tmp_path / "out", gallery="world:gallery:10")
    (found,) = report["sets"].values()
    expected = [trained.results[when]["identity"]["metrics"]["cosine/map"] for when in ("before", "after")]
    assert [one["value"] for one in found["figures"]["identity/map"]["values"]] == pytest.approx(expected, abs=0.01)
    assert report["models"] == ["base", "tuned"]


@pytest.mark.slow
def test_auto_picks_alpha_on_real_validation_data_only(cli, plain_settings, tmp_path):
    settings = plain_settings | {"data": "world:gallery:10", "output": tmp_path / "run", "train.interpolate": "auto"}
    result = cli("train", *words(settings))
    assert result.code == 2 and "validation.queries" in result.err
    validation = {"queries": "world:queries:6", "gallery": "world:gallery:10"}
    alpha = mmcontent.train(settings, validation=validation)["interpolate"]
    points = json.loads((tmp_path / "run/report.json").read_text())["sweeps"][0]["points"]
    assert len(points) == 11 and alpha == max(points, key=lambda point: point["identity"])["alpha"] > 0
    name, tuned = next(iter(weights(tmp_path / "run").items()))
    base, loaded = (load_encoder(one).library_model.state_dict()[name] for one in ("tiny:siglip", tmp_path / "run"))
    assert loaded.allclose(base.lerp(tuned, alpha))


def test_auto_gives_up_at_most_a_point_of_zero_shot_accuracy():
    rows = [(0, 0.5, 0.8), (0.3, 0.6, 0.8), (0.6, 0.7, 0.79), (1, 0.9, 0.78)]
    assert best_alpha([dict(zip(("alpha", "identity", "zeroshot"), row, strict=True)) for row in rows]) == 0.6
