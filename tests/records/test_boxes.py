"""Boxes: in tables, in the files of annotation tools, and as the picture of a record."""

import json
import pickle

import numpy as np
import pytest
from PIL import Image

from mmcontent import UserError
from mmcontent.records.images import load_image
from mmcontent.records.lazy import picture_of
from mmcontent.records.manifest import write_manifest
from mmcontent.records.pack import write_shard
from mmcontent.records.reading import read_records
from mmcontent.records.scan import DatasetScan
from support.data_files import png, read, write
from support.helpers import noise_image

# `a.png` has two objects, and `b.png` has none.
BOXES = {"mug": (10, 20, 30, 40), "boot": (50, 0, 100, 25)}
EXPECTED = [("a.png", "mug", BOXES["mug"], False), ("a.png", "boot", BOXES["boot"], False), ("b.png", None, None, True)]
YOLO = "0 0.2 0.6 0.2 0.4\n\n1 0.75 0.25 0.5 0.5\n"


def scenes(folder=""):
    return {f"{folder}a.png": png(0, (50, 100)), f"{folder}b.png": png(1, (50, 100))}


def coco(**more):
    return json.dumps(
        {
            "images": [
                {"id": n, "file_name": f"{name}.png", "width": 100, "height": 50} for n, name in enumerate("ab")
            ],
            "categories": [{"id": 1, "name": "mug"}, {"id": 2, "name": "boot"}],
            "annotations": [
                {"image_id": 0, "category_id": 1, "bbox": [10, 20, 20, 20], **more},
                {"image_id": 0, "category_id": 2, "bbox": [50, 0, 50, 25], **more},
            ],
        }
    )


def voc(name, boxes):
    corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    objects = "".join(f"<object><name>{n}</name><bndbox>{corners.format(*boxes[n])}</bndbox></object>" for n in boxes)
    size = "<size><width>100</width><height>50</height></size>"
    return f"<annotation><filename>{name}</filename>{size}{objects}</annotation>"


def labelme(name, boxes):
    shapes = [{"label": n, "shape_type": "rectangle", "points": [box[:2], box[2:]]} for n, box in boxes.items()]
    return json.dumps({"shapes": shapes, "imagePath": name, "imageWidth": 100, "imageHeight": 50})


CVAT = (
    '<annotations><image name="a.png" width="100" height="50"><box label="mug" xtl="10" ytl="20" xbr="30" ybr="40"/>'
    '<box label="boot" xtl="50" ytl="0" xbr="100" ybr="25"/></image><image name="b.png" width="100" height="50"/>'
    "</annotations>"
)
CORNERS = "a.png,10,20,30,40,mug\na.png,50,0,100,25,boot\nb.png,NA,NA,NA,NA,\n"
# The first file of each may also be named in place of the folder, where it lists many images.
SETS = {
    "coco": {"_annotations.coco.json": coco(), **scenes()},
    "coco as published": {"annotations/instances_val2017.json": coco(), **scenes("val2017/")},
    "roboflow": {"valid/_annotations.coco.json": "\ufeff" + coco(), **scenes("valid/")},
    "cvat": {"annotations.xml": CVAT, **scenes("images/")},
    "csv": {"_annotations.csv": "filename,xmin,ymin,xmax,ymax,class\n" + CORNERS, **scenes()},
    "csv with no header": {"annotations.csv": CORNERS, **scenes()},
    "fractions": {
        "labels.csv": "ImageID,LabelName,XMin,XMax,YMin,YMax\na,mug,.1,.3,.4,.8\na,boot,.5,1,0,.5\nb,,,,,\n",
        **scenes("images/"),
    },
    "width and height": {
        "labels.csv": 'path,label,bbox\na.png,mug,"[10, 20, 20, 20]"\na.png,boot,50 0 50 25\nb.png,,\n',
        **scenes(),
    },
    "hugging face": {
        "metadata.jsonl": '{"file_name": "a.png", "objects": {"bbox": [[10, 20, 20, 20], [50, 0, 50, 25]], '
        '"categories": ["mug", "boot"]}}\n{"file_name": "b.png", "objects": {"bbox": [], "categories": []}}',
        **scenes(),
    },
    "ultralytics": {
        "data.yaml": "path: /elsewhere\ntrain: ../train/images\nval: train/images\nnames: [mug, boot]",
        **scenes("train/images/"),
        "train/labels/a.txt": "0 .1 .4 .3 .4 .2 .8\n1 0.75 0.25 0.5 0.5",
        "train/labels/b.txt": "",
    },
    "yolo folders": {**scenes("images/"), "labels/a.txt": YOLO, "labels/b.txt": "", "classes.txt": "mug\nboot"},
    "darknet": {**scenes(), "a.txt": YOLO, "b.txt": "\n", "obj.names": "mug\r\nboot\r\n"},
    "voc": {
        **scenes("JPEGImages/"),
        **scenes("SegmentationClass/"),
        "Annotations/a.xml": voc("a.png", BOXES),
        "Annotations/b.xml": voc("renamed.png", {}),
    },
    "labelme": {**scenes(), "a.json": labelme("a.png", BOXES), "b.json": labelme("b.png", {})},
}


