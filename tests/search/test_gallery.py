import io
import json
import shutil
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from torch.nn.functional import normalize

import mmcontent
from mmcontent import Gallery, UserError
from mmcontent.encoders.tiny import tiny_folder
from mmcontent.records.manifest import write_manifest
from mmcontent.records.reading import read_records
from mmcontent.search import storage
from mmcontent.search.scoring import Scorer
from support.helpers import noise_image

MODEL = ["--model", "tiny:clip"]
FORMAT_1 = Path(__file__).parents[1] / "fixtures/format_1"


@pytest.fixture(scope="module")
def model():
    return mmcontent.load("tiny:clip")


@pytest.fixture
def stored(model, catalog, tmp_path):
    gallery = Gallery(model)
    gallery.add(catalog)
    gallery.save(tmp_path / "gallery.parquet")
    return tmp_path / "gallery.parquet"


def noise(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def assert_describes(gallery, records, variants=()):
    """The gallery holds, picture for picture, what a scorer built afresh from the records holds."""
    expected = Scorer.from_records(gallery.model, records, "full", "a photo of {}.", variants).gallery
    images = list(dict.fromkeys(str(record.image) for record in records))
    assert sorted(row["image"] for row in gallery.rows) == sorted(images)
    expected = expected[[images.index(row["image"]) for row in gallery.rows]].parts()
    found = gallery.descriptors.parts()
    assert (found.pop("patches") != expected.pop("patches")).float().mean() < 0.01
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=0)


def test_embed_extends_its_file_and_refuses_another_models(cli, model, catalog, tmp_path):
    out = tmp_path / "gallery.parquet"
    records = read_records(catalog)
    assert "8 images, 8 newly" in cli("embed", catalog, *MODEL, "--out", out).out
    noise_image(0).save(records[0].image)
    assert "8 images, 1 newly" in cli("embed", catalog, *MODEL, "--out", out).out
    assert "12 images, 4 newly" in cli("embed", "world:gallery:4", *MODEL, "--out", out).out
    table = pq.read_table(out).to_pydict()
    expected = model.embed_images([record.image for record in records])
    torch.testing.assert_close(torch.tensor(table["embedding"][:8]), expected, atol=1e-3, rtol=0)
    assert table["image"][0] == f"pictures/{records[0].image.name}" and table["class"][0] == "mug"
    assert_describes(Gallery.open(out, model), records + read_records("world:gallery:4"))
    before = out.read_bytes()
    for command in (["embed", catalog, "--out", out], ["search", out, "--text", "a mug"]):
        assert "another model's" in cli(*command, "--model", "tiny:siglip").err
    assert "not a file of embeddings" in cli("embed", catalog, *MODEL, "--out", catalog).err
    assert "which is read from" in cli("embed", catalog, *MODEL, "--out", catalog, "--overwrite").err
    assert out.read_bytes() == before
    assert "8 images, 8 newly" in cli("embed", catalog, "--model", "tiny:siglip", "--out", out, "--overwrite").out


def test_sync_follows_the_data_and_embeds_nothing_twice(cli, model, stored, catalog):
    records = read_records(catalog)
    moved = records[1].image.rename(records[1].image.with_name("moved.png"))
    records = [records[4], replace(records[1], image=moved), replace(records[0], caption="a new caption")]
    records += [replace(records[0], caption="a second caption")]
    write_manifest(catalog, records)
    assert "3 images, 0 newly embedded, 6 removed" in cli("embed", catalog, *MODEL, "--out", stored, "--sync").out
    assert_describes(Gallery.open(stored, model), records)


def test_instances_and_pictures_can_be_removed(cli, model, stored, catalog):
    records = read_records(catalog)
    assert "'nobody' is not in" in cli("gallery", "remove", stored, "--instance", "nobody").err
    result = cli("gallery", "remove", stored, "--instance", records[0].instance, "--image", records[5].image)
    assert "6 images, 2 removed" in result.out
    gallery = Gallery.open(stored, model)
    assert gallery.search(image=records[1].image, scoring="full")[0].instance == records[1].instance
    assert gallery.remove(records[1].instance) == 1
    assert_describes(gallery, records[2:5] + records[6:])
    assert records[1].instance not in [one.instance for one in gallery.search(image=records[1].image, scoring="full")]
    gallery.remove([row["instance"] for row in gallery.rows])
    gallery.save(stored)
    assert "is empty" in cli("search", stored, *MODEL, "--image", records[0].image).err
    assert "8 images, 8 newly" in cli("embed", catalog, *MODEL, "--out", stored).out


