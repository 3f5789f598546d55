"""What `check` reports."""

import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from mmcontent.records.manifest import write_manifest
from mmcontent.records.reading import read_records
from support.data_files import write


def test_check_dumps_counts_and_lists(cli, catalog, tmp_path):
    records = read_records(catalog)
    records[2].image.unlink()
    result = cli("check", catalog, "--dump", "--json", tmp_path / "check.json")
    assert result.code == 0
    assert [json.loads(line) for line in result.out.splitlines()] == [
        {"image": str(r.image), "caption": r.caption, "instance": r.instance, "class": r.label} for r in records
    ]
    report = json.loads((tmp_path / "check.json").read_text())
    assert (report["images"], report["instances"], report["classes"]) == (7, 7, 5)
    assert [skip["where"] for skip in report["skipped"]] == [f"{catalog}, line 4"]


@pytest.mark.parametrize("decode", ["--decode", "--no-decode"])
def test_check_says_what_will_hurt(cli, catalog, tmp_path, decode):
    a, b, c, d, e, f, g, h = read_records(catalog)
    write_manifest(
        catalog,
        [
            a,
            replace(b, image=a.image),
            c,
            replace(d, instance=c.instance),
            replace(e, caption=None),
            replace(f, caption="word " * 60),
            g,
            h,
        ],
    )
    write_manifest(tmp_path / "val.csv", [replace(g, image=b.image), replace(h, instance="new")])
    assert cli("check", catalog, decode, "--validation", tmp_path / "val.csv", "--json", tmp_path / "r.json").code == 0
    report = json.loads((tmp_path / "r.json").read_text())
    expected = [
        f"{b.instance}, {a.instance} share a picture",
        f"{c.instance} is in the classes fish, t-shirt",
        f"1 captions are empty, first at {catalog}, line 6",
        f"over 50 words and will lose their end, first at {catalog}, line 7",
        f"1 instances are also in {tmp_path / 'val.csv'}, such as {g.instance}",
        f"are trained on, such as {h.image}",
    ]
    for part, warning in zip(expected, report["warnings"], strict=True):
        assert part in warning
    assert report["estimate"]["variants"] == 7 * 16 and report["estimate"]["cpu_minutes"] > 0
    assert "1 captions are too long for tiny:siglip" in cli("check", catalog, "--model", "tiny:siglip").out


def test_the_estimate_counts_only_the_rows_that_train(cli, tmp_path):
    write(tmp_path, ["a.png", "b.png", "c.png"])
    path = write(tmp_path, {"m.csv": "image,split\na.png,train\nb.png,\nc.png,test\n"})
    assert "adds 32 variants" in cli("check", path).out


def test_check_opens_with_how_it_read_and_warns_of_blank_files(cli, tmp_path):
    write(tmp_path, ["a.png"])
    Image.new("RGBA", (8, 8), (200, 0, 0, 0)).save(tmp_path / "clear.png")
    Image.new("L", (8, 8)).save(tmp_path / "empty.png")
    Image.fromarray(np.eye(8, dtype=np.uint8)).save(tmp_path / "ones.png")
    path = write(tmp_path, {"m.csv": "path,mask,price\na.png,empty.png,1\nclear.png,ones.png,2\n"})
    out = cli("check", path).out
    assert out.startswith(f"Read {path} as CSV: image from 'path'; no captions;") and "Unused: 'price'" in out
    assert "1 images are wholly transparent" in out and f"1 masks are empty, first {tmp_path}/empty.png" in out


def test_terminal_escapes_are_printed_as_text(cli, tmp_path):
    write(tmp_path, ["a.png"])
    path = write(tmp_path, {"m.csv": "image,instance,\x1b]0;x\x07\na.png,\x1b[2Ja,1\na.png,b\x9b1m,2\n"})
    for result in (cli("check", path), cli("check", path, "--dump"), cli("check", f"{path}#class=none")):
        assert not {"\x1b", "\x07", "\x9b"} & set(result.out + result.err)
    assert r"\x1b[2Ja, b\x9b1m share a picture" in cli("check", path).out


def test_check_overwrites_no_file_of_the_users(cli, tmp_path):
    write(tmp_path, ["a.png"])
    path = write(tmp_path, {"m.json": '[{"image": "a.png"}]', "mine.json": "{}"})
    assert cli("check", path, "--json", path, "--overwrite").code == 2
    assert cli("check", path, "--json", tmp_path / "mine.json").code == 2
    assert (path.read_text(), (tmp_path / "mine.json").read_text()) == ('[{"image": "a.png"}]', "{}")
    assert cli("check", path, "--json", tmp_path / "mine.json", "--overwrite").code == 0


def test_check_never_overwrites_the_manifest_of_a_folder(cli, tmp_path):
    write(tmp_path, ["set/a.png"])
    path = write(tmp_path, {"set/metadata.jsonl": '{"image": "a.png"}'})
    refused = cli("check", path.parent, "--json", path, "--overwrite")
    assert refused.code == 2 and "is read from" in refused.err and path.read_text() == '{"image": "a.png"}'
