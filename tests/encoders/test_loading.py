"""Loading models by name: what is refused, what is repaired, and a model's identity."""

import json
import logging
import os
import shutil

import open_clip
import peft
import pytest
import torch
import transformers
from huggingface_hub.utils import are_progress_bars_disabled
from PIL import Image
from safetensors.torch import load_file, save_file
from torchvision.transforms.functional import to_tensor

import mmcontent
from mmcontent import UserError, load_encoder
from mmcontent.encoders.hub import loading
from mmcontent.encoders.tiny import tiny_folder
from support.stock import IMAGES, TEXTS, stock_embeddings
from support.tiny_models import OPEN_CLIP


@pytest.fixture
def copy_of(models, tmp_path):
    def copy(kind, name="model", without=()):
        source = tiny_folder(kind[5:]) if kind.startswith("tiny:") else models(kind).split(":")[-1]
        return shutil.copytree(source, tmp_path / name, ignore=shutil.ignore_patterns(*without))

    return copy


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def test_tiny_models_and_their_identities_never_change(encoder_of):
    encoders = [encoder_of(f"tiny:{family}") for family in ("clip", "siglip")]
    assert [(encoder.fingerprint(), encoder.identity()) for encoder in encoders] == [
        ("83a027af8bbe0abddfee1a7d56f0139f", "e3e155f379db541b2866c9eacbf0147f"),
        ("f679586f9e6b58920a7bff1cee999e48", "aa41f531b3468a67956def4dc00a47e4"),
    ]


@pytest.mark.parametrize("kind", ["tiny:clip", "siglip2", "vit", "timm", "worldwide", "dinov2"])
def test_a_saved_copy_has_the_same_identity(encoder_of, tmp_path, kind):
    encoder_of(kind).save_stock(tmp_path)
    assert load_encoder(tmp_path).identity() == encoder_of(kind).identity()


@pytest.mark.parametrize(
    ("file", "change", "is_same"),
    [
        ("processor_config.json", lambda config: config["image_processor"].update(image_mean=[0, 0, 0]), False),
        ("processor_config.json", lambda config: config["image_processor"].update(resample=2), False),
        ("processor_config.json", lambda config: config["image_processor"].update(size={"shortest_edge": 40}), False),
        ("processor_config.json", lambda config: config["image_processor"].update(a_later_default=1), True),
        ("tokenizer.json", lambda config: config["model"]["vocab"].update({"~": 0, "!": 93}), False),
        ("config.json", lambda config: config["vision_config"].update(hidden_act="gelu"), False),
        ("config.json", lambda config: config["text_config"].update(a_later_default=1), True),
    ],
)
def test_the_identity_covers_what_shapes_embeddings_and_nothing_else(copy_of, encoder_of, file, change, is_same):
    folder = copy_of("tiny:clip")
    edit_json(folder / file, change)
    changed = load_encoder(folder)
    assert changed.fingerprint() == encoder_of("tiny:clip").fingerprint()
    assert (changed.identity() == encoder_of("tiny:clip").identity()) == is_same


def test_the_identity_covers_open_clips_preprocessing(copy_of, encoder_of):
    folder = copy_of("timm")
    edit_json(folder / "open_clip_config.json", lambda config: config["preprocess_cfg"].update(mean=[0, 0, 0]))
    assert load_encoder(folder).identity() != encoder_of("timm").identity()


@pytest.mark.parametrize(
    ("kind", "without", "message"),
    [
        ("tiny:clip", ["tokenizer*"], "no tokenizer files"),
        ("tiny:clip", ["tokenizer.json"], "no tokenizer files"),
        ("tiny:siglip", ["tokenizer*", "spiece*"], "tokenizer"),
        ("siglip2", ["tokenizer.json"], "tokenizer"),
        ("timm", ["tokenizer*", "spiece*"], "Cannot load|tokenizer"),
        ("tiny:clip", ["*processor_config.json"], "preprocessing is missing"),
        ("dinov2", ["*processor_config.json"], "all of the model's files"),
        ("tiny:clip", ["*.safetensors"], "all of the model's files"),
        ("vit", ["*.safetensors"], "no pretrained weights"),
        ("tiny:clip", ["config.json"], "neither config.json nor run.json"),
    ],
)
def test_an_incomplete_folder_is_refused(copy_of, kind, without, message):
    with pytest.raises(UserError, match=message):
        load_encoder(copy_of(kind, without=without))


