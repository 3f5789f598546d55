import cv2
import numpy as np
import pytest
from PIL import Image

from mmcontent.records.reading import read_records
from mmcontent.records.record import Record
from mmcontent.records.scan import DatasetScan
from mmcontent.variants.edits import Choice, Edit, draw_edit, load_vocabulary
from mmcontent.variants.engines.compose.effects import EFFECTS, compose
from mmcontent.variants.engines.compose.shapes import SHAPES
from mmcontent.variants.masks.cutouts import load_source
from mmcontent.variants.planning import VariantMaker
from support.drawings import SHIRT, draw
from support.helpers import noise_image, recipe

ALL = load_vocabulary().properties
PENCIL = [(46, 5), (54, 5), (54, 95), (46, 95)]


def plain(data="unused", output="unused", **variants):
    """A recipe that needs no model."""
    settings = {"data": data, "output": output, "gate.enabled": False, "masks.auto": False, "cache": False}
    return recipe(settings | {f"variants.{key}": value for key, value in variants.items()})


def vary(records, folder, **settings):
    return VariantMaker(DatasetScan.of(records), plain(size=64, **settings)).for_training(folder)


def test_a_few_edits_already_follow_the_weights():
    for series in range(20):
        piles = sum(draw_edit(ALL, series, index).choices["count"].effect == "pile" for index in range(20))
        assert abs(piles - 7) <= 2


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
