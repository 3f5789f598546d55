import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import adjusted_rand_score
from torch.nn.functional import normalize

import mmcontent
from mmcontent.records.manifest import write_manifest
from mmcontent.records.reading import read_records
from mmcontent.search import clusters
from support.helpers import write_shards

MODEL = ["--model", "tiny:clip"]


def noise(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def scatter(sizes):
    truth = np.repeat(range(len(sizes)), sizes)
    return truth, normalize(noise(len(sizes), 64)[truth] + 0.5 * noise(len(truth), 64, seed=1))


@pytest.fixture
def copies(catalog):
    """The catalogue's folder, with a copy of each picture."""
    for record in read_records(catalog):
        record.image.with_name(f"copy of {record.image.name}").write_bytes(record.image.read_bytes())
    return catalog.parent / "pictures"


def test_clusters_need_no_count():
    truth, points = scatter(np.arange(25) % 6 + 1)
    assert adjusted_rand_score(truth, mmcontent.cluster(points)) == 1
    assert mmcontent.cluster(torch.tensor([[1, 0], [0.9, 0.3], [0, 1]]), degrees=20) == [0, 0, 1]
    assert mmcontent.cluster(torch.ones(4, 3)) == [0] * 4


@pytest.mark.parametrize("degrees", [None, 55])
def test_the_method_for_large_sets_finds_the_groups_too(monkeypatch, degrees):
    monkeypatch.setattr(clusters, "MAX_EXACT", 100)
    monkeypatch.setattr(clusters, "MAX_BLOCK", 300)
    truth, points = scatter([400, 30, *(np.arange(200) % 6 + 1)])
    points[:350] = points[0]  # more copies of a placeholder than fit in a block
    assert adjusted_rand_score(truth, mmcontent.cluster(points, degrees)) > 0.999


def test_a_chain_of_close_photos_does_not_become_one_group(monkeypatch):
    angles = torch.deg2rad(torch.arange(60.0) * 3)
    points = torch.stack([angles.cos(), angles.sin()], dim=1)
    monkeypatch.setattr(clusters, "MAX_EXACT", 10)
    assert np.bincount(mmcontent.cluster(points, 10)).max() <= 8


def test_too_many_images_are_refused_before_a_model_is_loaded(cli, catalog, tmp_path, monkeypatch):
    monkeypatch.setattr(clusters, "MAX_IMAGES", 7)
    assert "up to 7 images, not 8" in cli("cluster", catalog, "--model", "./none", "--out", tmp_path / "g.csv").err


def test_cluster_writes_a_manifest_to_train_on(cli, copies, tmp_path):
    out = tmp_path / "groups.csv"
    command = ["cluster", copies, *MODEL, "--out", out]
    assert cli(*command).code == 0
    found = read_records(out)
    assert adjusted_rand_score([one.image.name.split()[-1] for one in found], [one.instance for one in found]) == 1
    out.write_text(out.read_text().replace("group-2", "group-1"))
    assert "has changed since" in cli(*command).err
    assert cli(*command, "--overwrite").code == 0


def test_groups_are_named_after_known_instances(cli, catalog, copies, tmp_path):
    records = read_records(catalog)
    write_manifest(catalog, records[:3])
    catalog.write_text(catalog.read_text().replace(f",{records[2].instance},", ",group-1,"))
    command = ["cluster", copies, *MODEL, "--gallery", catalog, "--out", tmp_path / "groups.csv"]
    assert "has no threshold" in cli(*command).err
    result = cli(*command, "--threshold", 0.99)
    assert "8 groups, 3 of them known" in result.out
    names = {one.image.name.split()[-1]: one.instance for one in read_records(tmp_path / "groups.csv")}
    assert [names.pop(one.image.name) for one in records[:3]] == [records[0].instance, records[1].instance, "group-1"]
    assert sorted(names.values()) == [f"group-{number}" for number in range(2, 7)]


def test_pictures_from_shards_outlive_the_cache(cli, tmp_path, monkeypatch):
    shards = write_shards(tmp_path, [2, 2])
    monkeypatch.setenv("MMCONTENT_CACHE", str(tmp_path / "cache"))
    assert cli("cluster", shards, *MODEL, "--out", tmp_path / "groups.csv").code == 0
    assert cli("cache", "--clear").code == 0
    found = read_records(tmp_path / "groups.csv")
    assert len(found) == 6 and {Image.open(one.image).format for one in found} == {"PNG", "JPEG"}
    assert {one.image.suffix for one in found} == {".png", ".jpg"}
