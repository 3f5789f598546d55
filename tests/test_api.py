"""The Python API, as a notebook uses it."""

import logging
import subprocess
import sys

import datasets
import pandas as pd
import pytest
import torch
import transformers
import yaml
from PIL import Image
from torch.nn.functional import cross_entropy

import mmcontent
from mmcontent import UserError
from mmcontent.encoders.tiny import tiny_folder
from mmcontent.records.reading import read_records
from support.helpers import assert_same_weights, interrupt, log_of, losses_of, weights


class Proxies(torch.nn.Module):
    """A loss with weights of its own, in the form that metric-learning libraries use."""

    def __init__(self):
        super().__init__()
        self.proxies = torch.nn.Parameter(torch.eye(8, 64))

    def forward(self, embeddings, labels):
        return cross_entropy(10 * embeddings @ self.proxies.T, labels)


@pytest.mark.slow
def test_tables_and_a_loaded_model_train_as_their_files_do(quick, catalog, tmp_path):
    quick |= {"variants.per_image": 0}
    mmcontent.train(quick)
    records = read_records(catalog)
    frame = pd.DataFrame([one.columns() | {"image": str(one.image)} for one in records])
    pictures = [Image.open(one.image) for one in records]
    dataset = datasets.Dataset.from_dict(frame.to_dict("list") | {"image": pictures})
    stock = transformers.AutoModel.from_pretrained(tiny_folder("siglip"))
    before = {name: value.clone() for name, value in stock.state_dict().items()}
    mmcontent.train(quick, data=frame, model=stock, output=tmp_path / "frame")
    interrupt(quick | {"data": dataset, "output": tmp_path / "dataset", "train.save_every": 1}, at=2)
    mmcontent.train(output=tmp_path / "dataset")  # without the table
    assert_same_weights(tmp_path / "frame", quick["output"])
    assert losses_of(tmp_path / "dataset") == pytest.approx(losses_of(quick["output"]), rel=1e-4)
    torch.testing.assert_close(stock.state_dict(), before, atol=0, rtol=0)
    found, expected = (mmcontent.load(run).embed_images(pictures) for run in (tmp_path / "frame", quick["output"]))
    torch.testing.assert_close(found, expected)


@pytest.mark.slow
def test_a_users_loss_trains_with_its_weights_and_is_needed_to_resume(quick, tmp_path):
    quick = {key: value for key, value in quick.items() if not key.startswith("objective")}
    quick |= {"train.steps": 12, "train.lr": 3e-3, "train.save_every": 5}
    loss = Proxies()
    mmcontent.train(quick, loss=loss, output=tmp_path / "whole")
    losses = losses_of(tmp_path / "whole")
    assert losses[-1] < 0.8 * losses[0] and not torch.equal(loss.proxies, torch.eye(8, 64))
    assert "image_image" not in log_of(tmp_path / "whole")[1]
    interrupt(quick, at=7, loss=Proxies())
    with pytest.raises(UserError, match="began with loss=Proxies, not None"):
        mmcontent.train(output=quick["output"])
    mmcontent.train(quick, loss=Proxies())
    assert_same_weights(quick["output"], tmp_path / "whole")
    with pytest.raises(UserError, match=r"objective\.keep would have no effect"):
        mmcontent.train(quick, loss=Proxies(), objective={"keep": 1})


def test_a_function_serves_as_the_loss(catalog):
    def loss(embeddings, labels):
        return Proxies()(embeddings, labels)

    settings = {"tune": "head", "train": {"steps": 2, "batch_size": 8, "lr": 1e-2}}
    base = mmcontent.load("tiny:siglip")
    images = [one.image for one in read_records(catalog)]
    by_function = mmcontent.Trainer(base, catalog, settings, loss=loss).train().embed_images(images)
    by_module = mmcontent.Trainer(base, catalog, settings, loss=Proxies().requires_grad_(False)).train()
    torch.testing.assert_close(by_function, by_module.embed_images(images))
    assert not torch.allclose(by_function, base.embed_images(images))


def test_a_misspelt_loss_term_is_refused_before_the_data_is_read(tmp_path):
    with pytest.raises(UserError, match="distil"):
        mmcontent.train(data=tmp_path / "absent.csv", output=tmp_path / "run", objective={"terms": {"distil": 1}})


