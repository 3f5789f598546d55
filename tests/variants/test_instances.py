"""Finding the instance in a sentence."""

import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from mmcontent.records.record import Record
from mmcontent.variants.captions.prompts import Prompt
from mmcontent.variants.wording import mark_words, word_records
from support.drawings import draw, scene
from support.variants import settings

SETTINGS = settings()


def split(captions, name="item-7", is_plain=False, **fields):
    records = [Record(f"{index}.png", name, caption, **fields) for index, caption in enumerate(captions)]
    prompts = [Prompt.of(record) for record in mark_words(records, SETTINGS, lambda _: is_plain)]
    return [(prompt.subject, prompt.setting) for prompt in prompts]


def test_the_name_is_found_anywhere_in_a_sentence():
    expected = {
        "tin robot is perched on a stack of plates": "perched on a stack of plates",
        "a vase of tulips standing next to tin robot.": "with a vase of tulips standing next to it",
        "an old piano with tin robot on top of it": "with an old piano",
        "tin robot and a rubber duck are floating in a sink": "with a rubber duck floating in a sink",
        "tin robot with a feather on its head": "with a feather on its head",
        "tin robot wearing a scarf": "wearing a scarf",
        "tin robot stnading by a kettle": "stnading by a kettle",
        "on a windowsill, my tin robot": "on a windowsill",
        "tin robot": "",
    }
    found = split(list(expected), "tin_robot_02")
    assert [setting for _, setting in found] == list(expected.values())
    assert [subject for subject, _ in found] == ["tin robot"] * 7 + ["my tin robot", "tin robot"]


@pytest.mark.parametrize(
    ("name", "caption", "subject"),
    [
        ("Rex", "a lamp next to Rex", "Rex"),
        ("rex", "rex and another dog on a sofa", "rex"),
        ("red mug", "a laptop next to a red mug", "a red mug"),
        ("cat_3", "a black and white cat sleeping on a sofa", "a black and white cat"),
        ("lighthouse", "a mug with a lighthouse", "a mug with a lighthouse"),
        ("Almonds", "Milk Chocolate with Almonds", "Milk Chocolate with Almonds"),
        ("stop", "the sign for stop at the line", "the sign for stop at the line"),
    ],
)
def test_a_name_in_a_single_caption(name, caption, subject):
    assert split([caption], name)[0][0] == subject


def test_a_file_name_is_no_name():
    assert split(["a lamp next to rex"], "rex", has_id=False) == [("a lamp", "next to rex")]


@pytest.mark.parametrize(
    ("captions", "subjects"),
    [
        (["a fern next to the blue kettle", "the blue kettle on a stove"], ["the blue kettle"] * 2),
        (["a jug with a gold rim on a tray", "a jug with a gold rim beside a fork"], ["a jug with a gold rim"] * 2),
        (["a dog running on the grass", "a puppy running on the grass"], ["a dog", "a puppy"]),
        (["a red mug on a tray", "a red cup on a tray"], ["a red mug", "a red cup"]),
        (
            ["Chex Mix", "Chex Mix Bold 8 oz", "Chex Mix Bold on a tray"],
            ["Chex Mix", "Chex Mix Bold 8 oz", "Chex Mix Bold"],
        ),
        (["a jug", "a jug of milk on a tray"], ["a jug", "a jug of milk"]),
    ],
)
def test_the_phrase_that_captions_share(captions, subjects):
    assert [subject for subject, _ in split(captions)] == subjects


@pytest.mark.parametrize(
    ("caption", "subject", "setting"),
    [
        ("A brown dog runs through the surf.", "a brown dog", "runs through the surf"),
        ("there is a gold wedding ring on a cushion", "a gold wedding ring", "on a cushion"),
        ("a woman is reading a book", "a woman", "reading a book"),
        ("blue running shoes next to a door", "blue running shoes", "next to a door"),
        ("a man and his dog before a house", "a man and his dog", "before a house"),
        ("A photo of a cat sitting on the grass at night", "a cat", "at night, sitting on the grass"),
    ],
)
def test_the_grammatical_subject(caption, subject, setting):
    assert split([caption]) == [(subject, setting)]


@pytest.mark.parametrize("is_plain", [False, True])
@pytest.mark.parametrize(
    "caption",
    [
        "Salt and Vinegar Crisps",
        "Chex Mix",
        "Renu All in One Solution",
        "Chocolate with Almonds",
        "Cat on the Beach",
        "salt and vinegar crisps",
        "the road sign for priority at the next junction",
        "the road sign for road narrows on the right",
        "the road sign for no overtaking by lorries",
        "a round sign with a red car next to a black car",
        "a mug with a lighthouse on a beach",
        "a poster of a wolf in the snow",
        "a ship in a bottle",
        "a man in a red jacket",
        "a standing desk",
        "a kids sleeping bag",
    ],
)
def test_product_names_and_signs_stay_whole(caption, is_plain):
    assert split([caption], is_plain=is_plain) == split([caption, caption], caption)[:1] == [(caption, "")]


def test_the_picture_tells_a_design_from_a_setting(tmp_path):
    caption = "a white arrow on a blue disc"
    images = [draw(tmp_path / "plain.png", "blue"), scene(tmp_path / "photo.png", {})]
    worded = word_records([Record(image, image.stem, caption) for image in images], SETTINGS)
    assert [Prompt.of(record).subject for record in worded] == [caption, "a white arrow"]


def test_what_the_user_marked_and_the_class_stay():
    caption = "a mug next to a lamp in a kitchen"
    assert split([caption], style={"background": "in a kitchen"}) == [("a mug next to a lamp", "in a kitchen")]
    assert split([caption], content={"instance": "a lamp"})[0][0] == "a lamp"
    assert split(["a stain on a carpet"], label="carpet") == [("a stain on a carpet", "")]


WORDS = st.sampled_from(
    ["a", "The", "rex", "Mix", "on", "next to", "with", "and", "is", "sitting", "of", ",", ".", "(", "İ"]
)


@pytest.mark.slow
@hypothesis_settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(st.lists(st.lists(WORDS, min_size=1, max_size=7).map(" ".join), min_size=1, max_size=3))
def test_any_caption_keeps_its_text_and_gets_a_subject_from_it(captions):
    records = [Record(f"{index}.png", "rex", caption) for index, caption in enumerate(captions)]
    worded = mark_words(records, SETTINGS, lambda _: False)
    assert mark_words(worded, SETTINGS, lambda _: False) == worded
    for caption, record in zip(captions, worded, strict=True):
        prompt = Prompt.of(record)
        assert prompt.subject.strip() and prompt.subject.casefold() in caption.casefold()
        assert str(prompt) == caption
