"""Boxed regions train in place of their scenes, and pictures of no instance are negatives for all."""

import numpy as np
import pytest
import torch
from PIL import Image

import mmcontent
from mmcontent.losses.relations import Identities, relate
from mmcontent.records.lazy import Crop
from mmcontent.records.manifest import write_rows
from mmcontent.records.reading import read_training_data
from mmcontent.records.scan import DatasetScan
from mmcontent.sampling.negatives import background_crops
from support.helpers import assert_same_weights, losses_of, noise_image, write_tar

BOXES = {"mug": (10, 10, 50, 40), "lamp": (200, 120, 240, 170)}
SETTINGS = {"model": "tiny:siglip", "variants.per_image": 0, "masks.auto": False, "train.steps": 2}


def box_row(image, instance, box=None, **more):
    cells = dict(zip(("xmin", "ymin", "xmax", "ymax"), box or BOXES[instance], strict=True))
    return {"image": image, "instance": instance, **cells, **more}


@pytest.fixture
def scenes(tmp_path):
    """Rows for three scenes, each with a mug and a lamp."""
    for index in range(3):
        noise_image(index, (200, 300)).save(tmp_path / f"{index}.png")
    return [box_row(tmp_path / f"{index}.png", name) for index in range(3) for name in BOXES]


def crops_of(rows, folder, held_out=lambda record: False):
    write_rows(folder / "m.csv", rows)
    records = read_training_data([folder / "m.csv"])
    return background_crops(DatasetScan.of([one for one in records if not held_out(one)]), records)


@pytest.mark.parametrize("more", [{}, {"train.augment": True}, {"objective.positives": "image", "train.augment": True}])
def test_boxes_train_as_the_same_regions_cropped_by_hand_do(scenes, tmp_path, monkeypatch, more):
    monkeypatch.setattr("mmcontent.pipeline.background_crops", lambda *_: [])
    by_hand = []
    for index, row in enumerate(scenes):
        Image.open(row["image"]).crop(BOXES[row["instance"]]).save(tmp_path / f"crop-{index}.png")
        by_hand.append({"image": tmp_path / f"crop-{index}.png", "instance": row["instance"]})
    for name, rows in (("boxes", scenes), ("by hand", by_hand)):
        write_rows(tmp_path / f"{name}.csv", rows)
        mmcontent.train(SETTINGS | more, data=tmp_path / f"{name}.csv", output=tmp_path / name)
    assert_same_weights(tmp_path / "boxes", tmp_path / "by hand")


def test_background_crops_touch_no_box_even_one_that_is_held_out(scenes, tmp_path):
    large = (100, 0, 300, 200)
    rows = [*scenes, *(box_row(row["image"], "sofa", large) for row in scenes[::2])]
    crops = crops_of(rows, tmp_path, held_out=lambda record: record.instance == "sofa")
    covered = np.zeros((200, 300), bool)
    for left, top, right, bottom in (*BOXES.values(), large):
        covered[top:bottom, left:right] = True
    assert len(crops) >= 3
    for left, top, right, bottom in (map(int, crop.box) for crop in crops):
        assert 0 <= left < right <= 300 and 0 <= top < bottom <= 200 and not covered[top:bottom, left:right].any()


def test_only_photos_whose_objects_are_all_boxed_give_background_crops(scenes, tmp_path):
    noise_image(9, (200, 300)).save(tmp_path / "empty.png")
    whole = {"image": tmp_path / "0.png", "instance": "desk"}
    crops = crops_of([*scenes, whole, {"image": tmp_path / "empty.png", "instance": "unknown"}], tmp_path)
    assert {crop.path.name for crop in crops} == {"1.png", "2.png", "empty.png"}


