import csv
import io
import json
import random
import unicodedata

import numpy as np
import pytest
from PIL import Image, ImageOps

from mmcontent import UserError
from mmcontent.records.folders import BY_INSTANCE
from mmcontent.records.images import UnreadableImage, load_image, load_with_mask
from mmcontent.records.manifest import read_manifest, write_manifest
from mmcontent.records.reading import read_records
from mmcontent.records.record import Record
from mmcontent.records.scan import DatasetScan
from support.helpers import noise_image

CLEAN = 'image,caption,instance,class\na.png,"crème, brûlée",007,NA\nb.png,null,1e3,x\n'
SAVED_AS = {
    "clean": CLEAN.encode(),
    "bom and crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "utf-16": CLEAN.encode("utf-16"),
    "windows": CLEAN.encode("cp1252"),
    "title and blanks": ("Shop list, spring\n\n" + CLEAN + ",,,\n").encode(),
    "semicolons": "sep=;\n Image ;CAPTION;instance;class\na.png;crème, brûlée;007;NA\nb.png;null;1e3;x\n".encode(),
    "open_clip": "filepath\ttitle\tinstance\tclass\na.png\tcrème, brûlée\t007\tNA\nb.png\tnull\t1e3\tx\n".encode(),
    "json lines": (
        '{"image": "a.png", "caption": "crème, brûlée", "instance": "007", "class": "NA"}\n\n'
        '{"image": "b.png", "caption": "null", "instance": 1e3, "class": "x", "mask": null}'
    ).encode(),
    "quoted newline": CLEAN.replace("crème, ", "crème,\r\n").encode(),
    "utf-16 unmarked": CLEAN.replace(",", "\t").replace("e\t b", "e, b").encode("utf-16-le"),
    "hugging face": CLEAN.replace("image,caption", "File Name,text").encode(),
    "json array": json.dumps(list(csv.DictReader(CLEAN.splitlines())), indent=1).encode(),
    "json array on one line": json.dumps(list(csv.DictReader(CLEAN.splitlines()))).encode(),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_manifest_reads_the_same_however_it_was_saved(tmp_path, form):
    (tmp_path / "m.csv").write_bytes(SAVED_AS[form])
    assert read_records(tmp_path / "m.csv") == [
        Record(tmp_path / "a.png", "007", "crème, brûlée", "NA"),
        Record(tmp_path / "b.png", "1e3", "null", "x"),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("image,caption\n", "is empty"),
        ("shot,caption\na.png,x\n", "no 'image' column; it has: shot, caption.*#image=shot"),
        ("image,caption\na.png,red, ripe\n", "line 2: 3 cells under 2 columns"),
        ('image,caption\na.png,"open\nb.png,x\n', "line 2"),
        ("image,caption\na.png,x\n,y\n", "line 3: no 'image'"),
        ("image,class,Class\na.png,x,y\n", "'class' appears twice"),
        ('{"image": "a.png"}\n{"image": \n', "line 2: not a JSON object"),
        ('{"image": "a.png", "caption": {"x": "y"}}', "'caption' holds several values"),
        ("PK\3\4\0\0", "not a text file"),
    ],
)
def test_a_bad_manifest_is_refused_with_the_place(tmp_path, text, message):
    (tmp_path / "m.csv").write_text(text)
    with pytest.raises(UserError, match=message) as error:
        read_records(tmp_path / "m.csv")
    assert "m.csv" in str(error.value)


def test_a_column_that_nearly_matches_is_pointed_out(tmp_path, capsys):
    (tmp_path / "m.csv").write_text("image,instance_no,price\na.png,1,2\n")
    read_records(tmp_path / "m.csv")
    warning = capsys.readouterr().err
    assert "'instance_no' is ignored" in warning and "price" not in warning


def test_paths_are_found_as_windows_and_macos_spell_them(tmp_path):
    (tmp_path / "my photos").mkdir()
    path = tmp_path / "my photos" / unicodedata.normalize("NFD", "café.png")
    path.touch()
    (tmp_path / "m.csv").write_text("image,caption\nmy photos\\café.png,one\n./my photos/café.png,two\n")
    first, second = read_records(tmp_path / "m.csv")
    assert first.image == second.image == path
    assert first.instance == second.instance


