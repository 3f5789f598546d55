"""`variants` and `train` never harm what a user has put in a folder of variants."""

import os
import shutil
from pathlib import Path

import pytest

import mmcontent
from mmcontent.records.manifest import write_manifest
from mmcontent.records.reading import read_records
from support.helpers import words, write_shards
from support.variants import NO_MODELS


@pytest.fixture
def run(cli, catalog, tmp_path):
    def run(*extra, data=catalog):
        return cli("variants", data, "--out", tmp_path / "out", "--per-image", 1, *words(NO_MODELS), *extra)

    return run


def drop_last_row(manifest):
    edited = "".join(manifest.read_text().splitlines(keepends=True)[:-1])
    manifest.write_text(edited)
    return edited


@pytest.mark.slow
@pytest.mark.parametrize("is_ours", [False, True])
@pytest.mark.parametrize("name", ["verdicts.csv", "shards/shard-000007.tar"])
def test_a_users_file_is_refused_by_name(run, tmp_path, name, is_ours):
    if is_ours:
        run()
    file = tmp_path / "out" / name
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("mine")
    result = run("variants.shards=true")
    assert result.code == 2 and str(file) in result.err and file.read_text() == "mine"


@pytest.mark.slow
def test_an_edited_manifest_stays_until_overwrite(run, tmp_path):
    run()
    manifest = tmp_path / "out/manifest.csv"
    original = manifest.read_text()
    edited = drop_last_row(manifest)
    (tmp_path / "out/my notes.txt").write_text("mine")
    result = run()
    assert result.code == 2 and "manifest.csv has changed" in result.err and manifest.read_text() == edited
    assert run("--overwrite").code == run().code == 0
    assert manifest.read_text() == original and (tmp_path / "out/my notes.txt").read_text() == "mine"


@pytest.mark.parametrize("is_streamed", [False, True])
def test_a_job_that_is_killed_after_any_write_goes_on(catalog, tmp_path, monkeypatch, is_streamed):
    """A copy of the folder just after a file is renamed into place is what a kill at that moment leaves."""
    write_manifest(catalog, read_records(catalog)[:2])
    data = write_shards(tmp_path, [1, 1]) if is_streamed else catalog
    recipe = NO_MODELS | {"variants.shards": True, "stream": is_streamed}
    copies = {}
    rename = os.replace

    def rename_and_copy(draft, target):
        rename(draft, target)
        kind = Path(target).suffix
        if Path(target).is_relative_to(tmp_path / "out") and kind not in copies:
            copies[kind] = shutil.copytree(tmp_path / "out", tmp_path / f"killed{kind}")

    def shards(folder):
        mmcontent.make_variants(data, folder, per_image=1, recipe=recipe)
        return [(one.instance, one.caption, one.image.read_bytes()) for one in read_records(folder / "shards")]

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", rename_and_copy)
        expected = shards(tmp_path / "out")
    assert {".jpg", ".csv", ".png", ".tar"} <= set(copies) and len(expected) == (6 if is_streamed else 4)
    for folder in copies.values():
        assert shards(folder) == expected


def test_an_input_is_never_overwritten(cli, catalog):
    mine = catalog.rename(catalog.with_name("manifest.csv"))
    content = mine.read_bytes()
    result = cli("variants", mine, "--out", mine.parent, "--overwrite", *words(NO_MODELS))
    assert result.code == 2 and "would overwrite" in result.err and mine.read_bytes() == content
    assert "lies inside" in cli("variants", mine.parent / "pictures", "--out", mine.parent / "pictures/out").err


@pytest.mark.slow
def test_an_edited_manifest_inside_a_run_stays(quick, tmp_path):
    mmcontent.train(quick)
    manifest = tmp_path / "run/variants/manifest.csv"
    edited = drop_last_row(manifest)
    (tmp_path / "run/weights.safetensors").unlink()  # a finished run makes no variants
    with pytest.raises(mmcontent.UserError, match=r"variants.manifest\.csv has changed"):
        mmcontent.train(quick)
    assert manifest.read_text() == edited


def test_streamed_copies_resume_and_are_replaced_only_on_request(run, tmp_path):
    data = write_shards(tmp_path, [1, 1])
    assert "shard-{000000..000001}.tar" in run("stream=true", data=data).err
    first, second = sorted((tmp_path / "out/shards").glob("*.tar"))
    content = second.read_bytes()
    written = first.stat().st_mtime_ns
    second.unlink()
    assert run("stream=true", data=data).code == 0
    assert second.read_bytes() == content and first.stat().st_mtime_ns == written
    assert "other data or settings" in run("stream=true", "--seed", 1, data=data).err
    assert run("stream=true", "--seed", 1, "--overwrite", data=data).code == 0 and second.read_bytes() != content
    assert {record.engine for record in read_records(tmp_path / "out/shards")} == {None, "compose"}
