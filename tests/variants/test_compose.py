import cv2
import numpy as np
import pytest
from PIL import Image

from mmcontent.records.reading import read_records
from mmcontent.records.record import Record
from mmcontent.variants.edits import Choice, Edit, draw_edit, load_vocabulary
from mmcontent.variants.engines.compose.engine import EFFECTS, compose, is_camera_shot, paintable
from mmcontent.variants.engines.compose.finishes import CAMERAS, expose
from mmcontent.variants.masks.cutouts import Source, load_source
from support.drawings import SHIRT, draw, scene
from support.helpers import words
from support.variants import NO_MODELS
from support.variants import vary as make

PENCIL = [(46, 5), (54, 5), (54, 95), (46, 95)]


def vary(records, folder, **variants):
    return make(records, folder, **{"vocabulary": "store", "size": 64} | variants).variants


def edit(**effects):
    return Edit({name: Choice(effect=effect) for name, effect in effects.items()}, {})


def is_magenta(pixels):
    red, green, blue = pixels.astype(float).transpose(2, 0, 1)
    return np.minimum(red, blue) > 1.5 * green + 8


@pytest.fixture
def shirt(tmp_path):
    return load_source(Record(draw(tmp_path / "shirt.png", "#ff00ff"), "shirt"), 100)


@pytest.mark.parametrize(("name", "effect"), [(name, effect) for name in EFFECTS for effect in EFFECTS[name]])
def test_every_effect_changes_the_picture_and_leaves_the_object(tmp_path, shirt, name, effect):
    clutter = [load_source(Record(draw(tmp_path / "b.png", "green", PENCIL), "b"), 100).cutout()]
    plain, edited = (compose(shirt, edit(**{name: one}), clutter, 1, 96).pixels for one in (None, effect))
    assert edited.dtype == np.uint8 and max(edited.shape) == 96
    assert np.abs(plain.astype(int) - cv2.resize(edited, (96, 96))).mean() > 0.3
    if effect != "sketch":
        assert is_magenta(edited).mean() > {"small": 0.03, "tiny": 0.01}.get(effect, 0.08)


@pytest.mark.parametrize("pose", ["tight", "partial"])
def test_a_crop_is_filled_by_the_upright_object_and_says_where_it_lies(shirt, pose):
    corners = (np.array(SHIRT) - (5, 15)) / (90, 75)
    outside = []
    for seed in range(12):
        made = compose(shirt, edit(pose=pose, background="wall"), [], seed, 128)
        placed = cv2.perspectiveTransform(corners[None], np.asarray(made.placement))[0]
        expected = cv2.fillPoly(np.zeros(made.pixels.shape[:2], np.uint8), [placed.round().astype(np.int32)], 1)
        found = made.pixels[..., 1] < 0.15 * made.pixels[..., 0]
        assert (found == expected).mean() > 0.9 and found.mean() > 0.25
        right = made.placement[:2, 0] - made.placement[2, 0] * made.placement[:2, 2] / made.placement[2, 2]
        assert abs(np.degrees(np.arctan2(right[1], right[0]))) < 25
        outside.append(1 - expected.sum() / cv2.contourArea(placed.astype(np.float32)))
    assert np.mean(outside) > 0.15 if pose == "partial" else np.mean(outside) < 0.03


@pytest.mark.parametrize("shape", [(2, 300), (300, 2), (2, 2), (40, 90)])
@pytest.mark.parametrize("is_cut_out", [True, False])
def test_any_shape_of_source_takes_any_general_edit(shape, is_cut_out):
    pixels = np.random.default_rng(0).random((*shape, 3), np.float32)
    source = Source(pixels, np.ones(shape, np.float32) if is_cut_out else None)
    choices = paintable(load_vocabulary("general").properties, is_cut_out, True)
    for index in range(15):
        made = compose(source, draw_edit(choices, 0, index), [source.cutout()], index, 32)
        assert made.pixels.ndim == 3 and made.pixels.size and np.isfinite(made.placement).all()


