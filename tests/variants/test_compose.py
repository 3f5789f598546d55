import cv2
import numpy as np
import pytest
from PIL import Image

from mmcontent.config.sections.variants import Gate, Masks, Variants
from mmcontent.records.reading import read_records
from mmcontent.records.record import Record
from mmcontent.records.scan import DatasetScan
from mmcontent.variants.edits import Choice, Edit, draw_edit, load_vocabulary
from mmcontent.variants.engines.compose.camera import CAMERAS, expose
from mmcontent.variants.engines.compose.effects import EFFECTS, compose, is_camera_shot, paintable
from mmcontent.variants.engines.compose.shapes import SHAPES
from mmcontent.variants.generation import generate_variants
from mmcontent.variants.masks.cutouts import Source, load_source
from mmcontent.variants.settings import VariantSettings
from support.drawings import SHIRT, draw
from support.helpers import noise_image

PENCIL = [(46, 5), (54, 5), (54, 95), (46, 95)]


def vary(records, folder, **variants):
    variants = Variants(size=64, **{"vocabulary": "store"} | variants)
    settings = VariantSettings(variants, gate=Gate(enabled=False), masks=Masks(auto=False), cache=False)
    return generate_variants(DatasetScan.of(records), settings, folder).variants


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
    if effect not in ("sketch", *SHAPES):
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
        made = compose(source, draw_edit(choices, 0, index), [source.cutout()], index, 32, source)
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


def test_a_borrowed_background_shows_the_other_place_without_the_other_object(shirt):
    place = np.zeros((96, 96, 3), np.float32)
    place[::2, :, 1] = 0.9
    mask = np.zeros((96, 96), np.float32)
    mask[4:24, 4:24] = 1
    place[mask > 0] = (0, 0, 1)
    wanted = edit(background="borrowed", pose="small")
    pixels = compose(shirt, wanted, [], 0, 96, Source(place, mask)).pixels.astype(int)
    assert (pixels[..., 1] > pixels[..., 0] + 30).mean() > 0.4
    assert not (pixels[..., 2] > pixels[..., 0] + 60).any()
    studio = Source(np.ones_like(place), mask)
    assert compose(shirt, wanted, [], 0, 96, studio).pixels.mean() < 200


def test_other_objects_of_the_data_are_clutter_only_where_a_vocabulary_surrounds_with_them(tmp_path, shirt):
    red, green = (load_source(Record(draw(tmp_path / "b.png", one), "b"), 100).cutout() for one in ("red", "lime"))

    def depends_on_the_others(one):
        with_red, with_green = (compose(shirt, one, [other], 0, 48).pixels for other in (red, green))
        return not np.array_equal(with_red, with_green)

    assert depends_on_the_others(edit(clutter="surrounded"))
    for name in ("general", "camera", "store"):
        choices = paintable(load_vocabulary(name).properties, True, True)
        assert not any(depends_on_the_others(draw_edit(choices, 0, index)) for index in range(20))


def test_only_variants_that_could_lose_their_object_face_the_gate():
    assert is_camera_shot(edit(pose="tight", medium="defocus", light="dark"))
    assert not is_camera_shot(edit(pose="tight", occlusion="hand"))
    store = load_vocabulary("store").properties
    assert not any(is_camera_shot(draw_edit(store, 0, index)) for index in range(50))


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
