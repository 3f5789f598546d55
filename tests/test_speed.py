"""The shortcuts that make training fast change no result. Their times are in evaluation/speed.py."""

import numpy as np
import pytest
import torch
from helpers import assert_same_weights, log_of, noise_image, recipe, write_shards
from PIL import Image
from torch.nn.functional import normalize
from torch.overrides import TorchFunctionMode
from torch.utils.flop_counter import FlopCounterMode

import mmcontent
from mmcontent import Model, UserError
from mmcontent.encoders.cache import Activations
from mmcontent.encoders.loading import load_encoder
from mmcontent.encoders.tower import Features
from mmcontent.records.reading import read_records
from mmcontent.training import memory
from mmcontent.training.loop import Trainer

TEXTS = ["a red mug with blue dots", "fish", "a car"]


def stock_pass(encoder, pixels):
    if encoder.library == "open_clip":
        return encoder.stock.encode_image(pixels), encoder.stock.encode_text(encoder.processor.tokenizer(TEXTS))
    ids = encoder.processor.tokenizer(TEXTS, padding="max_length", return_tensors="pt")["input_ids"]
    output = encoder.stock(ids, pixels)
    return output.image_embeds, output.text_embeds


@pytest.mark.parametrize("kind", ["tiny:clip", "tiny:siglip", "vit", "timm"])
def test_the_towers_have_the_stock_gradient_for_less_work(models, kind):
    encoder = load_encoder(models(kind))
    encoder.tune("full")
    pixels = [encoder.image.prepare(noise_image(seed)) for seed in range(3)]
    inputs = [Features.collate(rows, torch.device("cpu")) for rows in (pixels, [*map(encoder.text.prepare, TEXTS)])]
    gradients, work = [], []
    for run in (lambda: encoder(*inputs), lambda: stock_pass(encoder, torch.stack(pixels))):
        with FlopCounterMode(display=False) as counter:
            images, texts = map(normalize, run())
        loss = torch.nn.functional.cross_entropy(10 * images @ texts.T, torch.arange(3))
        each = torch.autograd.grad(loss, list(encoder.trained_parameters().values()))
        gradients.append(torch.cat([one.flatten() for one in each]))
        work.append(counter.get_total_flops())
    assert (gradients[0] - gradients[1]).norm() < 1e-5 * gradients[1].norm()
    assert work[0] < 0.85 * work[1]


class Reads(TorchFunctionMode):
    """Notes each call that would make the host wait for a GPU."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = function.__name__
        by_mask = name == "__getitem__" and getattr(args[1], "dtype", None) == torch.bool
        if by_mask or name in ("item", "tolist", "cpu", "numpy", "nonzero", "__bool__", "__float__", "__int__"):
            self.seen.append(name)
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("settings", [{}, {"tune": "full", "train.micro_batch": 4}, {"tune": "last:1", "cache": False}])
def test_a_step_reads_no_value_back(quick, monkeypatch, settings):
    reads, take_step = Reads(), Trainer.take_step

    def watched(trainer, feed):
        with reads:
            return take_step(trainer, feed)

    monkeypatch.setattr(Trainer, "take_step", watched)
    mmcontent.train(quick | settings)
    assert reads.seen == []
    with reads:
        bool(torch.ones(1))
    assert reads.seen == ["__bool__"]


def test_a_compiled_run_follows_the_eager_one(quick, tmp_path):
    quick |= {"tune": "last:1", "train.steps": 1}
    graphs = []
    mmcontent.train(quick, output=tmp_path / "eager")
    with torch.compiler.set_stance(force_backend=lambda graph, _: graphs.append(graph) or graph):
        mmcontent.train(quick, train={"compile": True})
    assert len(graphs) == 1  # both towers, with no break
    assert_same_weights(quick["output"], tmp_path / "eager", atol=1e-6)


def test_the_micro_batch_that_is_said_to_fit_does():
    encoder = load_encoder("tiny:clip")
    encoder.tune("full")
    base, free = Model.of(encoder), 50 * 2**20
    count = memory.fitting(encoder.trainable_copy(False), base, free)
    rows = base.images.rows([noise_image(0)] * count), base.texts.rows(["a " * 100] * count)
    with torch.profiler.profile(profile_memory=True) as profile:
        sum(one.sum() for one in encoder(*(Features.collate(some, torch.device("cpu")) for some in rows))).backward()
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    peak = np.cumsum([event.nbytes() for event in events if event.name() == "[memory]"]).max()
    assert 0.3 * free < peak < free
    assert memory.fitting(encoder.trainable_copy(False), base, 0) == 1
    assert memory.micro_batch(recipe({"train.micro_batch": 5}), encoder, base) == 5


def test_reading_ahead_does_not_move_a_streams_checkpoint(quick, tmp_path, monkeypatch):
    from test_training import interrupted

    quick |= {"data": write_shards(tmp_path, [9, 9]), "stream": True, "variants.per_image": 0, "train.save_every": 2}
    mmcontent.train(quick, output=tmp_path / "whole")
    interrupted(quick, monkeypatch, at=3)
    mmcontent.train(quick)
    assert_same_weights(quick["output"], tmp_path / "whole")
    assert [entry["step"] for entry in log_of(quick["output"]) if "loss" in entry] == [1, 2, 3, 4]


def test_a_large_jpeg_decodes_small_and_embeds_alike(catalog, tmp_path, monkeypatch):
    Image.open(read_records(catalog)[0].image).convert("RGB").resize((1600, 1200)).save(tmp_path / "large.jpg")
    model, sizes = mmcontent.load("tiny:siglip"), []
    whole = model.embed_images(Image.open(tmp_path / "large.jpg"))
    prepare = model.encoder.image.prepare
    monkeypatch.setattr(model.encoder.image, "prepare", lambda image: sizes.append(image.size) or prepare(image))
    assert (model.embed_images(tmp_path / "large.jpg") * whole).sum() > 0.9995
    assert sizes == [(200, 150)]


def test_entries_beyond_the_memory_budget_are_read_from_disk(catalog, monkeypatch):
    paths = [record.image for record in read_records(catalog)]
    expected = mmcontent.load("tiny:siglip").embed_images(paths)
    monkeypatch.setattr("mmcontent.encoders.cache.MEMORY_BYTES", 20_000)
    monkeypatch.setattr(Activations, "_prepare", None)
    model = mmcontent.load("tiny:siglip")
    assert all(torch.equal(model.embed_images(paths), expected) for _ in range(2))
    assert len(model.images._memory) == 2


def test_frozen_layers_in_bf16_have_a_cache_of_their_own(catalog):
    paths = [record.image for record in read_records(catalog)]
    full, short = (mmcontent.load("tiny:siglip", precision=name).embed_images(paths) for name in ("fp32", "bf16"))
    assert not torch.equal(full, short) and (full * short).sum(dim=1).min() > 0.999
    with pytest.raises(UserError, match="Use fp32, bf16, fp16"):
        mmcontent.load("tiny:siglip", precision="int4")
