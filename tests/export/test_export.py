import copy

import pytest
import torch
import transformers
from huggingface_hub import snapshot_download
from safetensors.torch import load_file
from torch.nn.functional import normalize

import mmcontent
from mmcontent.encoders.loading import load_encoder
from mmcontent.records.images import load_image
from mmcontent.records.reading import read_records
from support.stock import IMAGES, TEXTS, stock_embeddings

pytestmark = pytest.mark.slow

# Every kind of model, and every tuning mode.
CASES = [
    ("tiny:clip", "lora"),
    ("tiny:siglip", "full"),
    ("siglip2", "head"),
    ("vit", "lora"),
    ("timm", "last:1"),
    ("resnet", "head"),
]


@pytest.mark.parametrize(("kind", "tune"), CASES)
def test_the_stock_library_reproduces_a_run(models, quick, tmp_path, kind, tune):
    settings = {"train.lr": 3e-3, "train.steps": 2, "objective.image_text_temperature": "model"}
    mmcontent.train(quick | settings, model=models(kind), tune=tune, export=True)
    model = mmcontent.load(quick["output"])
    base = mmcontent.load(models(kind))
    ours = model.embed_images(IMAGES), model.embed_texts(TEXTS)
    assert (ours[0] - base.embed_images(IMAGES)).abs().max() > 5e-3 < (ours[1] - base.embed_texts(TEXTS)).abs().max()
    prefix = "open_clip:local-dir:" if models(kind).startswith("open_clip") else ""
    folder = tmp_path / "run/export"  # of the model in memory, while `model` was loaded from the run
    torch.testing.assert_close(stock_embeddings(f"{prefix}{folder}"), ours, atol=1e-3, rtol=0)
    scales = [encoder.library_model.logit_scale for encoder in (load_encoder(folder), model.encoder, base.encoder)]
    assert scales[0] == scales[1] != scales[2]


def test_an_exported_siglip2_lower_cases_by_itself(models, tmp_path):
    original = transformers.AutoTokenizer.from_pretrained(models("siglip2"))
    exported = transformers.AutoProcessor.from_pretrained(mmcontent.export_model(models("siglip2"), tmp_path / "out"))
    expected = original("a red mug", padding="max_length", max_length=64)["input_ids"]
    assert original("A Red Mug")["input_ids"] != original("a red mug")["input_ids"]
    assert dict(exported(text="A Red Mug", padding="max_length")) == {"input_ids": expected}


def test_an_image_only_run_exports(models, quick, tmp_path):
    mmcontent.train(quick | {"train.lr": 3e-3}, model=models("dino"), tune="last:1", export=True)
    folder = tmp_path / "run/export"
    inputs = transformers.AutoImageProcessor.from_pretrained(folder)(IMAGES, return_tensors="pt")
    stock = normalize(transformers.AutoModel.from_pretrained(folder)(**inputs).pooler_output)
    torch.testing.assert_close(stock, mmcontent.load(quick["output"]).embed_images(IMAGES), atol=2e-3, rtol=0)
    assert (stock - mmcontent.load(models("dino")).embed_images(IMAGES)).abs().max() > 5e-3
    assert "pipeline_tag: image-feature-extraction" in (folder / "README.md").read_text()
    with pytest.raises(mmcontent.UserError, match="no text tower"):
        mmcontent.export_model(quick["output"], tmp_path / "out", tower="text")


def test_a_loaded_model_exports_and_stays_as_it_was(quick, tmp_path):
    mmcontent.train(quick | {"train.lr": 3e-3}, tune="lora")
    model = mmcontent.load(quick["output"])
    before = copy.deepcopy(model.encoder.state_dict())
    folder = mmcontent.export_model(model, tmp_path / "out")
    torch.testing.assert_close(model.encoder.state_dict(), before, atol=0, rtol=0)
    torch.testing.assert_close(stock_embeddings(str(folder))[0], model.embed_images(IMAGES), atol=1e-3, rtol=0)


REAL_RUN = {"data": "world:train:3", "variants.per_image": 0, "variants.prompts": 0, "train.steps": 2, "export": True}


def test_real_siglip_exports_to_a_stock_pipeline_and_keeps_its_bases_cache(tmp_path):
    mmcontent.train(REAL_RUN | {"train.lr": 1e-4}, output=tmp_path / "run")
    export = tmp_path / "run/export"
    classify = transformers.pipeline("zero-shot-image-classification", str(export), device="cpu")
    bottle = load_image(read_records("world:gallery:2")[1].image)
    assert classify(bottle, candidate_labels=["mug", "bottle", "fish"])[0]["label"] == "bottle"
    assert "license: apache-2.0" in (export / "README.md").read_text()
    model = mmcontent.load(export, cache=True)
    assert model.images.folder.is_dir() and model.texts.folder.is_dir()  # which training filled


@pytest.mark.real_model
def test_a_real_open_clip_siglip_loads_untouched_trains_and_exports(tmp_path):
    base = snapshot_download("timm/ViT-B-16-SigLIP", ignore_patterns="*.bin")
    name = f"open_clip:local-dir:{base}"
    model = mmcontent.load(name)
    for ours, stock in zip((model.embed_images(IMAGES), model.embed_texts(TEXTS)), stock_embeddings(name), strict=True):
        assert (ours * stock).sum(dim=1).min() > 0.99999
    mmcontent.train(REAL_RUN, model=name, output=tmp_path / "run")
    assert "Verified: loaded with open_clip" in (tmp_path / "run/export/README.md").read_text()
    before, after = (load_file(f"{folder}/open_clip_model.safetensors") for folder in (base, tmp_path / "run/export"))
    changed = {name for name in before if not torch.equal(before[name], after[name]) and "logit" not in name}
    assert changed and all(name.startswith("visual.trunk.attn_pool.") for name in changed)