def test_parts_that_do_not_fit_the_model_are_refused(copy_of):
    larger = copy_of("tiny:clip", "larger")
    tokenizer = transformers.AutoTokenizer.from_pretrained(larger)
    tokenizer.add_tokens(["sku123"])
    tokenizer.save_pretrained(larger)
    resized = copy_of("tiny:siglip", "resized")
    edit_json(resized / "processor_config.json", lambda one: one["image_processor"]["size"].update(height=64))
    lacking = copy_of("tiny:clip", "lacking")
    state = load_file(tiny_folder("clip") / "model.safetensors")
    del state["text_projection.weight"]
    save_file(state, lacking / "model.safetensors")
    damaged = copy_of("tiny:clip", "damaged")
    (damaged / "config.json").write_text("{")
    for folder, message in [
        (larger, "515 tokens, and the model has embeddings for 514"),
        (resized, "needs 32×32"),
        (lacking, "lacks 1 weights, such as text_projection"),
        (damaged, "Cannot read the settings"),
    ]:
        with pytest.raises(UserError, match=message):
            load_encoder(folder)


def test_names_that_cannot_serve_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    transformers.BertConfig().save_pretrained(tmp_path / "bert")
    for name, message in [
        (tmp_path / "bert", "'bert' model"),
        (tmp_path / "nowhere", "not a folder"),
        ("someone/not-cached", "someone/not-cached.*connection"),
        ("open_clip:ViT-Z-1:openai", "no architecture 'ViT-Z-1'"),
        ("open_clip:ViT-B-32:opneai", "its tags are openai"),
        ("open_clip:ViT-B-32", "names no pretrained weights.*its tags are openai"),
        ("no_such_package:Family:name", "Cannot import the encoder family"),
    ]:
        with pytest.raises(UserError, match=message):
            load_encoder(name)


def test_a_sentence_transformers_folder_loads_unless_it_adds_layers(copy_of, encoder_of):
    folder = copy_of("tiny:clip", "model/0_CLIPModel").parent
    modules = [{"path": "0_CLIPModel", "type": "sentence_transformers.models.CLIPModel"}]
    (folder / "modules.json").write_text(json.dumps(modules))
    assert load_encoder(folder).identity() == encoder_of("tiny:clip").identity()
    (folder / "modules.json").write_text(json.dumps([*modules, {"path": "1_Dense", "type": "models.Dense"}]))
    with pytest.raises(UserError, match="Dense layer"):
        load_encoder(folder)


def test_half_precision_weights_and_a_stale_end_token_are_repaired(copy_of, tmp_path):
    library_model = transformers.AutoModel.from_pretrained(tiny_folder("clip")).half()
    library_model.config.text_config.eos_token_id = 2
    library_model.save_pretrained(copy_of("tiny:clip"))
    encoder = load_encoder(tmp_path / "model")
    assert {parameter.dtype for parameter in encoder.parameters()} == {torch.float32}
    torch.testing.assert_close(encoder.encode_text(TEXTS), stock_embeddings("tiny:clip")[1], atol=3e-3, rtol=0)
    encoder.save_stock(tmp_path / "new")
    assert json.loads((tmp_path / "new/config.json").read_text())["text_config"]["eos_token_id"] == 513


@pytest.mark.parametrize(
    ("kind", "pickled", "is_indexed"),
    [("tiny:clip", "pytorch_model.bin", False), ("tiny:clip", "part.bin", True), ("timm", "model.pth", False)],
)
def test_pickled_weights_load_only_on_request(copy_of, encoder_of, monkeypatch, kind, pickled, is_indexed):
    folder = copy_of(kind)
    (weights,) = folder.glob("*.safetensors")
    state = load_file(weights)
    torch.save(state, folder / pickled)
    weights.unlink()
    if is_indexed:
        index = {"metadata": {}, "weight_map": dict.fromkeys(state, pickled)}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(UserError, match="MMCONTENT_ALLOW_PICKLE=1"):
        load_encoder(folder)
    monkeypatch.setenv("MMCONTENT_ALLOW_PICKLE", "1")
    assert load_encoder(folder).fingerprint() == encoder_of(kind).fingerprint()


def test_special_tokens_beyond_the_embedding_table_are_allowed(copy_of, encoder_of):
    folder = copy_of("timm")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_special_tokens({"extra_special_tokens": [f"<extra_id_{index}>" for index in range(100)]})
    tokenizer.save_pretrained(folder)
    assert torch.equal(load_encoder(folder).encode_text(TEXTS), encoder_of("timm").encode_text(TEXTS))


@pytest.fixture
def checkpoint(copy_of, monkeypatch):
    """The weights of the built-in architecture `Tiny`, alone in a folder, and a function that gives it tags."""
    monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, "Tiny", OPEN_CLIP["vit"] | {"quick_gelu": False})

    def tag_like(*architectures):
        tags = {
            f"tag{n}": next(iter(open_clip.pretrained._PRETRAINED[a].values())) for n, a in enumerate(architectures)
        }
        monkeypatch.setitem(open_clip.pretrained._PRETRAINED, "Tiny", tags)

    return copy_of("vit", without=["*.json"]) / "open_clip_model.safetensors", tag_like


