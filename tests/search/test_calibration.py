from dataclasses import replace

import numpy as np
import pytest
import torch

import mmcontent
from mmcontent import Gallery, UserError
from mmcontent.encoders.lineage import Lineage, TrainedRun
from mmcontent.records.images import load_image
from mmcontent.records.manifest import write_manifest
from mmcontent.records.reading import read_records
from mmcontent.records.record import Record
from mmcontent.search.calibration import conformal_threshold
from mmcontent.utils.hashing import file_digest
from support.helpers import noise_image

MODEL = ["--model", "tiny:clip"]


@pytest.fixture
def gallery(catalog):
    return Gallery.of(catalog, mmcontent.load("tiny:clip"))


@pytest.fixture
def strangers(tmp_path):
    (tmp_path / "strangers").mkdir()
    for seed in range(9):
        noise_image(seed).save(tmp_path / f"strangers/{seed}.png")
    return tmp_path / "strangers"


@pytest.fixture
def new_photos(catalog, tmp_path):
    """A manifest with another photo of each of the catalogue's objects."""
    records = []
    for record in read_records(catalog):
        load_image(record.image).rotate(20).save(photo := tmp_path / f"new-{record.image.name}")
        records.append(replace(record, image=photo))
    write_manifest(tmp_path / "new.csv", records)
    return tmp_path / "new.csv"


def best_scores(gallery, folder, scoring="full"):
    results = gallery.search_batch(images=sorted(folder.iterdir()), threshold=-1, scoring=scoring)
    return sorted(matches[0].score for matches in results)


@pytest.mark.parametrize(("count", "rate"), [(19, 0.05), (30, 0.2)])
def test_new_unknown_objects_pass_at_the_conformal_rate(count, rate):
    scores = torch.rand(3000, count, generator=torch.Generator().manual_seed(0))
    passing = np.mean([1 - conformal_threshold(row, rate) for row in scores])
    assert passing == pytest.approx(int(rate * (count + 1)) / (count + 1), abs=0.004)
    with pytest.raises(UserError, match="at least 19"):
        conformal_threshold(scores[0, :18], 0.05)


def test_many_photos_of_one_object_count_once():
    scores = torch.arange(9.0)
    objects = [0] * 50 + list(range(9))
    assert conformal_threshold(scores[objects], 0.2, objects) == conformal_threshold(scores, 0.2) == 7
    with pytest.raises(UserError, match=r"at least 19 .* hold 9\."):
        conformal_threshold(scores[objects], 0.05, objects)


@pytest.mark.parametrize("link", ["instance", "group", "copy"])
def test_photos_of_too_few_objects_are_refused(gallery, strangers, link):
    files = sorted(strangers.iterdir())
    records = [Record(file, file.name, unknown=link != "instance") for file in files]
    if link == "copy":
        for at, file in enumerate(files):
            file.write_bytes(files[at % 3].read_bytes())
    else:
        records = [replace(one, **{link: f"stranger {at % 3}"}) for at, one in enumerate(records)]
    write_manifest(strangers / "m.csv", records)
    with pytest.raises(UserError, match="The examples hold 3"):
        gallery.threshold(0.2, examples=strangers / "m.csv")


def test_a_rate_is_refused_without_new_real_photos(cli, gallery, catalog, strangers, tmp_path):
    gallery.save(tmp_path / "gallery.parquet")
    command = ["gallery", "calibrate", tmp_path / "gallery.parquet", *MODEL]
    assert "no threshold to store" in cli(*command).err
    result = cli(*command, "--false-accept", 0.05)
    assert result.code == 2 and "at least 19 real photos" in result.err and "--calibrate" in result.err
    assert "The examples hold 9" in cli(*command, "--false-accept", 0.05, "--calibrate", strangers).err
    assert "The examples hold 0" in cli(*command, "--false-accept", 0.2, "--calibrate", catalog).err
    assert "Threshold: none" in cli("gallery", "show", tmp_path / "gallery.parquet").out


