"""What users stored in format 1 must open in every later version. Never regenerate these fixtures."""

import csv
import json
import shutil
from pathlib import Path

import pytest
import torch

import mmcontent
from mmcontent.config.settings import read_settings
from mmcontent.records.reading import read_records
from support.helpers import assert_same_weights, losses_of, recipe

STORED = Path(__file__).parents[1] / "fixtures/format_1"


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))


def test_a_run_and_its_gallery_give_the_embeddings_that_they_gave():
    model = mmcontent.load("run")
    gallery = mmcontent.Gallery.open("gallery.parquet", mmcontent.load("tiny:clip"))
    images = [row["image"] for row in gallery.rows]
    torch.testing.assert_close(gallery.embed(images=images), gallery.embeddings, atol=2e-3, rtol=0)
    expected = torch.tensor(json.loads(Path("embeddings.json").read_text()))
    torch.testing.assert_close(model.embed_images(images), expected, atol=2e-3, rtol=0)
    assert (expected - gallery.embeddings).abs().max() > 0.02
    assert "4 images of 4 instances" in (mmcontent.export_model("run", "out") / "README.md").read_text()


@pytest.mark.slow
def test_a_checkpoint_resumes():
    Path("run/weights.safetensors").unlink()
    mmcontent.train(output="run")
    assert_same_weights("run", STORED / "run", atol=1e-3)


def test_a_recipe_and_a_variants_manifest_keep_their_meaning():
    assert recipe(read_settings(Path("recipe.yaml"))).train.lr == 0.01
    variants = read_records("variants/manifest.csv")
    assert [one.instance for one in variants] == [one.instance for one in read_records("catalog.csv")]
    assert all(one.image.is_file() and one.source.is_file() and one.engine == "compose" for one in variants)
    assert all(words in one.caption for one in variants for words in one.style.values())
    mmcontent.train("recipe.yaml", output="again", objective={"text_text": 0.1, "keep": 0.3})  # as that run has them
    assert losses_of("again") == pytest.approx(losses_of("run"), rel=1e-3)


@pytest.mark.slow
def test_a_run_with_the_built_in_vocabulary_paints_the_same_variants_resumes_and_exports():
    run = Path("run_with_variants")
    captions = [row["caption"] for row in csv.DictReader((run / "variants/manifest.csv").open())]
    (run / "weights.safetensors").unlink()
    shutil.rmtree(run / "variants")
    mmcontent.train(output=run)
    assert [one.caption for one in read_records(run / "variants/manifest.csv")] == captions
    assert losses_of(run) == pytest.approx(losses_of(STORED / run), rel=1e-2)
    assert_same_weights(run, STORED / run, atol=2e-3)
    exported = mmcontent.load(mmcontent.export_model(run, "out")).embed_texts("a mug")
    torch.testing.assert_close(exported, mmcontent.load(run).embed_texts("a mug"), atol=2e-3, rtol=0)
