"""Product exports, and pictures at addresses."""

import json
import shutil
import threading

import pytest

from mmcontent.records import downloads
from mmcontent.records.manifest import write_manifest
from mmcontent.records.reading import read_records
from mmcontent.records.scan import DatasetScan
from mmcontent.utils import limits
from mmcontent.utils.cache import cache_home
from support.data_files import png, read, write

SHOPIFY = """Handle,Title,Body (HTML),Type,Variant SKU,Image Src,Variant Image
apple,Green apple,"<style>p {}</style><p>Crisp &amp; <b>sw</b>eet</p>
<ul><li>1 kg</li><li>2 kg</li></ul>",Fruit,A-S,a.jpg,b.jpg
apple,,,,A-M,b.jpg,
apple,,,,A-L,,
card,Gift card,,,G,,
plum,Red plum,<p>Soft</p>,Fruit,P,c.jpg,
"""
WOOCOMMERCE = """\ufeffID,Type,SKU,Name,Categories,Images,Parent
1,variable,A1,Salt &amp; pepper,"Sale, Food > Spices\\, dry","a.jpg, b.jpg",
3,variation,A1-L,Salt - large,,b.jpg,A1
4,variation,A1-S,Salt - small,,d.jpg,id:1
2,simple,,Red plum,Food > Fruit,c.jpg,
"""
ITEM = """<g:id>A1</g:id><title>Green apple</title><link>page</link><g:product_type>Food &gt; Fruit</g:product_type>
<g:image_link>a.jpg</g:image_link>
<g:additional_image_link>b.jpg</g:additional_image_link><g:additional_image_link>c.jpg</g:additional_image_link>"""
NAMESPACE = 'xmlns:g="http://base.google.com/ns/1.0"'


def products(records):
    return [(record.instance, record.image.name, record.caption, record.label) for record in records]


def test_shopify(tmp_path):
    path = write(tmp_path, {"m.csv": SHOPIFY})
    records, summary, warnings = read(path)
    assert products(records) == [
        ("apple", "a.jpg", "Green apple", "Fruit"),
        ("apple", "b.jpg", "Green apple", "Fruit"),
        ("plum", "c.jpg", "Red plum", "Fruit"),
    ]
    assert "Unused: 'Body (HTML)'" in summary and "left out: 'card' (line 6)" in warnings
    captions = [record.caption for record in read_records(f"{path}#caption=Body (HTML)")]
    assert captions == ["Crisp & sweet 1 kg 2 kg", "Crisp & sweet 1 kg 2 kg", "Soft"]


def test_woocommerce(tmp_path):
    assert products(read_records(write(tmp_path, {"m.csv": WOOCOMMERCE}))) == [
        *(("A1", name, "Salt & pepper", "Spices, dry") for name in ("a.jpg", "b.jpg", "d.jpg")),
        ("id:2", "c.jpg", "Red plum", "Fruit"),
    ]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "m.tsv",
            "id\ttitle\tproduct type\timage link\tadditional image link\n"
            "A1\tGreen apple\tFood > Fruit\ta.jpg\tb.jpg,c.jpg",
        ),
        (
            "m.csv",
            "id,title,product_type,image_link"
            + ",additional_image_link" * 2
            + "\nA1,Green apple,Fruit,a.jpg,b.jpg,c.jpg",
        ),
        (
            "m.xml",
            f'<?xml version="1.0"?><rss {NAMESPACE}><channel><title>Shop</title><item>{ITEM}</item></channel></rss>',
        ),
        ("feed", f'<feed xmlns="http://www.w3.org/2005/Atom" {NAMESPACE}><entry>{ITEM}</entry></feed>'),
    ],
)
def test_google_merchant(tmp_path, name, content):
    expected = [("A1", picture, "Green apple", "Fruit") for picture in ("a.jpg", "b.jpg", "c.jpg")]
    assert products(read_records(write(tmp_path, {name: content}))) == expected


