"""What an export may replace, and what it leaves when it fails."""

import errno
import json
import os
import shutil
from pathlib import Path

import pytest
from safetensors import SafetensorError

import mmcontent
from mmcontent import UserError
from mmcontent.encoders.tiny import tiny_folder
from mmcontent.export.formats.transformers import TransformersExporter


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def model_type(folder):
    return json.loads((folder / "config.json").read_text())["model_type"]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    return mmcontent.export_model("tiny:siglip", tmp_path_factory.mktemp("export") / "out")


@pytest.fixture
def out(exported, tmp_path):
    return shutil.copytree(exported, tmp_path / "out")


@pytest.mark.parametrize("is_clone", [False, True])
def test_an_export_replaces_the_last_and_spares_hidden_files(out, is_clone):
    (out / ".git").mkdir()
    (out / ".git/HEAD").write_text("mine")
    (out / ".gitattributes").write_text("mine")
    if is_clone:
        (out / ".mmcontent").unlink()
    mmcontent.export_model("tiny:clip", out)
    assert model_type(out) == "clip" and not (out / "spiece.model").exists() and not list(out.glob(".partial*"))
    assert contents(out)[".git/HEAD"] == contents(out)[".gitattributes"] == b"mine"


@pytest.mark.parametrize("is_clone", [False, True])
@pytest.mark.parametrize("name", ["README.md", "config.json", "notes.txt"])
def test_the_users_changes_are_refused_by_name(cli, out, name, is_clone):
    with (out / name).open("a") as file:
        file.write(" ")
    if is_clone:
        (out / ".mmcontent").unlink()
    before = contents(out)
    result = cli("export", "tiny:clip", "--out", out)
    assert result.code == 2 and name in result.err and "--overwrite" in result.err
    assert contents(out) == before


def test_overwriting_removes_another_models_files_and_no_others(cli, tmp_path):
    out = shutil.copytree(tiny_folder("clip"), tmp_path / "out")
    (out / "notes.txt").write_text("mine")
    assert cli("export", "tiny:siglip", "--out", out).code == 2
    result = cli("export", "tiny:siglip", "--out", out, "--overwrite")
    assert result.code == 0 and "tokenizer.json" in result.err and not (out / "tokenizer.json").exists()
    assert model_type(out) == "siglip" and (out / "notes.txt").read_text() == "mine"
    assert "notes.txt" not in (out / "mmcontent_export.json").read_text()


def test_a_private_export_stays_private(out):
    (out / "model.safetensors").chmod(0o600)
    mmcontent.export_model("tiny:clip", out)
    assert (out / "model.safetensors").stat().st_mode & 0o777 == 0o600


def test_a_listing_deletes_nothing_outside_its_folder(out, tmp_path):
    (tmp_path / "mine.txt").write_text("mine")
    (out / "mmcontent_export.json").write_text(json.dumps({"files": ["../mine.txt", str(tmp_path / "mine.txt")]}))
    mmcontent.export_model("tiny:clip", out, overwrite=True)
    assert (tmp_path / "mine.txt").read_text() == "mine"


@pytest.mark.slow
def test_nothing_that_a_run_or_its_ancestors_need_is_replaced(cli, quick, out, tmp_path):
    mmcontent.train(quick, model=out)
    mmcontent.train(quick, model=tmp_path / "run", output=tmp_path / "child")
    (tmp_path / "link").symlink_to(out)
    before = contents(tmp_path)
    pairs = [("out", "out"), ("run", "out"), ("run", "link"), ("child", "out"), ("child", "run"), ("child", "child")]
    for source, target in [*pairs, ("run", "run/checkpoints"), ("run", ".")]:
        result = cli("export", tmp_path / source, "--out", tmp_path / target, "--overwrite")
        assert result.code == 2 and "is read from" in result.err, (source, target)
    assert contents(tmp_path) == before


@pytest.mark.slow
def test_running_again_keeps_an_edited_card(quick, tmp_path):
    mmcontent.train(quick, export=True)
    card = tmp_path / "run/export/README.md"
    card.write_text("mine")
    mmcontent.train(quick)
    with pytest.raises(UserError, match=r"README.md has changed.*mmcontent export .* --overwrite"):
        mmcontent.train(quick | {"train.interpolate": 0.9})
    assert card.read_text() == "mine"


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o077, 0o600)])
def test_every_file_has_the_mode_that_the_umask_gives(tmp_path, umask, mode):
    previous = os.umask(umask)
    try:
        for _ in range(2):
            folder = mmcontent.export_model("tiny:clip", tmp_path / "out")
            assert {path.stat().st_mode & 0o777 for path in folder.iterdir()} == {mode}
    finally:
        os.umask(previous)


@pytest.mark.parametrize(
    "error",
    [
        OSError(errno.ENOSPC, "No space left on device"),
        SafetensorError("Error while serializing: I/O error: No space left on device (os error 28)"),
        Exception("No space left on device (os error 28)"),
    ],
    ids=["python", "safetensors", "tokenizers"],
)
def test_a_full_disk_gives_one_line_and_spares_the_last_export(cli, out, tmp_path, monkeypatch, error):
    def write(exporter, encoder, folder):
        (folder / "model.safetensors").write_text("half")
        raise error

    monkeypatch.setattr(TransformersExporter, "write", write)
    before = contents(tmp_path)
    for target in (out, tmp_path / "new"):
        result = cli("export", "tiny:clip", "--out", target)
        assert result.code == 2 and result.err.count("\n") == 1
        assert f"Cannot write {target}: No space left on device." in result.err
    assert contents(tmp_path).keys() == before.keys() and model_type(out) == "siglip"


@pytest.mark.parametrize("writer", ["export.conversion.to_open_clip.save_file", "encoders.openclip.save_model"])
def test_a_full_disk_during_conversion_gives_one_line_too(cli, tmp_path, monkeypatch, writer):
    def fail(*_):
        raise SafetensorError("Error while serializing: I/O error: No space left on device (os error 28)")

    monkeypatch.setattr(f"mmcontent.{writer}", fail)
    result = cli("export", "tiny:clip", "--out", tmp_path / "out", "--format", "open_clip")
    assert result.code == 2 and result.err.count("\n") == 1
    assert f"Cannot write {tmp_path / 'out'}: No space left on device." in result.err
    assert not (tmp_path / "out").exists()


def test_the_next_export_clears_what_a_killed_one_left(out, tmp_path, monkeypatch):
    """A kill leaves the disk as it is at that moment, so each copy that is taken on the way stands for one."""
    moments = []
    replace = Path.replace

    def replace_after_copy(path, target):
        if Path(target).parent == out and Path(target).name in (
            "mmcontent_export.json",
            "config.json",
            "model.safetensors",
        ):
            moments.append(shutil.copytree(out, tmp_path / f"killed-{len(moments)}"))
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_after_copy)
        mmcontent.export_model("tiny:clip", out)
    (tmp_path / ".partial-0123456789ab-new").mkdir()
    assert len(moments) == 3 and all(list(folder.glob(".partial-*")) for folder in moments)
    assert not any((folder / "model.safetensors").exists() for folder in moments)
    for folder in [*moments, tmp_path / "new"]:
        assert model_type(mmcontent.export_model("tiny:clip", folder)) == "clip"
    assert not list(tmp_path.rglob(".partial-*"))