def test_written_text_comes_back_unchanged_and_never_starts_a_formula(tmp_path):
    rng = random.Random(0)
    texts = ["".join(rng.choices("='+-@\",;aé{", k=rng.randint(1, 5))) for _ in range(300)]
    records = [Record(tmp_path / f"{i}.png", text, text, style={"light": text}) for i, text in enumerate(texts)]
    write_manifest(tmp_path / "m.csv", records)
    assert read_manifest(tmp_path / "m.csv") == records
    cells = [cell for row in csv.reader((tmp_path / "m.csv").read_text().splitlines()) for cell in row]
    assert not any(cell.startswith(("=", "+", "-", "@")) for cell in cells)


def test_folder_levels(tmp_path):
    for name in ("art/dog/1.JPG", "photo/cat/1.png", "photo/cat/._1.png", "__MACOSX/x/y.png", "photo/.DS_Store"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert [(r.domain, r.label) for r in read_records(tmp_path)] == [("art", "dog"), ("photo", "cat")]
    assert [r.instance for r in read_records(tmp_path, usual=BY_INSTANCE)] == ["art/dog", "photo/cat"]
    assert [(r.instance, r.label) for r in read_records(tmp_path, "instance")] == [("art", None), ("photo", None)]
    (tmp_path / "stray.png").touch()
    with pytest.raises(UserError, match=r"stray\.png"):
        read_records(tmp_path)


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


def test_unreadable_images_are_skipped_within_a_budget(catalog):
    records = read_records(catalog)
    records[0].image.write_bytes(b"junk")
    scan = DatasetScan.of(records)
    scan.require_usable(0.05)
    assert scan.records == records[1:]
    records[1].image.write_bytes(b"junk")
    with pytest.raises(UserError, match="2 of 8 images are unreadable"):
        DatasetScan.of(records).require_usable(0.05)


def test_a_recompressed_copy_is_a_twin_and_another_colourway_is_not(tmp_path):
    picture = load_image(read_records("world:train:8")[0].image)
    picture.save(tmp_path / "a.png")
    picture.resize((180, 180)).save(tmp_path / "b.jpg", quality=80)
    Image.merge("RGB", picture.split()[::-1]).save(tmp_path / "c.png")
    records = [Record(tmp_path / name, name) for name in ("a.png", "b.jpg", "c.png")]
    assert DatasetScan.of([*records, Record(tmp_path / "a.png", "d")]).near_duplicates() == [["a.png", "b.jpg", "d"]]


def test_check_dumps_counts_and_lists(cli, catalog, tmp_path):
    records = read_records(catalog)
    records[2].image.unlink()
    result = cli("check", catalog, "--dump", "--json", tmp_path / "check.json")
    assert result.code == 0
    assert [json.loads(line) for line in result.out.splitlines()] == [
        {"image": str(r.image), "caption": r.caption, "instance": r.instance, "class": r.label} for r in records
    ]
    report = json.loads((tmp_path / "check.json").read_text())
    assert (report["images"], report["instances"], report["classes"]) == (7, 7, 5)
    assert [skip["where"] for skip in report["skipped"]] == [f"{catalog}, line 4"]


def test_preparing_a_grocery_clone(cli, tmp_path):
    root = tmp_path / "clone" / "dataset"
    root.mkdir(parents=True)
    (root / "classes.csv").write_text(
        "Name,ID,Coarse,Coarse ID,Picture,Text\nBosc,0,Pear,0,/i/bosc.jpg,/t\nOat-Milk,1,Oat-Milk,1,/i/oat.jpg,/t\n"
    )
    for split in ("train", "val", "test"):
        (root / f"{split}.txt").write_text(f"{split}/1.jpg, 1, 1\n")
    assert cli("prepare", "grocery", root.parent, "--out", tmp_path / "out").code == 0
    assert read_records(tmp_path / "out/catalog.csv")[0] == Record(root / "i/bosc.jpg", "Bosc", "Bosc Pear", "pear")
    assert read_records(tmp_path / "out/store_val.csv") == [
        Record(root / "val/1.jpg", "Oat-Milk", "Oat Milk", "oat milk")
    ]
    assert "classes.csv" in cli("prepare", "grocery", tmp_path).err


def test_the_worlds_test_instances_are_unseen():
    seen, unseen = (read_records(f"world:{split}") for split in ("train", "gallery"))
    assert not {record.caption for record in seen} & {record.caption for record in unseen}
    assert len({record.caption for record in unseen}) == len(unseen) == 4 * len({record.label for record in seen})
