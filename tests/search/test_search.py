import json

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from sklearn.metrics import adjusted_rand_score
from torch.nn.functional import normalize

import mmcontent
from mmcontent import Gallery, Subspace, UserError
from mmcontent.records.reading import read_records
from support.helpers import noise_image

MODEL = ["--model", "tiny:clip"]


def noise(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def test_embed_extends_its_file_and_refuses_another_models(cli, catalog, tmp_path):
    out, records = tmp_path / "gallery.parquet", read_records(catalog)
    assert "8 images, 8 newly" in cli("embed", catalog, *MODEL, "--out", out).out
    noise_image(0).save(records[0].image)
    assert "8 images, 1 newly" in cli("embed", catalog, *MODEL, "--out", out).out
    assert "12 images, 4 newly" in cli("embed", "world:gallery:4", *MODEL, "--out", out).out
    table, stored = pq.read_table(out).to_pydict(), out.read_bytes()
    expected = mmcontent.load("tiny:clip").embed_images([record.image for record in records])
    torch.testing.assert_close(torch.tensor(table["embedding"][:8]), expected)
    assert table["image"][0] == f"pictures/{records[0].image.name}" and table["class"][0] == "mug"
    for command in (["embed", catalog, "--out", out], ["search", out, "--text", "a mug"]):
        assert "another model's" in cli(*command, "--model", "tiny:siglip").err
    assert "not a file of embeddings" in cli("embed", catalog, *MODEL, "--out", catalog).err
    assert out.read_bytes() == stored


def test_search_by_image_and_text(cli, catalog, tmp_path):
    out, stranger = tmp_path / "gallery.parquet", tmp_path / "noise.png"
    noise_image(0).save(stranger)
    cli("embed", "world:queries:6", *MODEL, "--out", out)
    record = read_records(catalog)[2]
    queries = ["--image", record.image, "--image", stranger, "--text", "a red mug", "--json", tmp_path / "r.json"]
    assert cli("search", out, *MODEL, "--add", catalog, *queries).code == 0
    own, _, worded = (one["matches"] for one in json.loads((tmp_path / "r.json").read_text())["searches"])
    assert (own[0]["instance"], own[0]["score"]) == (record.instance, pytest.approx(1))
    assert len({match["instance"] for match in own}) == 5
    gallery = Gallery.open(out, mmcontent.load("tiny:clip"))
    scores = gallery.embeddings @ gallery.model.embed_texts("a photo of a red mug.")[0]
    assert len(scores) == 32 and worded[0]["instance"] == gallery.rows[scores.argmax()]["instance"]
    printed = cli("search", catalog, *MODEL, *queries[:4], "--false-accept", 0.2).out
    assert f"{stranger}: not in the gallery" in printed and record.instance in printed
    assert "--calibrate" in cli("search", out, *MODEL, *queries, "--false-accept", 0.001).err


@pytest.mark.parametrize("rate", [0.02, 0.2])
def test_absent_objects_are_accepted_at_the_rate_asked_for(rate):
    rows = [{"image": str(row), "instance": str(row), "caption": None} for row in range(3000)]
    gallery = Gallery(None, rows, normalize(noise(3000, 32)))
    best = (normalize(noise(4000, 32, seed=1)) @ gallery.embeddings.T).amax(dim=1)
    assert (best > gallery.threshold(rate)).float().mean().item() == pytest.approx(rate, rel=0.35)


def test_clusters_need_no_count():
    truth = np.repeat(range(25), np.arange(25) % 6 + 1)
    points = normalize(noise(25, 64)[truth] + 0.5 * noise(len(truth), 64, seed=1))
    assert adjusted_rand_score(truth, mmcontent.cluster(points)) == 1
    assert mmcontent.cluster(torch.tensor([[1, 0], [0.9, 0.3], [0, 1]]), degrees=20) == [0, 0, 1]
    assert mmcontent.cluster(torch.ones(4, 3)) == [0] * 4


def test_cluster_writes_a_manifest_to_train_on(cli, catalog, tmp_path):
    for record in read_records(catalog):
        record.image.with_name(f"copy of {record.image.name}").write_bytes(record.image.read_bytes())
    command = ["cluster", catalog.parent / "pictures", *MODEL, "--out", tmp_path / "groups.csv"]
    assert cli(*command).code == 0
    found = read_records(tmp_path / "groups.csv")
    assert adjusted_rand_score([one.image.name.split()[-1] for one in found], [one.instance for one in found]) == 1
    assert "your corrections" in cli(*command).err


def test_a_labelled_property_can_be_kept_or_taken_away():
    things, styles = np.divmod(np.arange(60), 3)
    points = normalize(noise(20, 48)[things] + 3 * noise(3, 48, seed=1)[styles])
    subspace = Subspace.from_labels(points, styles.tolist())
    assert len(subspace.basis) == 2
    assert adjusted_rand_score(styles, mmcontent.cluster(subspace.onto(points))) == 1
    assert adjusted_rand_score(things, mmcontent.cluster(subspace.away(points))) == 1
    torch.testing.assert_close(subspace.away(points).norm(dim=1), torch.ones(60))
    with pytest.raises(UserError, match="two different"):
        Subspace.from_labels(points, ["same"] * 60)


def test_queries_follow_their_gallery_into_a_projection(cli, catalog, tmp_path):
    phrases, record = ["on a beach", "in the snow", "a sketch of"], read_records(catalog)[0]
    options = [word for phrase in phrases for word in ("--words", phrase)]
    assert "away from 2" in cli("project", catalog, *MODEL, *options, "--out", tmp_path / "a.parquet").out
    gallery = Gallery.open(tmp_path / "a.parquet", mmcontent.load("tiny:clip"))
    assert (gallery.embeddings @ Subspace.from_words(gallery.model, phrases).basis.T).abs().max() < 1e-5
    assert gallery.search(image=record.image)[0][:2] == (record.instance, pytest.approx(1))
    assert cli("project", catalog, *MODEL, "--words", "light", "--out", tmp_path / "b.parquet").code == 0
    assert "onto" in cli("project", catalog, *MODEL, "--labels", "class", "--onto", "--out", tmp_path / "c.parquet").out
    assert "It has: image" in cli("project", catalog, *MODEL, "--labels", "size", "--out", tmp_path / "d.parquet").err


def test_a_gallery_of_one_instance_cannot_calibrate_itself():
    rows = [{"image": str(row), "instance": "one", "caption": None} for row in range(9)]
    with pytest.raises(UserError, match="--calibrate"):
        Gallery(None, rows, normalize(noise(9, 8))).threshold(0.4)
