"""Users' files in other tools' forms, files beyond the limits, and what `check` says of them."""

import csv
import datetime
import io
import json
import random
import struct
import tracemalloc
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from PIL import Image

import mmcontent
from mmcontent import UserError
from mmcontent.config.documents import read_yaml
from mmcontent.records.images import UnreadableImage, load_image
from mmcontent.records.manifest import write_manifest
from mmcontent.records.reading import read_records
from mmcontent.records.record import Record
from support.helpers import words, write_tar

FIXTURES = Path(__file__).parents[1] / "fixtures"


def pairs(data):
    return [(record.image.name, record.caption) for record in read_records(data)]


def workbook(path, rows):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    for row in rows:
        sheet.append(row)
    book.save(path)
    return book


def test_a_workbook_reads_as_it_is_shown(tmp_path):
    rows = [["Spring list"], [], ["Image", "Caption", "Instance"], ["a.png", "NA", 7], [], ["b.png", 1.5, 12.0]]
    book = workbook(tmp_path / "m.xlsx", [*rows, ["c.png", None, datetime.date(2024, 3, 1)]])
    book.worksheets[1]["C4"].number_format = "000"
    book.save(tmp_path / "m.csv")
    assert [(r.caption, r.instance) for r in read_records(tmp_path / "m.csv")] == [
        ("NA", "007"),
        ("1.5", "12"),
        (None, "2024-03-01"),
    ]
    book.active.append(["image"])
    book.save(tmp_path / "m.xlsx")
    with pytest.raises(UserError, match="several sheets"):
        read_records(tmp_path / "m.xlsx")


@pytest.mark.parametrize("seed", range(40))
def test_any_table_reads_the_same_in_any_form(tmp_path, seed):
    rng = random.Random(seed)

    def text():
        return rng.choice(["007", "null", "1e3", "x" + "".join(rng.choices("é€\"';,|\t\n{[\\ a", k=6)) + "x"])

    rows = [{"image": f"{row}.png", "caption": text(), "instance": text()} for row in range(rng.randint(1, 6))]
    names, form, file = (
        rng.sample(list(rows[0]), 3),
        rng.choice(["csv", "csv", "lines", "array", "xlsx"]),
        io.StringIO(),
    )
    table = [
        [rng.choice([str.upper, " {} ".format])(name) for name in names],
        *([row[n] for n in names] for row in rows),
    ]
    table = [["My list"], []] * rng.randint(0, 1) + table + [[]] * rng.randint(0, 2)
    csv.writer(file, delimiter=rng.choice(",;\t"), lineterminator=rng.choice(["\n", "\r\n"])).writerows(table)
    written = {"lines": "\n".join(map(json.dumps, rows)), "array": json.dumps(rows, ensure_ascii=False)}
    path = tmp_path / "m.txt"
    path.write_bytes(written.get(form, file.getvalue()).encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])))
    if form == "xlsx":
        workbook(path, table)
    expected = [
        Record(tmp_path / row["image"], *(" ".join(row[key].split()) for key in ("instance", "caption")))
        for row in rows
    ]
    assert read_records(path) == expected


@pytest.mark.parametrize("seed", range(3))
def test_a_mangled_manifest_is_read_or_refused_but_never_crashes(tmp_path, seed):
    rng = random.Random(seed)
    clean = [
        b'image,caption\na.png,"x, y"\nb.png,z\n',
        b'{"image": "a", "style": {"b": 1}}\n',
        b'[{"image": "a", "caption": ["b"]}]',
    ]
    refused = 0
    for _ in range(300):
        data = bytearray(clean[seed])
        for _ in range(rng.randint(1, 3)):
            data[rng.randrange(len(data))] = rng.choice(b'\0\x81\xff\n\r",[]{}:1')
        (tmp_path / "m.csv").write_bytes(data)
        try:
            assert all(record.instance for record in read_records(tmp_path / "m.csv"))
        except UserError as error:
            refused += 1
            assert "m.csv" in str(error)
    assert 0 < refused < 300


def test_any_column_can_be_mapped(quick, catalog, tmp_path, monkeypatch):
    expected = read_records(catalog)
    catalog.write_text(catalog.read_text().replace("image,caption,instance,class", "Photo File,Name,SKU,caption"))
    monkeypatch.chdir(tmp_path)
    data = "catalog.csv#image=photo file#caption=Name#instance=SKU#class=caption"
    assert read_records(data) == expected
    mmcontent.train(quick, data=data)
    monkeypatch.chdir(tmp_path / "pictures")
    assert mmcontent.train(output=quick["output"])["after"]
    with pytest.raises(UserError, match="nothing under 'Title'"):
        read_records(f"{catalog}#image=Photo File#caption=Title")
    with pytest.raises(UserError, match="'picture' is no column of ours"):
        read_records(f"{catalog}#picture=Name")


