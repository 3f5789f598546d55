"""Files beyond the limits, and damaged ones."""

import random
import zipfile

import pytest

from mmcontent import UserError
from mmcontent.config.documents import read_yaml
from mmcontent.records.reading import read_records
from mmcontent.utils import limits
from support.helpers import write_tar


def test_aliases_that_multiply_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "YAML", 2000)
    (tmp_path / "file").write_text(aliases("[%s]"))
    with pytest.raises(UserError, match="aliases repeat"):
        read_yaml(tmp_path / "file")


def test_a_workbook_that_unpacks_to_too_much_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "DOCUMENT", 2**20)
    with zipfile.ZipFile(tmp_path / "m.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a", bytes(2**21))
    with pytest.raises(UserError, match="unpacks to over 1 MB"):
        read_records(tmp_path / "m.xlsx")


def aliases(form):
    return "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {form % ', '.join([f'*a{n}'] * 9)}\n" for n in range(12))


@pytest.mark.parametrize(
    ("read", "content", "message"),
    [
        (read_records, lambda: "image,caption\na.png," + "x" * 10_001, "line 2: the caption is longer"),
        (read_records, lambda: "image,caption\na.png," + "x" * 10**6, "line 2: field larger"),
        (read_records, lambda: "x" * 10**6, "has no 'image' column"),
        (read_records, lambda: 'image,caption\na.png,"' + "x\n" * 10**5, "line 2: field larger"),
        (read_records, lambda: "[" * 10**5, "nested too deeply"),
        (read_yaml, lambda: "a: &a [*a]", "nested too deeply"),
        (read_yaml, lambda: "#" * 2**21, "too large"),
    ],
)
def test_files_past_the_limits_are_refused(tmp_path, read, content, message):
    (tmp_path / "file").write_text(content())
    with pytest.raises(UserError, match=message):
        read(tmp_path / "file")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_mangled_manifest_is_read_or_refused_but_never_crashes(tmp_path, seed):
    rng = random.Random(seed)
    clean = [
        b'image,caption\na.png,"x, y"\nb.png,z\n',
        b'{"image": "a", "style": {"b": 1}}\n',
        b'[{"image": "a", "caption": ["b"]}]',
    ]
    refused = 0
    for _ in range(100):
        data = bytearray(clean[seed])
        for _ in range(rng.randint(1, 3)):
            data[rng.randrange(len(data))] = rng.choice(b'\0\x81\xff\n\r",[]{}:1')
        (tmp_path / "m.csv").write_bytes(data)
        try:
            assert all(record.instance for record in read_records(tmp_path / "m.csv"))
        except UserError as error:
            refused += 1
            assert "m.csv" in str(error)
    assert 0 < refused < 100


def test_archive_members_never_choose_their_place(tmp_path, monkeypatch):
    monkeypatch.setenv("MMCONTENT_CACHE", str(tmp_path / "a/b/cache"))
    members = dict.fromkeys(("../../../../up.png", f"{tmp_path}/absolute.png"), b"pixels")
    records = read_records(write_tar(tmp_path / "x.tar", members))
    assert len(records) == 2 and not list(tmp_path.rglob("*.png"))
    assert all(record.image.is_relative_to(tmp_path / "a/b/cache") for record in records)
