"""Conversion, the other forms of an export, and the model card."""

import json
import re
import shutil
import sys

import pytest
import torch
import transformers
from huggingface_hub import ModelCard
from safetensors.torch import load_file

import mmcontent
from mmcontent import UserError
from mmcontent.encoders.hf import TransformersEncoder
from mmcontent.encoders.loading import load_encoder
from mmcontent.encoders.tiny import tiny_folder
from support.helpers import noise_image
from support.stock import TEXTS, stock_embeddings


def run_snippet(folder, tmp_path, base=""):
    code = re.search("```python(.*?)```", (folder / "README.md").read_text(), re.DOTALL)[1]
    noise_image(0).save(tmp_path / "photo.jpg")
    for placeholder, path in {
        "path/to/this/folder": folder,
        "path/to/base/model": base,
        "photo.jpg": tmp_path / "photo.jpg",
    }.items():
        code = code.replace(placeholder, str(path))
    printed = []
    exec(code, {"print": printed.append})
    assert printed and all(torch.as_tensor(one).isfinite().all() for one in printed)
    return printed


def edited(folder, copy, file, change):
    shutil.copytree(folder, copy)
    config = json.loads((copy / file).read_text())
    change(config)
    (copy / file).write_text(json.dumps(config))
    return copy


@pytest.mark.parametrize("activation", ["gelu", "quick_gelu"])
@pytest.mark.parametrize("start", ["transformers", "open_clip"])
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
    run_snippet(there, tmp_path)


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
    ]:
        with pytest.raises(UserError, match=named):
            mmcontent.export_model(model, tmp_path / "new/out", format=target)
        assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("tiny:siglip", {"format": "onnx"}),
        ("tiny:clip", {"format": "onnx", "tower": "text", "half": True}),
        ("vit", {"format": "onnx"}),
        ("vit", {"half": True}),
        ("tiny:siglip", {"half": True}),
        *((kind, {"tower": tower}) for kind in ("tiny:clip", "tiny:siglip") for tower in ("image", "text")),
    ],
    ids=str,
)
def test_each_form_runs_its_cards_snippet_and_names_no_path(models, tmp_path, kind, options):
    folder = mmcontent.export_model(models(kind), tmp_path / "out", **options)
    printed = run_snippet(folder, tmp_path)
    if options.get("format") == "onnx":  # a batch of two texts and one image, where the check ran three of each
        ours = mmcontent.load(models(kind)).embed_texts(["a photo of a blue mug.", "a photo of a red mug."])
        torch.testing.assert_close(torch.tensor(printed[-1]), ours, atol=5e-3, rtol=0)
        assert (folder / "image.onnx").exists() == ("tower" not in options)
    for file in folder.glob("*.safetensors"):
        assert {one.dtype for one in load_file(file).values()} == {torch.half if options.get("half") else torch.float}
    for file in folder.iterdir():
        assert not any(str(path).encode() in file.read_bytes() for path in (tmp_path.parent, sys.prefix)), file


@pytest.mark.parametrize("kind", ["clip", "siglip"])
def test_the_adapter_alone_gives_the_merged_models_logits(quick, tmp_path, kind):
    mmcontent.train(quick | {"train.lr": 3e-3}, model=f"tiny:{kind}", tune="lora", export=True)
    adapter = mmcontent.export_model(quick["output"], tmp_path / "adapter", format="peft")
    merged = run_snippet(tmp_path / "run/export", tmp_path)
    torch.testing.assert_close(run_snippet(adapter, tmp_path, tiny_folder(kind)), merged, atol=1e-4, rtol=0)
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
    before = {path: path.read_bytes() for path in out.iterdir()}

    def save_badly(encoder, folder):
        encoder.library_model.logit_bias.data += file is None
        save(encoder, folder)
        if file:
            (folder / file).write_text(json.dumps(json.loads((folder / file).read_text()) | change))

    monkeypatch.setattr(TransformersEncoder, "save_stock", save_badly)
    with pytest.raises(UserError, match=fault):
        mmcontent.export_model("tiny:siglip", out)
    assert list(tmp_path.iterdir()) == [out] and {path: path.read_bytes() for path in out.iterdir()} == before


def test_the_card_tells_how_the_model_was_made_and_how_it_scores(quick, models, tmp_path):
    base = shutil.copytree(tiny_folder("siglip"), tmp_path / "base")
    (base / "README.md").write_text("---\nlicense: mit\n---\n")
    diffusion = {"variants.engine": ["compose", "diffusion"], "diffusion.generator": models("sd-turbo")}
    results = mmcontent.train(quick | diffusion, model=base)
    (tmp_path / "suite.yaml").write_text("title: T\nsets:\n  '<b>x|y': {data: 'world:gallery:8', tasks: zeroshot}\n")
    mmcontent.evaluate_suite(tmp_path / "suite.yaml", [base, tmp_path / "run"], tmp_path / "suite")
    folder = mmcontent.export_model(tmp_path / "run", tmp_path / "out", results=tmp_path / "suite")
    card = ModelCard.load(folder / "README.md")
    scores = {(one.dataset_name, one.metric_type): one.metric_value for one in card.data.eval_results}
    assert scores["validation.queries", "identity/map"] == round(
        100 * results["after"]["identity"]["metrics"]["map"], 2
    )
    assert ("<b>x|y", "zeroshot/acc1") in scores and r"\<b\>x\|y" in card.text and card.data.license == "mit"
    for words in ("8 images of 8 instances", "8 from the diffusion engine", "a local generator", "train.steps: 4"):
        assert words in card.text
    assert str(tmp_path.parent) not in card.content and "catalog" not in card.content
    mmcontent.train(output=tmp_path / "run", train={"interpolate": 1})
    with pytest.raises(UserError, match="these very weights"):
        mmcontent.export_model(tmp_path / "run", tmp_path / "other", results=tmp_path / "suite")


@pytest.mark.parametrize("kind", ["tiny:clip", "tiny:siglip"])
def test_sentence_transformers_loads_an_export(tmp_path, kind):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(str(mmcontent.export_model(kind, tmp_path / "out")), device="cpu")
    ours, texts, picture = mmcontent.load(kind), ["A red mug", "a car with dots"], noise_image(0)
    for inputs, expected in ((texts, ours.embed_texts(texts)), ([picture], ours.embed_images(picture))):
        theirs = model.encode(inputs, convert_to_tensor=True, normalize_embeddings=True)
        torch.testing.assert_close(theirs, expected, atol=2e-3, rtol=0)
