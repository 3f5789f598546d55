import csv
import shutil
from types import SimpleNamespace

import pandas as pd
import pytest
from PIL import Image

import mmcontent
from mmcontent import Gallery, UserError
from mmcontent.records.images import load_image
from mmcontent.records.reading import read_records, read_training_data
from mmcontent.records.record import BOX_COLUMNS
from mmcontent.search import identification
from support.data_files import web_server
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
    assert list(rows[0]) == [
        "image",
        "instance",
        "guess",
        "score",
        "margin",
        "guess_2",
        "score_2",
        "guess_3",
        "score_3",
        "accepted",
        "reviewed",
    ]
    assert rows[2]["image"] == "photos/june/monday/c.png"
    ids = [record.instance for record in read_records(catalog)[:3]]
    assert [row["instance"] for row in rows] == [*ids, ""]
    matches = Gallery.of(catalog, mmcontent.load("tiny:clip")).search(image=photos / "stranger.png", scoring="full")
    assert [rows[3][name] for name in ("guess", "guess_2", "guess_3")] == [match.instance for match in matches[:3]]
    assert float(rows[3]["margin"]) == pytest.approx(matches[0].score - matches[1].score, abs=2e-3)
    assert [row["accepted"] for row in rows] == ["yes", "yes", "yes", "no"]
    assert out.with_suffix(".html").exists() and not list(tmp_path.glob("*.progress"))


def test_globs_files_and_manifests_are_read_too(catalog, photos):
    gallery = Gallery.of(catalog, mmcontent.load("tiny:clip"))
    for source, names in (
        (f"{photos}/june/**/*.png", ["b", "c"]),
        ([photos / "a.png"], ["a"]),
        (photos / "a.png", ["a"]),
    ):
        assert [answer["image"].stem for answer in mmcontent.identify(source, gallery)] == names
    pd.read_csv(catalog).assign(store="007", score="high", negative_caption="a cat").to_csv(catalog, index=False)
    answer = mmcontent.identify(catalog, gallery)[0]
    assert answer["given_instance"] == answer["guess"] == read_records(catalog)[0].instance
    assert (answer["store"], answer["given_score"], answer["score"], answer["class"]) == ("007", "high", 1, "mug")
    assert answer["negative_caption"] == ("a cat",)
    with pytest.raises(UserError, match="no model"):
        mmcontent.identify(photos, catalog)


def test_the_closing_lines_count_unknown_objects(cli, catalog, photos, tmp_path):
    first = read_records(catalog)[0].instance
    (photos / "m.csv").write_text(f"image,instance\na.png,{first}\njune/b.png,unknown\nstranger.png,unknown\n")
    options = ["--out", tmp_path / "answers.csv", "--no-review", "--threshold", 0.99]
    printed = cli("identify", photos / "m.csv", "--gallery", catalog, *MODEL, *options).out
    assert "for 1 of 3" in printed and "1 right guesses and 1 wrong" in printed


def test_a_broken_photo_keeps_its_row(cli, catalog, photos, tmp_path):
    for name in ("a.png", "june/b.png"):
        (photos / name).write_bytes(b"no picture")
    result = cli("identify", photos, "--gallery", catalog, *MODEL, "--out", tmp_path / "answers.csv")
    assert "2 unreadable" in result.out and "a.png" in result.err
    rows = rows_of(tmp_path / "answers.csv")
    assert [bool(row["guess"]) for row in rows] == [False, False, True, True] and "not an image" in rows[0]["error"]
    assert list(rows[0])[5:7] == ["guess_2", "score_2"]
    assert (
        "can be read"
        in cli("identify", photos / "a.png", "--gallery", catalog, *MODEL, "--out", tmp_path / "b.csv").err
    )


def test_a_name_that_is_not_utf8_is_listed_as_skipped(cli, catalog, photos, tmp_path):
    shutil.copy(photos / "a.png", photos / "caf\udce9.png")
    result = cli("identify", photos, "--gallery", catalog, *MODEL, "--out", tmp_path / "answers.csv", "--no-review")
    assert "not UTF-8" in result.err and "4 photos" in result.out
    assert all((tmp_path / row["image"]).is_file() for row in rows_of(tmp_path / "answers.csv"))


