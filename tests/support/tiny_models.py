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
# As the `worldwide` models: pooled at an end token that is not the last id, and not marked as a custom text tower.
OPEN_CLIP["worldwide"] = OPEN_CLIP["vit"] | {
    "vision_cfg": OPEN_CLIP["vit"]["vision_cfg"] | {"pool_type": "avg"},
    "text_cfg": TEXT | {"vocab_size": 100, "hf_tokenizer_name": "local", "pool_type": "eos", "eos_id": 1},
}
OPEN_CLIP["registers"] = OPEN_CLIP["timm"] | {
    "vision_cfg": OPEN_CLIP["timm"]["vision_cfg"]
    | {"timm_model_kwargs": {"img_size": 32, "depth": 2, "reg_tokens": 2, "no_embed_class": True}}
}
IMAGE_ONLY = {
    "dinov2": {"model_type": "dinov2"},
    "dinov2-registers": {"model_type": "dinov2_with_registers", "num_register_tokens": 2},
    "dinov3": {"model_type": "dinov3_vit", "num_register_tokens": 2, "intermediate_size": 64},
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
        if kind in OPEN_CLIP:
            make_open_clip(OPEN_CLIP[kind], folder)
        elif kind in IMAGE_ONLY:
            make_image_only(IMAGE_ONLY[kind], folder)
        else:
            {"siglip2": make_siglip2}[kind](folder)
    return f"open_clip:local-dir:{folder}" if kind in OPEN_CLIP else str(folder)


def make_image_only(settings, folder):
    """Resized and then cropped, as DINOv2 is."""
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 32, "patch_size": 8}
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(**sizes, **settings))
    for weight in model.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    model.save_pretrained(folder)
    images = transformers.BitImageProcessor(size={"shortest_edge": 36}, crop_size={"height": 32, "width": 32})
    images.save_pretrained(folder)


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