def test_photos_marked_unknown_set_the_threshold(gallery, strangers, new_photos):
    unknown = [Record(file, file.name, unknown=True) for file in strangers.iterdir()]
    write_manifest(new_photos, read_records(new_photos) + unknown)
    assert gallery.threshold(0.2, examples=new_photos) == pytest.approx(best_scores(gallery, strangers)[7], abs=1e-3)


def test_known_objects_stand_in_only_if_the_model_was_not_trained_on_them(gallery, catalog, strangers, new_photos):
    records = read_records(catalog)
    scores = []
    for photo in read_records(new_photos):
        others = Gallery(gallery.model)
        others.add([record for record in records if record.instance != photo.instance])
        scores.append(others.search(image=photo.image)[0].score)
    assert gallery.threshold(0.25, examples=new_photos) == pytest.approx(sorted(scores)[6], abs=5e-3)
    by_id = {"instances": [record.instance for record in records]}
    by_picture = {"images": [file_digest(record.image) for record in records]}
    for trained_on in (by_id, by_picture, None):
        gallery.model.encoder.lineage = Lineage(runs=(TrainedRun(name="run", trained_on=trained_on),))
        with pytest.raises(UserError, match="trained on cannot stand in"):
            gallery.threshold(0.25, examples=new_photos)
    negatives = {"images": [file_digest(file) for file in sorted(strangers.iterdir())[:7]]}
    gallery.model.encoder.lineage = Lineage(runs=(TrainedRun(name="run", trained_on=negatives),))
    with pytest.raises(UserError, match="The examples hold 2"):
        gallery.threshold(0.25, examples=strangers)


def test_a_stored_threshold_applies_in_python_as_on_the_command_line(cli, gallery, strangers, tmp_path):
    path = tmp_path / "gallery.parquet"
    gallery.save(path)
    scores = best_scores(gallery, strangers)
    cli("gallery", "calibrate", path, *MODEL, "--false-accept", 0.3, "--calibrate", strangers)
    assert "under full scoring, for a false-accept rate of 0.3" in cli("gallery", "show", path).out
    gallery = Gallery.open(path, gallery.model)
    assert gallery.stored_threshold() == pytest.approx(scores[6], abs=2e-3)
    assert gallery.stored_threshold("cosine") == pytest.approx(best_scores(gallery, strangers, "cosine")[6], abs=2e-3)
    by_score = sorted(strangers.iterdir(), key=lambda file: gallery.search(image=file, threshold=-1)[0].score)
    photos = [by_score[0], by_score[-1]]
    assert [bool(gallery.search(image=photo)) for photo in photos] == [False, True]
    assert [bool(row["instance"]) for row in mmcontent.identify(photos, gallery)] == [False, True]
    printed = cli("search", path, *MODEL, "--image", photos[0], "--image", photos[1]).out
    assert [f"{photo}: not in the gallery" in printed for photo in photos] == [True, False]
    assert sum(map(bool, gallery.search_batch(embeddings=gallery.embed(images=by_score)))) in (2, 3)
    gallery.calibrate(threshold=0.5)
    with pytest.raises(UserError, match="was set for 'full'"):
        gallery.search(image=photos[0], scoring="cosine")


def test_a_rate_is_set_again_or_withdrawn_when_the_gallery_grows(cli, gallery, catalog, strangers, tmp_path):
    path = tmp_path / "gallery.parquet"
    before = gallery.calibrate(0.2, examples=strangers)
    gallery.save(path)
    assert "Setting the threshold" not in cli("embed", catalog, *MODEL, "--out", path).err
    (tmp_path / "more").mkdir()
    noise_image(20).save(tmp_path / "more/noise.png")
    cli("embed", tmp_path / "more", *MODEL, "--out", path)
    grown = Gallery.open(path, gallery.model)
    assert grown.stored_threshold() == pytest.approx(best_scores(grown, strangers)[7], abs=2e-3)
    assert grown.stored_threshold() > before + 0.01
    strangers.rename(tmp_path / "gone")
    noise_image(21).save(tmp_path / "more/other.png")
    assert "no longer stands for" in cli("embed", tmp_path / "more", *MODEL, "--out", path).err
    assert Gallery.open(path, gallery.model).calibration[:3] == (grown.stored_threshold(), "full", None)