def test_cameras_lose_detail_and_exposures_are_ordered():
    rng = np.random.default_rng(0)
    pixels = rng.integers(256, size=(256, 256, 3), dtype=np.uint8)
    spread = {name: np.mean([camera(pixels, rng).std() for _ in range(4)]) for name, camera in CAMERAS.items()}
    assert spread.pop("noisy") > 40 and max(spread.values()) < 25
    grey = np.full((16, 16, 3), 0.5, np.float32)
    names = ["dark", "underexposed", "ambient", "overexposed"]
    levels = [np.mean([expose(grey, name, rng).mean() for _ in range(10)]) for name in names]
    assert levels == sorted(levels) and levels[0] < 0.16


def test_no_default_variant_depends_on_another_instances_picture(tmp_path):
    """Outside its mask, the other's photo shows a second copy of it, so even its background must not be used."""
    shirt = Record(draw(tmp_path / "a.png", "red"), "shirt", "a red shirt", content={"pattern": "plain"})
    mask = Image.new("L", (240, 180))
    mask.paste(255, (110, 20, 125, 160))
    mask.save(tmp_path / "mask.png")

    def shirts(colour):
        photo = Image.open(scene(tmp_path / "b.png", {colour: (140, 30, 220, 150)}))
        photo.paste(colour, mask=mask)
        photo.save(tmp_path / "b.png")
        other = Record(tmp_path / "b.png", "pen", mask=tmp_path / "mask.png")
        variants = vary([shirt, other], tmp_path / colour, per_image=25, vocabulary="general", size=32)
        return [(one.style.get("background"), one.image.read_bytes()) for one in variants if one.instance == "shirt"]

    beside_lime = shirts("lime")
    assert beside_lime == shirts("blue")
    assert "in a cluttered place" in dict(beside_lime)


def test_only_variants_that_could_lose_their_object_face_the_gate():
    assert is_camera_shot(edit(pose="tight", medium="defocus", light="dark"))
    assert not is_camera_shot(edit(pose="tight", occlusion="hand"))
    store = load_vocabulary("store").properties
    assert not any(is_camera_shot(draw_edit(store, 0, index)) for index in range(50))


@pytest.mark.slow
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


def test_a_folder_of_places_becomes_the_borrowed_background(cli, tmp_path):
    for folder in ("places", "empty", "things"):
        (tmp_path / folder).mkdir()
    Image.new("RGB", (80, 80), "lime").save(tmp_path / "places/lawn.png")
    draw(tmp_path / "things/a.png", "red")
    command = ["variants", tmp_path / "things", "--out", tmp_path / "out", "--per-image", 40, *words(NO_MODELS)]
    assert cli(*command, "--backgrounds", tmp_path / "places").code == 0
    borrowed = [one for one in read_records(tmp_path / "out") if one.style.get("background") == "in a cluttered place"]
    photos = [one for one in borrowed if "photo" in one.style["medium"]]
    assert photos
    for variant in photos:
        red, green, blue = np.median(np.asarray(Image.open(variant.image)), axis=(0, 1))
        assert green > max(red, blue) + 50
    assert "empty" in cli(*command, "--backgrounds", tmp_path / "empty").err
    assert "no 'borrowed'" in cli(*command, "--backgrounds", tmp_path / "places", "--vocabulary", "store").err


def test_backgrounds_added_between_two_jobs_of_one_process_are_used(tmp_path):
    (tmp_path / "scenes").mkdir()
    vocabulary = tmp_path / "edits.yaml"
    vocabulary.write_text("properties:\n  background:\n    - {images: scenes}\n")
    records = [Record(draw(tmp_path / "brown.png", "#806040"), "a brown thing")]

    def strongest_channels_after_adding(colour):
        Image.new("RGB", (80, 80), colour).save(tmp_path / f"scenes/{colour}.png")
        variants = vary(records, tmp_path / colour, per_image=12, vocabulary=str(vocabulary))
        return {np.median(np.asarray(Image.open(variant.image))[0], axis=0).argmax() for variant in variants}

    assert strongest_channels_after_adding("lime") == {1}
    assert strongest_channels_after_adding("blue") == {1, 2}
