"""Tiny random models in the layouts of real ones that the tests cannot download."""

import json
import shutil
import string

import open_clip
import torch
import transformers
from safetensors.torch import save_model

from mmcontent.encoders.tiny import tiny_folder
from support.tiny_generators import make_blip, make_dino, make_generator

TEXT = {"context_length": 32, "vocab_size": 49408, "width": 32, "heads": 2, "layers": 2}
OPEN_CLIP = {
    "vit": {
        "embed_dim": 24,
        "quick_gelu": True,
        "vision_cfg": {"image_size": 32, "layers": 2, "width": 32, "head_width": 16, "patch_size": 8},
        "text_cfg": TEXT,
    },
    "timm": {
        "embed_dim": 64,
        "custom_text": True,
        "init_logit_bias": -10,
        "vision_cfg": {
            "image_size": 32,
            "timm_model_name": "test_vit",
            "timm_pool": "map",
            "timm_proj": "none",
            "timm_model_kwargs": {"img_size": 32, "depth": 2},
        },
        "text_cfg": TEXT
        | {
            "vocab_size": 100,
            "hf_tokenizer_name": "local",
            "no_causal_mask": True,
            "proj_bias": True,
            "pool_type": "last",
        },
    },
    "resnet": {
        "embed_dim": 24,
        "vision_cfg": {"image_size": 32, "layers": [1, 1, 1, 1], "width": 8, "patch_size": None},
        "text_cfg": TEXT,
    },
}


def make_model(kind, folder):
    if kind.startswith("sd"):
        return make_generator(kind, folder)
    if kind in ("dino", "blip"):
        if not folder.exists():
            {"dino": make_dino, "blip": make_blip}[kind](folder)
        return str(folder)
    if not folder.exists():
        torch.manual_seed(0)
        make_siglip2(folder) if kind == "siglip2" else make_open_clip(OPEN_CLIP[kind], folder)
    return str(folder) if kind == "siglip2" else f"open_clip:local-dir:{folder}"


def make_open_clip(config, folder):
    folder.mkdir()
    preprocessing = {"mean": [0.3, 0.4, 0.5], "std": [0.2, 0.3, 0.4], "resize_mode": "squash"}
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config, "preprocess_cfg": preprocessing}))
    save_model(open_clip.create_model(f"local-dir:{folder}"), str(folder / "open_clip_model.safetensors"))
    if "hf_tokenizer_name" in config["text_cfg"]:
        transformers.AutoTokenizer.from_pretrained(tiny_folder("siglip")).save_pretrained(folder)


def make_siglip2(folder):
    """As published: a SigLIP model with a case-sensitive Gemma tokenizer of unlimited length."""
    shutil.copytree(tiny_folder("siglip"), folder, ignore=shutil.ignore_patterns("*token*", "spiece*"))
    tokens = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", "▁", *string.ascii_letters]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    options = {"add_bos_token": False, "add_eos_token": True, "padding_side": "right"}
    transformers.GemmaTokenizer(vocab=vocabulary, merges=[], **options).save_pretrained(folder)
