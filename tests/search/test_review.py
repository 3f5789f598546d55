"""The review page, used in Chromium as a reviewer would use it, and the way of its file into `identify` and `train`."""

import csv
import json
import os
import re
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from PIL import Image, ImageStat

import mmcontent
from mmcontent import Gallery
from mmcontent.records.manifest import write_rows
from mmcontent.records.reading import read_records, read_training_data
from mmcontent.search import review
from mmcontent.search.answers import Answer
from support.helpers import noise_image

MARKUP = '=1+1, "x" </script><script>document.title="run"</script><img src=x> é'
CAPTIONS = {
    "mug-10": "a red mug",
    "mug-1": "a blue mug",
    "mug-12": "a stop mug",
    "stop": "café",
    MARKUP: "odd",
}
BOX = ("xmin", "ymin", "xmax", "ymax")
BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@pytest.fixture(scope="module")
def browser():
    if not BROWSER and not os.environ.get("CI"):
        pytest.skip("needs Chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER)


@pytest.fixture
def page(browser):
    page = browser.new_page()
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    page.close()
    assert not errors


@pytest.fixture(scope="module")
def catalog(tmp_path_factory):
    path = tmp_path_factory.mktemp("catalog") / "catalog.csv"
    pictures = zip(read_records("world:gallery:5"), CAPTIONS.items(), strict=True)
    rows = [{"image": one.image, "instance": id_, "caption": text, "cost": "dear"} for one, (id_, text) in pictures]
    write_rows(path, rows)
    return path


@pytest.fixture(scope="module")
def gallery(catalog):
    return Gallery.of(catalog, mmcontent.load("tiny:clip"))


@pytest.fixture
def answers(gallery, tmp_path):
    """The rows of answers.csv in the order of review: eight photos, and one that is broken."""
    (tmp_path / "photos").mkdir()
    for record in read_records("world:queries:2"):
        shutil.copy(record.image, tmp_path / "photos")
    (tmp_path / "photos/broken.png").write_text("no picture")
    rows = [{"image": file, "customer": f"Smith {file.stem}"} for file in sorted((tmp_path / "photos").iterdir())]
    write_rows(tmp_path / "photos.csv", rows)
    rows = mmcontent.identify(tmp_path / "photos.csv", gallery, out=tmp_path / "answers.csv")
    return sorted(rows, key=lambda row: 9 if row["margin"] is None else row["margin"])


def press(page, *keys):
    """Each key once the photo is on the screen, as the page demands."""
    for key in keys:
        page.wait_for_selector("#photo:visible, #problem:visible")
        page.keyboard.press(key)


def save(page, path):
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(path)
    return path


def labels(path):
    return {(one.image.name, one.box): None if one.unknown else one.instance for one in read_training_data([path])}


def test_the_least_certain_answers_come_first():
    rows = [("a", 0.9, 0.02), ("a", 0.51, 0.3), (None, None, None), ("a", 0.8, 0.04), ("b", 0.1, 0.03), ("c", 0.6, 0.2)]
    rows = [dict(zip(("image", "guess", "score", "margin"), (at, *row), strict=True)) for at, row in enumerate(rows)]
    answers = [Answer(row | {"error": not row["guess"]}, row["image"], None, []) for row in rows]
    for threshold, order in ((None, [0, 4, 3, 5, 1, 2]), (0.5, [1, 0, 3, 5, 4, 2])):
        assert [own[0].photo for own in review._least_certain_photos(answers, threshold)[0]] == order


def test_only_answers_that_stand_are_labels_and_the_saved_file_loses_nothing(page, answers, gallery, tmp_path):
    page.goto((tmp_path / "answers.html").as_uri())
    assert answers[0]["image"].name in page.inner_text("#file") and answers[0]["guess"] in page.inner_text("#verdict")
    press(page, "Enter", "3", "u", "c", "2", "Enter", "u", "z")
    page.reload()
    press(page, "ArrowLeft", "w")
    assert page.inner_text("#counts").startswith("5 of 8 reviewed · 2 corrected · 1 none of mine · 1 can't tell")
    press(page, "End", "1", "u")
    assert "broken.png" in page.inner_text("#file") and "could not be read" in page.inner_text("#problem")
    saved = save(page, tmp_path / "reviewed.csv")

    given = {0: answers[0]["guess"], 1: answers[1]["guess_3"], 2: None, 4: answers[4]["guess_2"]}
    assert labels(saved) == {(answers[index]["image"].name, None): label for index, label in given.items()}
    again = {row["image"]: row for row in mmcontent.identify(saved, gallery)}
    again = [again[row["image"]] for row in answers]
    assert [row["customer"] for row in again] == [row["customer"] for row in answers]
    assert [row["reviewed"] for row in again] == ["yes", "yes", "yes", "unsure", "yes", None, None, None, None]
    assert {index: again[index]["instance"] for index in given} == given
    with saved.open(encoding="utf-8-sig", newline="") as file:
        assert not any(cell.startswith("=") for row in csv.reader(file) for cell in row)
    assert page.title() == "Review answers.csv" and page.locator("script").count() == 2


def test_a_double_click_answers_one_photo(page, answers, tmp_path):
    page.goto((tmp_path / "answers.html").as_uri())
    for count, target in enumerate(("#confirm", "#candidates button", "#unknown"), start=1):
        page.locator(target).first.dblclick(delay=60)
        assert page.inner_text("#counts").startswith(f"{count} of 8")


def test_enter_in_the_search_box_takes_only_a_clear_match(page, answers, tmp_path):
    page.goto((tmp_path / "answers.html").as_uri())

    def search(text):
        page.fill("#filter", text)
        found = page.locator("#results b").all_inner_texts()
        page.keyboard.press("Enter")
        return found

    press(page, "/")
    assert search("mugg") == [] and len(search("mug")) == 3 and len(search("")) == 5
    assert page.inner_text("#counts").startswith("0 of 8")
    assert search("MUG-1")[0] == "mug-1"
    press(page, "/")
    assert search("Stop") == ["stop", "mug-12"]
    press(page, "/")
    assert search("cafe") == ["stop"]
    press(page, "/")
    assert search("odd") == [MARKUP]
    press(page, "/")
    search("a newcomer")
    page.click("#create")
    expected = zip(answers, ["mug-1", "stop", "stop", MARKUP, "a newcomer"], strict=False)
    assert labels(save(page, tmp_path / "reviewed.csv")) == {(row["image"].name, None): id_ for row, id_ in expected}


def test_a_phone_shows_the_photo_with_its_candidates_and_can_brighten_it(page, gallery, tmp_path):
    Image.new("RGB", (300, 400), (20, 20, 20)).save(tmp_path / "dark.png")
    mmcontent.identify([tmp_path / "dark.png"], gallery, out=tmp_path / "answers.csv")
    page.goto((tmp_path / "answers.html").as_uri())
    for width, height in ((667, 375), (375, 667)):
        page.set_viewport_size({"width": width, "height": height})
        for target in ("#photo", "#candidates button >> nth=1", "#unsure"):
            box = page.locator(target).bounding_box()
            assert box["height"] >= 25 and box["x"] + box["width"] <= width and box["y"] + box["height"] <= height
    page.click("#brighten")
    page.screenshot(path=tmp_path / "screen.png", clip={"x": 180, "y": 120, "width": 20, "height": 20})
    assert ImageStat.Stat(Image.open(tmp_path / "screen.png")).mean[0] == pytest.approx(40, abs=3)


def test_boxes_are_confirmed_corrected_deleted_and_drawn_and_then_train(page, gallery, catalog, quick, tmp_path):
    noise_image(0).resize((2000, 1000)).save(tmp_path / "scene.jpg")
    boxes = [(100 + 400 * index, 100, 400 + 400 * index, 400) for index in range(4)]
    write_rows(tmp_path / "boxes.csv", [{"image": "scene.jpg"} | dict(zip(BOX, box, strict=True)) for box in boxes])
    rows = mmcontent.identify(tmp_path / "boxes.csv", gallery, out=tmp_path / "answers.csv")
    page.goto((tmp_path / "answers.html").as_uri())
    press(page, "Enter", "2", "d", "u")
    stage = page.locator("#photo").bounding_box()
    scale = stage["width"] / 2000

    def drag(*points):
        for (x, y), button in zip(points, (page.mouse.down, page.mouse.up), strict=True):
            page.mouse.move(stage["x"] + x * scale, stage["y"] + stage["height"] / 2 + (y - 500) * scale)
            button()

    drag((250, 250), (250, 250))  # a click selects
    drag((400, 400), (450, 600))
    drag((1900, 900), (1500, 700))
    page.fill("#filter", "stop")
    page.keyboard.press("Enter")
    page.reload()
    saved = save(page, tmp_path / "reviewed.csv")

    found = sorted((box, label) for (_, box), label in labels(saved).items())
    expected = [(100, 100, 450, 600), boxes[1], boxes[3], (1500, 700, 1900, 900)]
    assert [box for box, _ in found] == [pytest.approx(box, abs=4) for box in expected]
    assert [label for _, label in found] == [rows[0]["guess"], rows[1]["guess_2"], None, "stop"]
    settings = {key: value for key, value in quick.items() if not key.startswith("validation.")}
    mmcontent.train(settings | {"data": [str(catalog), str(saved)], "train.steps": 1, "variants.per_image": 0})
    assert (tmp_path / "run/recipe.yaml").exists()


def test_the_page_holds_only_what_it_shows_and_addresses_come_back(page, answers, gallery, tmp_path):
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "photos")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        address = f"http://127.0.0.1:{server.server_port}/{answers[0]['image'].name}?token=hush-hush"
        try:
            write_rows(tmp_path / "web.csv", [{"image": address, "customer": "Smith "}])
            mmcontent.identify(tmp_path / "web.csv", gallery, out=tmp_path / "remote.csv")
        finally:
            server.shutdown()
    for name in ("answers.html", "remote.html"):
        text = re.sub(r"data:image/[^\"]+", "", (tmp_path / name).read_text())
        assert not [word for word in ("Smith", "dear", "hush", "127.0.0.1", str(tmp_path.parent)) if word in text]
    page.goto((tmp_path / "remote.html").as_uri())
    press(page, "Enter")
    [record] = read_training_data([save(page, tmp_path / "reviewed.csv")])
    assert (record.address, record.extra["customer"]) == (address, "Smith")


