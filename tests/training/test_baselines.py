from pathlib import Path

import pytest
import torch
import transformers
from PIL import Image
from torch.nn.functional import normalize

import mmcontent
from mmcontent import UserError
from mmcontent.config.defaults import DataSize, ModelSize, complete
from mmcontent.config.settings import build_settings, read_settings
from mmcontent.encoders.tiny import tiny_folder
from mmcontent.records.reading import read_records
from support.helpers import log_of, weights

RECIPES = Path(__file__).parents[2] / "recipes"


# From the papers and docs/studies.md: what positives share, the terms of the loss, and where the other views come from.
ALL_TERMS = {"image_image", "image_text", "text_text", "keep"}
METHODS = {
    "rivals/instance": ("instance", {"image_image", "image_text"}, "compose"),
    "rivals/flyp": ("caption", {"image_text"}, "crops"),
    "rivals/laclip": ("caption", {"image_text"}, "crops"),
    "rivals/simclr": ("image", {"image_image"}, "crops"),
    "rivals/align_uniform": ("image", {"image_image"}, "crops"),
    "rivals/supcon": ("class", {"image_image"}, "crops"),
    "rivals/stablerep": ("caption", {"image_image", "image_text"}, "diffusion"),
    "rivals/clap": ("caption", {"text_text"}, "crops"),
    "ablations/all_terms": ("instance", ALL_TERMS, "compose"),
    "ablations/class_positives": ("class", ALL_TERMS, "compose"),
    "ablations/image_edits_alone": ("instance", ALL_TERMS, "compose"),
    "ablations/prompt_edits_alone": ("instance", ALL_TERMS, "crops"),
    **{f"ablations/no_{term}": ("instance", ALL_TERMS - {term}, "compose") for term in sorted(ALL_TERMS)},
}
SHARED_BUDGET = {
    "train.batch_size": 192,
    "train.lr": 5e-4,
    "train.views": 2,
    "train.patch_dropout": 0,
    "objective.setting": 0,
    "objective.freeze_class_names": False,
}


def test_every_shipped_baseline_is_described_here():
    shipped = [*RECIPES.glob("rivals/*"), *RECIPES.glob("ablations/*")]
    assert {f"{path.parent.name}/{path.stem}" for path in shipped} == set(METHODS)


@pytest.mark.parametrize("name", METHODS)
def test_a_baseline_does_not_follow_the_defaults(name):
    recipe = build_settings(read_settings(RECIPES / f"{name}.yaml"))
    settings = complete(recipe, DataSize(instances=81, images=1377, several_photos=0), ModelSize()).flat()
    assert {key: settings[key] for key in SHARED_BUDGET} == SHARED_BUDGET
    assert settings["objective.positives"] == METHODS[name][0]
    assert {term for term in ALL_TERMS if settings[f"objective.{term}"]} == METHODS[name][1]
    assert settings["variants.engine"] == [METHODS[name][2]]
    assert settings["tune"] == ("clap" if name == "rivals/clap" else "head")
    assert settings["tune_text"] == (None if name == "rivals/clap" else "head")


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in METHODS if name.startswith("rivals")])
def test_a_baseline_trains_the_heads_on_its_own_terms_and_views(name, models, tmp_path):
    _, terms, engine = METHODS[name]
    settings = {"model": "tiny:siglip", "data": "world:train:8", "output": tmp_path / "run", "captions.model": None}
    settings |= {"variants.per_image": 1, "variants.size": 32, "gate.enabled": False, "masks.auto": False}
    settings |= {"train.steps": 1, "validation.queries": "world:queries:2"}
    if engine == "diffusion":
        settings |= {"diffusion.generator": models("sd15"), "diffusion.steps": 1, "diffusion.size": 32}
    mmcontent.train(RECIPES / f"{name}.yaml", **settings)
    (step,) = [entry for entry in log_of(tmp_path / "run") if "loss" in entry]
    assert set(step) & {*ALL_TERMS, "setting"} == terms
    assert step["grad_norm"] > 0
    assert {variant.engine for variant in read_records(tmp_path / "run/variants/manifest.csv")} == {engine}
    trained = {".".join(key.split(".")[:2]) for key in weights(tmp_path / "run") if "logit" not in key}
    assert trained == ({"clap.down", "clap.up"} if name == "rivals/clap" else {"vision_model.head", "text_model.head"})


@pytest.mark.parametrize("settings", [{"variants.engine": "crops"}, {"variants.describe": False}])
@pytest.mark.slow
def test_crops_and_undescribed_variants_keep_their_sources_caption(quick, settings):
    mmcontent.train(quick | settings | {"gate.enabled": "variants.engine" in settings, "gate.model": "./never-loaded"})
    captions = {record.image: record.caption for record in read_records(quick["data"])}
    variants = read_records(Path(quick["output"]) / "variants")
    assert len({variant.image.read_bytes() for variant in variants}) == 16
    assert all(variant.caption == captions[variant.source] for variant in variants)


@pytest.mark.slow
def test_claps_adapter_learns_from_text_and_moves_both_towers(quick, tmp_path, scored):
    mmcontent.train("recipes/rivals/clap.yaml", **quick | {"train.lr": 0.1, "tune": "clap"})
    learned = weights(quick["output"])
    assert {name for name in learned if "logit" not in name} == {"clap.down.weight", "clap.down.bias", "clap.up.weight"}
    tuned = mmcontent.load(quick["output"])
    library_model = transformers.AutoModel.from_pretrained(tiny_folder("siglip"))
    processor = transformers.AutoProcessor.from_pretrained(tiny_folder("siglip"))
    picture = Image.new("RGB", (32, 32), "red")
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
