import time
from types import SimpleNamespace

import pytest

from support.data_files import web_server


@pytest.fixture
def server(tmp_path_factory, monkeypatch):
    """With a cache of its own, since a later server may get the same port."""
    monkeypatch.setenv("MMCONTENT_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    waits = []
    monkeypatch.setattr("urllib3.util.retry.time", SimpleNamespace(sleep=waits.append, time=time.time))
    with web_server() as running:
        running.waits = waits  # what urllib3 would have slept
        yield running
