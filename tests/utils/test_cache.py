"""The cache folder: only entries are counted, evicted and cleared."""

import os

import pytest

from mmcontent import UserError
from mmcontent.utils import cache

KEY = "ab" + "0123456789" * 3
EVICTABLE = [
    f"activations/{KEY}/ab/{KEY}.safetensors",
    f"activations/{KEY}/shards/{KEY}.safetensors",
    f"variants/images/{KEY[:20]}.jpg",
    f"variants/notes/{KEY[:20]}.jpg.json",
]
LASTING = [
    f"captions/ab/{KEY}.json",
    f"a-later-kind/ab/{KEY}",
    f"unpacked/{KEY}/images/0.jpg",
    "world-2/train-8/manifest.csv",
    "models/tiny-clip/config.json",
]
DRAFTS = [
    f"activations/{KEY}/shards/.partial-0123456789ab-{KEY}.safetensors",
    f"unpacked/.partial-0123456789ab-{KEY}/0",
]
FOREIGN = [
    "README.md",
    "variants/store.py",
    "variants/images/cat.jpg",
    "models/mine/model.safetensors",
    "activations/notes.txt",
    "captions/ab/mine.json",
    f"runs/shop/variants/images/{KEY[:20]}.jpg",
    f".git/objects/ab/{'c' * 38}",
]


@pytest.fixture
def fill(tmp_path, monkeypatch):
    monkeypatch.setenv("MMCONTENT_CACHE", str(tmp_path))

    def write(names):
        for age, name in enumerate(names):
            path = cache.cache_home() / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(b"x" * 100)
            os.utime(path, (1000 - age, 1000 - age))

    return write


def files():
    home = cache.cache_home()
    return {path.relative_to(home).as_posix() for path in home.rglob("*") if path.is_file()} - {cache.SIZE_FILE}


def test_clearing_deletes_entries_and_nothing_else(cli, fill):
    fill([*EVICTABLE, *LASTING, *DRAFTS, *FOREIGN])
    assert cache.usage()["variants"] == (2, 200)
    assert "activations" in cli("cache", "--clear").out
    assert files() == set(FOREIGN)
    assert not (cache.cache_home() / "unpacked").exists()


def test_the_cap_evicts_the_oldest_of_what_may_vanish(fill, monkeypatch):
    fill([*EVICTABLE, *LASTING, *FOREIGN])
    monkeypatch.setenv("MMCONTENT_CACHE_GB", "250e-9")
    cache.trim()
    assert files() == {*EVICTABLE[:2], *LASTING, *FOREIGN}
    assert cache.room(evict=False) == cache.room() - 200
    monkeypatch.setenv("MMCONTENT_CACHE_GB", "lots")
    with pytest.raises(UserError, match="not a number"):
        cache.trim()


def test_a_cache_of_entries_alone_is_cleared_away(fill, tmp_path, monkeypatch):
    fill([*EVICTABLE[:2], *LASTING])
    monkeypatch.setenv("MMCONTENT_CACHE_GB", "0")
    cache.trim()
    cache.clear()
    assert list(tmp_path.iterdir()) == []


def test_the_cache_is_private(fill):
    assert cache.cache_home().stat().st_mode & 0o777 == 0o700
