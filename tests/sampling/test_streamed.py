import json
from collections import Counter

import pytest

import mmcontent
from mmcontent import UserError
from mmcontent.config.sections.training import Train
from mmcontent.records.reading import read_records
from mmcontent.records.shards import open_shards
from mmcontent.sampling.streamed import StreamedData
from mmcontent.sampling.views import ViewBuilder
from support.helpers import log_of, write_shards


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
