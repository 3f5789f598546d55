"""The diffusion engine on diffusers' own pipelines. Random weights paint noise, so most tests turn the gate off."""

import csv
import inspect
import json
import shutil
import weakref
from dataclasses import replace
from pathlib import Path

import diffusers
import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import mmcontent
from mmcontent.config.sections.variants import Diffusion
from mmcontent.records.manifest import write_manifest
from mmcontent.records.reading import read_records
from mmcontent.variants.engines.diffusion.generator import Generator
from support.helpers import log_of, noise_image, words, write_shards
from support.launchers import launch
from support.tiny_generators import FAMILIES

FAST = {"diffusion.steps": 2, "gate.enabled": False, "masks.auto": False, "variants.size": 64}

pytestmark = pytest.mark.slow


@pytest.fixture
def vary(cli, catalog, tmp_path, models):
    """Runs the command on three objects, and returns the variants or else the error."""
    write_manifest(catalog, read_records(catalog)[:3])

    def run(out="out", family="sd15", data=catalog, per_image=2, **settings):
        flags = ["--engine", "diffusion", "--generator", models(family), "--per-image", per_image]
        settings = FAST | {key.replace("__", "."): value for key, value in settings.items()}
        run.result = cli("variants", data, "--out", tmp_path / out, *flags, *words(settings))
        return read_records(tmp_path / out / "manifest.csv") if run.result.code == 0 else run.result.err

    return run


@pytest.fixture
def calls(monkeypatch):
    """Each call of a pipeline, as its class and arguments."""
    made, pipeline = [], Generator.pipeline

    class Spy:
        def __init__(self, real):
            self.real, self.set_ip_adapter_scale = real, real.set_ip_adapter_scale

        def __call__(self, **arguments):
            made.append((type(self.real), arguments))
            return self.real(**arguments)

    monkeypatch.setattr(Generator, "pipeline", lambda *given, **named: Spy(pipeline(*given, **named)))
    return made


def pixels(record):
    return np.asarray(Image.open(record.image).convert("RGB")).astype(int)


def assert_same_pictures(first, second):
    assert [one.image.name for one in first] == [one.image.name for one in second]
    assert max(np.abs(pixels(a) - pixels(b)).max() for a, b in zip(first, second, strict=True)) <= 1


@pytest.mark.parametrize("family", FAMILIES)
def test_every_mode_runs_on_every_family_with_arguments_that_it_declares(vary, models, calls, family):
    helpers = {"diffusion__controlnet": models(f"{family}+controlnet")}
    helpers["diffusion__ip_adapter"] = models(f"{family}+adapter")
    modes = ["scene", "restyle", "lookalike", "caption"]
    settings = {"diffusion__modes": f"[{','.join(modes)}]", "diffusion__negative_prompt": "text"} | helpers
    variants = vary(family=family, per_image=4, **settings)
    assert sorted(variant.mode for variant in variants) == sorted(modes * 3), variants
    assert all(pixels(variant).std() > 5 and variant.engine == "diffusion" for variant in variants)
    xl = "XL" * ("xl" in family)
    assert {kind.__name__ for kind, _ in calls} == {
        f"StableDiffusion{xl}InpaintPipeline",
        f"StableDiffusion{xl}ControlNetInpaintPipeline",
    }
    for kind, arguments in calls:  # their **kwargs would swallow a wrong name
        assert set(arguments) <= set(inspect.signature(kind.__call__).parameters)
        assert (arguments["guidance_scale"] == 0) == ("turbo" in family)


def test_controlnet_and_the_adapter_act_on_restyle_alone(vary, models):
    modes = {"diffusion__modes": "[scene,restyle]"}
    plain = vary("plain", **modes)
    for key, part in (("diffusion__controlnet", "controlnet"), ("diffusion__ip_adapter", "adapter")):
        for old, new in zip(plain, vary(part, **modes, **{key: models(f"sd15+{part}")}), strict=True):
            assert (np.abs(pixels(old) - pixels(new)).max() > 1) == (new.mode == "restyle")


