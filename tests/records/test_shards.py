import io
import json

import datasets
import pytest

from mmcontent import UserError
from mmcontent.config.settings import build_recipe
from mmcontent.records.images import load_image
from mmcontent.records.reading import read_records
from mmcontent.records.shards import open_shards
from mmcontent.sampling.streamed import StreamSampler
from support.helpers import noise_image, write_shards, write_tar


def png(seed):
    file = io.BytesIO()
    noise_image(seed).save(file, "PNG")
    return file.getvalue()


@pytest.fixture
def table():
    features = {
        "image": datasets.Image(),
        "text": datasets.Value("string"),
        "label": datasets.ClassLabel(names=["cat", "dog"]),
    }
    rows = {
        "image": [{"bytes": png(i), "path": None} for i in range(6)],
        "text": ["null", *"bcdef"],
        "label": [0, 1] * 3,
    }
    return datasets.Dataset.from_dict(rows, datasets.Features(features))


@pytest.fixture(params=["parquet", "saved", "saved with splits", "hub layout"])
def stored(request, table, tmp_path):
    if request.param == "saved":
        table.save_to_disk(tmp_path / "saved", num_shards=2)
        return str(tmp_path / "saved")
    if request.param == "saved with splits":
        datasets.DatasetDict(test=table, train=table.select([0])).save_to_disk(tmp_path / "saved")
        return f"{tmp_path}/saved@test"
    for index in range(2):
        table.shard(2, index).to_parquet(tmp_path / f"repo/data/train-0000{index}-of-00002.parquet")
    return f"{tmp_path}/repo/data/*.parquet" if request.param == "parquet" else f"hf:{tmp_path}/repo"


def test_data_sets_read_like_manifests_and_stream(stored, quick):
    records = read_records(stored)
    assert [(r.caption, r.label) for r in records] == list(zip(["null", *"bcdef"], ["cat", "dog"] * 3, strict=True))
    assert [load_image(record.image) for record in records] == [noise_image(index) for index in range(6)]
    assert len({record.instance for record in records}) == 6
    batch = StreamSampler(open_shards(stored), build_recipe(quick | {"variants.prompts": 0})).batch(0)
    assert sorted(batch.texts) == [*"bcdef", "null"]


def test_a_sample_holds_all_views_of_one_instance(tmp_path):
    members = {
        "../../a.PNG": png(0),
        "../../a.txt": "a mug\n",
        "../../a.json": json.dumps({"instance": "007", "class": "mug", "url": "x", "caption": "old"}),
        "../../a.v1.webp": png(1),
        "../../a.v1.json": json.dumps({"caption": "a mug, dim", "style": {"light": "dim"}}),
        "b.jpg": png(2),
        "b.mask.png": png(3),
        "._b.jpg": b"",
    }
    first, second, third = read_records(write_tar(tmp_path / "x.tar", members))
    assert (first.instance, first.caption, first.label) == ("007", "a mug", "mug")
    assert (second.instance, second.caption, second.label, second.style) == (
        "007",
        "a mug, dim",
        "mug",
        {"light": "dim"},
    )
    assert (third.caption, third.mask.read_bytes()) == (None, png(3))
    assert [path.name for path in tmp_path.iterdir()] == ["x.tar"]


def test_ranges_and_joins_and_a_missing_shard(tmp_path):
    write_shards(tmp_path, [1, 2, 1])
    assert (
        len(read_records(f"{tmp_path}/shard-{{00..01}}.tar::{tmp_path}/shard-02.tar"))
        == len(read_records(tmp_path))
        == 6
    )
    with pytest.raises(UserError, match=r"shard-03\.tar does not exist"):
        read_records(f"{tmp_path}/shard-{{00..03}}.tar")
