from dataclasses import replace

import pytest
import torch

from mmcontent.records.reading import read_records
from mmcontent.records.record import Record
from mmcontent.variants.captions.instances import named_things
from mmcontent.variants.captions.models import CaptionWriter, is_faithful
from mmcontent.variants.captions.prompts import Prompt
from mmcontent.variants.edits import load_vocabulary
from mmcontent.variants.wording import mark_style, word_records
from support.variants import settings


def marked(caption, label=None):
    return mark_style(Record("a.png", "a", caption, label), load_vocabulary("store").cues)


@pytest.mark.parametrize(
    ("caption", "subject", "style"),
    [
        ("A photo of a dog on the beach at sunset.", "a dog", ["A photo of", "at sunset", "on the beach"]),
        ("a beach towel on a sandy beach", "a beach towel", ["on a sandy beach"]),
        ("a cat on grass in a park", "a cat", ["on grass in a park"]),
        ("a bottle of milk, on a wooden table", "a bottle of milk", ["on a wooden table"]),
        (
            "a mug with blue stripes against a white background",
            "a mug with blue stripes",
            ["against a white background"],
        ),
    ],
)
def test_rules_mark_settings(caption, subject, style):
    record = marked(caption)
    assert (Prompt.of(record).subject, sorted(record.style.values())) == (subject, style)


@pytest.mark.parametrize(
    "caption",
    [
        "a beach towel",
        "a kitchen table",
        "a jacket in sand",
        "a ship in a bottle",
        "a mug with a lighthouse on a beach",
        "a poster of a wolf in the snow",
        "Cat on the Beach",
        "a photo frame",
        "on the beach",
    ],
)
def test_rules_leave_content_alone(caption):
    assert marked(caption).style == {}


def test_a_setting_that_is_the_class_stays():
    assert marked("a stain on a carpet", "carpet").style == {}


@pytest.mark.parametrize(
    ("caption", "named"),
    [
        ("a man and his dog before a house", ["a man", "his dog", "a house"]),
        ("a woman with a bicycle", ["a woman", "a bicycle"]),
        ("a black and white cat", ["a black-and-white cat"]),
        ("a bottle of the finest oil", ["a bottle of the finest oil"]),
        ("a mug with blue stripes", ["a mug with blue stripes"]),
        ("cats and dogs", ["cats", "dogs"]),
        ("Salt and Vinegar Crisps", ["Salt and Vinegar Crisps"]),
        (None, []),
    ],
)
def test_the_things_that_a_caption_names(caption, named):
    assert named_things(marked(caption)) == named


@pytest.mark.parametrize(
    ("rewrite", "verdict"),
    [
        ("a cup that is red and has a blue lid", True),
        ("a red cup", False),
        ("a red cup with a blue plastic lid", False),
        ("a blue cup with a red lid", False),
        ("a red cup without a blue lid", False),
    ],
)
def test_a_rewrite_may_not_lose_invent_or_swap_words(rewrite, verdict):
    assert is_faithful("a red cup with a blue lid", rewrite) == verdict


def test_only_faithful_rewrites_are_added_and_they_keep_the_setting(monkeypatch):
    rewrites = ["a cup that is red", "a red mug", "A red cup", "a big red cup"]
    monkeypatch.setattr(CaptionWriter, "_rewordings", lambda *_: rewrites)
    found = word_records([Record("a.png", "a", "a red cup in a kitchen")], settings({"captions.model": "scripted"}))
    assert [one.caption for one in found] == ["a red cup in a kitchen", "a cup that is red, in a kitchen"]
    assert found[1].style == {"background": "in a kitchen"}


@pytest.mark.real_model
def test_a_real_instruction_model_rewords():
    record = Record("a.png", "a", "a black dog with a red collar")
    rewrites = CaptionWriter("HuggingFaceTB/SmolLM2-135M-Instruct", seed=0).rewrites(record, 2)
    assert rewrites and all(one.caption != record.caption and "collar" in one.caption for one in rewrites)


def test_a_captioner_fills_only_the_gaps(catalog, models):
    records = read_records(catalog)[:2]
    named = {"captions.captioner": models("blip"), "captions.split": False}
    first, second = word_records([records[0], replace(records[1], caption=None)], settings(named))
    assert first == records[0] and set(second.caption.split()) <= {"red", "mug", "fish", "car"}


def test_a_captioner_runs_in_the_runs_precision(catalog, models, tmp_path, monkeypatch):
    monkeypatch.setenv("MMCONTENT_CACHE", str(tmp_path / "cache"))
    dtypes = set()

    def note(module, _, output):
        if isinstance(module, torch.nn.Linear):
            dtypes.add(output.dtype)

    named = {"captions.captioner": models("blip"), "train.precision": "bf16"}
    with torch.nn.modules.module.register_module_forward_hook(note):
        word_records([replace(read_records(catalog)[0], caption=None)], settings(named))
    assert dtypes == {torch.bfloat16}