def test_scene_leaves_the_objects_pixels_intact(vary, tmp_path, calls):
    picture = np.zeros((90, 90, 4), np.uint8)
    picture[10:80, 10:45], picture[10:80, 45:80] = (201, 13, 77, 255), (5, 180, 240, 255)
    (tmp_path / "own").mkdir()
    Image.fromarray(picture).save(tmp_path / "own/a.png")
    variants = vary(data=tmp_path / "own", per_image=6, variants__size=128)
    masks = [mask for _, arguments in calls for mask in arguments["mask_image"]]
    for variant, mask in zip(variants, masks, strict=True):
        kept = np.asarray(mask.resize((128, 128), Image.Resampling.LANCZOS)) == 0
        exact = [(pixels(variant) == colour).all(axis=2) for colour in ((201, 13, 77), (5, 180, 240))]
        assert (exact[0] | exact[1])[kept].mean() > 0.9  # the rest lie on the seam between the colours
        assert np.argwhere(exact[0])[:, 1].mean() < np.argwhere(exact[1])[:, 1].mean()  # never mirrored
        assert pixels(variant)[~kept].std(axis=0).min() > 5
    assert len({tuple(np.argwhere(np.asarray(mask) == 0).mean(axis=0).round()) for mask in masks}) > 3


def test_the_generator_is_asked_for_what_the_caption_says(vary, calls, monkeypatch):
    monkeypatch.setattr(Generator, "fits", lambda *_: True)  # a tiny tokenizer spends a token on each letter
    variants = vary(per_image=5)
    assert [prompt for _, arguments in calls for prompt in arguments["prompt"]] == [one.caption for one in variants]
    assert all(
        one.style["background"] in one.caption and not {"count", "occlusion"} & set(one.style) for one in variants
    )


def test_an_image_with_no_mask_is_restyled_in_its_own_shape(vary, tmp_path):
    (tmp_path / "own").mkdir()
    noise_image(0, (60, 120)).save(tmp_path / "own/a.png")
    assert {(one.mode, pixels(one).shape) for one in vary(data=tmp_path / "own")} == {("restyle", (32, 64, 3))}


def test_a_lookalike_keeps_the_scene_and_is_another_instance(vary, quick, tmp_path):
    variants = vary(per_image=1, diffusion__modes="lookalike")
    for variant, source in zip(variants, read_records(quick["data"]), strict=True):
        assert variant.instance != source.instance and (variant.label, variant.caption) == (source.label, None)
    bottle = Image.open(read_records(quick["data"])[1].image).convert("RGB").resize((64, 64))
    difference = np.abs(pixels(variants[1]) - np.asarray(bottle))
    assert difference[:, :10].mean() < 2 and difference[30:50, 26:38].mean() > 20
    mmcontent.train(quick | {"data": [quick["data"], tmp_path / "out"], "variants.per_image": 0})
    assert json.loads((tmp_path / "run/run.json").read_text())["counts"]["instances"] == 6


@pytest.mark.parametrize("family", ["sd15", "sdxl-turbo"])
def test_a_variant_does_not_depend_on_batch_size_or_resume(vary, calls, family):
    modes = {"family": family, "diffusion__modes": "[scene,restyle]"}
    whole = vary("whole", diffusion__batch_size=3, **modes)
    assert max(len(arguments["prompt"]) for _, arguments in calls) == 3
    assert "takes about" in vary.result.err
    pieces = vary("pieces", diffusion__batch_size=1, **modes)
    assert_same_pictures(whole, pieces)
    pieces[1].image.unlink()
    pieces[4].image.write_bytes(b"cut short")
    calls.clear()
    assert_same_pictures(whole, vary("pieces", **modes))
    assert sum(len(arguments["prompt"]) for _, arguments in calls) == 2
    assert not {one.image.name for one in vary("whole", diffusion__steps=3, **modes)} & {
        one.image.name for one in whole
    }


def test_half_precision_reaches_the_weights(vary, monkeypatch):
    dtypes = set()
    pipeline = Generator.pipeline

    def noting(generator, controlled):
        dtypes.add(pipeline(generator, controlled).unet.dtype)
        return pipeline(generator, controlled)

    monkeypatch.setattr(Generator, "pipeline", noting)
    assert len(vary(per_image=1, diffusion__precision="bf16")) == 3
    assert dtypes == {torch.bfloat16}


