import io
import json
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import datasets
import pandas as pd
import pytest

from mmcontent import UserError
from mmcontent.config.sections.training import Train
from mmcontent.records.images import load_image
from mmcontent.records.reading import read_records
from mmcontent.records.samples import MalformedSample, Sample, with_downloads
from mmcontent.records.shards import Archives, open_shards, streamed
from mmcontent.sampling.streamed import StreamedData
from mmcontent.sampling.views import ViewBuilder
from support.data_files import read, write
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
    stream = StreamedData("shards", open_shards(stored), ViewBuilder(), Train(batch_size=6, views=1), 0, 0)
    assert sorted(text.item for text in stream.batch(stream.plan(0)).texts) == [*"bcdef", "null"]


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


def test_names_with_dots_are_grouped_aloud_and_can_be_parted(tmp_path):
    members = {f"{pet}.{n}.{end}": f"{pet} {n}" for pet in ("cat", "dog") for n in (1, 2) for end in ("jpg", "txt")}
    path = write_tar(tmp_path / "s.tar", members)
    records, _, warnings = read(path)
    assert len({record.instance for record in records}) == 2
    assert "'cat' is cat.1.jpg, cat.2.jpg" in warnings and "#sample_key=last_dot" in warnings
    assert read(path)[2] == warnings  # though it is unpacked only once
    records, _, warnings = read(f"{path}#sample_key=last_dot")
    assert (len({record.instance for record in records}), warnings) == (4, "")
    assert [record.caption for record in records] == ["cat 1", "cat 2", "dog 1", "dog 2"]


def test_an_unsorted_archive_is_paired_or_in_a_stream_gets_advice(tmp_path, capsys):
    path = write_tar(tmp_path / "s.tar", {f"{n}.{end}": f"thing {n}" for end in ("jpg", "txt") for n in range(3)})
    assert [(one.image.read_text(), one.caption) for one in read_records(path)] == [
        (f"thing {n}",) * 2 for n in range(3)
    ]
    streamed([path], True)
    assert "tar --sort=name" in capsys.readouterr().err


def test_a_folder_of_shards_may_hold_more_and_their_fields_can_be_mapped(tmp_path):
    described = json.dumps({"url": "x", "blip": "a mug", "product": "7", "neg_caption": "a jug"})
    write_tar(tmp_path / "00000.tar", {"0.jpg": png(0), "0.txt": "alt text", "0.json": described, "0.npy": "x"})
    write(tmp_path, {"_tmp/.keep": "", "00000_stats.json": "{}", "00000.parquet": "", "extra/notes.csv": ""})
    (record,), summary, warnings = read(tmp_path)
    assert (record.caption, record.has_id, record.negative_captions) == ("alt text", False, ("a jug",))
    assert "Unused: 'url', 'blip', 'product', 'npy'" in summary and "notes.csv" in warnings and "stats" not in warnings
    (record,) = read_records(f"{tmp_path}#caption=blip#instance=product")
    assert (record.caption, record.instance) == ("a mug", "7")
    (source,) = streamed([f"{tmp_path}#caption=blip"], True)
    assert next(source.read(0)).pictures()[0].rows[0]["caption"] == "a mug"
    assert source.fingerprint != open_shards(str(tmp_path))[0].fingerprint
    with pytest.raises(UserError, match="nothing under 'clip'"):
        read_records(f"{tmp_path}#caption=clip")


def test_paths_in_parquet_count_from_the_file(tmp_path):
    write(tmp_path, ["a.png", "b.png"])
    pd.DataFrame({"file_name": ["a.png", "b.png"], "text": ["x", "y"]}).to_parquet(tmp_path / "metadata.parquet")
    for data in (tmp_path, tmp_path / "metadata.parquet", tmp_path / "*.parquet"):
        assert [(load_image(one.image), one.caption) for one in read_records(data)] == [
            (noise_image(0, (8, 8)), "x"),
            (noise_image(1, (8, 8)), "y"),
        ]


def test_a_picture_that_datasets_gives_by_path_is_opened_through_it(tmp_path):
    with zipfile.ZipFile(tmp_path / "images.zip", "w") as archive:
        archive.writestr("cats/a.png", png(0))
    sample = Sample("row 1", {"image": {"path": f"zip://cats/a.png::{tmp_path}/images.zip", "bytes": None}})
    assert sample.pictures()[0].image == png(0)


def test_shards_at_an_address(tmp_path, server):
    server.pages["/s-0.tar"] = write_tar(tmp_path / "s.tar", {"a.png": png(0), "a.txt": "a mug"}).read_bytes()
    assert [record.caption for record in read_records(f"{server.url}/s-{{0..0}}.tar?download=true")] == ["a mug"]
    refusals = {
        f"{server.url}/s-1.tar": "Cannot read .*s-1.tar",
        f"{server.url}/m.csv": "only shards are read from an address",
        "nowhere://bucket/s.tar": "Protocol not known.*download the shards first",
        "pipe:cat s.tar": "commands are not run",
    }
    for name, message in refusals.items():
        with pytest.raises(UserError, match=message):
            read_records(name)


