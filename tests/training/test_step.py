"""The step's precision, its dropout, and what it gives to the terms of the loss."""

import pytest
import torch
from torch.nn.functional import cross_entropy

import mmcontent
from mmcontent import UserError
from mmcontent.records.reading import read_records
from mmcontent.utils.devices import seeded
from support.helpers import interrupt, losses_of, weights, write_shards


def test_the_gradient_is_that_of_a_plain_backward_pass(catalog, batches):
    class Probe(mmcontent.Callback):
        def on_before_update(self, trainer):
            self.gradients = {name: one.grad.clone() for name, one in trainer.encoder.trained_parameters().items()}

    probe = Probe()
    objective = {"image_image": 0, "setting": 0, "image_text_temperature": 0.5}
    settings = {"tune": "full", "objective": objective, "train": {"steps": 1, "micro_batch": 3, "precision": "fp32"}}
    mmcontent.Trainer("tiny:clip", catalog, settings, callbacks=[probe]).train()
    encoder, records = mmcontent.load_encoder("tiny:clip", tune="full"), read_records(catalog)
    images, texts = encoder([one.image for one in records], [one.caption for one in records])
    logits, labels = images @ texts.T / 0.5, torch.arange(8)
    ((cross_entropy(logits, labels) + cross_entropy(logits.T, labels)) / 2).backward()
    expected = {name: one.grad for name, one in encoder.trained_parameters().items()}
    torch.testing.assert_close(probe.gradients, expected, atol=1e-5, rtol=1e-3)


def test_both_passes_over_a_micro_batch_see_the_same_dropout_and_the_first_needs_only_one(catalog):
    settings = {"tune": "lora", "lora.dropout": 0.5, "train": {"steps": 3, "micro_batch": 4, "lr": 0.01}}
    trainer = mmcontent.Trainer("tiny:siglip", catalog, settings)
    passes = []
    trainer.encoder.register_forward_hook(lambda _, inputs, outputs: passes.append((inputs, outputs[0].detach())))
    trainer.train()
    assert len(passes) == 3 * 3  # in each step: the second micro-batch, the first, and the second again
    (inputs, first), _, (_, again) = passes[-3:]
    torch.testing.assert_close(first, again)
    assert (trainer.encoder(*inputs)[0] - trainer.encoder(*inputs)[0]).abs().max() > 1e-3  # dropout is on


def test_dropout_is_replayed_on_any_accelerator(monkeypatch):
    calls = []
    monkeypatch.setattr(torch.mps, "get_rng_state", lambda device: "before")
    monkeypatch.setattr(torch.mps, "manual_seed", calls.append)
    monkeypatch.setattr(torch.mps, "set_rng_state", lambda state, device: calls.append(state))
    with seeded(7, torch.device("mps")):
        assert calls == [7]
    assert calls == [7, "before"]


class Spy(mmcontent.LossTerm):
    needs_base = True

    def prepare(self, base):
        self.words = base.embed_texts(["a red mug"])

    def forward(self, inputs):
        self.inputs = inputs
        return inputs.images.embeddings.sum()


@pytest.mark.parametrize("is_streamed", [False, True])
def test_a_term_gets_the_base_embeddings_of_each_view(quick, tmp_path, is_streamed):
    quick = {key: value for key, value in quick.items() if not key.startswith("objective")}
    quick |= {"train.steps": 1, "train.batch_size": 16, "train.precision": "fp32"}
    if is_streamed:
        quick |= {"data": write_shards(tmp_path, [8]), "stream": True, "train.views": 4, "train.batch_size": 64}
    term, base = Spy(None), mmcontent.load("tiny:siglip", precision="fp32")
    mmcontent.train(quick, loss=term)
    torch.testing.assert_close(term.words, base.embed_texts(["a red mug"]))
    images = term.inputs.images.embeddings.detach()
    assert len(images) >= 16
    torch.testing.assert_close(term.inputs.base_images, images)  # nothing has trained, and both saw the same patches


@pytest.mark.parametrize(
    ("has_bf16", "launcher", "named", "expected"),
    [
        (True, None, "auto", torch.bfloat16),
        (False, None, "auto", torch.float32),
        (False, "bf16", "auto", torch.bfloat16),
        (True, "no", "auto", torch.float32),
        (True, "bf16", "fp32", torch.float32),
    ],
)
def test_precision_follows_the_recipe_the_launcher_and_the_hardware(
    catalog, monkeypatch, has_bf16, launcher, named, expected
):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"amx_bf16": has_bf16})
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", launcher or "")
    trainer = mmcontent.Trainer("tiny:clip", catalog, {"tune": "last:1", "train": {"steps": 1, "precision": named}})
    seen = set()
    layer = trainer.encoder.library_model.vision_model.encoder.layers[-1].mlp.fc1
    layer.register_forward_hook(lambda _, inputs, output: seen.add(output.dtype))
    assert {weight.dtype for weight in trainer.fit().values()} == {torch.float32}
    assert seen == {expected}


def test_fp16_is_refused_on_a_cpu(catalog):
    with pytest.raises(UserError, match="fp16 needs a GPU"):
        mmcontent.Trainer("tiny:clip", catalog, {"train.precision": "fp16"})


def test_a_run_begun_in_bf16_resumes_and_loads_in_fp32(quick, tmp_path, capsys):
    quick |= {"train.save_every": 2, "tune": "last:1", "objective.image_text_temperature": 0.1}
    interrupt(quick | {"train.precision": "bf16"}, at=3)
    assert "in bf16" in capsys.readouterr().err
    mmcontent.train(quick | {"train.precision": "fp32"})
    assert "in fp32, 1 process.\nResuming at step 2" in capsys.readouterr().err
    mmcontent.train(quick | {"train.precision": "fp32", "output": tmp_path / "exact"})
    assert losses_of(quick["output"]) == pytest.approx(losses_of(tmp_path / "exact"), rel=0.05)
    assert weights(quick["output"]).keys() == weights(tmp_path / "exact").keys()
    found, expected = (mmcontent.load(run).embed_texts("a mug") for run in (quick["output"], tmp_path / "exact"))
    assert (found @ expected.T).item() > 0.999
