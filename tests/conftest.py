import os
import sys
from types import SimpleNamespace

import pytest

from mmcontent.cli import main
from mmcontent.cli.console import show_messages
from mmcontent.records.manifest import write_manifest
from mmcontent.records.reading import read_records

os.environ.setdefault("ACCELERATE_USE_CPU", "true")  # tests marked `gpu` undo this
os.environ["ACCELERATE_MIXED_PRECISION"] = "no"  # so that exact comparisons hold on processors with bf16 too


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MMCONTENT_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def messages_on_stderr():
    show_messages()


@pytest.fixture(autouse=True)
def report_page_only_in_its_own_tests(request, monkeypatch):
    """Its plots take a third of a tiny run's time."""
    if request.path.parent.name != "evaluation":
        monkeypatch.setattr("mmcontent.evaluation.report.page.write_report_page", lambda *_: None)


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run the command line in this process."""

    def run(*words):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["mmcontent", *map(str, words)])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(code=ended.value.code, out=out, err=err)

    return run


@pytest.fixture
def catalog(tmp_path):
    """A manifest of eight rendered objects whose files a test may change."""
    from dataclasses import replace

    (tmp_path / "pictures").mkdir()
    records = []
    for record in read_records("world:train:8"):
        copy = tmp_path / "pictures" / record.image.name
        copy.write_bytes(record.image.read_bytes())
        records.append(replace(record, image=copy))
    write_manifest(tmp_path / "catalog.csv", records)
    return tmp_path / "catalog.csv"


@pytest.fixture
def quick(catalog, tmp_path):
    """Settings for a run of a second or so, with every term of the loss."""
    return {
        "model": "tiny:siglip",
        "data": str(catalog),
        "output": str(tmp_path / "run"),
        "tune": "head",
        "variants.per_image": 2,
        "variants.size": 48,
        "variants.prompts": 1,
        "gate.enabled": False,
        "masks.auto": False,
        "objective.text_text": 0.1,
        "objective.keep": 0.3,
        "train.steps": 4,
        "train.batch_size": 10,
        "validation.queries": "world:queries:4",
        "validation.gallery": "world:gallery:4",
    }


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """Names of tiny models of every supported kind, made on first use."""
    from support.tiny_models import make_model

    folder = tmp_path_factory.mktemp("models")
    return lambda kind: kind if kind.startswith("tiny:") else make_model(kind, folder / kind)
