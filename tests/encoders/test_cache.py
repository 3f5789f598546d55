"""The activation cache."""

import os
import pickle
from dataclasses import dataclass

import psutil
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader

import mmcontent
from mmcontent import Model
from mmcontent.encoders.cache import Activations, RowReader
from mmcontent.records.lazy import LazyImage
from mmcontent.utils import cache
from support.helpers import noise_image

ROW_BYTES = 64 * 64 * 2  # of tiny:siglip's image tower


@dataclass
class Noise(LazyImage):
    seed: int

    @property
    def cache_key(self):
        return f"../noise {self.seed}"

    def load(self):
        return noise_image(self.seed)


@pytest.fixture
def cached(encoder_of, computed):
    """A model on the disk cache, with nothing in memory, as in a new process."""
    return lambda: Model.of(encoder_of("tiny:siglip"))


def entries():
    return sorted(cache.cache_home().glob("activations/*/*/*.safetensors"))


def test_plain_inference_writes_nothing_and_agrees_with_hits_and_misses(pictures, computed):
    plain = mmcontent.load("tiny:siglip").embed_images(pictures)
    assert [path.name for path in cache.cache_home().iterdir()] == ["models"]
    for _ in range(2):
        assert torch.equal(mmcontent.load("tiny:siglip", cache=True).embed_images(pictures), plain)
        assert len(computed) == 2 * len(pictures)


def test_bytes_and_lazy_images_are_cached_by_their_contents(cached, pictures, computed):
    first = cached().embed_images([pictures[0], Noise(1), Noise(1)])
    again = cached().embed_images([pictures[0].read_bytes(), Noise(1), Noise(1)])
    assert torch.equal(first, again)
    assert len(computed) == len(entries()) == 2


def test_an_edited_image_or_a_damaged_entry_is_computed_again(cached, pictures):
    model = cached()
    before = model.embed_images(pictures[:2])
    for entry, length in zip(entries(), (None, 50), strict=True):
        entry.write_bytes((entry.read_bytes()[:-8] + b"12345678")[:length])
    assert torch.equal(cached().embed_images(pictures[:2]), before)
    Image.open(pictures[1]).save(pictures[0])
    torch.testing.assert_close(model.embed_images(pictures[:1]), before[1:])


def test_the_key_covers_what_shapes_the_activations():
    def folder(change):
        encoder = mmcontent.load_encoder("tiny:siglip")
        change(encoder)
        return Activations(encoder.snapshot().image).folder

    plain = folder(lambda encoder: None)
    assert folder(lambda encoder: encoder.library_model.vision_model.head.probe.add_(1)) == plain
    assert folder(lambda encoder: encoder.library_model.vision_model.post_layernorm.bias.add_(1e-3)) != plain
    assert folder(lambda encoder: setattr(encoder.processor.image_processor, "image_mean", (0, 0, 0))) != plain
    assert folder(lambda encoder: encoder.tune("last:1")) != plain


def test_training_holds_only_its_budget_in_memory_and_inference_holds_nothing(cached, pictures, monkeypatch):
    expected = cached().images.rows(pictures)
    monkeypatch.setattr("mmcontent.encoders.cache.MEMORY_BYTES", 2.5 * ROW_BYTES)
    monkeypatch.setattr(RowReader, "prepare", None)
    model = cached()
    model.embed_images(pictures)
    assert not model.images.reader.memory
    for _ in range(2):
        torch.testing.assert_close(model.images.finish(model.images.load(pictures)), expected, atol=0, rtol=0)
    assert len(model.images.reader.memory) == 2
    assert not [mapped for mapped in psutil.Process().memory_maps() if str(model.images.folder) in mapped.path]


@pytest.mark.slow
def test_the_export_of_a_trained_head_shares_its_bases_rows(quick, computed, pictures):
    mmcontent.train(quick, export=True)
    base = mmcontent.load("tiny:siglip", cache=True)
    before = base.embed_images(pictures), base.embed_texts("a jug")
    export = mmcontent.load(f"{quick['output']}/export", cache=True)
    computed.clear()
    assert not torch.equal(export.embed_images(pictures), before[0])
    export.embed_texts("a jug")
    assert not computed


