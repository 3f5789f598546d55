import json
import shutil
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import mmcontent
from mmcontent import UserError
from mmcontent.records.manifest import write_rows
from mmcontent.records.reading import read_records
from support.tiny_detector import make_detector

NAMES = ["cup", "key", "pen"]
EDGES = ("xmin", "ymin", "xmax", "ymax")
THRESHOLD = 0.55


def write_scenes(path, scenes, boxes):
    """A row for each box, and a row with no box for a scene that has none."""
    empty = [{"image": scene} for scene in scenes if all(row["image"] != scene for row in boxes)]
    write_rows(path, boxes + empty)
    return path


def write_answers(path, scenes, guesses):
    rows = [
        row | {"instance": row["guess"] if row["score"] > THRESHOLD else None}
        | {"accepted": "yes" if row["score"] > THRESHOLD else "no"}
        for row in guesses
    ]  # fmt: skip
    return write_scenes(path, scenes, rows)


@pytest.fixture
def scenes(tmp_path):
    """Scenes with up to three objects, and guesses that are shifted, repeated, misnamed, missing or of nothing."""
    rng = np.random.default_rng(0)
    files, truth, guesses = [tmp_path / f"{number}.png" for number in range(30)], [], []
    for file in files:
        Image.new("RGB", (200, 200)).save(file)
        for is_real in [True] * rng.integers(4) + [False] * rng.integers(2):
            corner, name = rng.integers(20, 90, 2), str(rng.choice(NAMES))
            box = np.concatenate([corner, corner + rng.integers(30, 70, 2)])
            if is_real:
                truth.append({"image": file, "instance": name, **dict(zip(EDGES, box.tolist(), strict=True))})
            for _ in range(rng.integers(3)):
                shifted = dict(zip(EDGES, (box + rng.uniform(-11, 11, 4)).round(2).tolist(), strict=True))
                guess = name if rng.random() < 0.8 else str(rng.choice(NAMES))
                guesses.append({"image": file, **shifted, "guess": guess, "score": rng.uniform(0.2 * is_real, 1)})
    return files, truth, guesses


def by_pycocotools(truth, guesses, by_name=True):
    """AP and recall at IoU 0.5. To pool all names in one ranking, each name in each scene is an image of one class."""
    images = defaultdict(lambda: len(images) + 1)

    def annotation(row, name):
        left, top, right, bottom = (row[edge] for edge in EDGES)
        image = images[row["image"], by_name and row[name]]
        return {"image_id": image, "category_id": 1, "bbox": [left, top, right - left, bottom - top], "area": 1}

    true = [annotation(row, "instance") | {"id": number, "iscrowd": 0} for number, row in enumerate(truth, 1)]
    found = [annotation(row, "guess") | {"score": row["score"]} for row in guesses]
    coco = COCO()
    coco.dataset = {"images": [{"id": one} for one in images.values()], "annotations": true, "categories": [{"id": 1}]}
    coco.createIndex()
    scorer = COCOeval(coco, coco.loadRes(found), "bbox")
    scorer.evaluate()
    scorer.accumulate()
    return scorer.eval["precision"][0, :, 0, 0, -1].mean(), scorer.eval["recall"][0, 0, 0, -1]


def test_the_metrics_equal_pycocotools(cli, scenes, tmp_path):
    files, truth, guesses = scenes
    found = write_answers(tmp_path / "found.csv", files, guesses)
    command = ["eval", "boxes", write_scenes(tmp_path / "truth.csv", files, truth), "--found", found]
    assert cli(*command, "--json", tmp_path / "r.json").code == 0
    result = json.loads((tmp_path / "r.json").read_text())
    accepted = [row for row in guesses if row["score"] > THRESHOLD]
    recall = by_pycocotools(truth, accepted)[1]
    expected = {
        "ap50": by_pycocotools(truth, guesses)[0],
        "precision": recall * len(truth) / len(accepted),
        "recall": recall,
        "box_recall": by_pycocotools(truth, guesses, by_name=False)[1],
    }
    assert result["metrics"] == pytest.approx(expected | {"n": len(truth)}) and result["scenes"] == 30
    assert all(0 < result["intervals"][key][0] < value < result["intervals"][key][1] for key, value in expected.items())


