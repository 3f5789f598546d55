"""Several boxed objects in one photo, and rows that are marked unknown."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageDraw

from mmcontent.records.reading import read_records
from mmcontent.records.record import Record
from mmcontent.records.scan import DatasetScan
from mmcontent.variants.sources import Sources
from support.drawings import scene
from support.variants import settings, vary

RED = (20, 50, 100, 130)
BLUE = (102, 50, 182, 130)  # within the margin of the red one


def share(pixels, channel):
    """The share of the pixels in which one of red, green and blue clearly leads."""
    pixels = np.asarray(pixels, float)
    return (pixels[..., channel] > 2 * np.delete(pixels, channel, axis=2).max(axis=2) + 0.2 * pixels.max()).mean()


def sources_of(records):
    sources = Sources(DatasetScan.of(records), settings(), range(len(records)))
    return [sources.load(index, 512) for index in range(len(sources.rows))]


@pytest.mark.parametrize("engine", ["compose", "crops"])
def test_each_box_gets_variants_of_its_own_object_alone(tmp_path, engine):
    (tmp_path / "v.yaml").write_text("properties: {background: [{colours: ['#808080']}], pose: [{effect: tight}]}")
    image = scene(tmp_path / "a.png", {"red": RED, "blue": BLUE})
    records = [Record(image, "red", box=RED), Record(image, "blue", box=BLUE)]
    made = vary(records, tmp_path / "out", engine=engine, per_image=4, vocabulary=str(tmp_path / "v.yaml"))
    *variants, red, blue = read_records(made.data)
    assert [(one.picture, one.source) for one in (red, blue)] == [(made.image(one), None) for one in records]
    assert [(one.instance, one.source, one.box) for one in variants[::4]] == [
        ("red", image, None),
        ("blue", image, None),
    ]
    for variant in variants:
        own, other = (0, 2) if variant.instance == "red" else (2, 0)
        assert share(Image.open(variant.image), own) > 0.3 and share(Image.open(variant.image), other) == 0


def test_two_boxes_of_one_instance_are_two_sources_and_two_views(tmp_path):
    image = scene(tmp_path / "a.png", {"red": RED, "blue": BLUE})
    records = [Record(image, "ball", caption, box=box) for box in (RED, BLUE) for caption in ("a ball", "a toy")]
    assert len(vary(records, tmp_path / "out", enough_views=6).variants) == 4


def test_a_small_object_keeps_the_photos_own_pixels(tmp_path):
    photo = np.random.default_rng(0).integers(0, 256, (800, 1360, 3), np.uint8)
    Image.fromarray(photo).save(tmp_path / "a.bmp")
    [source] = sources_of([Record(tmp_path / "a.bmp", "a", box=(1000, 700, 1040, 740))])
    assert (np.asarray(source.image) == photo[694:746, 994:1046]).all()
    assert source.bounds() == pytest.approx((6, 6, 40, 40), abs=2)


def test_a_neighbour_and_a_small_object_in_front_are_painted_out(tmp_path):

    image = scene(tmp_path / "a.png", {"red": RED, "blue": BLUE, "lime": (50, 80, 69, 99)})  # drawn inclusive
    boxes = {"red": RED, "blue": BLUE, "lime": (50, 80, 70, 100), "all": None}
    red, _, lime, whole = sources_of([Record(image, name, box=box) for name, box in boxes.items()])
    assert share(red.image, 0) > 0.35 and share(red.image, 1) == share(red.image, 2) == 0
    assert share(lime.image, 1) > 0.4  # the larger box around it takes nothing of it
    assert max(share(whole.image, channel) for channel in range(3)) < 0.005


def test_a_mask_of_the_whole_photo_counts_only_inside_the_box(tmp_path):
    image = scene(tmp_path / "a.png", {"red": RED, "blue": BLUE})
    mask = Image.new("L", (240, 180))
    for box in (RED, BLUE):
        ImageDraw.Draw(mask).ellipse(box, 255)
    mask.save(tmp_path / "mask.png")
    [source] = sources_of([Record(image, "red", mask=tmp_path / "mask.png", box=RED)])
    assert source.mask.sum() == pytest.approx(np.pi * 40**2, rel=0.03) and share(source.cutout()[..., :3], 2) == 0


def test_unknown_rows_get_no_variants_and_a_downloaded_source_gives_its_own_files(tmp_path):
    image = scene(tmp_path / "a.png", {"red": RED, "blue": BLUE})
    known = Record(image, "red", box=RED, address="https://host.example/a.png", extra={"customer": "Ada"})
    made = vary([known, replace(known, instance="other", box=BLUE, unknown=True)], tmp_path / "out", per_image=2)
    assert [(one.instance, one.image.parent.name) for one in made.variants] == [("red", "images")] * 2
    assert (tmp_path / "out/manifest.csv").read_text().count("host.example") == 1  # in the row of the source
    assert "Ada" not in (tmp_path / "out/manifest.csv").read_text() and len(made.records) == 2
