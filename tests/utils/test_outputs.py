import os
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from mmcontent import UserError
from mmcontent.config.run import Run
from mmcontent.utils.files import atomic, write_json
from mmcontent.utils.outputs import output_file, output_folder


def write(path, text, command="eval", **options):
    with output_file(path, command, **options), atomic(path) as draft:
        draft.write_text(text)


def fill(folder, text="ours", **options):
    with output_folder(folder, "export", **options), atomic(folder / "deep/a.txt") as draft:
        draft.write_text(text)


def test_a_file_is_replaced_only_while_it_is_as_we_wrote_it(tmp_path):
    path = tmp_path / "r.json"
    write(path, "one")
    write(path, "two")
    with pytest.raises(UserError, match=r"r\.json is not from `mmcontent cluster`"):
        write(path, "three", "cluster")
    path.write_text("mine")
    with pytest.raises(UserError, match=r"r\.json has changed since .* --overwrite"):
        write(path, "three")
    assert path.read_text() == "mine"
    write(path, "three", overwrite=True)
    write(path, "four")
    assert path.read_text() == "four"


def test_an_input_is_never_overwritten(tmp_path):
    (tmp_path / "m.csv").write_text("image")
    (tmp_path / "link.csv").hardlink_to(tmp_path / "m.csv")
    for name in ("m.csv", "link.csv"):
        with pytest.raises(UserError, match="is read from"):
            write(tmp_path / name, "", inputs=[None, "hf:a/b", tmp_path / "m.csv"], overwrite=True)
    with pytest.raises(UserError, match="is read from"):
        fill(tmp_path, inputs=[tmp_path / "m.csv"], overwrite=True)
    assert (tmp_path / "m.csv").read_text() == "image"


def test_a_folder_stays_ours_when_it_is_copied_but_not_when_it_is_edited(tmp_path):
    fill(tmp_path / "a")
    copy = shutil.copytree(tmp_path / "a", tmp_path / "b", copy_function=shutil.copyfile)
    (copy / ".DS_Store").touch()
    fill(copy, "again")
    (copy / "deep/a.txt").write_text("AGAIN")
    with pytest.raises(UserError, match=r"a\.txt has changed"):
        fill(copy)


def test_overwriting_does_not_make_the_users_other_files_ours(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    fill(tmp_path, overwrite=True)
    with pytest.raises(UserError, match=r"notes\.txt is not from"):
        fill(tmp_path)
    fill(tmp_path, "beside", writes=["deep/*"])
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("is_renamed", [False, True])
def test_a_job_that_is_killed_around_a_write_can_go_on(tmp_path, monkeypatch, is_renamed):
    """The copy is the folder as a kill would leave it, with no cleaning up."""
    rename = Path.replace

    def rename_and_copy(draft, target):
        if target.name == "a.txt" and not is_renamed:
            shutil.copytree(tmp_path / "v", tmp_path / "killed")
        rename(draft, target)
        if target.name == "a.txt" and is_renamed:
            shutil.copytree(tmp_path / "v", tmp_path / "killed")

    fill(tmp_path / "v", "first")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", rename_and_copy)
        fill(tmp_path / "v", "second")
    assert (tmp_path / "killed/deep/a.txt").read_text() == ("second" if is_renamed else "first")
    fill(tmp_path / "killed", "third")
    assert (tmp_path / "killed/deep/a.txt").read_text() == "third"


def test_a_killed_jobs_work_is_kept_and_its_draft_is_cleared(tmp_path):
    with output_folder(tmp_path / "v", "export", writes=["deep/*"]):
        (tmp_path / "v/work.jpg").write_text("finished work")
        (tmp_path / "v/.partial-0123456789ab-table.csv").write_text("half")
        shutil.copytree(tmp_path / "v", tmp_path / "killed")
    fill(tmp_path / "killed", writes=["deep/*"])
    assert {path.name for path in (tmp_path / "killed").iterdir()} == {".mmcontent", "deep", "work.jpg"}


@pytest.mark.parametrize("overwrite", [False, True])
def test_an_edit_that_is_saved_during_the_job_stays_then_and_later(tmp_path, overwrite):
    path = tmp_path / "answers.csv"
    write(path, "guesses")
    with (
        pytest.raises(UserError, match=r"answers\.csv was saved while"),
        output_file(path, "eval", overwrite=overwrite),
    ):
        path.write_text("corrections")
        write_json(path, "new guesses")
    with pytest.raises(UserError, match="has changed"):
        write(path, "new guesses")
    assert path.read_text() == "corrections"


def mode(path):
    return path.stat().st_mode & 0o777


@pytest.fixture
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.mark.parametrize("wanted", [0o600, 0o664, 0o444])
def test_a_rewritten_file_keeps_its_mode_and_its_link(tmp_path, usual_umask, wanted):
    path = tmp_path / "g.parquet"
    path.write_text("old")
    path.chmod(wanted)
    (tmp_path / "link").symlink_to(path)
    with atomic(tmp_path / "link") as draft:
        draft.write_text("new")
        assert mode(draft) == 0o600
    assert (mode(path), path.read_text(), (tmp_path / "link").is_symlink()) == (wanted, "new", True)


@pytest.mark.parametrize(
    ("source", "file", "folder"), [(0o600, 0o600, 0o700), (0o640, 0o640, 0o750), (0o644, 0o644, 0o755)]
)
def test_an_output_is_no_more_readable_than_its_inputs(tmp_path, usual_umask, source, file, folder):
    (tmp_path / "m.csv").touch(source)
    write(tmp_path / "r.json", "", inputs=[tmp_path / "m.csv"])
    fill(tmp_path / "out", inputs=[tmp_path / "m.csv"])
    with Run(tmp_path / "run").held([tmp_path / "m.csv"]):
        (tmp_path / "run/log.jsonl").touch()
    assert [mode(tmp_path / name) for name in ("r.json", "out/deep/a.txt", "out", "run")] == [
        file,
        file,
        folder,
        folder,
    ]


@pytest.mark.parametrize(
    "save", [lambda path: path.write_bytes(bytes(9000)), lambda path: save_file({"a": torch.zeros(9000)}, path)]
)
def test_a_failed_write_names_the_file_and_leaves_it_as_it_was(tmp_path, save):
    resource = pytest.importorskip("resource")
    path = tmp_path / "weights"
    path.write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(UserError) as raised, atomic(path) as draft:
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
        try:
            save(draft)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert str(raised.value) == f"Cannot write {path}: File too large. Check its permissions and the free space."
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


def test_a_failed_read_is_not_blamed_on_the_output(tmp_path):
    with pytest.raises(FileNotFoundError), atomic(tmp_path / "copy") as draft:
        shutil.copyfile(tmp_path / "gone", draft)


def test_the_manifest_inside_a_folder_of_data_is_an_input_too(cli, catalog):
    manifest = catalog.rename(catalog.with_name("manifest.csv"))
    before = manifest.read_bytes()
    result = cli("check", manifest.parent, "--json", manifest, "--overwrite")
    assert result.code == 2
    assert "is read from" in result.err
    assert manifest.read_bytes() == before
