"""Tables in memory."""

import shutil

import datasets
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from mmcontent import UserError
from mmcontent.records.formats.memory import store_table
from mmcontent.records.images import load_image
from mmcontent.records.reading import read_records
from mmcontent.records.scan import DatasetScan
from support.data_files import png, write
from support.helpers import noise_image

PICTURES = [noise_image(seed, (8, 8)) for seed in range(4)]


def test_a_frame_may_hold_pictures_in_any_form(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    images = [write(tmp_path, ["a.png"]).name, PICTURES[1], png(2), np.asarray(PICTURES[3])]
    frame = pd.DataFrame({"image": images, "text": ["null", None, ["c"], "d"], "sku": [7, 7, np.nan, 8], "price": 1.5})
    frame["code"] = b"no picture"
    records = read_records(frame)
    assert [load_image(record.image) for record in records] == PICTURES
    assert [record.caption for record in records] == ["null", None, "c", "d"]
    assert [record.instance if record.has_id else None for record in records] == ["7", "7", None, "8"]
    assert records[0].extra == {"price": "1.5", "code": "<bytes>"}


def test_a_dataset_gives_its_class_names_and_undecoded_pictures(tmp_path):
    features = datasets.Features({"jpg": datasets.Image(), "label": datasets.ClassLabel(names=["cat", "dog"])})
    features["path"] = datasets.Value("string")
    images = [str(write(tmp_path, ["a.png"])), {"bytes": png(1), "path": None}, {"bytes": b"junk", "path": None}]
    dataset = datasets.Dataset.from_dict({"jpg": images, "label": [1, 0, -1], "path": ["gone.jpg"] * 3}, features)
    for data in (dataset, store_table(dataset, tmp_path / "stored")):
        records = read_records(data)
        assert [record.image.read_bytes() for record in records] == [png(0), png(1), b"junk"]
        assert [record.label for record in records] == ["dog", "cat", None]
    with pytest.raises(UserError, match=r"has the splits train\. Pass one"):
        read_records(datasets.DatasetDict(train=dataset))


def test_a_stored_table_reads_the_same_from_anywhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [{"shot": write(tmp_path, ["a.png"]).name, "Words": "a mug"}, {"shot": PICTURES[1], "Words": "a jug"}]
    stored = store_table(rows, tmp_path / "run/data")
    assert store_table(pd.DataFrame(rows), tmp_path / "run/data") == stored
    records = read_records(name := f"{stored}#caption=Words")
    assert [(load_image(one.image), one.caption, one.has_id) for one in records] == [
        (PICTURES[0], "a mug", False),
        (PICTURES[1], "a jug", False),
    ]
    before = DatasetScan.of(records).fingerprint()
    monkeypatch.chdir(shutil.move(tmp_path / "run", tmp_path / "far/away"))
    assert DatasetScan.of(read_records(name.replace("/run/", "/far/away/"))).fingerprint() == before


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pd.DataFrame({"shot": ["a"]}), "no 'image' column; it has: shot"),
        (pd.DataFrame({"image": [Image.new("L", (1, 1)), None], "caption": "x"}), "row 2: no 'image'"),
        ([{"image": object()}], "row 1: cannot use its picture"),
        (3, "Pass a path, a DataFrame"),
    ],
)
def test_a_bad_table_is_refused_with_the_row(data, message):
    with pytest.raises(UserError, match=message):
        read_records(data)
