from types import SimpleNamespace

import pytest
import torch

import mmcontent
from mmcontent.records.reading import read_records


class Planted:
    """A model whose embeddings are given: by image, and by text if it is to have a text tower."""

    has_patches = False

    def __init__(self, images, texts=None):
        self.images, self.texts, self.has_text = images, texts, texts is not None

    def remembering(self):
        return self

    def embed_images(self, images):
        return self._unit([self.images[image] for image in images])

    def embed_texts(self, texts):
        return self._unit([self.texts[text] for text in texts])

    def _unit(self, vectors):
        return torch.nn.functional.normalize(torch.stack([torch.as_tensor(one).float() for one in vectors]))


@pytest.fixture(autouse=True)
def page_only_in_its_own_tests(request, monkeypatch):
    """Its plots take longer than the scoring."""
    if request.path.name != "test_report.py":
        monkeypatch.setattr("mmcontent.evaluation.report.page.write_report_page", lambda *_: None)


@pytest.fixture
def planted():
    return Planted


@pytest.fixture(scope="session")
def tiny():
    return mmcontent.load("tiny:clip")


@pytest.fixture(scope="session")
def plain_settings():
    """For a run on real photos alone, which is the quickest kind."""
    return {
        "model": "tiny:siglip",
        "tune": "head",
        "variants.per_image": 0,
        "variants.prompts": 0,
        "variants.size": 48,
        "masks.auto": False,
        "gate.enabled": False,
        "train.steps": 12,
        "train.batch_size": 12,
        "train.lr": 3e-3,
    }


@pytest.fixture(scope="session")
def trained(plain_settings, tmp_path_factory):
    """An exported run that learnt a catalogue and was scored on photos of it. No test may change it."""
    folder = tmp_path_factory.mktemp("trained") / "run"
    validation = {"queries": "world:queries:12", "gallery": "world:gallery:10"}
    results = mmcontent.train(
        plain_settings, data="world:gallery:10", output=folder, validation=validation, export=True
    )
    return SimpleNamespace(folder=folder, results=results, catalog=read_records("world:gallery:10"))
