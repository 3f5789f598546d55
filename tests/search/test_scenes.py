"""`identify --find` around a finder whose boxes are given, and once with the real one."""

import json
import runpy
from pathlib import Path

import pandas as pd
import pytest
from pycocotools.coco import COCO

import mmcontent
from mmcontent import Gallery
from mmcontent.records.reading import read_training_data
from mmcontent.records.record import BOX_COLUMNS
from mmcontent.search.finding import Found
from mmcontent.search.matches import match_of
from support.helpers import noise_image
from support.tiny_detector import make_detector

MODEL = ["--model", "tiny:clip"]
LEFT, RIGHT, CORNER = (0, 0, 30, 40), (30, 10, 60, 40), (50, 0, 60, 10)
FINDS = {"a": [(LEFT, 0, 0.9), (RIGHT, 1, 0.7), (CORNER, 2, 0.2)], "b": [(LEFT, 1, 0.4), (RIGHT, 0, 0.001)], "c": []}


class GivenFinder:
    def __init__(self, gallery, top=5, detector=None):
        self.gallery = gallery

    def find(self, photo):
        return [Found(box, [match_of(self.gallery.rows[at], score, score)]) for box, at, score in FINDS[photo.stem]]


@pytest.fixture
def scenes(tmp_path):
    (tmp_path / "scenes").mkdir()
    for seed, name in enumerate("abc"):
        noise_image(seed, (40, 60)).save(tmp_path / f"scenes/{name}.png")
    return tmp_path / "scenes"


@pytest.fixture
def gallery(catalog, monkeypatch):
    for module in ("identification", "scenes"):
        monkeypatch.setattr(f"mmcontent.search.{module}.Finder", GivenFinder)
    return Gallery.of(catalog, mmcontent.load("tiny:clip"))


def brief(rows):
    return [(row["image"].stem, row["xmin"], row["instance"]) for row in rows]


def test_a_row_for_each_found_box_and_one_with_no_box_for_an_empty_photo(gallery, scenes, tmp_path):
    first, second, *_ = (row["instance"] for row in gallery.rows)
    rows = mmcontent.identify(scenes, gallery, find=True, out=tmp_path / "found.csv")
    assert brief(rows) == [
        ("a", 0, first),
        ("a", 30, second),
        ("a", 50, None),
        ("b", None, None),
        ("b", 0, None),
        ("c", None, None),
    ]
    table = pd.read_csv(tmp_path / "found.csv")
    assert list(table.columns[:8]) == ["image", *BOX_COLUMNS, "instance", "guess", "score"]
    assert tuple(table.iloc[1, 1:5]) == RIGHT
    coco = COCO(tmp_path / "found.coco.json")
    assert [(one["file_name"], one["width"]) for one in coco.imgs.values()] == [(f"scenes/{n}.png", 60) for n in "abc"]
    boxes = [
        (one["id"], coco.cats[one["category_id"]]["name"], one["bbox"], one["score"]) for one in coco.anns.values()
    ]
    assert boxes == [(1, first, [0, 0, 30, 40], 0.9), (2, second, [30, 10, 30, 30], 0.7)]


def test_reviewed_boxes_stay_when_a_scene_is_searched_again(gallery, scenes, tmp_path):
    out = tmp_path / "found.csv"
    mmcontent.identify(scenes, gallery, find=True, out=out, review=False)
    table = pd.read_csv(out, dtype=str)
    table.loc[0, ["instance", "xmin"]] = ["corrected", "2"]
    table.loc[3, "reviewed"] = "yes"  # b shows nothing
    table.assign(store="007").to_csv(out, index=False)
    rows = mmcontent.identify(out, gallery, find=True, out=tmp_path / "again.csv", review=False)
    second = gallery.rows[1]["instance"]
    assert brief(rows) == [
        ("a", 2, "corrected"),
        ("a", 30, second),
        ("a", 50, None),
        ("b", None, None),
        ("c", None, None),
    ]
    assert {row["store"] for row in rows} == {"007"} and rows[0]["score"] == 0.9
    labels = read_training_data([tmp_path / "again.csv"])
    assert [(one.image.stem, one.unknown, one.box) for one in labels] == [
        ("a", False, (2, 0, 30, 40)),
        ("b", True, None),
    ]


def test_a_stopped_job_searches_only_the_scenes_that_are_left(gallery, scenes, tmp_path, monkeypatch):
    expected = mmcontent.identify(scenes, gallery, find=True)
    monkeypatch.delitem(FINDS, "c")
    with pytest.raises(KeyError):
        mmcontent.identify(scenes, gallery, find=True, out=tmp_path / "found.csv", review=False)
    monkeypatch.setitem(FINDS, "c", [])
    monkeypatch.setitem(FINDS, "a", None)
    assert mmcontent.identify(scenes, gallery, find=True, out=tmp_path / "found.csv", review=False) == expected


def test_the_threshold_comes_from_each_scenes_best_false_find(cli, gallery, scenes, tmp_path):
    first = gallery.rows[0]["instance"]
    truth = [("scenes/a.png", first, *LEFT), *((f"scenes/{name}.png", "unknown", *[None] * 4) for name in "bc")]
    pd.DataFrame(truth, columns=["image", "instance", *BOX_COLUMNS]).to_csv(tmp_path / "truth.csv", index=False)
    gallery.calibrate(threshold=0.95)
    gallery.save(path := tmp_path / "gallery.parquet")
    assert sum(bool(row["instance"]) for row in mmcontent.identify(scenes, gallery, find=True)) == 2
    command = ["gallery", "calibrate", path, *MODEL, "--find", "--calibrate", tmp_path / "truth.csv", "--false-accept"]
    assert "at least 9" in cli(*command, 0.1).err
    assert "must exceed 0.4000" in cli(*command, 0.5).out
    assert "must exceed 0.7000" in cli(*command, 0.25).out
    stored = Gallery.open(path, gallery.model)
    assert [row["instance"] for row in mmcontent.identify(scenes, stored, find=True) if row["instance"]] == [first]
    assert stored.stored_threshold() == 0.95


def test_the_command_and_the_benchmark_find_with_a_real_detector(cli, catalog, scenes, tmp_path):
    options = ["--gallery", catalog, *MODEL, "--out", tmp_path / "found.csv", "--threshold", -1]
    detector = ["--detector", make_detector(tmp_path / "owl")]
    assert "Add --find" in cli("identify", scenes, *options, *detector).err
    assert "3 photos" in cli("identify", scenes, *options, *detector, "--find").out
    table = pd.read_csv(tmp_path / "found.csv").dropna(subset="xmin")
    assert ((table.xmin < table.xmax) & (table.xmax <= 60) & (table.ymax <= 40) & (table.instance == table.guess)).all()
    assert len(COCO(tmp_path / "found.coco.json").anns) == len(table) > 0

    table[:2].to_csv(tmp_path / "truth.csv", columns=["image", "instance", *BOX_COLUMNS], index=False)
    benchmark = runpy.run_path(str(Path(__file__).parents[2] / "evaluation/find.py"))["main"]
    benchmark.__globals__["run"] = cli  # in this process
    benchmark(
        [*map(str, ("--catalog", catalog, "--scenes", tmp_path / "truth.csv", "--out", tmp_path)), *MODEL, *detector]
    )
    results = json.loads((tmp_path / "find.json").read_text())
    assert results["proposals"]["recall@96"] == 1 and results["models"]["tiny:clip"]["n"] == 2