def test_captions_beside_images_and_hugging_face_folders(tmp_path):
    (tmp_path / "train").mkdir()
    files = {
        "a.JPG": b"",
        "a.txt": "café\r\n\r\na cup\r\n".encode("cp1252"),
        "b.png": b"",
        "b.png.txt": b"a jug",
        "c.png": b"",
    }
    for name, content in files.items():
        (tmp_path / "train" / name).write_bytes(content)
    assert pairs(tmp_path / "train") == [("a.JPG", "café"), ("a.JPG", "a cup"), ("b.png", "a jug"), ("c.png", None)]
    (tmp_path / "train/metadata.csv").write_text("file_name,text\nc.png,a pot\n")
    assert pairs(tmp_path / "train") == [("c.png", "a pot")]
    with pytest.raises(UserError, match="holds splits"):
        read_records(tmp_path)


@pytest.mark.parametrize("indent", [None, 2])
def test_coco_captions(tmp_path, indent):
    for folder in ("annotations", "val2017"):
        (tmp_path / folder).mkdir()
    (tmp_path / "val2017/1.jpg").touch()
    images = [{"id": 1, "file_name": "1.jpg"}, {"id": 2, "file_name": "2.jpg"}]
    annotations = [{"image_id": 1, "caption": "A dog.\n"}, {"image_id": 1, "caption": "A pup."}]
    path = tmp_path / "annotations/captions_val2017.json"
    path.write_text(
        json.dumps({"info": {"notes": "x" * 70000}, "images": images, "annotations": annotations}, indent=indent)
    )
    assert pairs(path) == [("1.jpg", "A dog."), ("1.jpg", "A pup."), ("2.jpg", None)]
    assert read_records(path)[0].image == tmp_path / "val2017/1.jpg"


def test_paths_may_count_from_the_working_directory(tmp_path, monkeypatch):
    (tmp_path / "lists").mkdir()
    (tmp_path / "a.png").touch()
    (tmp_path / "lists/m.csv").write_text("filepath\ttitle\na.png\tx\n")
    monkeypatch.chdir(tmp_path)
    assert read_records("lists/m.csv")[0].image == tmp_path / "a.png"


@pytest.mark.parametrize("form", ["webp", "avif", "gif", "heic"])
def test_phone_and_web_formats_give_their_first_frame_upright(tmp_path, form):
    pixels = np.zeros((32, 64, 3), np.uint8)
    pixels[:, :32, 0], pixels[:, 32:, 2] = 255, 255
    path = FIXTURES / "turned.heic" if form == "heic" else tmp_path / f"a.{form}"  # stored on its side
    if form != "heic":
        Image.fromarray(pixels).save(path, save_all=True, append_images=[Image.new("RGB", (64, 32), "green")])
    assert np.abs(np.asarray(load_image(path)) - pixels.astype(int)).mean() < 8


def huge_png(width, height):
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return (
        b"\x89PNG\r\n\x1a\n" + struct.pack(">I", 13) + header + struct.pack(">I", zlib.crc32(header)) + b"\0\0\0\0IDAT"
    )


def test_the_pixel_limit_lies_above_phone_cameras():
    for side in (16_000, 100_000):
        with pytest.raises(UnreadableImage, match="more than 250,000,000 pixels"):
            load_image(io.BytesIO(huge_png(side, side)))
    file = io.BytesIO()
    Image.new("L", (16320, 12240), 90).save(file, "JPEG")
    assert load_image(file, at_least=256).getpixel((0, 0)) == (90, 90, 90)


def bomb(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive, archive.open("a", "w") as member:
        for _ in range(300):
            member.write(bytes(2**20))


def aliases(form):
    return "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {form % ', '.join([f'*a{n}'] * 9)}\n" for n in range(12))