def test_captioned_shards_go_through_variants_and_two_ranks_to_an_export(quick, models, tmp_path):
    (tmp_path / "in").mkdir()
    settings = quick | FAST | {"data": write_shards(tmp_path / "in", [3, 2]), "stream": True, "export": True}
    settings |= {"variants.engine": ["compose", "diffusion"], "diffusion.generator": models("sd15")}
    settings |= {"gate.enabled": True, "gate.model": models("dino"), "variants.fraction": 0.7}
    mmcontent.train(settings, output=tmp_path / "one")
    code, output = launch(2, [{"do": "train", "settings": settings, "out": tmp_path / "result"}], tmp_path)
    assert code == 0 and "after" in json.loads((tmp_path / "result.1").read_text()), output
    one, two = (read_records(f"{tmp_path / run}/variants/shards/*.tar") for run in ("one", "run"))
    assert {record.engine for record in two} == {None, "compose", "diffusion"}
    assert len({record.instance for record in two}) == 5
    assert_same_pictures(one, two)
    assert mmcontent.load(tmp_path / "run/export").embed_texts("a mug").isfinite().all()


def test_objects_from_words_become_real_instances(quick, models, tmp_path, monkeypatch):
    settings = quick | FAST | {"diffusion.generator": models("sd-turbo"), "diffusion.per_class": 2}
    mmcontent.train(settings, data="words:mug, apple")
    objects, variants = read_records(tmp_path / "run/objects"), read_records(tmp_path / "run/variants")
    assert [(one.instance, one.caption, one.source) for one in objects[1:3]] == [
        ("mug 2", "a mug", None),
        ("apple 1", "an apple", None),
    ]
    assert len({one.image.read_bytes() for one in objects}) == 4
    assert {one.source for one in variants} == {one.image for one in objects}
    pictures = [one.image.read_bytes() for one in objects]
    monkeypatch.delattr(Generator, "pipeline")  # a resumed run generates nothing
    mmcontent.train(output=tmp_path / "run")
    assert [one.image.read_bytes() for one in read_records(tmp_path / "run/objects")] == pictures


def test_images_from_captions_train_only_as_the_stablerep_baseline(vary, quick, models, tmp_path):
    assert {one.caption for one in vary(diffusion__modes="caption")} == {r.caption for r in read_records(quick["data"])}
    premade = quick | {"data": tmp_path / "out", "variants.per_image": 0}
    with pytest.raises(mmcontent.UserError, match=r"objective\.positives=caption"):
        mmcontent.train(premade)
    mmcontent.train(premade, objective={"positives": "caption"})
    assert log_of(quick["output"])[1]["image_image"] > 0


@pytest.mark.parametrize("fault", ["flagged", "not finite", "blank"])
def test_failed_pictures_are_recorded_and_retried_a_bounded_number_of_times(vary, monkeypatch, tmp_path, fault):
    pipeline, spoil = Generator.pipeline, [1]

    def spoiling(generator, controlled):
        real = pipeline(generator, controlled)
        if not hasattr(real, "is_hooked"):
            real.is_hooked = real.vae.decoder.register_forward_hook(after_decoding)
            real.safety_checker.register_forward_pre_hook(before_checking)
        return real

    def after_decoding(module, inputs, output):
        if fault != "flagged" and spoil and spoil.pop():
            output[:] = torch.nan if fault == "not finite" else -1

    def before_checking(checker, inputs):
        checker.concept_embeds_weights.data.fill_(-2 if fault == "flagged" and spoil and spoil.pop() else 2)

    monkeypatch.setattr(Generator, "pipeline", spoiling)
    assert len(vary(per_image=1, diffusion__batch_size=1)) == 3
    rejected = [row for row in csv.DictReader((tmp_path / "out/verdicts.csv").open()) if row["reason"]]
    assert len(rejected) == 1 and fault in rejected[0]["reason"]
    assert not (tmp_path / "out" / rejected[0]["image"]).exists()
    spoil += [1] * 100
    assert f"9 of 9 scene variants were rejected, most with '{fault}" in vary("b", per_image=1, diffusion__batch_size=1)


def test_the_gate_keeps_scenes_and_stops_a_generator_that_loses_the_object(vary, models, tmp_path):
    gate = {"gate__enabled": True, "gate__model": models("dino"), "variants__size": 128}
    assert len(vary("scenes", **gate)) == 6
    assert len(vary("lookalikes", diffusion__modes="lookalike", **gate)) == 6
    error = vary(diffusion__modes="restyle", **gate)
    assert vary.result.code == 2 and "the object drifted" in error and "diffusion.strength" in error
    assert (tmp_path / "out/gate.html").exists() and not (tmp_path / "out/manifest.csv").exists()