def seen(records):
    return [(record.image.name, record.label, record.box, record.unknown) for record in records]


@pytest.mark.parametrize("form", SETS)
def test_every_format_gives_the_same_boxes_in_pixels(tmp_path, form):
    first = write(tmp_path, SETS[form])
    for data in (tmp_path,) if first.suffix == ".png" else (tmp_path, first):
        records = read_records(data)
        assert seen(records) == EXPECTED
        assert len({record.instance for record in records}) == 3 and not any(one.has_id for one in records)
        assert all(one.image.is_file() and "Segmentation" not in str(one.image) for one in records)


def test_the_names_of_boxes_may_be_instances_and_folders_name_the_splits(tmp_path):
    write(tmp_path, SETS["roboflow"] | {"train/_annotations.coco.json": coco(), **scenes("train/")})
    assert [one.split for one in read_records(tmp_path)] == ["train"] * 3 + ["valid"] * 3
    assert len({one.instance for one in read_records(tmp_path)}) == 6
    assert [one.instance for one in read_records(f"{tmp_path}@val#instance=class") if one.has_id] == ["mug", "boot"]


def test_coco_may_name_its_images_by_absolute_paths(tmp_path):
    path = write(tmp_path, {"lists/boxes.JSON": coco().replace('"a.png', f'"{tmp_path}/a.png'), **scenes()})
    assert read_records(path)[0].image == tmp_path / "a.png"


def test_pascal_vocs_lists_name_the_splits(tmp_path):
    write(tmp_path, SETS["voc"] | {"ImageSets/Main/train.txt": "a\n", "ImageSets/Main/val.txt": "b\n"})
    assert [one.split for one in read_records(tmp_path)] == ["train", "train", "val"]


def test_an_image_with_no_annotation_is_not_taken_for_an_empty_scene(tmp_path):
    write(tmp_path, {**scenes(), "a.txt": YOLO})
    records, _, warnings = read(tmp_path)
    assert [one.label for one in records] == ["0", "1"] and "unused: b.png" in warnings


def test_in_a_yolo_data_set_an_image_with_no_labels_is_an_empty_scene_unless_its_folder_has_none(tmp_path):
    files = {"data.yaml": "train: images/train\ntest: images/test\nnames: [mug, boot]", "labels/train/a.txt": YOLO}
    records, _, warnings = read(write(tmp_path, files | scenes("images/train/") | scenes("images/test/")))
    assert seen(records) == EXPECTED and "has no labels are left out" in warnings


def test_boxes_follow_an_image_that_was_resized_and_a_stated_size_of_0_is_passed_over(tmp_path):
    path = write(tmp_path, {"m.json": coco(), "a.png": png(0, (25, 50)), "b.png": png(1)})
    assert read_records(path)[0].box == (5, 10, 15, 20)
    write(tmp_path, {"a.png": png(0, (100, 100))})
    records, _, warnings = read(path)
    assert records[0].box == BOXES["mug"] and "another shape" in warnings
    path = write(tmp_path, {"a.xml": voc("a.png", BOXES).replace("<width>100", "<width>0")})
    assert seen(read_records(path)) == EXPECTED[:2]


def test_columns_that_look_like_boxes_are_never_passed_over_in_silence(tmp_path, capsys):
    read_records(write(tmp_path, {"m.csv": "image,x_center,y_center,w,h\na.png,.5,.5,.2,.2\n"}))
    assert "'x_center', 'y_center' went unused, so whole images are read" in capsys.readouterr().err


