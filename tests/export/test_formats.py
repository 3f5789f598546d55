"""Conversion between libraries, and the other forms of an export."""

import json
import logging
import re
import shutil
import sys

import pytest
import torch
import transformers
from safetensors.torch import load_file
from torch.nn.functional import normalize

import mmcontent
from mmcontent import UserError
from mmcontent.encoders.hf import TransformersEncoder
from mmcontent.encoders.loading import load_encoder
from mmcontent.encoders.tiny import tiny_folder
from support.helpers import noise_image
from support.stock import TEXTS, stock_embeddings

pytestmark = pytest.mark.slow

CARD_TEXTS = ["a photo of a blue mug.", "a photo of a red mug."]


def run_snippet(folder, tmp_path, base=""):
    """What the code on the model card prints."""
    code = re.search("```python(.*?)```", (folder / "README.md").read_text(), re.DOTALL)[1]
    noise_image(0).save(tmp_path / "photo.jpg")
    paths = {"path/to/this/folder": folder, "path/to/base/model": base, "photo.jpg": tmp_path / "photo.jpg"}
    for placeholder, path in paths.items():
        code = code.replace(placeholder, str(path))
    printed = []
    exec(code, {"print": printed.append})
    return [torch.as_tensor(value).detach().float() for value in printed]


def assert_snippet_follows(model, folder, tmp_path, tower=None):
    """The snippet gives the model's embeddings, or for both towers in one call its cosines or logits."""
    printed = run_snippet(folder, tmp_path)
    model = mmcontent.load(model)
    expected = [] if tower == "text" else [model.embed_images(tmp_path / "photo.jpg")]
    if tower != "image" and model.has_text:
        expected.append(model.embed_texts(CARD_TEXTS))
    if len(printed) == len(expected):
        torch.testing.assert_close([normalize(value) for value in printed], expected, atol=5e-3, rtol=0)
        return
    scores = expected[0] @ expected[1].T
    if (folder / "config.json").exists():
        library_model = model.encoder.library_model
        scores = library_model.logit_scale.exp() * scores + getattr(library_model, "logit_bias", 0)
    torch.testing.assert_close(printed[0], scores, atol=0.03, rtol=0)


def log_levels():
    loggers = logging.root.manager.loggerDict.items()
    return {name: logger.level for name, logger in loggers if getattr(logger, "level", 0)}


def edited(folder, copy, file, change):
    shutil.copytree(folder, copy)
    config = json.loads((copy / file).read_text())
    change(config)
    (copy / file).write_text(json.dumps(config))
    return copy


@pytest.mark.parametrize(("start", "activation"), [("transformers", "gelu"), ("open_clip", "quick_gelu")])
def test_clip_round_trips(models, tmp_path, start, activation):
    if start == "transformers":
        source = edited(
            tiny_folder("clip"),
            tmp_path / "a",
            "config.json",
            lambda config: [config[tower].update(hidden_act=activation) for tower in ("text_config", "vision_config")],
        )
    else:
        source = edited(
            models("vit").split(":", 2)[2],
            tmp_path / "a",
            "open_clip_config.json",
            lambda config: config["model_cfg"].update(quick_gelu=activation != "gelu"),
        )
    there = mmcontent.export_model(
        source, tmp_path / "b", format={"transformers": "open_clip"}.get(start, "transformers")
    )
    back = mmcontent.export_model(there, tmp_path / "c", format=start)
    torch.testing.assert_close(
        load_encoder(back).library_model.state_dict(), load_encoder(source).library_model.state_dict(), atol=0, rtol=0
    )
    texts = [mmcontent.load(one).embed_texts(TEXTS[:1]) for one in (source, there, back)]
    torch.testing.assert_close(texts[1:], texts[:1] * 2, atol=1e-3, rtol=0)
    in_transformers = load_encoder(back if start == "transformers" else there).library_model.config
    assert in_transformers.vision_config.hidden_act == in_transformers.text_config.hidden_act == activation
    assert_snippet_follows(there, there, tmp_path)


@pytest.mark.parametrize("kind", ["tiny:siglip", "siglip2"])
def test_a_siglip_lora_run_goes_to_open_clip_and_back(models, quick, tmp_path, kind):
    mmcontent.train(quick | {"train.lr": 3e-3}, model=models(kind), tune="lora", export=True)
    there = mmcontent.export_model(quick["output"], tmp_path / "there", format="open_clip")
    back = mmcontent.export_model(there, tmp_path / "back", format="transformers")
    assert load_encoder(back).fingerprint() == load_encoder(tmp_path / "run/export").fingerprint()
    torch.testing.assert_close(stock_embeddings(str(back)), stock_embeddings(f"{tmp_path}/run/export"))


def test_open_clips_cleaning_moves_into_the_tokenizer(models, tmp_path):
    cased = mmcontent.export_model("tiny:siglip", tmp_path / "a", format="open_clip")
    (cased / "spiece.model").unlink()
    transformers.AutoTokenizer.from_pretrained(models("siglip2")).save_pretrained(cased)
    cleaning = {"tokenizer_kwargs": {"clean": "canonicalize"}}
    source = edited(
        cased, tmp_path / "b", "open_clip_config.json", lambda config: config["model_cfg"]["text_cfg"].update(cleaning)
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        mmcontent.export_model(source, tmp_path / "c", format="transformers")
    )
    assert tokenizer("A Red_Mug!") == tokenizer("a red mug") != tokenizer("a red jug")


