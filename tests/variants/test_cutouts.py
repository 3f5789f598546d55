from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageDraw

from mmcontent.records.reading import read_records
from mmcontent.records.record import Record
from mmcontent.variants.masks.cutouts import load_source
from support.drawings import draw
from support.helpers import noise_image, words
from support.variants import NO_MODELS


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


@pytest.mark.parametrize("mode", ["L", "P"])
def test_a_mask_of_class_numbers_gives_the_solid_object(tmp_path, mode):
    classes = np.zeros((100, 100), np.uint8)
    classes[18:82, 18:82] = 255  # the rim that Pascal VOC marks "ignore"
    classes[20:80, 20:80] = 3
    mask = Image.fromarray(classes)
    if mode == "P":
        mask.putpalette([0, 0, 0] * 3 + [128, 128, 0] + [224, 224, 192] * 252)
    mask.save(tmp_path / "mask.png")
    noise_image(0, (100, 100)).save(tmp_path / "a.png")
    assert (load_source(Record(tmp_path / "a.png", "a", mask=tmp_path / "mask.png"), 100).mask == (classes == 3)).all()


@pytest.mark.parametrize("orientation", [1, 3, 6])
@pytest.mark.parametrize("is_upright", [True, False])
def test_variants_show_the_object_under_a_class_mask_of_a_turned_photo(cli, tmp_path, orientation, is_upright):
    """The mask was drawn either on the photo as it is shown, or on its stored pixels."""
    photo = Image.new("RGB", (100, 100), "blue")
    photo.paste("red", (8, 8, 45, 40))
    mask = Image.new("L", photo.size)
    mask.paste(2, (8, 8, 45, 40))
    degrees = {1: 0, 3: 180, 6: 90}[orientation]
    exif = Image.Exif()
    exif[0x0112] = orientation
    photo.rotate(degrees).save(tmp_path / "a.jpg", exif=exif)
    mask.rotate(0 if is_upright else degrees).save(tmp_path / "mask.png")
    (tmp_path / "m.csv").write_text("image,mask\na.jpg,mask.png\n")
    (tmp_path / "v.yaml").write_text("properties: {background: [{colours: ['#00ff00']}]}")
    options = ["--per-image", 1, "--vocabulary", tmp_path / "v.yaml", *words(NO_MODELS)]
    assert cli("variants", tmp_path / "m.csv", "--out", tmp_path / "out", *options).code == 0
    [variant] = read_records(tmp_path / "out")
    pixels = np.asarray(Image.open(variant.image), int)
    assert pixels[24, 24, 0] > pixels[24, 24, 1:].max() + 120 and (pixels.argmax(axis=2) == 2).mean() < 0.02


def test_white_print_inside_an_object_is_not_cut_away(tmp_path):
    image = Image.open(draw(tmp_path / "a.png", "navy"))
    ImageDraw.Draw(image).rectangle((45, 45, 55, 55), "white")
    image.save(tmp_path / "a.png")
    assert load_source(Record(tmp_path / "a.png", "a"), 100).mask[50, 50] == pytest.approx(1)