def test_boxes_with_a_confidence_are_guesses(tmp_path):
    path = write(tmp_path, {"found.json": coco(score=0.5), **scenes()})
    records = read_records(path)
    assert all(one.is_pending and not one.unknown for one in records) and records[0].extra["score"] == "0.5"
    with pytest.raises(UserError, match="only guesses"):
        read(path)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"m.csv": "image,box\na.png,1 1 9 9\na.png,120 5 150 9\n"}, r"line 3: the box 120, 5, 150, 9 lies outside"),
        ({"m.csv": "image,box\na.png,10 10 40 90\n"}, "line 2: .* which is 100 × 50"),
        ({"m.csv": "image,box\na.png,30 10 20 40\n"}, "line 2: '30 10 20 40' is no box"),
        ({"m.csv": "image,xmin,ymin,xmax,ymax\na.png,1,2,,4\n"}, "line 2: .* is no box"),
        ({"m.json": coco(bbox=[90, 0, 50, 20])}, "a.png, box 1: the box .* lies outside"),
        ({"m.jsonl": '{"image": "a.png", "box": [null, 2, 3, 4]}'}, "item 1: .* is no box"),
        ({"m.json": coco(category_id=9)}, "m.json is not valid as COCO boxes"),
        ({"m.yaml": "train: .\nnames: [mug]", "a.txt": YOLO}, "a.txt, line 3: there is no class 1"),
        ({"m.yaml": "train: .\nnames: [mug]", "a.txt": "0 .5 .5 .1"}, "a.txt, line 1 is not valid as YOLO"),
    ],
)
def test_a_bad_box_is_refused_with_its_row(tmp_path, files, message):
    with pytest.raises(UserError, match=message):
        read_records(write(tmp_path, files | scenes()))


def test_what_is_no_fault_in_a_column_of_boxes(tmp_path):
    text = "image,box\na.png,-1 0 101 50\na.png,5 5 5 9\nb.png,B12\n"
    records, _, warnings = read(write(tmp_path, {"m.csv": text, **scenes()}))
    assert seen(records) == [("a.png", None, (-1, 0, 101, 50), False), ("b.png", None, None, False)]
    assert load_image(records[0].picture).size == (100, 50)
    assert "no area are left out" in warnings and "not four numbers" in warnings


def test_the_picture_of_a_record_is_its_region_of_the_upright_image(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    noise_image(0, (100, 50)).save(tmp_path / "a.png", exif=exif)
    (record,) = read_records(write(tmp_path, {"m.csv": "image,box\na.png,60 20 90 40\n"}))
    expected = np.rot90(np.asarray(noise_image(0, (100, 50))), -1)[20:40, 60:90]
    assert np.array_equal(load_image(pickle.loads(pickle.dumps(record.picture)), 224), expected)
    keys = {record.picture.cache_key, picture_of(record.image, (60, 20, 90, 41)).cache_key}
    noise_image(1, (100, 50)).save(tmp_path / "a.png")
    assert len(keys | {record.picture.cache_key}) == 3


def test_a_large_jpeg_is_reduced_only_as_far_as_its_box_allows(tmp_path):
    scene = Image.new("RGB", (1600, 800), "blue")
    scene.paste("red", (800, 400, 1200, 800))
    scene.save(tmp_path / "a.jpg")
    region = load_image(picture_of(tmp_path / "a.jpg", (800, 400, 1200, 800)), 100)
    assert region.size == (100, 100) and np.asarray(region)[..., 0].mean() > 245


def test_boxes_survive_manifests_and_shards_and_are_not_copies_of_each_other(cli, tmp_path):
    records = read_records(write(tmp_path, SETS["coco"]))
    assert DatasetScan.of(records).near_duplicates() == []
    write_manifest(tmp_path / "m.csv", records)
    write_shard(tmp_path / "s.tar", records)
    assert read_records(tmp_path / "m.csv") == records
    assert {row[1:] for row in seen(read_records(tmp_path / "s.tar"))} == {row[1:] for row in EXPECTED}
    dumped = [json.loads(line) for line in cli("check", tmp_path / "m.csv", "--dump").out.splitlines()]
    assert [row.get("box") for row in dumped] == [[10, 20, 30, 40], [50, 0, 100, 25], None]
