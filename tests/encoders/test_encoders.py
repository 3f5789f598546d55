import json
import shutil

import pytest
import torch
import transformers
from PIL import Image
from torch.nn.functional import normalize

import mmcontent
from mmcontent import Model, UserError
from mmcontent.encoders.cache import Activations
from mmcontent.encoders.loading import load_encoder
from mmcontent.encoders.tiny import tiny_folder
from mmcontent.encoders.tower import Tower
from mmcontent.records.reading import read_records
from support.stock import IMAGES, TEXTS, stock_embeddings

KINDS = ["tiny:clip", "tiny:siglip", "siglip2", "vit", "timm", "resnet"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("tune", "tolerance"), [("full", 2e-6), ("last:1", 1e-3), ("head", 1e-3)])
def test_embeddings_equal_the_stock_librarys(models, kind, tune, tolerance):
    encoder = load_encoder(models(kind))
    encoder.tune(tune)
    model = Model.of(encoder)
    ours = model.embed_images(IMAGES), model.embed_texts(TEXTS)
    torch.testing.assert_close(ours, stock_embeddings(models(kind)), atol=tolerance, rtol=0)
    torch.testing.assert_close(
        Model.of(encoder, cache=False).embed_texts(TEXTS[1]), ours[1][1:2], atol=tolerance, rtol=0
    )
    assert [encoder.is_truncated(text) for text in TEXTS] == [False, False, True]


@pytest.mark.parametrize("kind", KINDS)
def test_full_tuning_leaves_no_weight_out(models, kind):
    encoder = load_encoder(models(kind))
    encoder.tune("full")
    frozen = {name for name, parameter in encoder.library_model.named_parameters() if not parameter.requires_grad}
    assert frozen == set(encoder.logit_parameters())


def test_tune_modes_pick_their_layers():
    encoder = load_encoder("tiny:clip")
    encoder.tune("head")
    assert set(encoder.trained_parameters()) == {"visual_projection.weight", "text_projection.weight"}
    encoder.tune("last:1")
    names = " ".join(encoder.trained_parameters())
    assert "text_model.encoder.layers.1" in names and "vision_model.encoder.layers.1" in names
    assert "layers.0" not in names and "embeddings" not in names
    with pytest.raises(UserError, match="has 2 blocks"):
        encoder.tune("last:3")


def test_folded_pooling_has_the_stock_gradient():
    encoder = load_encoder("tiny:siglip")
    encoder.tune("head")
    head, tokens = (
        encoder.library_model.vision_model.head,
        torch.randn(3, 7, 64, generator=torch.Generator().manual_seed(0)),
    )
    ours, library_model = (
        torch.autograd.grad(normalize(output, dim=1)[:, 0].sum(), list(head.parameters()))
        for output in (encoder.image.stages[-1].run(tokens, None), head(tokens))
    )
    torch.testing.assert_close(ours, library_model)


def test_half_precision_weights_and_a_stale_end_token_are_repaired(tmp_path):
    library_model = transformers.AutoModel.from_pretrained(tiny_folder("clip")).half()
    library_model.config.text_config.eos_token_id = 2
    shutil.copytree(tiny_folder("clip"), tmp_path / "old")
    library_model.save_pretrained(tmp_path / "old")
    assert {parameter.dtype for parameter in load_encoder(tmp_path / "old").parameters()} == {torch.float32}
    mmcontent.export_model(tmp_path / "old", tmp_path / "new")
    assert json.loads((tmp_path / "new/config.json").read_text())["text_config"]["eos_token_id"] == 513
    torch.testing.assert_close(
        mmcontent.load(tmp_path / "old").embed_texts(TEXTS), stock_embeddings("tiny:clip")[1], atol=3e-3, rtol=0
    )


def test_models_that_cannot_serve_are_refused_by_name(models, tmp_path):
    transformers.BertConfig().save_pretrained(tmp_path / "bert")
    no_weights = shutil.copytree(
        models("vit").split(":")[-1], tmp_path / "bare", ignore=shutil.ignore_patterns("*.safetensors")
    )
    for name, message in [
        (tmp_path / "bert", "'bert' model"),
        (tmp_path / "nowhere", "not a folder"),
        (f"open_clip:local-dir:{no_weights}", "pretrained weights"),
        ("open_clip:ViT-Z-1:openai", "no architecture 'ViT-Z-1'"),
    ]:
        with pytest.raises(UserError, match=message):
            load_encoder(name)


def test_tiny_models_never_change():
    assert [load_encoder(f"tiny:{family}").fingerprint() for family in ("clip", "siglip")] == [
        "83a027af8bbe0abddfee1a7d56f0139f",
        "f679586f9e6b58920a7bff1cee999e48",
    ]


@pytest.fixture
def computed(monkeypatch, tmp_path):
    """An empty cache, and a list that grows with each row that frozen stages compute."""
    monkeypatch.setenv("MMCONTENT_CACHE", str(tmp_path / "cache"))
    rows, run_frozen = [], Tower.run_frozen
    monkeypatch.setattr(Tower, "run_frozen", lambda tower, inputs: rows.extend(inputs) or run_frozen(tower, inputs))
    return rows


def test_hits_misses_and_no_cache_agree_exactly(catalog, computed):
    paths = [record.image for record in read_records(catalog)]
    cold = mmcontent.load("tiny:siglip", cache=True).embed_images(paths)
    assert torch.equal(mmcontent.load("tiny:siglip", cache=True).embed_images(paths), cold)
    assert len(computed) == 8
    assert torch.equal(mmcontent.load("tiny:siglip", cache=False).embed_images(paths), cold)
    assert len(computed) == 16


def test_an_edited_image_or_a_damaged_entry_is_computed_again(catalog, computed):
    paths = [record.image for record in read_records(catalog)][:2]
    model = mmcontent.load("tiny:siglip", cache=True)
    before = model.embed_images(paths)
    for entry, cut in zip(model.images.folder.rglob("*.safetensors"), (None, 50), strict=True):
        entry.write_bytes((entry.read_bytes()[:-8] + b"12345678")[:cut])
    assert torch.equal(mmcontent.load("tiny:siglip", cache=True).embed_images(paths), before)
    Image.open(paths[1]).save(paths[0])
    torch.testing.assert_close(model.embed_images(paths[:1]), before[1:])


def test_the_key_covers_what_shapes_the_activations():
    def folder(change):
        encoder = load_encoder("tiny:siglip")
        with torch.no_grad():
            change(encoder)
        return Activations(encoder.build_towers()[0] if encoder.image.cut == -1 else encoder.image).folder

    plain = folder(lambda encoder: None)
    assert folder(lambda encoder: encoder.library_model.vision_model.head.probe.add_(1)) == plain
    assert folder(lambda encoder: encoder.library_model.vision_model.post_layernorm.bias.add_(1e-3)) != plain
    assert folder(lambda encoder: setattr(encoder.processor.image_processor, "image_mean", (0, 0, 0))) != plain
    assert folder(lambda encoder: encoder.tune("last:1")) != plain
