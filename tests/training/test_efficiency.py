"""The shortcuts that make training fast change no result. Their times are in evaluation/speed.py."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

import mmcontent
from mmcontent import Model
from mmcontent.encoders.cache import Activations
from mmcontent.encoders.loading import load_encoder
from mmcontent.encoders.tower import Tower
from mmcontent.training import memory
from mmcontent.training.loop import TrainingLoop
from support.helpers import assert_same_weights, noise_image, recipe


class Reads(TorchFunctionMode):
    """Notes each call that would make the host wait for a GPU."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = function.__name__
        by_mask = name == "__getitem__" and getattr(args[1], "dtype", None) == torch.bool
        if by_mask or name in ("item", "tolist", "cpu", "nonzero", "__bool__", "__float__", "__int__"):
            self.seen.append(name)
        return function(*args, **(kwargs or {}))


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"tune": "full", "train.micro_batch": 4}, {"tune": "last:1", "cache": False}])
def test_a_step_reads_no_value_back(quick, monkeypatch, settings):
    reads, take_step = Reads(), TrainingLoop.take_step

    def watched(trainer, loader):
        with reads if trainer.step else nullcontext():  # the first also starts the loader, on the host
            return take_step(trainer, loader)

    def load_on_the_host(activations, items):
        with ThreadPoolExecutor(1) as unwatched:
            return unwatched.submit(activations.reader.load, items).result()

    monkeypatch.setattr(TrainingLoop, "take_step", watched)
    monkeypatch.setattr(Activations, "load", load_on_the_host)
    mmcontent.train(quick | settings)
    assert reads.seen == []
    with reads:
        bool(torch.ones(1))
    assert reads.seen == ["__bool__"]


@pytest.mark.slow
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
    towers = encoder.image, encoder.text
    rows = base.images.rows([noise_image(0)] * count), base.texts.rows(["a " * 100] * count)
    with torch.profiler.profile(profile_memory=True) as profile:
        sum(one.sum() for one in encoder(*map(Tower.collate, towers, rows))).backward()
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    peak = np.cumsum([event.nbytes() for event in events if event.name() == "[memory]"]).max()
    assert 0.3 * free < peak < free
    assert memory.fitting(encoder.trainable_copy(False), base, 0) == 1
    assert memory.micro_batch(recipe({"train.micro_batch": 5}), encoder, base) == 5
