from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn.functional import normalize

import mmcontent
from mmcontent import InstanceLoss, UserError
from mmcontent.config.settings import build_recipe, read_settings
from mmcontent.losses import contrastive
from mmcontent.records.reading import read_records
from support.helpers import log_of, weights

RECIPES = Path(__file__).parents[2] / "recipes"


def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("pairs_at_once", [2**20, 20])
def test_alignment_plus_uniformity_equals_its_formula(monkeypatch, pairs_at_once):
    monkeypatch.setattr(contrastive, "PAIRS_AT_ONCE", pairs_at_once)
    raw = torch.tensor(rng().standard_normal((8, 5)), dtype=torch.float32, requires_grad=True)
    ours = InstanceLoss(form="align_uniform")(raw, [0, 1, 2, 3] * 2).total
    points = normalize(raw)
    apart = [(points[a] - points[b]).square().sum() for a in range(8) for b in range(a) if (a - b) % 4]
    expected = (points[:4] - points[4:]).square().sum(dim=1).mean() + (-2 * torch.stack(apart)).exp().mean().log()
    torch.testing.assert_close((ours, torch.autograd.grad(ours, raw)), (expected, torch.autograd.grad(expected, raw)))


@pytest.mark.parametrize(
    "path", sorted([*RECIPES.glob("rivals/*"), *RECIPES.glob("ablations/*")]), ids=lambda p: p.stem
)
def test_each_rival_and_ablation_trains_on_its_own_terms(path, quick, models):
    named = read_settings(path)
    settings = {key: value for key, value in quick.items() if key not in named} | {"captions.model": None}
    if path.stem == "stablerep":
        settings |= {"diffusion.generator": models("sd15"), "diffusion.steps": 1, "diffusion.size": 32}
    mmcontent.train(path, **settings)
    objective, step = build_recipe(named | settings).objective, log_of(quick["output"])[1]
    terms = ("image_image", "image_text", "text_text", "keep")
    assert [term for term in terms if term in step] == [term for term in terms if getattr(objective, term)]
    assert step["grad_norm"] > 0


@pytest.mark.parametrize("settings", [{"variants.engine": "crops"}, {"variants.describe": False}])
def test_crops_and_undescribed_variants_keep_their_sources_caption(quick, settings):
    mmcontent.train(quick | settings | {"gate.enabled": "variants.engine" in settings, "gate.model": "./never-loaded"})
    captions = {record.image: record.caption for record in read_records(quick["data"])}
    variants = read_records(Path(quick["output"]) / "variants")
    assert len({variant.image.read_bytes() for variant in variants}) == 16
    assert all(variant.caption == captions[variant.source] for variant in variants)


def test_claps_adapter_learns_from_text_and_moves_both_towers(quick, tmp_path):
    mmcontent.train("recipes/rivals/clap.yaml", **quick | {"train.lr": 0.1})
    learned = weights(quick["output"])
    assert {name for name in learned if "logit" not in name} == {"clap.down.weight", "clap.down.bias", "clap.up.weight"}
    base, tuned = mmcontent.load("tiny:siglip"), mmcontent.load(quick["output"])
    picture, library_model, processor = (
        Image.new("RGB", (32, 32), "red"),
        base.encoder.library_model,
        base.encoder.processor,
    )
    features = torch.cat(
        [
            library_model.get_image_features(**processor(images=picture, return_tensors="pt")).pooler_output,
            library_model.get_text_features(
                **processor(text="a mug", padding="max_length", return_tensors="pt")
            ).pooler_output,
        ]
    )
    change = torch.nn.functional.silu(features) @ learned["clap.down.weight"].T + learned["clap.down.bias"]
    expected = normalize(features + 0.1 * change @ learned["clap.up.weight"].T)
    found = torch.cat([tuned.embed_images(picture), tuned.embed_texts("a mug")])
    torch.testing.assert_close(found, expected, atol=5e-4, rtol=0)
    assert (found - normalize(features)).abs().amax(dim=1).min() > 2e-3
    with pytest.raises(UserError, match="CLAP adapter"):
        mmcontent.export_model(quick["output"], tmp_path / "export")
    with pytest.raises(UserError, match="its adapter already"):
        mmcontent.train(quick, model=quick["output"], tune="clap", output=tmp_path / "again")
