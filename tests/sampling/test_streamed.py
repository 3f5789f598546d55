import json
from collections import Counter
from dataclasses import replace

import pytest

import mmcontent
from mmcontent import UserError
from mmcontent.config.sections.training import Train
from mmcontent.records.pack import write_shard
from mmcontent.records.reading import read_records
from mmcontent.records.shards import open_shards
from mmcontent.sampling.streamed import StreamedData
from mmcontent.sampling.views import ViewBuilder
from support.helpers import log_of, write_shards, write_tar


def test_a_stream_is_shuffled_covers_everything_and_resumes(tmp_path):
    sources = open_shards(write_shards(tmp_path, [7, 5, 8]))

    def stream():
        return StreamedData("shards", sources, ViewBuilder(), Train(batch_size=4, views=1, shuffle_block=3), 0, 0.05)

    def texts(data, step):
        return [text.item for text in data.batch(data.plan(step)).texts]

    data, batches, states = stream(), [], []
    for step in range(12):
        states.append(data.state())
        batches.append(texts(data, step))
    captions = [record.caption for record in read_records("world:train:20")]
    drawn = [text.removesuffix(", tilted") for batch in batches for text in batch]
    assert Counter(drawn[:20]) == Counter(captions) and captions != drawn[:20] != drawn[20:40]
    for step, state in enumerate(states):
        resumed = stream()
        resumed.restore(json.loads(json.dumps([state])))
        assert texts(resumed, step) == batches[step]


def write_splits(folder, *shards):
    """A shard for each list of splits. Each caption is its sample's split."""
    records = iter(read_records(f"world:train:{sum(map(len, shards))}"))
    for shard, splits in enumerate(shards):
        members = {}
        for index, split in enumerate(splits):
            members[f"{index}.png"] = next(records).image.read_bytes()
            members[f"{index}.json"] = json.dumps({"caption": f"a thing for {split}", "split": split})
        write_tar(folder / f"{shard}.tar", members)
    return f"{folder}/*.tar"


def test_a_stream_draws_only_its_training_rows_and_says_so_once(tmp_path, caplog):
    sources = open_shards(write_splits(tmp_path, ["train", "test", "training", "val", ""], ["test", "test"]))
    data = StreamedData("shards", sources, ViewBuilder(), Train(batch_size=2, views=1), 0, 0)
    drawn = {text.item.strip() for step in range(9) for text in data.batch(data.plan(step)).texts}
    assert drawn == {"a thing for train", "a thing for training", "a thing for"}
    assert [caplog.text.count(f"The split '{name}' is neither") for name in ("test", "val")] == [1, 1]


def test_a_stream_refuses_a_split_that_it_cannot_place(tmp_path):
    sources = open_shards(write_splits(tmp_path, ["train", "fold 2"]))
    with pytest.raises(UserError, match="/1: 'fold 2' is no split"):
        StreamedData("shards", sources, ViewBuilder(), Train(batch_size=2, views=1), 0, 0.05).plan(0)


def test_a_packed_photo_with_no_split_trains_though_its_instance_has_a_test_photo(tmp_path):
    first, second = read_records("world:train:2")
    write_shard(tmp_path / "0.tar", [replace(first, split="test"), replace(second, instance=first.instance)])
    data = StreamedData("shards", open_shards(f"{tmp_path}/0.tar"), ViewBuilder(), Train(batch_size=2), 0, 0)
    assert [text.item for text in data.batch(data.plan(0)).texts] == [second.caption]


@pytest.mark.slow
def test_only_the_training_rows_of_a_stream_get_variants(quick, tmp_path, capsys):
    data = write_splits(tmp_path, ["train", "test", "train"], ["val"])
    mmcontent.train(quick | {"data": data, "stream": True, "variants.per_image": 2})
    copies = read_records(f"{quick['output']}/variants/shards")
    assert Counter(record.split for record in copies) == {"train": 2 * 3, "test": 1, "val": 1}
    assert "The split 'test' is neither trained on" in capsys.readouterr().err


@pytest.mark.slow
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
    assert not (tmp_path / "cache/mmcontent/activations").exists()


@pytest.mark.slow
def test_small_shards_get_variants_and_streams_need_a_length(quick, tmp_path):
    quick |= {"data": write_shards(tmp_path, [4])}
    mmcontent.train(quick)
    assert len(read_records(f"{quick['output']}/variants")) == 12
    with pytest.raises(UserError, match=r"Set train\.steps"):
        mmcontent.train(quick | {"train.steps": None}, stream=True, output=tmp_path / "b")