def test_an_interrupted_fill_keeps_its_work(cached, pictures, monkeypatch):
    monkeypatch.setattr("mmcontent.encoders.cache.BATCH_SIZES", {"cpu": 4})
    pictures[9].write_bytes(b"broken")
    with pytest.raises(mmcontent.UserError):
        cached().images.fill(pictures, "")
    assert cached().images.missing(pictures) == pictures[8:]


def test_a_query_lists_no_folder_of_the_cache(cached, pictures, monkeypatch):
    cached().images.fill(pictures[1:], "")
    model = cached()
    with monkeypatch.context() as patch:
        for name in ("scandir", "listdir", "walk"):
            patch.setattr(os, name, None)
        model.embed_images(pictures[0])
    assert cached().images.missing(pictures) == []


def test_evaluation_caches_only_what_fits_and_evicts_nothing(cached, pictures, monkeypatch):
    monkeypatch.setenv("MMCONTENT_CACHE_GB", str(7.5 * ROW_BYTES / 1e9))
    cached().images.fill(pictures[:4], "")
    of_training = entries()
    cached().embed_images(pictures[4:], batch_size=2)
    assert entries() == of_training
    cached().embed_images(pictures[4:7])
    cached().embed_images(pictures[7])
    assert len(entries()) == 7
    assert set(of_training) < set(entries())
    assert cached().images.fits(pictures[:9])
    assert not cached().images.fits([Noise(seed) for seed in range(8)])


def test_training_evicts_what_was_used_longest_ago(cached, pictures, monkeypatch):
    monkeypatch.setenv("MMCONTENT_CACHE_GB", str(5 * ROW_BYTES / 1e9))
    cached().images.fill(pictures[:4], "")
    for entry in entries():
        os.utime(entry, (1, 1))
    cached().embed_images(pictures[:2])
    cached().images.rows(pictures[4:6])
    assert cached().images.missing(pictures[:6]) == pictures[2:4]


def test_a_cache_that_cannot_be_written_costs_only_time(cached, pictures, caplog):
    expected = mmcontent.load("tiny:siglip").embed_images(pictures)
    (cache.cache_home() / "activations").write_text("in the way")
    assert torch.equal(cached().embed_images(pictures), expected)
    assert caplog.text.count("Continuing without the cache") == 1


def test_models_with_a_deep_cut_compute_their_frozen_stages_once_between_them(encoder_of, pictures, computed):
    base = Model.of(encoder_of("tiny:siglip").tune("last:1"), cache=False)
    weights = {name: 1.1 * weight.detach() for name, weight in base.encoder.trained_parameters().items()}
    tuned = [base.tuned(weights, alpha) for alpha in (0.5, 1)]
    embeddings = [model.embed_images(pictures) for model in (*tuned, base)]
    assert len(computed) == len(pictures)
    assert not torch.allclose(embeddings[1], embeddings[2], atol=1e-2)


@pytest.mark.slow
@pytest.mark.parametrize("side", ["images", "texts"])
def test_workers_load_what_the_main_process_would(encoder_of, pictures, computed, side, capfd):
    items = pictures if side == "images" else [f"mug number {number}" for number in range(0, 1200, 100)]
    encoder = encoder_of("tiny:clip").tune("last:1")
    getattr(Model.of(encoder), side).fill(items[:10], "")
    activations = getattr(Model.of(encoder), side)
    activations.fill(items[:10], "")
    activations.finish(activations.load(items[:2]))  # in memory; the next eight are on disk, and the last two are new
    expected = getattr(Model.of(encoder, cache=False), side).rows(items)
    loader = DataLoader(items, 6, num_workers=1, collate_fn=activations.reader.load, multiprocessing_context="fork")
    pickled = pickle.dumps(activations.reader)
    assert len(pickled) < sum(weight.nbytes for weight in encoder.parameters()) / 10
    for loaded in ([one for batch in loader for one in batch], pickle.loads(pickled).load(items)):
        assert [one.values is None for one in loaded[:10]] == [True] * 2 + [False] * 8
        assert all(one.is_row for one in loaded[:10])
        rows = [row.float() for row in activations.finish(loaded)]
        torch.testing.assert_close(rows, expected, atol=1e-2, rtol=0)
    assert "fork" not in capfd.readouterr().err