def test_a_name_or_an_address_with_a_comma_is_one_picture(tmp_path, server):
    server.pages = {"/w_9,h_9/a.jpg": png(0), "/b": png(1)}
    cells = f'image\n"{server.url}/w_9,h_9/a.jpg?v=1,{server.url}/b"\n"x.jpg, y.jpg"\n'
    first, second, third = read_records(write(tmp_path, {"m.csv": cells, "x.jpg, y.jpg": png(2)}))
    assert [record.image.read_bytes() for record in (first, second, third)] == [png(0), png(1), png(2)]
    assert first.instance == second.instance != third.instance


def test_pictures_are_downloaded_once_and_side_by_side(tmp_path, server):
    together = threading.Barrier(3, timeout=20)

    def page(seed):
        return lambda _: (together.wait(), png(seed))[1]

    server.pages = {f"/{seed}.png": page(seed) for seed in range(3)}
    path = write(tmp_path, {"cc.tsv": "".join(f"thing, no. {n}\t{server.url}/{n % 3}.png\n" for n in range(6))})
    for _ in range(2):
        records = read_records(path)
        assert [(one.image.read_bytes(), one.caption) for one in records] == [
            (png(n % 3), f"thing, no. {n}") for n in range(6)
        ]
    assert list(server.requests.values()) == [1, 1, 1]
    assert records[0].key == (f"{server.url}/0.png", None)
    write_manifest(tmp_path / "again.csv", records)
    server.pages = {f"/{seed}.png": png(seed) for seed in range(3)}
    shutil.rmtree(cache_home())
    assert read_records(tmp_path / "again.csv")[0].image.read_bytes() == png(0)


def test_a_failed_download_is_an_unreadable_image_and_is_tried_again_next_time(tmp_path, server, monkeypatch):
    monkeypatch.setattr(downloads, "SILENCE", 0.2)
    monkeypatch.setattr(limits, "DOCUMENT", 5000)
    over = threading.Event()
    server.pages = {
        "/flaky": lambda attempt: png(0) if attempt > 1 else 503,
        "/large": png(1, (64, 64)),
        "/login": b"<html>",
        "/silent": lambda _: (over.wait(20), 500)[1],
    }
    names = ["flaky", "gone", "large", "login", "silent"]
    path = write(tmp_path, {"m.csv": "url\n" + "".join(f"{server.url}/{name}\n" for name in names)})
    scan = DatasetScan.of(read_records(path))
    over.set()
    assert [record.image.read_bytes() for record in scan.records] == [png(0)]
    for skip, cause in zip(scan.skipped, ["HTTP 404", "it is over", "no picture", "timed out"], strict=True):
        assert cause in skip.reason and server.url in skip.reason and not skip.is_missing
    scan.require_usable(0.9)
    server.pages = dict.fromkeys((f"/{name}" for name in names), png(2))
    assert not DatasetScan.of(read_records(path)).skipped


def test_check_lists_a_dead_link(cli, tmp_path, server):
    server.pages = {"/a.jpg": png(0)}
    path = write(tmp_path, {"m.csv": f"image\n{server.url}/a.jpg\n{server.url}/b.jpg\n"})
    assert cli("check", path, "--no-decode", "--json", tmp_path / "r.json").code == 0
    (skip,) = json.loads((tmp_path / "r.json").read_text())["skipped"]
    assert skip["where"] == f"{path}, line 3" and "b.jpg cannot be downloaded" in skip["reason"]


def test_a_handle_is_one_however_its_accents_are_stored(tmp_path):
    path = write(tmp_path, {"m.csv": "Handle,Title,Image Src\ncaf\u00e9,Coffee,a.jpg\ncafe\u0301,,b.jpg\n"})
    assert [record.caption for record in read_records(path)] == ["Coffee", "Coffee"]


def test_an_id_that_is_made_from_an_address_holds_no_secret(tmp_path, server):
    server.pages = {"/a.jpg": png(0)}
    address = server.url.replace("://", "://me:secret@") + "/a.jpg?token=secret"
    records = read_records(write(tmp_path, {"m.csv": f"image\n{address}1\n{address}2\n"}))
    assert len({one.instance for one in records}) == 2
    assert all(one.instance.startswith(f"{server.url}/a.jpg#") and "secret" not in one.instance for one in records)
    write_manifest(tmp_path / "again.csv", records)
    assert not any(one.has_id for one in read_records(tmp_path / "again.csv"))
