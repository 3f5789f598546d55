import tarfile
from dataclasses import replace

import cv2
import numpy as np
import pytest
from helpers import noise_image, recipe
from PIL import Image, ImageDraw

from mmcontent import UserError
from mmcontent.records.reading import read_records
from mmcontent.records.record import Record
from mmcontent.records.survey import Survey
from mmcontent.views.compose.effects import EFFECTS, compose
from mmcontent.views.compose.shapes import SHAPES
from mmcontent.views.edits import Choice, Edit, draw_edit, load_vocabulary
from mmcontent.views.masks import load_source
from mmcontent.views.preparation import make_variants
from mmcontent.views.prompts import Prompt, augment, content_words
from mmcontent.views.variants import VariantMaker

ALL = load_vocabulary().properties
SHIRT = [(20, 15), (80, 15), (95, 40), (75, 45), (75, 90), (25, 90), (25, 45), (5, 40)]
PENCIL = [(46, 5), (54, 5), (54, 95), (46, 95)]


def draw(path, colour, outline=SHIRT, backdrop="white", mode="RGB"):
    image = Image.new(mode, (100, 100), backdrop)
    ImageDraw.Draw(image).polygon(outline, colour)
    image.save(path)
    return path


def plain(data="unused", output="unused", **variants):
    """A recipe that needs no model."""
    settings = {"data": data, "output": output, "gate.enabled": False, "masks.auto": False, "cache": False}
    return recipe(settings | {f"variants.{key}": value for key, value in variants.items()})


def vary(records, folder, **settings):
    return VariantMaker(Survey.of(records), plain(size=64, **settings)).for_training(folder)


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


def test_a_few_edits_already_follow_the_weights():
    for series in range(20):
        piles = sum(draw_edit(ALL, series, index).choices["count"].effect == "pile" for index in range(20))
        assert abs(piles - 7) <= 2


@pytest.mark.parametrize("given", ["white backdrop", "green backdrop", "alpha", "mask", "inverted mask"])
def test_cutting_out(tmp_path, given):
    truth = np.asarray(Image.open(draw(tmp_path / "truth.png", 255, backdrop=0, mode="L"))) > 0
    record = Record(tmp_path / "a.png", "a")
    if given == "alpha":
        draw(record.image, "white", backdrop=(255, 255, 255, 0), mode="RGBA")
    elif "mask" in given:
        noise_image(0, (100, 100)).save(record.image)
        Image.fromarray(truth ^ ("inverted" in given)).resize((200, 200)).save(tmp_path / "mask.png")
        record = replace(record, mask=tmp_path / "mask.png")
    else:
        draw(record.image, "red", backdrop=given.split()[0])
    found = load_source(record, 100).mask > 0.5
    assert (found & truth).sum() / (found | truth).sum() > 0.93


def test_white_print_inside_an_object_is_not_cut_away(tmp_path):
    image = Image.open(draw(tmp_path / "a.png", "navy"))
    ImageDraw.Draw(image).rectangle((45, 45, 55, 55), "white")
    image.save(tmp_path / "a.png")
    assert load_source(Record(tmp_path / "a.png", "a"), 100).mask[50, 50] == pytest.approx(1)


@pytest.mark.parametrize(("name", "effect"), [(name, effect) for name in EFFECTS for effect in EFFECTS[name]])
def test_every_effect_changes_the_picture_and_leaves_the_object(tmp_path, name, effect):
    source = load_source(Record(draw(tmp_path / "a.png", "#ff00ff"), "a"), 100)
    clutter = [load_source(Record(draw(tmp_path / "b.png", "green", PENCIL), "b"), 100).cutout()]
    plain, edited = (
        compose(source, Edit({name: Choice(effect=one)}, {}), clutter, 1, 96).pixels.astype(int)
        for one in (None, effect)
    )
    assert np.abs(plain - edited).mean() > 0.5
    if effect not in ("sketch", *SHAPES):
        assert (edited[..., [0, 2]].min(axis=2) > edited[..., 1] + 60).mean() > 0.08


