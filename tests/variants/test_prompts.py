from dataclasses import replace

import numpy as np
import pytest

from mmcontent.records.record import Record
from mmcontent.variants.captions.prompts import Prompt, augment, content_words
from mmcontent.variants.edits import load_vocabulary

ALL = load_vocabulary("store").properties


@pytest.mark.parametrize(
    ("caption", "style", "subject"),
    [
        ("a beach towel", {}, "a beach towel"),
        ("a beach towel", {"background": "beach"}, "a beach towel"),
        ("a beach towel on the beach.", {"background": "beach"}, "a beach towel"),
        ("a dog on a beach", {}, "a dog on a beach"),
        ("A sketch of a dog in dim light", {"light": "in dim light", "medium": "sketch"}, "a dog"),
        ("a sketch pad", {"medium": "sketch"}, "a sketch pad"),
    ],
)
def test_caption_words_are_content_unless_marked(caption, style, subject):
    assert Prompt.of(Record("a.png", "a", caption, style=style)).subject == subject


def test_content_columns_join_the_prompt():
    shirt = Record("a.png", "a", "a red shirt", "shirt", content={"colour": "red", "size": "XL"})
    assert str(Prompt.of(shirt)) == "a red shirt, XL"
    assert str(Prompt.of(replace(shirt, caption=None))) == "red XL shirt"


def test_content_words_ignore_only_what_does_not_matter():
    assert content_words("An  Apple.") == content_words("apple")
    different = ["milk 1.5%", "milk 15%", "C++ book", "C book", "red cup, blue lid", "blue cup, red lid", "vitamin a"]
    assert len({content_words(text) for text in [*different, "vitamin"]}) == 8


def test_augmentation_adds_swaps_drops_and_reorders_but_keeps_the_subject():
    start = Prompt("a beach towel", {"light": "in dim light", "background": "on grass"})
    prompts = [augment(start, ALL, np.random.default_rng(seed)) for seed in range(200)]
    assert all("beach towel" in str(prompt) for prompt in prompts)
    assert any("pose" in prompt.style for prompt in prompts)
    assert any(prompt.style.get("light") not in (None, "in dim light") for prompt in prompts)
    assert any("light" not in prompt.style for prompt in prompts)
    assert any("on grass, in dim light" in str(prompt) for prompt in prompts)
    for prompt in prompts:  # as it would come back from a manifest
        again = Prompt.of(Record("a.png", "a", str(prompt), style=prompt.style))
        assert content_words(again.subject) == "beach towel"


@pytest.mark.parametrize(
    ("subject", "text"),
    [
        ("a pear", "a photo of a pile of pears on a shelf, in dim light"),
        ("a blue box", "a photo of a pile of blue boxes on a shelf, in dim light"),
        ("a cherry", "a photo of a pile of copies of a cherry, on a shelf, in dim light"),
        ("a mug with stripes", "a photo of a pile of copies of a mug with stripes, on a shelf, in dim light"),
        ("my cat", "a photo of a pile of copies of my cat, on a shelf, in dim light"),
        ("Chex Mix", "a photo of a pile of Chex Mix on a shelf, in dim light"),
    ],
)
def test_a_variants_caption_reads_as_english_and_gives_its_subject_back(subject, text):
    style = {"light": "in dim light", "count": "a pile of", "background": "on a shelf", "medium": "a photo of"}
    assert str(Prompt(subject, style, is_parsed=True)) == text
    again = Prompt.of(Record("a.png", "a", text, content={"instance": subject}, style=style))
    assert (again.subject, str(again)) == (subject, text)


def test_the_loss_is_told_the_setting_and_whether_a_caption_is_a_class_name():
    bare = Prompt("an apple", {"medium": "a photo of"})
    assert bare.setting == "" and bare.is_class_name("Apple")
    assert bare.restyled({"background": "on grass", "light": "at night"}).setting == "on grass, at night"
    assert not Prompt("a red apple").is_class_name("apple") and not bare.is_class_name(None)


def test_instance_words_that_the_caption_lacks_are_not_used():
    assert Prompt.of(Record("a.png", "a", "a teapot", content={"instance": "a mug"})).subject == "a teapot"
