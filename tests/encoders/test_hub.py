"""Models from the hub: revisions, loading offline, and the cause of a failure. The hub is a cache folder or a mock."""

import errno
import json
import shutil
from types import SimpleNamespace

import pytest
import torch
from huggingface_hub import errors
from safetensors.torch import load_file, save_file

import mmcontent
from mmcontent import UserError, load_encoder
from mmcontent.encoders import hub
from mmcontent.encoders.lineage import Lineage
from mmcontent.encoders.styles import StyleHeads
from mmcontent.encoders.tiny import tiny_folder
from support.stock import IMAGES

FIRST, SECOND = "a" * 40, "b" * 40


@pytest.fixture
def cached(tmp_path, monkeypatch):
    """Go offline, and give a function that puts a folder into the hub's cache as a commit of `someone/model`."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    repository = tmp_path / "hub/models--someone--model"

    def commit(folder, name, ref="main", without=()):
        (repository / "refs" / ref).parent.mkdir(parents=True, exist_ok=True)
        (repository / "refs" / ref).write_text(name)
        return shutil.copytree(folder, repository / "snapshots" / name, ignore=shutil.ignore_patterns(*without))

    return commit


def change_weights(folder):
    (path,) = folder.glob("*.safetensors")
    save_file({name: 0.5 * value for name, value in load_file(path).items()}, path, {"format": "pt"})


def test_a_run_and_its_child_keep_their_commit_when_the_repository_moves_on(cached, quick, tmp_path):
    cached(tiny_folder("siglip"), FIRST)
    settings = {"data": quick["data"], "variants.per_image": 0, "train.steps": 1}
    mmcontent.train(settings, model="someone/model", output=tmp_path / "run")
    mmcontent.train(settings, model=tmp_path / "run", output=tmp_path / "child")
    before = {name: mmcontent.load(tmp_path / name).embed_images(IMAGES) for name in ("run", "child")}
    change_weights(cached(tiny_folder("siglip"), SECOND))
    assert mmcontent.load("someone/model").revision == SECOND
    for name, embeddings in before.items():
        model = mmcontent.load(tmp_path / name)
        assert model.revision == FIRST and torch.equal(model.embed_images(IMAGES), embeddings)


@pytest.mark.parametrize("name", ["someone/model", "open_clip:hf-hub:someone/model"])
def test_an_open_clip_repository_loads_offline_at_any_revision(cached, models, encoder_of, name):
    folder = models("timm").split(":")[-1]
    cached(folder, FIRST)
    change_weights(cached(folder, SECOND))
    newest, first = load_encoder(name), load_encoder(name, revision=FIRST)
    assert (newest.revision, first.revision) == (SECOND, FIRST)
    assert first.identity() == encoder_of("timm").identity() != newest.identity()


def test_style_heads_and_lineage_come_from_the_revision_of_the_weights(cached):
    for commit, name in ((FIRST, "light"), (SECOND, "pose")):
        folder = cached(tiny_folder("siglip"), commit)
        StyleHeads([name], [64, 64], 8).save(folder)
        Lineage(licence=name).write(folder)
    model = mmcontent.load("someone/model", revision=FIRST, space="light")
    assert model.embed_images(IMAGES).shape == (2, 8) and model.lineage.licence == "light"


def test_a_repository_of_pickles_loads_offline_from_the_hubs_converted_copy(cached, encoder_of):
    (cached(tiny_folder("clip"), FIRST, without=["*.safetensors"]) / "pytorch_model.bin").write_bytes(b"never read")
    with pytest.raises(UserError, match="MMCONTENT_ALLOW_PICKLE=1"):
        load_encoder("someone/model")
    cached(tiny_folder("clip"), SECOND, "refs/pr/7", without=["*.json"])  # as transformers leaves it
    encoder = load_encoder("someone/model")
    assert encoder.identity() == encoder_of("tiny:clip").identity()
    assert (encoder.lineage.base, encoder.revision) == ("someone/model", FIRST)


def test_the_converted_copy_is_fetched_only_if_the_repository_has_no_safetensors(cached, encoder_of, monkeypatch):
    asked = []

    def convert(repo):
        asked.append(repo)
        cached(tiny_folder("clip"), SECOND, "refs/pr/7", without=["*.json"])

    monkeypatch.setattr(hub, "download_converted_weights", convert)
    cached(tiny_folder("clip"), FIRST, without=["*.safetensors"])
    for _ in range(2):
        assert load_encoder("someone/model").identity() == encoder_of("tiny:clip").identity()
    assert asked == ["someone/model"]


def test_another_kind_of_model_is_refused_before_its_weights_are_downloaded(cached, monkeypatch):
    (cached(tiny_folder("clip"), FIRST) / "config.json").write_text(json.dumps({"model_type": "llama"}))
    monkeypatch.delattr(hub, "download_weights")
    with pytest.raises(UserError, match="'llama' model"):
        load_encoder("someone/model")


def answer(kind, status):
    return kind("no", response=SimpleNamespace(status_code=status, headers={}, request=None))


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (answer(errors.GatedRepoError, 403), "gated. Accept the terms.*hf auth login"),
        (answer(errors.RepositoryNotFoundError, 401), "no such repository, or it is private"),
        (answer(errors.RevisionNotFoundError, 404), "no such revision"),
        (answer(errors.HfHubHTTPError, 503), "status 503"),
        (errors.LocalEntryNotFoundError("no"), "not in the cache, and the hub cannot be reached"),
        (OSError(errno.ENOSPC, "No space left on device"), "disk is full.*HF_HOME"),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory"), "not enough memory"),
    ],
    ids=lambda value: type(value).__name__ if isinstance(value, Exception) else "",
)
def test_a_failure_names_its_cause_even_when_a_library_wraps_it(cached, monkeypatch, error, message):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(hub, "snapshot_download", fail)
    with pytest.raises(UserError, match=f"Cannot load the model someone/model: .*{message}"):
        load_encoder("someone/model")
    with pytest.raises(UserError, match=f"{message}.*, or do without."), hub.loading("a.key", "b/c", "or do without"):
        raise OSError("We couldn't load it") from error