def test_a_checkpoint_file_gets_the_preprocessing_of_its_architecture(checkpoint):
    path, tag_like = checkpoint
    tag_like("ViT-B-16-SigLIP", "ViT-B-16-SigLIP-256")
    squashed = to_tensor(IMAGES[0].resize((32, 32), Image.Resampling.BICUBIC))
    torch.testing.assert_close(load_encoder(f"open_clip:Tiny:{path}").preprocess(IMAGES[0]), 2 * squashed - 1)


def test_a_checkpoint_file_whose_preprocessing_is_in_doubt_needs_a_config_beside_it(checkpoint, models, encoder_of):
    path, tag_like = checkpoint
    tag_like("ViT-B-16-SigLIP", "ViT-B-32")
    with pytest.raises(UserError, match="differ in their preprocessing"):
        load_encoder(f"open_clip:Tiny:{path}")
    shutil.copy(f"{models('vit').split(':')[-1]}/open_clip_config.json", path.parent)
    assert load_encoder(f"open_clip:Tiny:{path}").identity() == encoder_of("vit").identity()


def test_a_run_of_a_checkpoint_file_loads_from_any_folder_and_no_export_replaces_the_file(
    checkpoint, quick, tmp_path, monkeypatch
):
    path, tag_like = checkpoint
    tag_like("ViT-B-32")
    monkeypatch.chdir(path.parent)
    settings = {"data": quick["data"], "variants.per_image": 0, "train.steps": 1}
    mmcontent.train(settings, model=f"open_clip:Tiny:{path.name}", output=tmp_path / "run")
    monkeypatch.chdir(tmp_path)
    assert load_encoder("run").origin == f"open_clip:Tiny:{path}"
    with pytest.raises(UserError, match="is read from"):
        mmcontent.export_model("run", path.parent, overwrite=True)


def test_a_peft_adapter_loads_on_its_base_and_embeds_as_peft_does(copy_of, tmp_path):
    torch.manual_seed(0)
    config = peft.LoraConfig(target_modules=["q_proj"], modules_to_save=["visual_projection"], init_lora_weights=False)
    stock = peft.get_peft_model(transformers.AutoModel.from_pretrained(copy_of("tiny:clip")), config).eval()
    stock.visual_projection.modules_to_save.default.weight.data.neg_()
    stock.save_pretrained(tmp_path / "adapter")
    encoder = load_encoder(tmp_path / "adapter")
    expected = stock.get_image_features(torch.stack(list(map(encoder.preprocess, IMAGES)))).pooler_output
    torch.testing.assert_close(encoder.encode_image(IMAGES), torch.nn.functional.normalize(expected))
    assert (encoder.encode_text(TEXTS) - stock_embeddings("tiny:clip")[1]).abs().max() > 0.01

    for base, message in [
        ("tiny:siglip", "Cannot load the model .*adapter"),
        (str(tmp_path / "gone"), "base model .*gone was not found"),
        ("os:system:x", "was not found"),
        (".", "was not found"),
        (None, "is not named. Set base_model_name_or_path"),
    ]:
        edit_json(
            tmp_path / "adapter/adapter_config.json", lambda one, base=base: one.update(base_model_name_or_path=base)
        )
        with pytest.raises(UserError, match=message):
            load_encoder(tmp_path / "adapter")


@pytest.mark.parametrize("model_type", ["mine", "custom:Family"])
def test_a_models_own_code_never_runs(copy_of, tmp_path, monkeypatch, model_type):
    folder = copy_of("tiny:clip")
    monkeypatch.syspath_prepend(folder)
    (folder / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = {"model_type": model_type, "auto_map": {"AutoConfig": "custom.Config"}}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match="custom code"):
        mmcontent.load(folder)
    assert not (tmp_path / "ran").exists()


def test_loading_leaves_other_libraries_as_they_were(models, monkeypatch):
    def settings():
        levels = [logging.getLogger(name).level for name in ("open_clip", "transformers")]
        return levels, are_progress_bars_disabled(), torch.load, torch.get_rng_state().tolist()

    name = models("timm")
    monkeypatch.setattr(logging.getLogger("open_clip"), "level", logging.ERROR)
    before = settings()
    load_encoder(name)
    assert settings() == before


def test_every_rank_loads_the_whole_model_whatever_the_fsdp_launch_says(monkeypatch):
    variable = "FSDP_CPU_RAM_EFFICIENT_LOADING"
    folder = tiny_folder("clip")
    seen = []
    from_pretrained = transformers.PreTrainedModel.from_pretrained.__func__

    def noting(*arguments, **options):
        seen.append(os.environ.get(variable))
        return from_pretrained(*arguments, **options)

    monkeypatch.setattr(transformers.PreTrainedModel, "from_pretrained", classmethod(noting))
    monkeypatch.setenv(variable, "true")
    load_encoder(folder)
    with loading("diffusion.generator", "any", ""):  # diffusers loads its text encoders by itself
        transformers.CLIPModel.from_pretrained(folder)
    assert seen == [None, None] and os.environ[variable] == "true"