def test_faults_are_named_before_weights_load(vary, cli, catalog, tmp_path, models, monkeypatch):
    assert "another family" in vary(diffusion__modes="restyle", diffusion__controlnet=models("sdxl+controlnet"))
    monkeypatch.delattr(diffusers.AutoPipelineForInpainting, "from_pretrained")
    assert "at least 4" in vary(diffusion__modes="restyle", diffusion__strength=0.3)
    assert "there is none" in vary(diffusion__offload=True)
    assert ".safetensors" in vary(diffusion__ip_adapter="adapter.bin")
    write_manifest(catalog, [replace(record, caption=None) for record in read_records(catalog)])
    assert "needs a caption" in vary(diffusion__modes="caption")
    command = ["variants", catalog, "--out", tmp_path / "none", "--generator", tmp_path]
    assert "engine is compose" in cli(*command).err
    result = cli(*command, "--engine", "diffusion")
    assert result.code == 2 and f"Cannot load diffusion.generator={tmp_path}" in result.err
    assert not (tmp_path / "none").exists()


def test_a_long_subject_is_shortened_so_that_the_scene_is_seen(vary, catalog, calls, models):
    caption = "a mug " + "with very many shiny things " * 30
    write_manifest(catalog, [replace(read_records(catalog)[0], caption=caption.strip())])
    variants = vary()
    tokenizer = transformers.CLIPTokenizer.from_pretrained(models("sd15"), subfolder="tokenizer")
    for variant, prompt in zip(variants, calls[0][1]["prompt"], strict=True):
        assert len(tokenizer(prompt)["input_ids"]) <= 77 and "a mug" in prompt and caption.strip() in variant.caption
        assert all(words in prompt for words in variant.style.values())


def test_a_damaged_half_precision_generator_is_not_called_missing(vary, models, tmp_path):
    copy = shutil.copytree(models("sd15-inpainting"), tmp_path / "copy")
    weights = next(copy.glob("unet/*.fp16.safetensors"))
    weights.write_bytes(weights.read_bytes()[:100])
    with pytest.raises(mmcontent.UserError, match=f"Unable to load weights.*{weights.name}"):
        Generator(Diffusion(generator=copy)).pipeline(controlled=False)
    weights.unlink()
    with pytest.raises(mmcontent.UserError, match="no file named"):
        Generator(Diffusion(generator=copy)).pipeline(controlled=False)


def test_a_vit_h_adapter_for_sdxl_gets_the_image_encoder_of_sd15(models, tmp_path, monkeypatch):
    adapter = Path(models("sdxl+adapter"))
    shutil.copytree(adapter.parent / "image_encoder", tmp_path / "models/image_encoder")
    (tmp_path / "sdxl_models/image_encoder").mkdir(parents=True)  # the wrong one, which would not load
    file = shutil.copy(adapter, tmp_path / "sdxl_models/ip-adapter_sdxl_vit-h.safetensors")
    assert Generator(Diffusion(generator=models("sdxl"), ip_adapter=file)).pipeline(False).image_encoder is not None
    asked = []
    kind = diffusers.StableDiffusionXLInpaintPipeline
    monkeypatch.setattr(kind, "load_ip_adapter", lambda _, place, **options: asked.append((place, options)))
    for name in ("ip-adapter_sdxl_vit-h", "ip-adapter_sdxl"):
        hub_id = f"h94/IP-Adapter/sdxl_models/{name}.safetensors"
        Generator(Diffusion(generator=models("sdxl"), ip_adapter=hub_id)).pipeline(False)
    assert [options.get("image_encoder_folder") for _, options in asked] == ["models/image_encoder", None]
    assert {(place, options["subfolder"]) for place, options in asked} == {("h94/IP-Adapter", "sdxl_models")}


def test_sdxl_inpaints_at_just_under_full_strength(vary, calls):
    for family, strength in (("sdxl", 0.99), ("sdxl-turbo", 1), ("sd15", 1)):
        vary(family, family, per_image=1)
        assert calls[-1][1]["strength"] == strength


def test_the_generator_is_gone_when_training_starts(quick, models, monkeypatch):
    networks = []
    pipeline = Generator.pipeline

    def noting(generator, controlled):
        networks.append(weakref.ref(pipeline(generator, controlled).unet))
        return pipeline(generator, controlled)

    class Look(mmcontent.Callback):
        def on_before_update(self, trainer):
            assert networks and not any(network() for network in networks)

    monkeypatch.setattr(Generator, "pipeline", noting)
    named = {"variants.engine": "diffusion", "diffusion.generator": models("sd-turbo"), "variants.per_image": 1}
    mmcontent.train(quick | FAST | named, callbacks=[Look()])