def test_an_architecture_with_no_equivalent_is_refused_by_name(models, tmp_path):
    relu = edited(
        tiny_folder("clip"),
        tmp_path / "relu",
        "config.json",
        lambda config: [config[tower].update(hidden_act="relu") for tower in ("text_config", "vision_config")],
    )
    for model, target, named in [
        (models("resnet"), "transformers", "ModifiedResNet"),
        (models("timm"), "transformers", "cls_token"),
        (relu, "open_clip", "relu"),
        (models("dino"), "open_clip", "no text tower"),
    ]:
        with pytest.raises(UserError, match=named):
            mmcontent.export_model(model, tmp_path / "new", format=target)
        assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("tiny:siglip", {"format": "onnx"}),
        ("vit", {"format": "onnx", "tower": "image", "half": True}),
        ("dino", {"format": "onnx"}),
        ("tiny:siglip", {"half": True}),
        ("vit", {"half": True}),
        *((kind, {"tower": tower}) for kind in ("tiny:clip", "tiny:siglip") for tower in ("image", "text")),
    ],
    ids=str,
)
def test_each_form_runs_its_cards_snippet_and_names_no_path(models, tmp_path, kind, options):
    levels = log_levels()
    folder = mmcontent.export_model(models(kind), tmp_path / "out", **options)
    assert levels.items() <= log_levels().items()
    assert logging.getLogger("torch.onnx").level < logging.ERROR
    assert_snippet_follows(models(kind), folder, tmp_path, options.get("tower"))
    if options.get("format") == "onnx":
        assert (folder / "image.onnx").exists() and (folder / "text.onnx").exists() == (kind == "tiny:siglip")
    for file in folder.glob("*.safetensors"):
        assert {one.dtype for one in load_file(file).values()} == {torch.half if options.get("half") else torch.float}
    for file in folder.iterdir():
        assert not any(str(path).encode() in file.read_bytes() for path in (tmp_path.parent, sys.prefix)), file


@pytest.mark.parametrize("kind", ["siglip", "dino"])
def test_the_adapter_alone_gives_the_merged_models_logits(quick, models, tmp_path, kind):
    base = models(kind) if kind == "dino" else tiny_folder(kind)
    mmcontent.train(quick | {"train.lr": 3e-3}, model=base, tune="lora", export=True)
    adapter = mmcontent.export_model(quick["output"], tmp_path / "adapter", format="peft")
    merged = run_snippet(tmp_path / "run/export", tmp_path)
    torch.testing.assert_close(run_snippet(adapter, tmp_path, base), merged, atol=1e-4, rtol=0)
    loaded, run = load_encoder(adapter), load_encoder(quick["output"])
    torch.testing.assert_close(loaded.library_model.state_dict(), run.merged_copy().library_model.state_dict())
    with pytest.raises(UserError, match="not a tune=lora run"):
        mmcontent.export_model("tiny:clip", tmp_path / "none", format="peft")


@pytest.mark.parametrize(
    ("file", "change", "fault"),
    [
        ("tokenizer_config.json", {"do_lower_case": False}, "token ids"),
        (
            "processor_config.json",
            {
                "image_processor": {
                    "image_processor_type": "SiglipImageProcessor",
                    "size": {"height": 32, "width": 32},
                    "do_normalize": False,
                }
            },
            "image embeddings",
        ),
        (None, None, "scale or bias"),
    ],
)
def test_a_mismatch_fails_the_export_and_spares_the_one_before(tmp_path, monkeypatch, file, change, fault):
    out, save = mmcontent.export_model("tiny:clip", tmp_path / "out"), TransformersEncoder.save_stock
    before = {path: path.read_bytes() for path in out.glob("[!.]*")}

    def save_badly(encoder, folder):
        encoder.library_model.logit_bias.data += file is None
        save(encoder, folder)
        if file:
            (folder / file).write_text(json.dumps(json.loads((folder / file).read_text()) | change))

    monkeypatch.setattr(TransformersEncoder, "save_stock", save_badly)
    with pytest.raises(UserError, match=fault):
        mmcontent.export_model("tiny:siglip", out)
    assert list(tmp_path.iterdir()) == [out] and not list(out.glob(".partial*"))
    assert {path: path.read_bytes() for path in out.glob("[!.]*")} == before


@pytest.mark.parametrize("kind", ["tiny:clip", "tiny:siglip"])
def test_sentence_transformers_loads_an_export(tmp_path, kind):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(str(mmcontent.export_model(kind, tmp_path / "out")), device="cpu")
    ours, texts, picture = mmcontent.load(kind), ["A red mug", "a car with dots"], noise_image(0)
    for inputs, expected in ((texts, ours.embed_texts(texts)), ([picture], ours.embed_images(picture))):
        theirs = model.encode(inputs, convert_to_tensor=True, normalize_embeddings=True)
        torch.testing.assert_close(theirs, expected, atol=2e-3, rtol=0)
