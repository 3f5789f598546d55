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

import mmcontent
from mmcontent import Gallery, UserError
from mmcontent.encoders.tiny import tiny_folder
from mmcontent.records.manifest import write_manifest
from mmcontent.records.reading import read_records
from mmcontent.records.record import BOX_COLUMNS
from mmcontent.search import storage
from mmcontent.search.scoring import Scorer
from support.data_files import web_server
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


def labels(path):
    return sorted(pd.read_parquet(path)[["instance", "caption", "class"]].itertuples(index=False, name=None))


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
    pd.read_csv(catalog).assign(shelf="007", digest="mine").to_csv(catalog, index=False)
    assert "8 images, 1 newly" in cli("embed", catalog, *MODEL, "--out", stored).out
    table = pd.read_parquet(stored)
    assert table.price.tolist()[1:] == [at / 2 for at in range(1, 8)] and set(table.shelf) == {"007"}
    assert set(table.given_digest) == {"mine"}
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


@pytest.mark.parametrize("moves", [["gallery.parquet"], ["pictures"], ["gallery.parquet", "pictures"]])
def test_a_gallery_or_its_pictures_may_move(cli, model, stored, catalog, tmp_path, moves):
    before = labels(stored)
    (tmp_path / "far/away").mkdir(parents=True)
    for name in moves:
        shutil.move(tmp_path / name, tmp_path / "far/away")
    stored = next(tmp_path.rglob("gallery.parquet"))
    if "pictures" in moves:
        catalog = shutil.move(catalog, tmp_path / "far/away")
    if "gallery.parquet" in moves:
        assert all(Path(row["image"]).is_file() for row in Gallery.open(stored, model).rows)
    assert "8 images, 0 newly" in cli("embed", catalog, *MODEL, "--out", stored).out
    assert labels(stored) == before
    assert_describes(Gallery.open(stored, model), read_records(catalog))


def test_a_moved_gallery_does_not_take_namesakes_for_its_pictures(model, stored, catalog, tmp_path):
    (tmp_path / "other/pictures").mkdir(parents=True)
    for at, record in enumerate(records := read_records(catalog)):
        noise_image(at).save(tmp_path / "other/pictures" / record.image.name)
    rows = Gallery.open(shutil.move(stored, tmp_path / "other"), model).rows
    assert [row["image"] for row in rows] == [str(record.image) for record in records]


@pytest.mark.parametrize("options", [[], ["--sync"]])
@pytest.mark.parametrize("subfolder", ["", "june"])
def test_embedding_the_bare_folder_keeps_ids_and_captions(cli, model, catalog, tmp_path, subfolder, options):
    folder = tmp_path / "shots" / subfolder
    folder.mkdir(parents=True)
    records = [replace(one, image=one.image.rename(folder / one.image.name)) for one in read_records(catalog)]
    records.append(replace(records[0], caption="a second caption"))
    write_manifest(catalog, records)
    out = tmp_path / "gallery.parquet"
    cli("embed", catalog, *MODEL, "--out", out)
    before = labels(out)
    assert "8 images, 0 newly" in cli("embed", tmp_path / "shots", *MODEL, "--out", out, *options).out
    assert labels(out) == before
    assert_describes(Gallery.open(out, model), records)


def test_a_manifest_corrects_ids_clears_a_caption_and_withdraws_a_picture(model, stored, catalog):
    first, second, third, *others = read_records(catalog)
    records = [replace(first, instance="renamed"), replace(second, caption=None), *others]
    gallery = Gallery.open(stored, model)
    assert gallery.add([*records, replace(third, unknown=True)]) == 0
    assert (gallery.rows[0]["instance"], gallery.rows[1]["caption"]) == ("renamed", None)
    assert_describes(gallery, records)


def test_addresses_outlive_the_cache_and_a_failing_server(cli, model, catalog, tmp_path, monkeypatch):
    monkeypatch.setenv("MMCONTENT_CACHE", str(tmp_path / "cache"))
    records = read_records(catalog)[:3]
    out = tmp_path / "gallery.parquet"
    with web_server() as server:
        server.pages = {f"/{at}.png": one.image.read_bytes() for at, one in enumerate(records)}
        addresses = [f"{server.url}/{at}.png" for at in range(3)]
        pd.DataFrame({"image": addresses, "instance": list("abc")}).to_csv(catalog, index=False)
        cli("embed", catalog, *MODEL, "--out", out)
        assert pd.read_parquet(out).image.tolist() == addresses
        shutil.rmtree(tmp_path / "cache")
        gallery = Gallery.open(out, model)
        assert gallery.picture(gallery.rows[0]).read_bytes() == records[0].image.read_bytes()
        server.pages |= {"/1.png": 503, "/2.png": 503}
        result = cli("embed", catalog, *MODEL, "--out", out, "--sync")
    assert "3 images, 0 newly embedded, 0 removed" in result.out and "503" in result.err
    assert "2 images, 1 removed" in cli("gallery", "remove", out, "--image", addresses[1]).out