def test_a_long_queue_links_to_photos_and_keeps_those_that_it_leaves_out(page, gallery, tmp_path, monkeypatch):
    monkeypatch.setattr(review, "MAX_PHOTOS", 300)
    monkeypatch.setattr(review, "PHOTO_BYTES", 50_000)
    photo = read_records("world:queries:2")[0].image
    matches = gallery.search(image=photo)
    many = []
    for index in range(400):
        file = tmp_path / f"#{index} %.png"
        file.symlink_to(photo)
        row = {"image": file, "instance": "stop", "guess": "stop", "score": 0.9, "margin": index * 7 % 400 / 400}
        many.append(Answer(row | {"accepted": "yes", "reviewed": None}, file, None, matches))
    write_rows(tmp_path / "many.csv", [answer.row for answer in many])
    review.write_review_page(tmp_path / "many.html", many, gallery, None)
    page.goto((tmp_path / "many.html").as_uri())
    assert len(json.dumps(json.loads(page.text_content("#data"))["photos"])) < 50_000 + 300 * 500
    press(page, "End", "u")
    assert "100 left for the next round" in page.inner_text("#counts") and page.locator("*").count() < 300
    saved = save(page, tmp_path / "reviewed.csv")
    last = next(answer.photo.name for answer in many if answer.row["margin"] == 299 / 400)
    assert len(read_records(saved)) == 400 and labels(saved) == {(last, None): None}

    (tmp_path / "sent").mkdir()  # a photo that cannot be seen cannot be answered
    page.goto(shutil.copy(tmp_path / "many.html", tmp_path / "sent/many.html").as_uri())
    press(page, "End", "ArrowLeft", "u")
    assert "not inside the page" in page.inner_text("#problem") and page.inner_text("#counts").startswith("1 of 300")