@pytest.mark.parametrize("seed", range(5))
def test_shape_media_keep_the_shape_and_drop_the_colour(tmp_path, seed):
    source = load_source(Record(draw(tmp_path / "a.png", "#800080"), "a"), 100)
    others = [load_source(Record(draw(tmp_path / "b.png", "#00a000", PENCIL), "b"), 100).cutout()]
    made = {one: compose(source, Edit({"medium": Choice(effect=one)}, {}), others, seed, 128) for one in SHAPES}
    corners = (np.array(SHIRT) - (5, 15)) / (90, 75)  # in the unit square of the shirt's bounds
    placed = cv2.perspectiveTransform(corners[None], np.asarray(made["silhouette"].placement))
    shirt = cv2.fillPoly(np.zeros((128, 128), np.uint8), placed.round().astype(np.int32), 1)
    rim = cv2.morphologyEx(shirt, cv2.MORPH_GRADIENT, np.ones((9, 9), np.uint8)) > 0
    inside, outside = (shirt > 0) & ~rim, (shirt == 0) & ~rim
    filled, lines = (made[one].pixels.max(axis=2) < 170 for one in ("silhouette", "outline"))
    assert filled[inside].all() and not filled[outside].any()
    assert lines[rim].sum() > 150 and not lines[~rim].any()
    red, green, blue = made["retextured"].pixels.astype(float).transpose(2, 0, 1)
    assert green[inside].mean() > 2 * (red + blue)[inside].mean() and green[inside].mean() < 0.9 * green[outside].mean()


def test_shape_media_are_left_out_where_they_cannot_be_painted(tmp_path):
    def media(*records):
        variants = vary(records, tmp_path / str(len(records)), per_image=14, vocabulary="data/shape_edits.yaml")
        return {one.style["medium"] for one in variants if one.instance == records[0].instance} - set(photos)

    photos = ("a photo of", "a picture of")
    noise_image(0).save(tmp_path / "scene.png")
    scene = Record(tmp_path / "scene.png", "scene", "a scene")
    shirt = Record(draw(tmp_path / "a.png", "red"), "shirt", "a shirt")
    pencil = Record(draw(tmp_path / "b.png", "green", PENCIL), "pencil", "a pencil")
    assert media(scene) == set()
    assert media(shirt, scene) == {"a silhouette of", "a line drawing of"}
    assert media(shirt, scene, pencil) == {"a silhouette of", "a line drawing of", "a patterned picture of"}


def test_two_colourways_keep_their_colours_in_pixels_and_words(tmp_path):
    hues = {"red": 0, "blue": 120}
    records = [Record(draw(tmp_path / f"{name}.png", name), name, "a shirt") for name in hues]
    records.append(Record(draw(tmp_path / "pencil.png", "green", PENCIL), "pencil", "a pencil"))
    variants = vary(records, tmp_path / "out", per_image=40)
    sketched = {
        variant.instance for variant in variants if "sketch" in variant.caption or "pencil d" in variant.caption
    }
    assert sketched == {"pencil"}
    for variant in variants[:80]:
        hue, saturation, value = cv2.split(cv2.cvtColor(cv2.imread(str(variant.image)), cv2.COLOR_BGR2HSV))
        vivid = hue[(saturation > 190) & (value > 50)].astype(int)
        shares = {name: (np.abs((vivid - one + 90) % 180 - 90) < 8).sum() / hue.size for name, one in hues.items()}
        assert shares.pop(variant.instance) > 0.03 and max(shares.values()) < 0.005


def test_texture_stays_where_only_detail_tells_instances_apart(tmp_path):
    records = [Record(draw(tmp_path / f"{name}.png", name), name) for name in ("#806040", "#826242")]
    media = {variant.style["medium"] for variant in vary(records, tmp_path / "out", per_image=40)}
    assert not any("painting" in words or "cartoon" in words for words in media)


def test_each_variant_has_the_caption_of_its_edit(tmp_path):
    style = {"background": "on a rack", "viewpoint": "from the side"}
    towel = Record(draw(tmp_path / "a.png", "teal"), "towel", "a beach towel on a rack", style=style)
    for variant in vary([towel], tmp_path / "out", per_image=30):
        assert "beach towel" in variant.caption and "rack" not in variant.caption
        assert all(words in variant.caption for words in variant.style.values())
        assert variant.style["viewpoint"] == "from the side"
        assert (variant.instance, variant.source, variant.engine) == ("towel", towel.image, "compose")


