"""What users stored with earlier versions must open in every later one. Never regenerate these fixtures.

`format_1` was written by commit 86e98ee and `format_2` by 69e4a74, and each `embeddings.json` by the same code.
Paths were made relative, and large files that no test reads were deleted.
"""

import csv
import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import mmcontent
from mmcontent import UserError
from mmcontent.config.migrate import FORMAT, migrate
from mmcontent.config.run import Run
from mmcontent.config.settings import read_settings
from mmcontent.records.reading import read_records
from support.helpers import recipe, weights

FIXTURES = Path(__file__).parents[1] / "fixtures"
PICTURES = ["pictures/c0.jpg", "pictures/c1.jpg"]


@pytest.fixture
def format_1(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / "format_1", tmp_path / "stored"))


@pytest.fixture
def format_2(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / "format_2", tmp_path / "stored"))


def read_json(name):
    return json.loads(Path(name).read_text())


def read_csv(name):
    return list(csv.DictReader(Path(name).read_text("utf-8-sig").splitlines()))


def load(name):
    return mmcontent.load(name, precision="fp32")


def assert_embeds_as(model, run):
    found = torch.cat([model.embed_images(PICTURES), model.embed_texts(["a red mug"])])
    torch.testing.assert_close(found, torch.tensor(read_json("embeddings.json")[run]), atol=2e-3, rtol=0)


def test_a_run_and_a_gallery_of_format_1_give_the_embeddings_that_they_gave(format_1):
    gallery = mmcontent.Gallery.open("gallery.parquet", load("tiny:clip"))
    images = [row["image"] for row in gallery.rows]
    torch.testing.assert_close(gallery.embed(images=images), gallery.embeddings, atol=2e-3, rtol=0)
    expected = torch.tensor(read_json("embeddings.json"))
    torch.testing.assert_close(load("run").embed_images(images), expected, atol=2e-3, rtol=0)
    assert (expected - gallery.embeddings).abs().max() > 0.02
    with pytest.raises(UserError, match="another model"):
        mmcontent.Gallery.open("gallery.parquet", load("run"))


@pytest.mark.parametrize("run", ["head", "lora_image", "lora_text", "lora_still", "last", "child"])
def test_a_run_of_format_2_gives_the_embeddings_that_it_gave(format_2, run, caplog):
    if run == "child":
        shutil.rmtree("lora_image")  # its parent
    assert_embeds_as(load(run), run)
    assert "WARNING" not in caplog.text


def test_a_run_of_format_1_exports_with_its_counts(format_1):
    assert "4 images of 4 instances" in (mmcontent.export_model("run", "out") / "README.md").read_text()


def test_a_run_of_format_2_exports_with_its_scores(format_2):
    card = (mmcontent.export_model("head", "out") / "README.md").read_text()
    assert f"{100 * read_json('head/results.json')['after']['identity']['metrics']['map']:.1f}" in card
    assert_embeds_as(load("out"), "head")


def test_a_calibrated_gallery_gives_the_answers_that_it_gave_and_replaces_its_own_file(format_2):
    before = read_csv("answers.csv")
    mmcontent.identify("photos.csv", "gallery.parquet", load("head"), out="answers.csv")
    after = read_csv("answers.csv")
    assert {bool(row["instance"]) for row in before} == {False, True}
    for column in ("image", "instance", "guess"):
        assert [row[column] for row in after] == [row[column] for row in before]
    assert [float(row["score"]) for row in after] == pytest.approx([float(row["score"]) for row in before], abs=5e-3)


@pytest.mark.slow
def test_a_checkpoint_resumes_to_the_weights_that_it_would_have_reached(format_2):
    mmcontent.train(output="unfinished")
    torch.testing.assert_close(weights("unfinished"), load_file("unfinished_ends_as.safetensors"), atol=1e-3, rtol=0)
    assert Run(Path("unfinished")).facts()["format"] == FORMAT


