"""What the model card says, and what it keeps to itself."""

import json
import re
import shutil

import pytest
from huggingface_hub import ModelCard

import mmcontent
from mmcontent import UserError
from mmcontent.encoders.tiny import tiny_folder
from support.stand_in_hub import card_errors

pytestmark = pytest.mark.slow


@pytest.fixture
def base(tmp_path):
    folder = shutil.copytree(tiny_folder("siglip"), tmp_path / "private-base")
    (folder / "README.md").write_text("---\nlicense: mit\n---\n")
    return folder


def test_the_card_tells_how_the_model_was_made_and_how_it_scores(quick, base, models, tmp_path):
    diffusion = {"variants.engine": ["compose", "diffusion"], "diffusion.generator": models("sd-turbo")}
    results = mmcontent.train(quick | diffusion, model=base)
    entry = {"data": "world:gallery:8", "tasks": "zeroshot"}
    sets = {"<b>x|y": entry, "b x y": entry, "靴": entry, "seen": entry | {"data": quick["data"]}}
    (tmp_path / "suite.yaml").write_text(json.dumps({"title": "T", "sets": sets}))
    mmcontent.evaluate_suite(tmp_path / "suite.yaml", [base, tmp_path / "run"], tmp_path / "suite")
    folder = mmcontent.export_model(tmp_path / "run", tmp_path / "out", results=tmp_path / "suite")
    card = ModelCard.load(folder / "README.md")
    scores = {(one.dataset_name, one.metric_type): one.metric_value for one in card.data.eval_results}
    assert scores["validation.queries", "identity/map"] == round(
        100 * results["after"]["identity"]["metrics"]["map"], 2
    )
    assert ("<b>x|y", "zeroshot/acc1") in scores and r"\<b\>x\|y" in card.text and card.data.license == "mit"
    assert card_errors(card.content) == []
    types = {result.dataset_name: result.dataset_type for result in card.data.eval_results}
    assert len(set(types.values())) == len(types) and "seen (training data)" in types
    for words in ("8 images of 8 instances", "8 from the diffusion engine", "a local generator", "train.steps: 4"):
        assert words in card.text
    assert str(tmp_path.parent) not in card.content and "catalog" not in card.content
    mmcontent.train(output=tmp_path / "run", train={"interpolate": 1})
    with pytest.raises(UserError, match="no results of these weights"):
        mmcontent.export_model(tmp_path / "run", tmp_path / "other", results=tmp_path / "suite")


def test_the_card_holds_a_suites_headline_table_and_says_how_each_table_was_scored(cli, quick, base, tmp_path):
    mmcontent.train(quick, model=base)
    sets = {
        "shop": {"data": "world:queries:6", "gallery": "world:gallery:6", "tasks": "identity"},
        "classes": {"data": "world:gallery:8", "tasks": "zeroshot"},
    }
    headline = {"shop, mAP": "shop/identity/map", "words": ["classes/zeroshot/acc1", "shop/identity/text_acc1"]}
    (tmp_path / "suite.yaml").write_text(json.dumps({"title": "Unseen", "sets": sets, "headline": headline}))
    report = mmcontent.evaluate_suite(tmp_path / "suite.yaml", [base, tmp_path / "run"], tmp_path / "suite")
    assert cli("export", tmp_path / "run", "--out", tmp_path / "out", "--results", tmp_path / "suite").code == 0
    card = ModelCard.load(tmp_path / "out/README.md")
    unseen, own = card.text.split("### ")[1:]
    for label, figure in report["headline"].items():
        before, after, change = (100 * one["value"] for one in figure["values"] + figure["changes"])
        assert f"| {label} | {before:.1f} | {after:.1f} | {change:+z.1f} (" in unseen
    assert "| Base | This model |" in unseen and "plain cosine" in unseen and "top-5" not in unseen
    assert "as `identify` matches them" in own and "by plain cosine, top-1" in own
    assert card_errors(card.content) == []


def test_a_childs_card_keeps_its_ancestry_and_names_no_place(quick, base, tmp_path):
    mmcontent.train(quick, model=base, export=True)
    mmcontent.train(quick, model=tmp_path / "run/export", data="world:train:5", output=tmp_path / "private-second")
    mmcontent.train(quick, model=tmp_path / "private-second", data="world:train:3", output=tmp_path / "private-child")
    first = mmcontent.export_model(tmp_path / "private-child", tmp_path / "first")
    again = mmcontent.export_model(mmcontent.load(first), tmp_path / "again", half=True)
    for folder in (first, again):
        card = ModelCard.load(folder / "README.md")
        assert card.data.license == "mit"
        assert re.findall(r"(\d)\. It was trained on (\d) images", card.text) == [("1", "8"), ("2", "5"), ("3", "3")]
        for file in folder.iterdir():
            assert not any(word.encode() in file.read_bytes() for word in (str(tmp_path.parent), "private-")), file
