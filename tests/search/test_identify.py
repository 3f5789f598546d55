import csv
import shutil

import pandas as pd
import pytest

import mmcontent
from mmcontent import Gallery, UserError
from mmcontent.records.reading import read_records, read_training_data
from mmcontent.search.uncertainty import review_order
from support.helpers import noise_image

MODEL = ["--model", "tiny:clip"]


@pytest.fixture
def photos(catalog, tmp_path):
    """Three of the catalogue's pictures at uneven depths, and a stranger."""
    folder = tmp_path / "photos"
    (folder / "june/monday").mkdir(parents=True)
    for record, name in zip(read_records(catalog), ("a.png", "june/b.png", "june/monday/c.png"), strict=False):
        shutil.copy(record.image, folder / name)
    noise_image(0).save(folder / "stranger.png")
    return folder


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_a_folder_becomes_a_manifest_in_which_a_rejected_photo_keeps_its_guess(cli, catalog, photos, tmp_path):
    out = tmp_path / "answers.csv"
    result = cli("identify", photos, "--gallery", catalog, *MODEL, "--out", out, "--threshold", 0.99, "--top", 3)
    assert "4 photos, 3 identified as 3 instances, 1 rejected" in result.out
    rows = rows_of(out)
    assert list(rows[0]) == "image instance guess score margin guess_2 score_2 guess_3 score_3 reviewed".split()  # noqa: SIM905
    assert rows[2]["image"] == "photos/june/monday/c.png"
    ids = [record.instance for record in read_records(catalog)[:3]]
    assert [row["instance"] for row in rows] == [*ids, ""]
    matches = Gallery.of(catalog, mmcontent.load("tiny:clip")).search(image=photos / "stranger.png", scoring="full")
    assert [rows[3][name] for name in ("guess", "guess_2", "guess_3")] == [match.instance for match in matches[:3]]
    assert float(rows[3]["margin"]) == pytest.approx(matches[0].score - matches[1].score, abs=2e-3)
    assert [record.instance for record in read_training_data([out])] == ids


def test_globs_files_and_manifests_are_read_too(catalog, photos):
    gallery = Gallery.of(catalog, mmcontent.load("tiny:clip"))
    for source, names in (
        (f"{photos}/june/**/*.png", ["b", "c"]),
        ([photos / "a.png"], ["a"]),
        (photos / "a.png", ["a"]),
    ):
        assert [answer["image"].stem for answer in mmcontent.identify(source, gallery)] == names
    pd.read_csv(catalog).assign(store="007", score="high").to_csv(catalog, index=False)
    answer = mmcontent.identify(catalog, gallery)[0]
    assert answer["given_instance"] == answer["guess"] == read_records(catalog)[0].instance
    assert (answer["store"], answer["given_score"], answer["score"], answer["class"]) == ("007", "high", 1, "mug")
    with pytest.raises(UserError, match="no model"):
        mmcontent.identify(photos, catalog)


def test_a_stored_threshold_serves_until_the_scores_change_scale(cli, catalog, photos, tmp_path):
    gallery = tmp_path / "gallery.parquet"
    cli("embed", catalog, *MODEL, "--out", gallery)
    command = ["identify", photos, "--gallery", gallery, *MODEL, "--out", tmp_path / "answers.csv", "--no-review"]
    result = cli(*command)
    assert "nothing is rejected" in result.err and "4 identified" in result.out
    assert "no threshold to store" in cli("gallery", "calibrate", gallery, *MODEL).err
    cli("gallery", "calibrate", gallery, *MODEL, "--false-accept", 0.2)
    expected = Gallery.open(gallery, mmcontent.load("tiny:clip")).threshold(0.2, scoring="full")
    assert f"{expected:.4f} under full scoring" in cli("gallery", "show", gallery).out
    cli("embed", "world:gallery:6", *MODEL, "--out", gallery)
    result = cli(*command)
    assert "1 rejected" in result.out and f"{expected:.4f}" in result.err and "set on 8 pictures" in result.err
    assert "not in the gallery" in cli("search", gallery, *MODEL, "--image", photos / "stranger.png").out
    assert "was set for 'full'" in cli(*command, "--scoring", "cosine").err
    assert "4 identified" in cli(*command, "--scoring", "cosine", "--threshold", -1).out
    assert not (tmp_path / "answers.html").exists()


def test_a_broken_photo_keeps_its_row(cli, catalog, photos, tmp_path):
    for name in ("a.png", "june/b.png"):
        (photos / name).write_bytes(b"no picture")
    result = cli("identify", photos, "--gallery", catalog, *MODEL, "--out", tmp_path / "answers.csv")
    assert "2 unreadable" in result.out and "a.png" in result.err
    rows = rows_of(tmp_path / "answers.csv")
    assert [bool(row["guess"]) for row in rows] == [False, False, True, True] and "not an image" in rows[0]["error"]
    assert len(read_training_data([tmp_path / "answers.csv"])) == 2


def test_corrections_are_never_overwritten_and_carry_into_the_next_round(cli, catalog, photos, tmp_path):
    out = tmp_path / "answers.csv"
    options = ["--gallery", catalog, *MODEL, "--out"]
    assert cli("identify", photos, *options, out).code == cli("identify", photos, *options, out).code == 0
    table = pd.read_csv(out, dtype=str)
    table.loc[0, ["instance", "reviewed"]] = ["corrected", "yes"]
    table.loc[1, "instance"] = "a stale guess"
    table.loc[3, ["instance", "reviewed"]] = [None, "yes"]
    table.to_csv(out, index=False)
    assert "has changed since" in cli("identify", photos, *options, out).err
    assert "which is read from" in cli("identify", photos, *options, catalog, "--overwrite").err
    (tmp_path / "second.html").write_text("mine")
    assert "second.html is not from" in cli("identify", out, *options, tmp_path / "second.csv").err
    assert cli("identify", out, *options, tmp_path / "second.csv", "--overwrite").code == 0
    rows = rows_of(tmp_path / "second.csv")
    assert [row["instance"] for row in rows] == ["corrected", *table.guess[1:3], ""]
    assert list(rows[0]) == list(table.columns)


def test_the_least_certain_answers_come_first():
    rows = [("a", 0.9, 0.02), ("a", 0.51, 0.3), (None, None, None), ("a", 0.8, 0.04), ("b", 0.1, 0.03), ("c", 0.6, 0.2)]
    answers = [dict(zip(("guess", "score", "margin"), row, strict=True)) for row in rows]
    assert review_order(answers) == [0, 4, 3, 5, 1]
    assert review_order(answers, threshold=0.5) == [1, 0, 3, 5, 4]
    assert review_order(answers, order="score") == [4, 1, 5, 3, 0]
    assert review_order(answers, order="diverse") == [0, 4, 5, 3, 1]