def test_sync_keeps_the_rows_of_unreadable_pictures_and_the_mode_of_the_file(cli, stored, catalog):
    before = labels(stored)
    stored.chmod(0o600)
    for record in read_records(catalog)[:3]:
        record.image.write_bytes(b"half a picture")
    assert "8 images, 0 newly embedded, 0 removed" in cli("embed", catalog, *MODEL, "--out", stored, "--sync").out
    assert labels(stored) == before
    assert cli("gallery", "remove", stored, "--instance", before[0][0]).code == 0
    assert stored.stat().st_mode & 0o777 == 0o600


def test_each_box_is_a_picture(cli, model, tmp_path):
    scene = noise_image(0, (60, 90))
    scene.save(tmp_path / "scene.png")
    boxes = {"left": (0, 0, 40, 60), "right": (50, 10, 90, 50), "unknown": (30, 0, 60, 20)}
    rows = [("scene.png", name, *box) for name, box in boxes.items()]
    pd.DataFrame(rows, columns=["image", "instance", *BOX_COLUMNS]).to_csv(tmp_path / "boxes.csv", index=False)
    command = ["embed", tmp_path / "boxes.csv", *MODEL, "--out", tmp_path / "gallery.parquet"]
    assert "2 images, 2 newly" in cli(*command).out
    assert "2 images, 0 newly" in cli(*command).out
    assert "2 images, 0 newly embedded, 0 removed" in cli("embed", tmp_path / "*.png", *command[2:], "--sync").out
    gallery = Gallery.open(tmp_path / "gallery.parquet", model)
    assert [row["box"] for row in gallery.rows] == [boxes["left"], boxes["right"]]
    expected = model.embed_images([scene.crop(boxes["left"]), scene.crop(boxes["right"])])
    torch.testing.assert_close(gallery.embeddings, expected, atol=2e-3, rtol=0)


def test_an_id_that_a_spreadsheet_made_a_number_stays_one_product(model, catalog):
    first, second, third, fourth, *_ = read_records(catalog)
    gallery = Gallery(model)
    gallery.add([replace(first, instance="00417")])
    gallery.add([replace(second, instance="417")])
    assert [row["instance"] for row in gallery.rows] == ["00417", "00417"]
    gallery.add([replace(third, instance="0417")])
    with pytest.raises(UserError, match="spreadsheet"):
        gallery.add([replace(fourth, instance="417")])


def test_a_gallery_loads_its_model_at_the_commit_that_made_it(catalog, tmp_path, monkeypatch):
    model = mmcontent.load("tiny:clip")
    model.encoder.origin, model.encoder.revision = "owner/model", "0123abc"
    Gallery.of(catalog, model).save(tmp_path / "gallery.parquet")
    monkeypatch.setattr(storage, "load", lambda name, revision: revision)
    assert storage.load_model("owner/model", tmp_path / "gallery.parquet") == "0123abc"
    assert storage.load_model("owner/other", tmp_path / "gallery.parquet") is None


def test_python_takes_batches_of_any_kind_of_image(model, stored, catalog):
    gallery = Gallery.open(stored, model)
    path = read_records("world:queries:4")[0].image
    cosines = (gallery.embeddings @ model.embed_images([path])[0]).sort(descending=True)
    picture = Image.open(path)
    queries = [str(path), path.read_bytes(), io.BytesIO(path.read_bytes()), picture, np.asarray(picture)]
    results = gallery.search(image=queries, top=3, scoring="cosine")
    results += [gallery.search(image=np.asarray(picture), top=3, scoring="cosine")]
    results += gallery.search_batch(embeddings=3 * gallery.embed(images=[path]).numpy(), top=3, scoring="cosine")
    assert len(results) == 7
    for matches in results:
        assert [instance for instance, _, _, _ in matches] == [gallery.rows[at]["instance"] for at in cosines[1][:3]]
        assert [match.score for match in matches] == pytest.approx(cosines[0][:3].tolist(), abs=1e-3)
    assert len(gallery.search(image=path, threshold=cosines[0][1:3].mean().item(), scoring="cosine")) == 2
    best = gallery.search(image=path)[0]
    assert best.cosine == pytest.approx(torch.dot(*model.embed_images([path, best.image])).item(), abs=1e-3)
    assert abs(best.score - best.cosine) > 0.01
    with pytest.raises(UserError, match="Give \\[n, 48\\]"):
        gallery.search_batch(embeddings=torch.ones(2, 5))


def test_plain_inference_writes_nothing(model, catalog, tmp_path, monkeypatch):
    monkeypatch.setenv("MMCONTENT_CACHE", str(tmp_path / "cache"))
    before = set(tmp_path.rglob("*"))
    assert len(mmcontent.identify(catalog, catalog, model)) == 8
    assert set(tmp_path.rglob("*")) == before
