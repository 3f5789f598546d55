import io
import json
from collections import Counter

import datasets
import pytest
from helpers import log_of, noise_image, write_shards, write_tar

import mmcontent
from mmcontent import UserError
from mmcontent.recipe.settings import build_recipe
from mmcontent.records.images import load_image
from mmcontent.records.reading import read_records
from mmcontent.records.shards import open_shards
from mmcontent.training.streams import StreamSampler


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


def test_a_stream_is_shuffled_covers_everything_and_resumes(quick, tmp_path):
    recipe = build_recipe(
        quick | {"train.batch_size": 4, "train.views": 1, "train.shuffle_block": 3, "variants.prompts": 0}
    )
    sources = open_shards(write_shards(tmp_path, [7, 5, 8]))
    sampler, batches, states = StreamSampler(sources, recipe), [], []
    for step in range(12):
        states.append(sampler.state())
        batches.append(sampler.batch(step).texts)
    captions = [record.caption for record in read_records("world:train:20")]
    drawn = [text.removesuffix(", tilted") for batch in batches for text in batch]
    assert Counter(drawn[:20]) == Counter(captions) and captions != drawn[:20] != drawn[20:40]
    for step, state in enumerate(states):
        resumed = StreamSampler(sources, recipe)
        resumed.restore(json.loads(json.dumps([state])))
        assert resumed.batch(step).texts == batches[step]


def test_the_cc3m_recipe_trains_on_shards_without_touching_the_cache(tmp_path, monkeypatch, capsys):
    data = write_shards(tmp_path, [10, 10], corrupt=[4])
    shard = tmp_path / "shard-01.tar"
    shard.write_bytes(shard.read_bytes()[:-30000])
    monkeypatch.setenv("MMCONTENT_CACHE", str(tmp_path / "cache"))
    settings = {"steps": 20, "batch_size": 16, "lr": 1e-3}
    mmcontent.train(
        "recipes/cc3m.yaml", model="tiny:clip", tune="last:1", data=data, output=tmp_path / "run", train=settings
    )
    losses = [entry["image_image"] for entry in log_of(tmp_path / "run") if "loss" in entry]
    assert 0 < sum(losses[-5:]) < sum(losses[:5])
    warnings = capsys.readouterr().err
    assert "shard 0/4 is not an image" in warnings and "shard-01.tar breaks off" in warnings
    assert not (tmp_path / "cache/activations").exists()


def test_small_shards_get_variants_and_streams_need_a_length(quick, tmp_path):
    quick |= {"data": write_shards(tmp_path, [4])}
    mmcontent.train(quick)
    assert len(read_records(f"{quick['output']}/variants")) == 12
    with pytest.raises(UserError, match=r"Set train\.steps"):
        mmcontent.train(quick | {"train.steps": None}, stream=True, output=tmp_path / "b")