def test_of_several_readers_at_once_one_unpacks(tmp_path, monkeypatch):
    path = write_tar(tmp_path / "s.tar", {"a.png": png(7), "a.txt": str(tmp_path)})
    together = threading.Barrier(2)
    reads = []
    original = Archives.read_whole

    def counted(self, shard):
        reads.append(shard)
        with suppress(threading.BrokenBarrierError):
            together.wait(0.3)  # gives a second reader its chance to get here too
        return original(self, shard)

    monkeypatch.setattr(Archives, "read_whole", counted)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(read_records, [path] * 2)
    assert first == second and reads == [0]


@pytest.mark.parametrize("knows_ranges", [True, False])
def test_a_shard_goes_on_where_its_connection_broke(tmp_path, server, knows_ranges):
    content = write_tar(tmp_path / "s.tar", {f"{n}.jpg": bytes([n]) * 200_000 for n in range(12)}).read_bytes()
    server.knows_ranges = knows_ranges
    server.pages["/s.tar"] = lambda attempt: 503 if attempt == 2 else (content, attempt * 300_000)
    samples = open_shards(f"{server.url}/s.tar")[0].read(0)
    assert [sample.fields["jpg"] for sample in samples] == [bytes([n]) * 200_000 for n in range(12)]
    server.pages["/s.tar"] = (content, 100)
    with pytest.raises(UserError, match=r"Cannot read .*s\.tar"):
        list(open_shards(f"{server.url}/s.tar")[0].read(0))


def test_a_server_that_asks_for_a_pause_gets_it(tmp_path, server):
    server.pages["/a.png"] = lambda attempt: png(0) if attempt > 1 else (429, {"Retry-After": "7"})
    (record,) = read_records(write(tmp_path, {"m.csv": f"image\n{server.url}/a.png\n"}))
    assert (record.image.read_bytes(), server.waits) == (png(0), [7])


def test_shards_come_through_the_proxy(tmp_path, server, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url)
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("NO_PROXY", "")
    # Only a request to a proxy has the whole address as its path.
    server.pages[f"{server.url}/s.tar"] = write_tar(tmp_path / "s.tar", {"a.png": png(0)}).read_bytes()
    assert read_records(f"{server.url}/s.tar")[0].image.read_bytes() == png(0)


def test_the_pictures_of_a_block_of_samples_are_downloaded_side_by_side(server):
    together = threading.Barrier(2, timeout=20)
    server.pages = {f"/{seed}": lambda _, seed=seed: (together.wait(), png(seed))[1] for seed in range(2)}
    *good, dead = with_downloads([Sample(str(n), {"url": f"{server.url}/{n}"}) for n in range(3)])
    assert [sample.pictures()[0].image for sample in good] == [png(0), png(1)]
    with pytest.raises(MalformedSample, match="HTTP 404"):
        dead.pictures()
    assert list(server.requests.values()) == [1, 1, 1]


def test_a_box_in_a_sample_is_in_pixels_and_one_outside_names_the_sample():
    def sample(box):
        return Sample("shard 0/a", {"png": png(0), "json": json.dumps({"box": box})})  # 53 × 37 pixels

    assert sample([0, 0, 1, 1]).pictures()[0].rows[0]["box"] == "0.0 0.0 53.0 37.0"
    with pytest.raises(MalformedSample, match=r"shard 0/a: the box .* lies outside"):
        sample([60, 0, 90, 20]).pictures()


def test_a_clip_benchmark_folder_gives_the_split_that_is_asked_for(tmp_path):
    write(tmp_path, {"classnames.txt": "mug\nboot\n", "train/nshards.txt": "1", "test/nshards.txt": "1"})
    write_tar(tmp_path / "train/0.tar", {"a.png": png(0), "a.cls": "0"})
    write_tar(tmp_path / "test/0.tar", {"b.png": png(1), "b.cls": "1", "b.txt": "a boot\na shoe"})
    for records in (read(tmp_path)[0], read_records(f"{tmp_path}@train"), read_records(tmp_path / "train")):
        assert [(one.label, one.extra["cls"]) for one in records] == [("mug", "0")]
    assert [(one.label, one.caption) for one in read_records(tmp_path)] == [("boot", "a boot"), ("boot", "a shoe")]
    with pytest.raises(UserError, match=r"no split 'val'\. Use one of test, train"):
        read_records(f"{tmp_path}@val")