@pytest.mark.parametrize(
    ("read", "content", "message"),
    [
        (read_records, lambda: "image,caption\na.png," + "x" * 10_001, "line 2: the caption is longer"),
        (read_records, lambda: "image,caption\na.png," + "x" * 10**8, "line 2: longer than"),
        (read_records, lambda: "x" * 10**8, "line 1: longer than"),
        (read_records, lambda: 'image,caption\na.png,"' + "x\n" * 10**7, "line 2: field larger"),
        (read_records, lambda: '{"image": "a", "x": ' + "[" * 40 + "]" * 40 + "}", "nested deeper"),
        (read_records, lambda: "[" * 10**5, "nested deeper"),
        (read_records, None, "unpacks to over"),
        (read_yaml, lambda: aliases("[%s]"), "aliases repeat"),
        (read_yaml, lambda: "a: &a [*a]", "nested too deeply"),
        (read_yaml, lambda: "#" * 2**21, "too large"),
    ],
)
def test_files_past_the_limits_are_refused_in_little_memory(tmp_path, read, content, message):
    (tmp_path / "file").write_text(content()) if content else bomb(tmp_path / "file")
    tracemalloc.start()
    try:
        with pytest.raises(UserError, match=message):
            read(tmp_path / "file")
        assert tracemalloc.get_traced_memory()[1] < 30e6
    finally:
        tracemalloc.stop()


def test_archive_members_never_choose_their_place(tmp_path, monkeypatch):
    monkeypatch.setenv("MMCONTENT_CACHE", str(tmp_path / "a/b/cache"))
    members = dict.fromkeys(("../../../../up.png", f"{tmp_path}/absolute.png"), b"pixels")
    records = read_records(write_tar(tmp_path / "x.tar", members))
    assert len(records) == 2 and not list(tmp_path.rglob("*.png"))
    assert all(record.image.is_relative_to(tmp_path / "a/b/cache") for record in records)


@pytest.mark.parametrize("decode", ["--decode", "--no-decode"])
def test_check_says_what_will_hurt(cli, catalog, tmp_path, decode):
    a, b, c, d, e, f, g, h = read_records(catalog)
    write_manifest(
        catalog,
        [
            a,
            replace(b, image=a.image),
            c,
            replace(d, instance=c.instance),
            replace(e, caption=None),
            replace(f, caption="word " * 60),
            g,
            h,
        ],
    )
    write_manifest(tmp_path / "val.csv", [replace(g, image=b.image), replace(h, instance="new")])
    assert cli("check", catalog, decode, "--validation", tmp_path / "val.csv", "--json", tmp_path / "r.json").code == 0
    report = json.loads((tmp_path / "r.json").read_text())
    expected = [
        f"{b.instance}, {a.instance} share a picture",
        f"{c.instance} is in the classes fish, t-shirt",
        f"1 captions are empty, first at {catalog}, line 6",
        f"over 50 words and will lose their end, first at {catalog}, line 7",
        f"1 instances are also in {tmp_path / 'val.csv'}, such as {g.instance}",
        f"are trained on, such as {h.image}",
    ]
    for part, warning in zip(expected, report["warnings"], strict=True):
        assert part in warning
    assert report["estimate"]["variants"] == 7 * 17 - 8 and report["estimate"]["cpu_minutes"] > 0
    assert "1 captions are too long for tiny:siglip" in cli("check", catalog, "--model", "tiny:siglip").out


def test_files_of_one_name_in_two_folders_are_two_instances(cli, quick, catalog, tmp_path):
    for index, record in enumerate(read_records(catalog)[:4]):
        (tmp_path / "ab"[index // 2]).mkdir(exist_ok=True)
        record.image.rename(tmp_path / "ab"[index // 2] / f"IMG_{index % 2}.png")
    cli("variants", tmp_path / "b", "--out", tmp_path / "v", "--per-image", 1, "--no-gate")
    data = f"data=[{tmp_path / 'a'},{tmp_path / 'b'},{tmp_path / 'v'}]"
    assert "6 images and 0 texts of 4 instances" in cli("train", *words(quick), data, "variants.per_image=0").err
    gallery = mmcontent.Gallery(mmcontent.load("tiny:clip"))
    for folder in "abab":
        gallery.add(tmp_path / folder)
    assert len({row["instance"] for row in gallery.rows}) == len(gallery.rows) == 4


def test_without_decoding_a_missing_file_or_a_folder_among_many_is_skipped(tmp_path):
    from mmcontent.records.record import Record
    from mmcontent.records.scan import DatasetScan

    records = [Record(tmp_path / f"{index}.jpg", str(index)) for index in range(20)]
    for record in records[2:]:
        record.image.touch()
    records[1].image.mkdir()
    scan = DatasetScan.of(records, decode=False)
    assert ([skip.record for skip in scan.skipped], scan.records) == (records[:2], records[2:])
