import shutil

import pytest

from mmcontent import UserError
from mmcontent.utils.files import atomic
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


def test_what_a_killed_job_left_is_cleared_or_taken_up(tmp_path):
    killed = output_folder(tmp_path / "v", "export", writes=["deep/*"])
    killed.__enter__()
    (tmp_path / "v/images").mkdir()
    (tmp_path / "v/images/1.jpg").write_text("finished work")
    unfinished = atomic(tmp_path / "v")
    draft = unfinished.__enter__()
    draft.mkdir()
    fill(tmp_path / "v", writes=["deep/*"])
    assert (tmp_path / "v/images/1.jpg").exists() and not draft.exists()


def test_the_manifest_inside_a_folder_of_data_is_an_input_too(cli, catalog):
    manifest = catalog.rename(catalog.with_name("manifest.csv"))
    before = manifest.read_bytes()
    result = cli("check", manifest.parent, "--json", manifest, "--overwrite")
    assert result.code == 2
    assert "is read from" in result.err
    assert manifest.read_bytes() == before