def test_unreviewed_guesses_are_neither_labels_nor_background(scenes, tmp_path, batches):
    rows = [row | {"guess": row["instance"], "score": 0.9, "accepted": "yes", "reviewed": "yes"} for row in scenes]
    rows[-1]["reviewed"] = ""
    assert {crop.path.name for crop in crops_of(rows, tmp_path)} == {"0.png", "1.png"}
    trainer = mmcontent.Trainer("tiny:siglip", tmp_path / "m.csv", {"train.steps": 1})
    of_last_photo = [item for item in trainer.data.drawn()[0] if item.path.name == "2.png"]
    assert of_last_photo == [Crop(tmp_path / "2.png", BOXES["mug"])]


@pytest.mark.parametrize("positives", ["instance", "class"])
def test_unknown_pictures_are_nobodys_positive_and_everybodys_negative(scenes, tmp_path, positives):
    rows = [row | {"class": row["instance"], "caption": f"a {row['instance']}"} for row in scenes]
    others = [box_row(row["image"], "unknown", (100, 50, 150, 90), caption="a mug") for row in scenes[::2]]
    write_rows(tmp_path / "m.csv", rows + [row | {"class": "mug"} for row in others])
    data = mmcontent.Trainer(
        "tiny:siglip", tmp_path / "m.csv", {"objective.positives": positives, "train.views": 3}
    ).data
    drawn = set()
    for batch in map(data.batch, range(40)):
        images, texts = Identities.of(batch.images, False), Identities.of(batch.texts, True)
        assert (len(images), len(texts)) == (6 + 2, 6)
        drawn |= {view.item for view in batch.images[6:]}
        positive, ignored = relate(images[6:], images)
        assert not positive.any() and torch.equal(ignored, torch.eye(8, dtype=torch.bool)[6:])
        assert not any(mask.any() for mask in relate(images[6:], texts))
    assert sum(crop.box == (100, 50, 150, 90) for crop in drawn) == 3 and len(drawn) == 3 + 9


def test_training_with_unknown_photos_moves_them_away_from_the_instances(quick, catalog, tmp_path):
    """Each unknown photo is a look-alike: an instance's picture with its colour channels swapped."""
    known = sorted((catalog.parent / "pictures").iterdir())
    unknown = [tmp_path / f"other-{index}.png" for index in range(len(known))]
    for picture, path in zip(known, unknown, strict=True):
        Image.fromarray(np.asarray(Image.open(picture).convert("RGB"))[..., ::-1]).save(path)
    write_rows(tmp_path / "unknown.csv", [{"image": path, "instance": "unknown"} for path in unknown])
    quick |= {"train.steps": 30, "train.lr": 3e-3, "train.interpolate": 1, "objective.keep": 0}
    nearest = {}
    for name, data in (("without", [catalog]), ("with", [catalog, tmp_path / "unknown.csv"])):
        mmcontent.train(quick, data=data, output=tmp_path / name)
        model = mmcontent.load(tmp_path / name)
        nearest[name] = (model.embed_images(unknown) @ model.embed_images(known).T).amax(dim=1).mean()
    assert losses_of(tmp_path / "with")[0] > losses_of(tmp_path / "without")[0]
    assert nearest["with"] < nearest["without"]


def test_a_stream_crops_its_boxes_and_takes_unknown_samples_as_negatives(scenes, tmp_path, batches):
    picture = (tmp_path / "0.png").read_bytes()
    labels = ['{"instance": "mug", "box": [10, 10, 50, 40]}', '{"instance": "unknown"}', '{"instance": "unknown"}']
    members = {
        f"{at}.{end}": one for at, label in enumerate(labels) for end, one in (("png", picture), ("json", label))
    }
    settings = SETTINGS | {"stream": True, "train.steps": 1, "train.batch_size": 8}
    sizes = []
    mmcontent.train(
        settings,
        data=write_tar(tmp_path / "0.tar", members),
        output=tmp_path / "run",
        augment=lambda image: sizes.append(image.size) or image,
    )
    assert sorted(sizes) == [(40, 30), (40, 30), (300, 200), (300, 200)]
    ids = Identities.of(batches[0].images, False)
    assert relate(ids, ids).positive.sum() == 2  # the two crops of the mug
