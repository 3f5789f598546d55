"""Folders of images, and what lies in them."""

import json
import os

import pytest

from mmcontent import UserError
from mmcontent.records.folders import BY_INSTANCE
from mmcontent.records.reading import read_records, read_training_data
from mmcontent.utils.outputs import mark_folder
from support.data_files import pairs, read, write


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


def test_files_of_one_name_in_two_folders_are_two_instances_and_a_variant_follows_its_own(tmp_path):
    write(tmp_path, ["a/IMG_0.png", "b/IMG_0.png", "v/1.png"])
    write(tmp_path, {"v/manifest.csv": "image,instance,source,engine\n1.png,IMG_0.png,../b/IMG_0.png,compose\n"})
    records = read_training_data([tmp_path / name for name in "abv"])
    assert [record.instance for record in records] == ["IMG_0.png", "IMG_0.png (2)", "IMG_0.png (2)"]


def test_a_table_beside_the_images_adds_to_their_folders(tmp_path):
    write(tmp_path, ["cats/a.png", "dogs/b.png", "dogs/c.png"])
    write(tmp_path, {"captions.csv": "image,caption\ncats/a.png,a cat\ndogs/b.png,a dog\n"})
    records, summary, warnings = read(tmp_path)
    assert [(one.caption, one.label) for one in records] == [("a cat", "cats"), ("a dog", "dogs"), (None, "dogs")]
    assert "caption from 'caption' of captions.csv" in summary and "says nothing of c.png" in warnings


def test_fiftyones_labels(tmp_path):
    write(tmp_path, ["data/a.png", "data/b.jpg"])
    write(tmp_path, {"labels.json": json.dumps({"classes": ["apple", "melon"], "labels": {"a": 1, "b": 0}})})
    assert [(record.image.name, record.label) for record in read_records(tmp_path)] == [
        ("a.png", "melon"),
        ("b.jpg", "apple"),
    ]


def test_whatever_else_lies_in_a_folder_is_named(tmp_path):
    write(tmp_path, ["a.png", "b.png"])
    write(
        tmp_path, {"prices.csv": "image,caption\na.png,x\n", "labels.txt": "cat\ndog\n", "c.cr2": "", "README.md": ""}
    )
    records, _, warnings = read(tmp_path)
    assert [record.caption for record in records] == [None, None]
    assert all(name in warnings for name in ("prices.csv", "labels.txt", "c.cr2")) and "README" not in warnings
    write(tmp_path, {"metadata.jsonl": '{"file_name": "a.png", "prompt": "a mug"}'})
    records, _, warnings = read(tmp_path)
    assert [record.caption for record in records] == ["a mug"] and "does not list are unused: b.png" in warnings


@pytest.mark.parametrize("boxes", ["car 0.0 0 1.8 387.6 181.5 423.8 203.1", "10 20 30 20 30 40 10 40 plane 0"])
def test_coordinates_beside_images_are_not_captions(tmp_path, boxes):
    write(tmp_path, {"a.jpg": "", "a.txt": boxes, "b.jpg": "", "b.txt": "tyre 205 55 16 91"})
    records, _, warnings = read(tmp_path)
    assert [record.caption for record in records] == [None, "tyre 205 55 16 91"]
    assert "are not captions" in warnings and "a.txt" in warnings


def test_split_folders_are_splits(tmp_path):
    write(tmp_path, [f"{split}/{label}/1.png" for split in ("train", "valid", "test") for label in ("bus", "train")])
    records, _, warnings = read(tmp_path)
    assert {(one.split, one.label, one.domain) for one in records} == {
        (split, label, None) for split in ("train", "valid", "test") for label in ("bus", "train")
    }
    assert f"data={tmp_path}@train validation.zeroshot={tmp_path}@valid" in warnings
    assert [record.image.parts[-3] for record in read_records(f"{tmp_path}@valid")] == ["valid", "valid"]
    assert [record.label for record in read_records(tmp_path / "test")] == ["bus", "train"]


def test_a_folder_for_each_animal_is_pointed_out(tmp_path):
    write(tmp_path, ["Amber/1.png", "Amber/2.png", "Bibi/1.png"])
    assert "set folders=instance" in read(tmp_path)[2]
    records, _, warnings = read(tmp_path, folders="instance")
    assert ([record.instance for record in records], warnings) == (["Amber", "Amber", "Bibi"], "")


def test_class_folders_can_give_the_captions(tmp_path):
    write(tmp_path, ["n03063599-coffee_mug/1.png", "boot/1.png", "boot/2.png"])
    write(tmp_path, {"boot/2.txt": "a red boot", "prices.csv": "image,price\nboot/1.png,3\n"})
    assert pairs(f"{tmp_path}#caption=class") == [("1.png", "boot"), ("2.png", "a red boot"), ("1.png", "coffee mug")]


def test_a_pattern_reads_images_at_any_depth(tmp_path):
    write(tmp_path, {"a.png": "", "a.txt": "a mug", "x/y/b.png": "", "x/c.jpg": ""})
    assert pairs(f"{tmp_path}/**/*.png") == [("a.png", "a mug"), ("b.png", None)]


def test_what_our_commands_wrote_into_a_folder_is_not_its_data(tmp_path):
    write(tmp_path, ["a.png", "runs/first/variants/0.png"])
    mark_folder(tmp_path / "runs/first", "train")
    assert pairs(tmp_path) == [("a.png", None)]
    assert pairs(tmp_path / "runs/first/variants") == [("0.png", None)]
    mark_folder(write(tmp_path, ["datasets/pacs/b.png"]).parent, "prepare pacs")
    assert pairs(tmp_path / "datasets") == [("b.png", None)]


def test_a_file_name_that_is_not_utf_8_is_listed_as_skipped(cli, tmp_path):
    write(tmp_path / "set", ["a.png", os.fsdecode(b"caf\xe9.png")])
    assert cli("check", tmp_path / "set", "--dump", "--json", tmp_path / "r.json").code == 0
    report = json.loads((tmp_path / "r.json").read_text())
    assert report["images"] == 1 and "is not UTF-8" in report["skipped"][0]["reason"]
