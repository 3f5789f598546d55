"""Decoding pictures."""

import io
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps, PngImagePlugin

from mmcontent.records import images
from mmcontent.records.images import UnreadableImage, load_image, load_with_mask
from mmcontent.records.record import Record
from mmcontent.records.scan import DatasetScan
from support.helpers import noise_image

FIXTURES = Path(__file__).parents[1] / "fixtures"


def huge_png(width, height):
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return (
        b"\x89PNG\r\n\x1a\n" + struct.pack(">I", 13) + header + struct.pack(">I", zlib.crc32(header)) + b"\0\0\0\0IDAT"
    )


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_applied_once_to_image_and_mask(tmp_path, orientation):
    pixels = np.zeros((20, 30, 3), np.uint8)
    pixels[2:8, 3:12] = 255
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(pixels).save(tmp_path / "a.png", exif=exif)
    Image.fromarray(pixels[..., 0] // 255).save(tmp_path / "mask.png")
    expected = np.asarray(ImageOps.exif_transpose(Image.open(tmp_path / "a.png")))
    assert np.array_equal(load_image(load_image(tmp_path / "a.png")), expected)
    assert np.array_equal(load_with_mask(tmp_path / "a.png", tmp_path / "mask.png", 100)[1], expected[..., 0])


@pytest.mark.parametrize(
    ("image", "suffix", "expected"),
    [
        (Image.new("RGBA", (4, 4), (0, 0, 0, 0)), "png", (255, 255, 255)),
        (Image.new("LA", (4, 4), (0, 128)), "png", (127, 127, 127)),
        (Image.fromarray(np.full((4, 4), 0x4040, np.uint16)), "png", (64, 64, 64)),
        (Image.new("CMYK", (4, 4), (255, 0, 0, 0)), "tif", (0, 255, 255)),
        (Image.new("RGB", (4, 4), (255, 0, 0)).convert("P"), "gif", (255, 0, 0)),
    ],
)
def test_pixel_formats(tmp_path, image, suffix, expected):
    image.save(tmp_path / f"a.{suffix}")
    assert load_image(tmp_path / f"a.{suffix}").getpixel((1, 1)) == expected


def test_broken_metadata_keeps_the_image_and_broken_pixels_do_not():
    file = io.BytesIO()
    noise_image(0).save(file, "JPEG", exif=b"Exif\0\0II*\0\xff\xff\xff\x7fjunk")
    assert load_image(io.BytesIO(file.getvalue())).size == (53, 37)
    with pytest.raises(UnreadableImage, match="truncated"):
        load_image(io.BytesIO(file.getvalue()[:-400]))


@pytest.mark.parametrize("form", ["webp", "avif", "gif", "heic"])
def test_phone_and_web_formats_give_their_first_frame_upright(tmp_path, form):
    pixels = np.zeros((32, 64, 3), np.uint8)
    pixels[:, :32, 0], pixels[:, 32:, 2] = 255, 255
    path = FIXTURES / "turned.heic" if form == "heic" else tmp_path / f"a.{form}"  # stored on its side
    if form != "heic":
        Image.fromarray(pixels).save(path, save_all=True, append_images=[Image.new("RGB", (64, 32), "green")])
    assert np.abs(np.asarray(load_image(path)) - pixels.astype(int)).mean() < 8


def test_the_pixel_limit_lies_above_phone_cameras():
    for side in (16_000, 100_000):
        with pytest.raises(UnreadableImage, match="more than 250,000,000 pixels"):
            load_image(io.BytesIO(huge_png(side, side)))
    file = io.BytesIO()
    Image.new("L", (16320, 12240), 90).save(file, "JPEG")
    assert load_image(file, at_least=256).getpixel((0, 0)) == (90, 90, 90)


def test_a_very_large_png_is_decoded_once_and_looks_the_same_with_or_without_its_copy(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "REDUCE_ABOVE", 1000)
    monkeypatch.setattr(images, "REDUCED_SIDE", 256)
    exif = Image.Exif()
    exif[0x0112] = 6
    noise_image(0, (4, 6)).resize((900, 600)).convert("RGBA").save(tmp_path / "a.png", exif=exif)
    Image.new("L", (900, 600)).save(tmp_path / "mask.png")
    uncached = load_image(tmp_path / "a.png", 200)
    assert uncached.size == (300, 450) and images.image_size(tmp_path / "a.png") == (600, 900)
    decoded = []
    original = PngImagePlugin.PngImageFile.load_end
    monkeypatch.setattr(
        PngImagePlugin.PngImageFile, "load_end", lambda self: (decoded.append(self.size), original(self))
    )
    DatasetScan.of([Record(tmp_path / "a.png", "a", mask=tmp_path / "mask.png")])
    assert load_image(tmp_path / "a.png", 200) == uncached
    assert decoded.count((900, 600)) == 2  # the picture and its mask
    assert load_image(tmp_path / "a.png", 400).size == (600, 900)


@pytest.mark.slow
def test_reading_changes_no_library_and_check_needs_no_torch(tmp_path):
    (tmp_path / "a.heic").write_bytes((FIXTURES / "turned.heic").read_bytes())
    script = f"""
import sys, warnings, numpy
from PIL import Image
Image.init()
state = lambda: (Image.MAX_IMAGE_PIXELS, sorted(Image.OPEN), list(warnings.filters))
before = state()
from mmcontent.records import images, reading
assert images.load_image(reading.read_records({str(tmp_path)!r})[0].image).size == (64, 32)
assert state() == before
from mmcontent.cli.commands import app
app(["check", {str(tmp_path)!r}, "--dump", "--no-decode"], standalone_mode=False)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=FIXTURES.parents[1], capture_output=True)


def turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("width", [60, 90])
@pytest.mark.parametrize("suffix", ["jpg", "tif"])
def test_a_mask_covers_its_object_whether_it_was_drawn_upright_or_as_stored(tmp_path, orientation, width, suffix):
    stored = np.zeros((60, width), np.uint8)
    stored[5:20, 10:45] = 255
    pixels = np.where(stored[..., None], (200, 30, 30), np.asarray(noise_image(0, (60, width)))).astype(np.uint8)
    Image.fromarray(pixels).save(path := tmp_path / f"a.{suffix}", exif=turned(orientation))
    Image.fromarray(stored).save(tmp_path / "tagged.png", exif=turned(orientation))
    expected = ImageOps.exif_transpose(Image.open(tmp_path / "tagged.png"))
    assert images.image_size(path) == load_image(path).size == expected.size
    for mask in (expected, stored):
        Image.fromarray(np.asarray(mask)).save(tmp_path / "mask.png")
        assert np.array_equal(load_with_mask(path, tmp_path / "mask.png", 100)[1], expected)


@pytest.mark.parametrize("form", ["grey", "palette", "16 bits", "trimap", "large numbers"])
def test_a_mask_of_class_numbers_is_solid_and_255_is_ignored(tmp_path, form):
    classes = np.zeros((20, 20), np.uint8)
    classes[2:8, 2:8], classes[10:16, 4:12], classes[17:19] = 1, 15, 255
    expected = np.isin(classes, (1, 15)) * 255
    if form == "trimap":  # as in Oxford's pets, where 2 is the background
        classes = np.select([classes == 1, classes == 15], [1, 3], 2).astype(np.uint8)
    if form == "large numbers":  # as in COCO-Stuff
        classes = np.select([classes == 1, classes == 15], [3, 171], 0).astype(np.uint8)
    mask = Image.fromarray(classes.astype(np.uint16) if form == "16 bits" else classes)
    if form == "palette":
        mask.putpalette([0, 0, 0, *[128, 0, 0] * 14, *[192, 128, 128] * 240, 224, 224, 192])
    mask.save(tmp_path / "mask.png")
    noise_image(0, (20, 20)).save(tmp_path / "a.png")
    assert np.array_equal(load_with_mask(tmp_path / "a.png", tmp_path / "mask.png", 100)[1], expected)


def test_a_soft_mask_and_one_with_a_speck_stay_as_they_are(tmp_path):
    soft, specked = np.zeros((2, 20, 20), np.uint8)
    soft[2:18, 2:18] = np.arange(256).reshape(16, 16)
    specked[5:15, 5:15], specked[1, 1] = 255, 3
    noise_image(0, (20, 20)).save(tmp_path / "a.png")
    for mask in (soft, specked):
        Image.fromarray(mask).save(tmp_path / "mask.png")
        assert np.array_equal(load_with_mask(tmp_path / "a.png", tmp_path / "mask.png", 100)[1], mask)


@pytest.mark.parametrize("factor", [1, 4, 16, 64, 257])
@pytest.mark.parametrize("suffix", ["tif", "png"])
def test_8_to_16_bits_stored_in_16_look_the_same(tmp_path, factor, suffix):
    grey = np.arange(256, dtype=np.uint16).reshape(16, 16)
    Image.fromarray(grey * factor).save(tmp_path / f"a.{suffix}")
    assert np.array_equal(np.asarray(load_image(tmp_path / f"a.{suffix}"))[..., 0], grey)
    colour = np.stack([grey, grey.T, grey // 2], axis=2)
    cv2.imwrite(tmp_path / f"b.{suffix}", colour[..., ::-1] * factor)
    assert np.array_equal(load_image(tmp_path / f"b.{suffix}"), colour)