def test_variants_are_kept_as_a_mean_for_each_picture(cli, model, stored, catalog, tmp_path):
    records = read_records(catalog)
    others = read_records("world:gallery:4")
    variants = [replace(records[at // 2], image=others[at].image, engine="compose") for at in range(4)]
    variants = [replace(variant, source=records[at // 2].image) for at, variant in enumerate(variants)]
    write_manifest(tmp_path / "variants.csv", variants)
    assert "8 images" in cli("embed", catalog, *MODEL, "--out", stored, "--variants", tmp_path / "variants.csv").out
    cli("embed", catalog, *MODEL, "--out", stored)
    assert_describes(Gallery.open(stored, model), records, variants)
    assert "no variant of these" in cli("embed", catalog, *MODEL, "--out", stored, "--variants", catalog).err


def test_the_users_columns_survive_pandas_and_later_updates(cli, model, stored, catalog, tmp_path):
    records = read_records(catalog)
    table = pd.read_parquet(stored).assign(price=np.arange(8) / 2)
    table[table.price > 0].to_parquet(stored)
    assert_describes(Gallery.open(stored, model), records[1:])
    pd.read_csv(catalog).assign(shelf="007").to_csv(catalog, index=False)
    assert "8 images, 1 newly" in cli("embed", catalog, *MODEL, "--out", stored).out
    table = pd.read_parquet(stored)
    assert table.price.tolist()[1:] == [at / 2 for at in range(1, 8)] and set(table.shelf) == {"007"}
    cli("search", stored, *MODEL, "--image", records[3].image, "--json", tmp_path / "found.json")
    columns = json.loads((tmp_path / "found.json").read_text())["searches"][0]["matches"][0]["columns"]
    assert (columns["price"], columns["shelf"]) == ("1.5", "007")


def test_a_file_that_lost_its_metadata_is_checked_against_a_picture(cli, stored, catalog):
    table = pd.read_parquet(stored)
    table.attrs = {}
    table.to_parquet(stored)
    query = ["--image", read_records(catalog)[2].image]
    result = cli("search", stored, *MODEL, *query)
    assert "lost its metadata" in result.err and f"1.000  {table.instance[2]}" in result.out
    assert "lost the metadata" in cli("search", stored, "--model", "tiny:siglip", *query).err
    table.drop(columns="instance").to_parquet(stored)
    assert "no 'instance' column" in cli("search", stored, *MODEL, *query).err


def test_changed_preprocessing_is_refused_in_both_formats(stored, tmp_path):
    changed = shutil.copytree(tiny_folder("clip"), tmp_path / "model")
    old = shutil.copytree(FORMAT_1, tmp_path / "old") / "gallery.parquet"
    assert len(Gallery.open(stored, mmcontent.load(changed)).rows) == 8
    config = next(changed.glob("*processor_config.json"))
    settings = json.loads(config.read_text())
    settings.get("image_processor", settings)["image_mean"] = [0.0, 0.1, 0.9]
    config.write_text(json.dumps(settings))
    for path in (stored, old):
        with pytest.raises(UserError, match="preprocessing"):
            Gallery.open(path, mmcontent.load(changed))


def test_a_gallery_of_format_1_scores_as_it_did_until_it_is_upgraded(cli, model, catalog, tmp_path):
    old = shutil.copytree(FORMAT_1, tmp_path / "old") / "gallery.parquet"
    assert "12 images, 8 newly" in cli("embed", catalog, *MODEL, "--out", old).out
    assert list(Gallery.open(old, model).descriptors.parts()) == ["embeddings"]
    assert "embed --scoring full" in cli("search", old, *MODEL, "--image", read_records(catalog)[0].image).err
    assert cli("embed", catalog, *MODEL, "--out", old, "--scoring", "full").code == 0
    assert_describes(Gallery.open(old, model), read_records(old.parent / "catalog.csv") + read_records(catalog))


def test_a_second_writer_waits_and_loses_nothing(model, catalog, tmp_path, monkeypatch):
    path = tmp_path / "gallery.parquet"
    is_waiting = threading.Event()
    monkeypatch.setattr(storage, "info", lambda message: is_waiting.set())

    def second_writer():
        with Gallery.editing(path, model) as gallery:
            gallery.add("world:gallery:4")

    thread = threading.Thread(target=second_writer)
    with Gallery.editing(path, model) as gallery:
        thread.start()
        assert is_waiting.wait(60)
        gallery.add(catalog)
    thread.join()
    assert pq.read_metadata(path).num_rows == 12


def test_saving_never_undoes_anothers_change_or_replaces_a_strange_file(model, stored, catalog):
    first, second = (Gallery.open(stored, model) for _ in range(2))
    first.add("world:gallery:4")
    first.save(stored)
    first.save(stored)
    with pytest.raises(UserError, match="changed since it was opened"):
        second.save(stored)
    with pytest.raises(UserError, match="overwrite"):
        second.save(catalog)
    assert pq.read_metadata(stored).num_rows == 12 and len(read_records(catalog)) == 8


def test_a_gallery_moves_with_its_pictures(model, stored, tmp_path):
    moved = tmp_path / "elsewhere"
    shutil.move(tmp_path / "pictures", moved / "pictures")
    rows = Gallery.open(shutil.move(stored, moved), model).rows
    assert all(Path(row["image"]).parent == moved / "pictures" for row in rows)


def test_python_searches_by_cosine_and_takes_batches_of_any_kind_of_image(model, stored, catalog):
    gallery = Gallery.open(stored, model)
    path = read_records("world:queries:4")[0].image
    cosines = (gallery.embeddings @ model.embed_images([path])[0]).sort(descending=True)
    picture = Image.open(path)
    queries = [str(path), path.read_bytes(), io.BytesIO(path.read_bytes()), picture, np.asarray(picture)]
    results = gallery.search(image=queries, top=3)
    results += [gallery.search(image=np.asarray(picture), top=3)]
    results += gallery.search_batch(embeddings=3 * gallery.embed(images=[path]).numpy(), top=3)
    assert len(results) == 7
    for matches in results:
        assert [instance for instance, _, _, _ in matches] == [gallery.rows[at]["instance"] for at in cosines[1][:3]]
        assert [match.score for match in matches] == pytest.approx(cosines[0][:3].tolist(), abs=1e-3)
    assert len(gallery.search(image=path, threshold=cosines[0][1:3].mean().item())) == 2
    best = gallery.search(image=path, scoring="full")[0]
    assert best.cosine == pytest.approx(torch.dot(*model.embed_images([path, best.image])).item(), abs=1e-3)
    assert abs(best.score - best.cosine) > 0.01
    with pytest.raises(UserError, match="Give \\[n, 48\\]"):
        gallery.search_batch(embeddings=torch.ones(2, 5))


def test_plain_inference_writes_nothing(model, catalog, tmp_path, monkeypatch):
    monkeypatch.setenv("MMCONTENT_CACHE", str(tmp_path / "cache"))
    before = set(tmp_path.rglob("*"))
    assert len(mmcontent.identify(catalog, catalog, model)) == 8
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("rate", [0.02, 0.2])
def test_absent_objects_are_accepted_at_the_rate_asked_for(rate):
    rows = [{"image": str(row), "instance": str(row), "caption": None} for row in range(3000)]
    gallery = Gallery(None, rows, normalize(noise(3000, 32)))
    best = (normalize(noise(4000, 32, seed=1)) @ gallery.embeddings.T).amax(dim=1)
    assert (best > gallery.threshold(rate)).float().mean().item() == pytest.approx(rate, rel=0.35)


def test_the_threshold_of_the_full_scoring_is_a_quantile_of_searches_without_the_instance(model, stored):
    gallery = Gallery.open(stored, model)
    scores = []
    for row in gallery.rows:
        others = Gallery.open(stored, model)
        others.remove(row["instance"])
        scores.append(others.search(image=row["image"], scoring="full")[0].score)
    assert gallery.threshold(0.25, scoring="full") == pytest.approx(sorted(scores)[6], abs=5e-3)


def test_a_gallery_of_one_instance_cannot_calibrate_itself():
    rows = [{"image": str(row), "instance": "one", "caption": None} for row in range(9)]
    with pytest.raises(UserError, match="--calibrate"):
        Gallery(None, rows, normalize(noise(9, 8))).threshold(0.4)