def test_a_box_in_a_scene_with_no_object_is_a_false_one(scenes, tmp_path):
    files, truth, _ = scenes
    right = [row | {"guess": row["instance"], "score": 0.8} for row in truth]
    empty = next(file for file in files if all(row["image"] != file for row in truth))
    found = {
        "right": write_answers(tmp_path / "right.csv", files, right),
        "one more": write_answers(tmp_path / "more.csv", files, [*right, right[0] | {"image": empty, "score": 0.9}]),
    }
    compared = mmcontent.evaluate_boxes(write_scenes(tmp_path / "truth.csv", files, truth), found)
    perfect, worse = (one["metrics"] for one in compared["results"])
    assert perfect == {"ap50": 1, "precision": 1, "recall": 1, "box_recall": 1, "n": len(truth)}
    share = len(truth) / (len(truth) + 1)
    assert worse == pytest.approx(perfect | {"ap50": share, "precision": share})
    assert compared["figures"]["precision"]["changes"][0]["value"] == pytest.approx(share - 1)


def test_finding_nothing_scores_zero_and_other_photos_are_refused(scenes, tmp_path):
    files, truth, guesses = scenes
    file = write_scenes(tmp_path / "truth.csv", files[:20], [row for row in truth if row["image"] in files[:20]])
    metrics = mmcontent.evaluate_boxes(file, write_scenes(tmp_path / "none.csv", files, []))["metrics"]
    assert metrics == {"ap50": 0, "recall": 0, "box_recall": 0, "n": metrics["n"]}
    others = write_answers(tmp_path / "others.csv", files[20:], [row for row in guesses if row["image"] in files[20:]])
    with pytest.raises(UserError, match=r"No photo of .* is among the true scenes"):
        mmcontent.evaluate_boxes(file, others)
    with pytest.raises(UserError, match="either --found"):
        mmcontent.evaluate_boxes(file, model="tiny:clip")


def test_coco_files_score_as_the_same_boxes_in_csv_do(scenes, tmp_path):
    files, truth, guesses = scenes

    def write_coco(name, rows, label):
        annotations = [
            {
                "id": number,
                "image_id": files.index(row["image"]),
                "category_id": NAMES.index(row[label]),
                "bbox": [row["xmin"], row["ymin"], row["xmax"] - row["xmin"], row["ymax"] - row["ymin"]],
                **({"score": row["score"]} if "score" in row else {}),
            }
            for number, row in enumerate(rows)
        ]
        images = [{"id": at, "file_name": file.name, "width": 200, "height": 200} for at, file in enumerate(files)]
        categories = [{"id": at, "name": one} for at, one in enumerate(NAMES)]
        coco = {"images": images, "annotations": annotations, "categories": categories}
        (tmp_path / name).write_text(json.dumps(coco))
        return tmp_path / name

    found = mmcontent.evaluate_boxes(write_coco("a.json", truth, "instance"), write_coco("b.json", guesses, "guess"))
    assert found["scenes"] == 30
    assert [found["metrics"][key] for key in ("ap50", "recall")] == pytest.approx(by_pycocotools(truth, guesses))


def test_answers_need_no_accepted_column(scenes, tmp_path):
    files, truth, guesses = scenes
    bare = [row | {"instance": row["guess"] if row["score"] > THRESHOLD else None} for row in guesses]
    found = [write_answers(tmp_path / "a.csv", files, guesses), write_scenes(tmp_path / "b.csv", files, bare)]
    first, second = mmcontent.evaluate_boxes(write_scenes(tmp_path / "truth.csv", files, truth), found)["results"]
    assert first["metrics"] == second["metrics"]


@pytest.mark.slow
def test_a_model_scores_as_the_file_that_identify_writes_does(tiny, tmp_path):
    files = [Path(shutil.copy(one.image, tmp_path)) for one in read_records("world:queries:2")[:2]]
    options = {"gallery": "world:gallery:2", "model": tiny, "detector": make_detector(tmp_path / "detector")}
    rows = mmcontent.identify(files, find=True, out=tmp_path / "found.csv", review=False, **options)
    boxes = [{key: row[key] for key in ("image", *EDGES)} | {"instance": row["guess"]} for row in rows if row["guess"]]
    truth = write_scenes(tmp_path / "truth.csv", files, boxes[::2])
    metrics = mmcontent.evaluate_boxes(truth, **options)["metrics"]
    assert metrics == mmcontent.evaluate_boxes(truth, tmp_path / "found.csv")["metrics"] and metrics["box_recall"] == 1
