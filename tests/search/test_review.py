import csv
import os
import shutil
from dataclasses import replace

import pytest

import mmcontent
from mmcontent import Gallery
from mmcontent.records.manifest import write_manifest
from mmcontent.records.reading import read_records, read_training_data
from mmcontent.search import review
from mmcontent.search.uncertainty import review_order

HOSTILE = '=1+1, "x" </script><script>document.title="run"</script><img src=x> é'
BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not BROWSER and not os.environ.get("CI"), reason="needs Chromium on the PATH"),
]


@pytest.fixture(scope="module")
def browser():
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
def job(tmp_path_factory):
    """The page's path, its gallery, and the answers in the order of review."""
    folder = tmp_path_factory.mktemp("review")
    records = read_records("world:gallery:6")
    write_manifest(folder / "catalog.csv", [replace(one, instance=HOSTILE + one.instance) for one in records])
    gallery = Gallery.of(folder / "catalog.csv", mmcontent.load("tiny:clip"))
    photos = [record.image for record in read_records("world:queries:2")]
    answers = mmcontent.identify(photos, gallery, out=folder / "answers.csv")
    return folder / "answers.html", gallery, sorted(answers, key=lambda answer: answer["margin"])


def save(page, path):
    with page.expect_download() as download:
        page.keyboard.press("s")
    download.value.save_as(path)
    return path


@pytest.mark.slow
def test_answers_by_mouse_and_keyboard_survive_a_reload_and_train(page, job, quick, tmp_path):
    path, gallery, answers = job
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    assert answers[0]["image"].name in page.inner_text("#file") and answers[0]["guess"] in page.inner_text("#verdict")
    assert page.evaluate("[...document.querySelectorAll('main img')].every(image => image.naturalWidth > 0)")
    page.keyboard.press("Enter")
    page.locator("#candidates button").nth(2).click()
    page.keyboard.press("2")
    page.click("#unknown")
    page.keyboard.press("u")
    page.keyboard.press("z")
    page.reload()
    assert "4 of 8 reviewed · 2 corrected · 1 unknown" in page.inner_text("#counts")
    chosen = next(row["instance"] for row in gallery.rows if row["instance"] != answers[4]["guess"])
    for typed in (chosen.removeprefix(HOSTILE).upper(), "a newcomer"):
        page.keyboard.press("/")
        page.keyboard.insert_text(typed)
        page.keyboard.press("Enter")
    expected = [answers[0]["guess"], answers[1]["guess_3"], answers[2]["guess_2"], None, chosen, "a newcomer"]
    expected = {answer["image"]: instance for answer, instance in zip(answers, expected, strict=False) if instance}
    unreviewed = {answer["image"]: answer["guess"] for answer in answers[6:]}
    saved = save(page, tmp_path / "downloads/all.csv")
    assert {one.image: one.instance for one in read_training_data([saved])} == expected | unreviewed
    with saved.open(encoding="utf-8", newline="") as file:
        assert not any(cell.startswith("=") for row in csv.reader(file) for cell in row)
    page.uncheck("#keep")
    checked = save(page, tmp_path / "downloads/checked.csv")
    assert {one.image: one.instance for one in read_training_data([checked])} == expected
    assert page.title() == "Review answers.csv" and page.locator("script").count() == 2
    assert {url for url in requests if not url.startswith(("data:", "blob:"))} == {path.as_uri()}
    settings = {key: value for key, value in quick.items() if not key.startswith("validation.")}
    mmcontent.train(settings | {"data": [str(path.with_name("catalog.csv")), str(checked)], "train.steps": 1})
    assert "a newcomer" in (tmp_path / "run/trained_on.json").read_text()


@pytest.mark.slow
def test_five_thousand_photos_keep_the_document_small(page, job, tmp_path, monkeypatch):
    _, gallery, answers = job
    many = []
    for index in range(5000):
        (tmp_path / f"{index}.png").symlink_to(answers[0]["image"])
        many.append(answers[0] | {"image": tmp_path / f"{index}.png", "margin": (index * 7919 % 5000) / 5000})
    thumbnail = review._thumbnail(str(answers[0]["image"]), 16)
    monkeypatch.setattr(review, "_thumbnail", lambda file, side: thumbnail)
    matches = gallery.search(image=answers[0]["image"], scoring="full")
    review.write_review_page(tmp_path / "many.html", many, [matches] * 5000, gallery.rows, None)
    page.goto((tmp_path / "many.html").as_uri())
    page.keyboard.press("End")
    last = many[review_order(many)[-1]]["image"]
    assert page.inner_text("#position") == "5000 / 5000" and page.inner_text("#file").endswith(f"/{last.name}")
    page.locator(".entry").nth(-2).click()
    page.keyboard.press("u")
    assert page.locator("*").count() < 300
    assert len(read_records(save(page, tmp_path / "many.csv"))) == 5000
    assert len(read_training_data([tmp_path / "many.csv"])) == 4999