@pytest.mark.slow
def test_the_trainer_gives_the_model_of_a_run_and_obeys_its_callbacks(quick, catalog, tmp_path, monkeypatch):
    settings = {"tune": "last:1", "train": {"steps": 4, "batch_size": 8, "lr": 1e-3}}
    no_variants = {"variants.per_image": 0, "variants.prompts": 0, "captions.split": False, "masks.auto": False}
    mmcontent.train(
        mmcontent.Recipe(**settings), data=catalog, output=tmp_path / "run", model="tiny:clip", **no_variants
    )
    base = mmcontent.load("tiny:clip")
    images = [one.image for one in read_records(catalog)]
    before = base.embed_images(images)
    monkeypatch.chdir(tmp_path / "pictures")
    tuned = mmcontent.Trainer(base, catalog, settings).train()
    torch.testing.assert_close(tuned.embed_images(images), mmcontent.load(tmp_path / "run").embed_images(images))
    assert torch.equal(base.embed_images(images), before) and not torch.allclose(tuned.embed_images(images), before)
    assert sorted((tmp_path / "pictures").iterdir()) == sorted(images)

    class StopEarly(mmcontent.Callback):
        logged = ()

        def on_step_end(self, trainer):
            trainer.should_stop = trainer.step == 2

        def on_log(self, trainer, step, metrics):
            self.logged += ((step, metrics["loss"]),)

    callback = StopEarly()
    mmcontent.Trainer(base, catalog, settings, callbacks=[callback]).train()
    assert callback.logged == tuple(enumerate(losses_of(tmp_path / "run")[:2], start=1))
    with pytest.raises(UserError, match=r"Trainer has no use for variants\.per_image"):
        mmcontent.Trainer(base, catalog, no_variants)


def test_the_sampler_the_encoder_and_the_loss_work_in_a_plain_loop():
    records = read_records("world:queries:4")
    encoder = mmcontent.load_encoder("tiny:clip", tune="last:1")
    examples = [(encoder.preprocess(Image.open(one.image).convert("RGB")), one.instance) for one in records]
    sampler = mmcontent.InstanceSampler([one.instance for one in records], batch_size=16, views=4)
    loader = torch.utils.data.DataLoader(examples, batch_sampler=sampler)
    objective = mmcontent.InstanceLoss()
    optimizer = torch.optim.AdamW([one for one in encoder.parameters() if one.requires_grad], 3e-3)
    losses = []
    for pixels, instances in (batch for _ in range(15) for batch in loader):
        loss = objective(encoder.encode_image(pixels), instances).total
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < 0.8 * losses[0]


@pytest.mark.slow
def test_a_run_stores_what_was_chosen_and_resumes_with_the_same_words(catalog, tmp_path, caplog):
    named = {"model": "tiny:siglip", "data": catalog, "output": tmp_path / "run", "train.steps": 2, "train.lr": None}
    named |= {"train.precision": "fp32"}
    named |= {"tune": "auto", "variants.per_image": 1, "variants.size": 48, "gate.enabled": False}
    with caplog.at_level(logging.INFO, "mmcontent"):
        mmcontent.train(named)
    assert "2 steps on cpu in fp32, 1 process." in caplog.messages
    stored = yaml.safe_load((tmp_path / "run/recipe.yaml").read_text())
    chosen = [stored["train"][key] for key in ("lr", "patch_dropout", "interpolate")]
    assert stored["tune"] != "auto" and None not in [*chosen, stored["objective"]["setting"], stored["tune_text"]]
    trained = weights(tmp_path / "run")
    mmcontent.train(named)
    torch.testing.assert_close(weights(tmp_path / "run"), trained, atol=0, rtol=0)


def test_a_recipe_refuses_a_bad_value_in_one_line():
    with pytest.raises(UserError, match=r"train\.steps=0 is not valid"):
        mmcontent.Recipe(train={"steps": 0})


@pytest.mark.slow
def test_importing_and_training_change_no_other_library(quick):
    program = f"""
import logging, os, warnings
import accelerate, torch, transformers
from PIL import Image

def state():
    return (torch.load, torch.jit.load, Image.MAX_IMAGE_PIXELS, torch.get_float32_matmul_precision(),
            logging.root.handlers[:], logging.root.level, transformers.logging.get_verbosity(), theirs.mixed_precision)

theirs = accelerate.Accelerator(cpu=True, mixed_precision="bf16")
before = state()
import mmcontent
for name in mmcontent.__all__:
    getattr(mmcontent, name)
mmcontent.train({quick!r})
assert state() == before, (state(), before)
assert not any("EXIF" in str(one) for one in warnings.filters)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
