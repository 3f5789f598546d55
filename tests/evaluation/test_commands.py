import json
from dataclasses import replace

import pytest

import mmcontent
from mmcontent import UserError
from mmcontent.records.manifest import write_manifest
from mmcontent.records.reading import read_records

PHOTOS = "world:queries:2"


def test_evaluations_say_what_their_data_lacks(cli, catalog):
    assert "has no class" in cli("eval", "zeroshot", catalog.parent / "pictures", "--model", "tiny:clip").err
    assert "give a gallery" in cli("eval", "identity", catalog, "--model", "tiny:clip").err
    assert "Add {}" in cli("eval", "zeroshot", catalog, "--model", "tiny:clip", "--template", "a photo").err
    assert "Use cosine" in cli("eval", "identity", PHOTOS, "--model", "tiny:clip", "--scoring", "best").err


@pytest.mark.parametrize("task", ["identity", "zeroshot"])
def test_json_replaces_only_what_the_command_wrote(cli, tmp_path, task):
    write_manifest(tmp_path / "m.csv", read_records(PHOTOS))
    file = tmp_path / "r.json"
    command = ["eval", task, f"{tmp_path}/m.csv#caption=caption", "--model", "tiny:clip", "--json"]
    assert cli(*command, file).code == cli(*command, file).code == 0
    file.write_text("mine")
    refused = cli(*command, file)
    assert refused.code == 2 and "r.json has changed" in refused.err and file.read_text() == "mine"
    assert cli(*command, file, "--overwrite").code == 0 and json.loads(file.read_text())["task"] == task
    assert "which is read from" in cli(*command, tmp_path / "m.csv", "--overwrite").err


@pytest.mark.slow
def test_a_suite_never_replaces_the_users_report(cli, tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    (out / "report.md").write_text("mine")
    (tmp_path / "suite.yaml").write_text(f"title: Mine\nsets: {{photos: {{data: '{PHOTOS}', tasks: zeroshot}}}}")
    command = ["eval", "suite", tmp_path / "suite.yaml", "--model", "tiny:clip", "--out", out]
    refused = cli(*command)
    assert refused.code == 2 and "report.md" in refused.err
    assert [(file.name, file.read_text()) for file in out.iterdir()] == [("report.md", "mine")]
    assert cli(*command, "--overwrite").code == 0 and "# Mine" in (out / "report.md").read_text()
    (out / "notes.txt").write_text("mine")
    assert cli(*command).code == 0 and (out / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize(("task", "key"), [("identity", "map"), ("zeroshot", "acc1")])
def test_several_models_get_one_table_with_paired_differences(cli, tmp_path, task, key):
    def run(*models):
        options = [word for model in models for word in ("--model", model)]
        printed = cli("eval", task, "world:queries:6", *options, "--json", tmp_path / "r.json").out
        return printed, json.loads((tmp_path / "r.json").read_text())

    alone = [run(model)[1] for model in ("tiny:clip", "tiny:siglip")]
    first, second = (one["metrics"][key] for one in alone)
    printed, together = run("tiny:clip", "tiny:siglip", "tiny:clip")
    assert [one["metrics"] for one in together["results"]] == [one["metrics"] for one in (*alone, alone[0])]
    change, no_change = together["figures"][key]["changes"]
    assert change["low"] < change["value"] == pytest.approx(second - first) != 0
    assert no_change == {"value": 0, "low": 0, "high": 0}
    cells = [
        f"{100 * first:.1f}",
        f"{100 * second:.1f}",
        f"{100 * change['value']:+.1f} ({100 * change['low']:+.1f} to",
    ]
    assert any(all(cell in line for cell in cells) for line in printed.splitlines())


def test_precision_reaches_the_model(cli, tiny, tmp_path, monkeypatch):
    from mmcontent.encoders.tower import Tower

    used, run_frozen = set(), Tower.run_frozen
    monkeypatch.setenv("MMCONTENT_CACHE", str(tmp_path))
    monkeypatch.setattr(Tower, "run_frozen", lambda self, *rest: used.add(self.precision) or run_frozen(self, *rest))
    assert cli("eval", "identity", PHOTOS, "--model", "tiny:clip", "--precision", "bf16").code == 0
    assert used == {"bf16"}
    with pytest.raises(UserError, match="keeps its precision"):
        mmcontent.evaluate_zeroshot(PHOTOS, tiny, precision="bf16")


@pytest.mark.slow
def test_an_image_only_model_is_scored_on_all_that_needs_no_text(cli, models, tmp_path):
    refused = cli("eval", "zeroshot", PHOTOS, "--model", models("dino"))
    assert refused.code == 2 and "no text tower" in refused.err
    alone = mmcontent.evaluate_identity(PHOTOS, models("dino"), scoring="fused")["metrics"]
    assert "map" in alone and "text_acc1" not in alone
    both = ["--model", models("dino"), "--model", "tiny:clip"]
    assert "n/a" in cli("eval", "suite", PHOTOS, *both, "--scoring", "fused", "--out", tmp_path / "out").out
    (found,) = (one["figures"] for one in json.loads((tmp_path / "out/report.json").read_text())["sets"].values())
    assert found["identity/map"]["values"][0]["value"] == pytest.approx(alone["map"])
    assert [one["value"] is None for one in found["zeroshot/acc1"]["values"]] == [True, False]


@pytest.mark.slow
def test_an_image_only_run_says_what_it_cannot_measure(models, plain_settings, tmp_path):
    write_manifest(tmp_path / "m.csv", [replace(one, caption=None) for one in read_records("world:queries:4")])
    settings = plain_settings | {"model": models("dino"), "train.steps": 2, "train.interpolate": "auto"}
    validation = {"holdout": 0.25, "zeroshot": PHOTOS}
    results = mmcontent.train(settings, data=tmp_path / "m.csv", output=tmp_path / "run", validation=validation)
    assert list(results["after"]) == ["identity"]
    assert any("no text tower" in note for note in results["notes"])