@pytest.mark.slow
def test_a_run_that_cannot_resume_exactly_says_so_and_how_to_go_on(format_2, cli):
    result = cli("train", "output=unfinished_default")
    assert result.code == 2
    assert "Cannot resume unfinished_default exactly" in result.err
    assert "step 2" in result.err and "mmcontent train model=unfinished_default data=" in result.err
    settings = {"variants.per_image": 0, "train.steps": 1, "train.interpolate": 0, "masks.auto": False}
    settings |= {"validation.queries": "photos.csv", "validation.gallery": "catalog.csv"}
    mmcontent.train(settings, model="unfinished_default", data="catalog.csv", output="next")
    assert_embeds_as(load("next"), "unfinished_default")


@pytest.mark.parametrize("run", ["run", "run_with_variants"])
def test_an_unfinished_run_of_format_1_opens_at_its_checkpoint(format_1, run):
    finished = load(run).embed_texts("a mug")
    Path(run, "weights.safetensors").unlink()
    with pytest.raises(UserError, match=f"Cannot resume {run} exactly"):
        mmcontent.train(output=run)
    base = load("tiny:clip").embed_texts("a mug")
    assert 0 < torch.dist(load(run).embed_texts("a mug"), finished) < torch.dist(base, finished)


@pytest.mark.slow
def test_a_finished_run_takes_another_interpolation_and_then_its_own_again(format_2):
    mmcontent.train(output="lora_still", train={"interpolate": 0})
    found, base = (load(name).embed_images(PICTURES) for name in ("lora_still", "tiny:clip"))
    torch.testing.assert_close(found, base, atol=5e-4, rtol=0)  # the frozen layers' output is rounded to fp16
    mmcontent.train(output="lora_still", train={"interpolate": 0.4})
    assert_embeds_as(load("lora_still"), "lora_still")


def test_a_recipe_and_a_variants_manifest_of_format_1_keep_their_meaning(format_1):
    variants = read_records("variants/manifest.csv")
    assert [one.instance for one in variants] == [one.instance for one in read_records("catalog.csv")]
    assert all(one.image.is_file() and one.source.is_file() and one.engine == "compose" for one in variants)
    named = recipe(read_settings(Path("recipe.yaml")))
    assert (named.tune, named.tune_text, named.train.lr, named.train.batch_size) == ("head", "head", 0.01, 192)
    as_run = {"objective.text_text": 0.1, "objective.keep": 0.3, "train.interpolate": 0.4}
    assert recipe(read_settings(Path("recipe.yaml")) | as_run) == Run(Path("run")).recipe()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"train.text_lr": "0"}, {"tune_text": "frozen"}),
        ({"train.image_lr": 0.0}, {"tune": "frozen", "tune_text": "head"}),
        ({"tune": "full", "train.image_lr": "0"}, {"tune": "frozen", "tune_text": "full"}),
        ({"train.image_lr": "1e-3"}, {"train.lr": 1e-3}),
        ({"tune": "full", "train.lr": 1, "train.image_lr": 2}, {"tune": "full", "train.lr": 2, "train.text_lr": 1}),
        ({"train.real_share": "0.7", "log.every": 10, "train.save_minutes": 5}, {}),
        ({"tune": "lora", "lora.towers": "image"}, {"tune": "lora", "tune_text": "head"}),
        ({"tune": "lora", "lora.towers": ["text"]}, {"tune": "head", "tune_text": "lora"}),
        ({"variants.vocabulary": None}, {"variants.vocabulary": "store"}),
        ({"objective.bank": "0", "validation.drift": False, "reading.rules": 2}, {}),
    ],
)
def test_an_old_key_means_what_it_meant_and_the_user_is_told(old, new, caplog):
    assert recipe(old) == recipe(new)
    assert list(old)[-1] in caplog.text


@pytest.mark.parametrize("key", ["objective.bank", "train.real_share", "train.image_lr"])
def test_an_old_key_that_nothing_replaces_is_refused(key):
    with pytest.raises(UserError, match=f"{key}=0.5 is no longer supported"):
        recipe({"tune": "full", key: 0.5})


@pytest.mark.parametrize("kind", ["recipe", "run", "checkpoint", "gallery", "report"])
def test_a_later_format_is_refused(kind):
    with pytest.raises(UserError, match=f"file has format {FORMAT + 1}.* Upgrade"):
        migrate(kind, {"format": FORMAT + 1}, "file")