@pytest.mark.parametrize("size", [(90, 140), (3, 200), (1, 1)])
def test_an_image_that_cannot_be_cut_out_gets_whole_image_edits(tmp_path, size):
    noise_image(0, size).save(tmp_path / "a.png")
    variants = vary([Record(tmp_path / "a.png", "a")], tmp_path / "out", per_image=24)
    assert len({variant.image.read_bytes() for variant in variants}) > 12
    assert {name for variant in variants for name in variant.style} == {"medium", "pose", "light", "occlusion"}
    assert all(variant.caption is None for variant in variants)


def test_variants_are_seeded_and_resume(catalog, tmp_path):
    def make(out, **settings):
        make_variants(plain(catalog, tmp_path / out, size=48, **settings))
        return [record.image for record in read_records(tmp_path / out / "manifest.csv")]

    first = make("a", per_image=2)
    pixels, kept = [path.read_bytes() for path in first], first[0].stat().st_mtime_ns
    first[1].unlink()
    assert set(first) < set(make("a", per_image=3))
    assert [path.read_bytes() for path in first] == pixels and first[0].stat().st_mtime_ns == kept
    assert [path.read_bytes() for path in make("b", per_image=2)] == pixels
    assert not {path.read_bytes() for path in make("c", per_image=2, seed=1)} & set(pixels)
    Image.open(read_records(catalog)[0].image).rotate(90).save(read_records(catalog)[0].image)
    assert first[0] not in make("a", per_image=2)
    assert Image.open(tmp_path / "a/contact_sheet.png").height > 8 * 160


def test_the_default_tops_instances_up(catalog, tmp_path):
    records = read_records(catalog)
    records = [replace(record, instance="many") for record in records[:6]] + records[6:7]
    assert [variant.instance for variant in vary(records, tmp_path / "out", enough_views=5)] == [
        records[6].instance
    ] * 4


def test_a_users_vocabulary_and_photos_replace_ours(cli, catalog, tmp_path):
    (tmp_path / "scenes").mkdir()
    Image.new("RGB", (80, 80), "lime").save(tmp_path / "scenes/lawn.png")
    vocabulary = tmp_path / "edits.yaml"
    vocabulary.write_text("properties:\n  background:\n    - {images: scenes, words: on our lawn}\n")
    command = [
        "variants",
        catalog,
        "--out",
        tmp_path / "out",
        "--per-image",
        1,
        "--no-gate",
        "--vocabulary",
        vocabulary,
    ]
    assert cli(*command).code == 0
    for variant, source in zip(read_records(tmp_path / "out"), read_records(catalog), strict=True):
        assert variant.caption == f"{source.caption}, on our lawn"
        red, green, _ = np.median(np.asarray(Image.open(variant.image))[0], axis=0)
        assert green > red + 100
    vocabulary.write_text("properties:\n  light:\n    - {effect: neon}\n")
    assert "cannot paint the light 'neon'" in cli(*command).err


def test_variants_never_overwrite_a_users_manifest(catalog):
    mine = catalog.rename(catalog.with_name("manifest.csv"))
    with pytest.raises(UserError, match="would be lost"):
        make_variants(plain(mine, mine.parent))


def test_a_fraction_is_varied_and_shards_hold_one_sample_for_each_instance(catalog, tmp_path):
    def make(out, fraction):
        make_variants(plain(catalog, tmp_path / out, size=48, per_image=2, fraction=fraction, shards=True))
        return read_records(tmp_path / out)

    few, more = make("few", 0.25), make("more", 0.5)
    assert (len(few), len(more)) == (4, 8) and {one.instance for one in few} < {one.instance for one in more}
    with tarfile.open(tmp_path / "more/shards/shard-000000.tar") as archive:
        assert len({name.partition(".")[0] for name in archive.getnames()}) == 8

    def contents(records):
        return {
            (r.image.read_bytes(), r.instance, r.caption, r.label, r.engine, *sorted(r.style.items())) for r in records
        }

    assert contents(read_records(tmp_path / "more/shards")) == contents(read_records(catalog) + more)