@pytest.mark.parametrize("header", [str, str.title])
def test_corrections_are_never_overwritten_and_carry_into_the_next_round(cli, catalog, photos, tmp_path, header):
    out = tmp_path / "answers.csv"
    options = ["--gallery", catalog, *MODEL, "--no-review", "--out"]
    assert cli("identify", photos, *options, out, "--threshold", 0.99).code == 0
    table = pd.read_csv(out, dtype=str)
    table.loc[0, "instance"] = "corrected"
    table.loc[1, "instance"] = None  # a wrong guess, cleared
    table.loc[3, "instance"] = table.guess[3]  # a rejected guess, confirmed
    table.rename(columns=header).to_csv(out, index=False)
    assert "has changed since" in cli("identify", photos, *options, out).err
    assert "which is read from" in cli("identify", photos, *options, catalog, "--overwrite").err
    for name in ("second.csv", "third.csv"):
        assert cli("identify", out, *options, tmp_path / name, "--threshold", 0.99).code == 0
        rows = rows_of(out := tmp_path / name)
        assert [row["instance"] for row in rows] == ["corrected", "", *table.guess[2:]]
        assert [row["reviewed"] for row in rows] == ["yes", "unsure", "", "yes"]
        assert list(rows[0]) == list(table.columns)
    assert [record.instance for record in read_training_data([out])] == ["corrected", table.guess[3]]
    (photos / "a.png").unlink()
    assert "1 unreadable" in cli("identify", out, *options, tmp_path / "fourth.csv").out
    assert rows_of(tmp_path / "fourth.csv")[0]["instance"] == "corrected"


@pytest.fixture
def searched(monkeypatch):
    """The names of the photos in each chunk that is scored. A function put under `before` is called first."""
    calls = SimpleNamespace(chunks=[], before=lambda: None)
    search_batch = Gallery.search_batch

    def spy(self, *, images, **options):
        calls.before()
        calls.chunks.append([image.stem for image in images])
        return search_batch(self, images=images, **options)

    monkeypatch.setattr(Gallery, "search_batch", spy)
    monkeypatch.setattr(identification, "PHOTOS_AT_ONCE", 2)
    return calls


def test_a_stopped_job_scores_only_what_is_left_or_has_changed(catalog, photos, tmp_path, searched):
    gallery = Gallery.of(catalog, mmcontent.load("tiny:clip"))
    out = tmp_path / "answers.csv"

    def stop_after_one_chunk():
        def stop():
            if searched.chunks:
                raise KeyboardInterrupt

        searched.chunks, searched.before = [], stop
        with pytest.raises(KeyboardInterrupt):
            mmcontent.identify(photos, gallery, out=out, review=False)
        searched.chunks, searched.before = [], lambda: None

    stop_after_one_chunk()
    noise_image(1).save(photos / "a.png")
    resumed = mmcontent.identify(photos, gallery, out=out, review=False)
    assert searched.chunks == [["a", "c"], ["stranger"]]
    for row, expected in zip(resumed, mmcontent.identify(photos, gallery), strict=True):
        assert row == pytest.approx(expected, abs=2e-3)
    stop_after_one_chunk()
    gallery.remove(resumed[1]["guess"])
    assert mmcontent.identify(photos, gallery, out=out, review=False)[1]["guess"] != resumed[1]["guess"]
    assert searched.chunks == [["a", "b"], ["c", "stranger"]]


def test_a_correction_saved_during_the_job_is_not_lost(cli, catalog, photos, tmp_path, searched):
    out = tmp_path / "answers.csv"
    command = ["identify", photos, "--gallery", catalog, *MODEL, "--out", out, "--no-review"]
    assert cli(*command).code == 0
    corrected = out.read_text().replace("yes", "no")
    searched.before = lambda: out.write_text(corrected)
    assert "was saved while" in cli(*command).err and out.read_text() == corrected


def test_each_box_gets_a_row(cli, catalog, tmp_path):
    first, second, *_ = read_records(catalog)
    width, height = Image.open(first.image).size
    scene = Image.new("RGB", (2 * width, height))
    for at, record in enumerate((first, second)):
        scene.paste(load_image(record.image), (at * width, 0))
    scene.save(tmp_path / "scene.png")
    boxes = [("scene.png", width, 0, 2 * width, height), ("scene.png", 0, 0, width, height)]
    pd.DataFrame(boxes, columns=["image", *BOX_COLUMNS]).to_csv(tmp_path / "boxes.csv", index=False)
    result = cli("identify", tmp_path / "boxes.csv", "--gallery", catalog, *MODEL, "--out", tmp_path / "answers.csv")
    assert "1 photos, 2 boxes, 2 identified" in result.out
    rows = pd.read_csv(tmp_path / "answers.csv")
    assert list(rows.iloc[:, :5].itertuples(index=False, name=None)) == boxes
    assert rows.instance.tolist() == [second.instance, first.instance] and rows.score.min() > 0.99


def test_answers_keep_addresses_and_the_page_shows_no_token(cli, catalog, tmp_path):
    with web_server() as server:
        server.pages = {"/a.png": read_records(catalog)[0].image.read_bytes()}
        address = f"{server.url}/a.png?token=hush"
        (tmp_path / "list.csv").write_text(f"image\n{address}\n")
        data = tmp_path / "list.csv"
        assert cli("identify", data, "--gallery", data, *MODEL, "--out", tmp_path / "answers.csv").code == 0
    [row] = rows_of(tmp_path / "answers.csv")
    assert (row["image"], float(row["score"])) == (address, 1) and "hush" not in row["guess"]
    assert "hush" not in (tmp_path / "answers.html").read_text()
