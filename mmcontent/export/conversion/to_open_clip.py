"""From transformers to open_clip."""

from pathlib import Path
from typing import Any

import open_clip
from safetensors.torch import save_file

from mmcontent.encoders.encoder import Encoder
from mmcontent.encoders.openclip import CONFIG, WEIGHTS, OpenClip
from mmcontent.export.conversion.weights import NoEquivalent, links, to_open_clip
from mmcontent.utils.files import write_json

INTERPOLATIONS = {2: "bilinear", 3: "bicubic"}
TANH = ("gelu_pytorch_tanh", "gelu_new")


def convert(encoder: Encoder, folder: Path) -> Encoder:
    """The same model in open_clip, by way of files in the empty `folder`."""
    config = encoder.library_model.config
    if config.model_type not in ("clip", "siglip"):
        raise NoEquivalent(f"the architecture {config.model_type}")
    tokenizer = encoder.processor.tokenizer
    image = config.vision_config
    text = config.text_config
    is_clip = config.model_type == "clip"
    model = _clip(config, tokenizer) if is_clip else _siglip(image, text)
    stored = {"model_cfg": model, "preprocess_cfg": _preprocessing(encoder.processor.image_processor, image.image_size)}
    table = links(config.model_type, image.num_hidden_layers, text.num_hidden_layers, "" if is_clip else "text.")
    state = to_open_clip(encoder.library_model.state_dict(), table)
    write_json(folder / CONFIG, stored)
    save_file({name: value.contiguous().clone() for name, value in state.items()}, folder / WEIGHTS)
    tokenizer.save_pretrained(folder)
    return OpenClip.load_stock(f"local-dir:{folder}")


def _clip(config: Any, tokenizer: Any) -> dict[str, Any]:
    image = config.vision_config
    text = config.text_config
    if (image.hidden_act == "quick_gelu") != (text.hidden_act == "quick_gelu"):
        raise NoEquivalent("QuickGELU in only one tower")
    if tokenizer.eos_token_id != max(tokenizer.get_vocab().values()):
        raise NoEquivalent("an end token that is not the last of its vocabulary")
    usual = open_clip.SimpleTokenizer().encoder
    is_usual = len(tokenizer) == len(usual) and len(usual.items() - tokenizer.get_vocab().items()) <= 2
    vision = {"image_size": image.image_size, "patch_size": image.patch_size}
    return {
        "embed_dim": config.projection_dim,
        "quick_gelu": image.hidden_act == "quick_gelu",
        "vision_cfg": _blocks(image) | vision | {"head_width": image.hidden_size // image.num_attention_heads},
        "text_cfg": _text(text) | ({} if is_usual else {"hf_tokenizer_name": "local"}),
    }


def _siglip(image: Any, text: Any) -> dict[str, Any]:
    if image.layer_norm_eps != 1e-6 or "quick_gelu" in (image.hidden_act, text.hidden_act):
        raise NoEquivalent("a SigLIP tower with QuickGELU or an unusual norm")
    trunk = {
        "img_size": image.image_size,
        "patch_size": image.patch_size,
        "embed_dim": image.hidden_size,
        "depth": image.num_hidden_layers,
        "num_heads": image.num_attention_heads,
        "mlp_ratio": _blocks(image)["mlp_ratio"],
        "act_layer": "gelu_tanh" if image.hidden_act in TANH else "gelu",
    }
    timm = {"timm_model_name": "vit_base_patch16_siglip_224", "timm_pool": "map", "timm_proj": "none"}
    pooling = {"no_causal_mask": True, "proj_bias": True, "pool_type": "last"}
    return {
        "embed_dim": image.hidden_size,
        "init_logit_bias": -10,
        "custom_text": True,
        "vision_cfg": {"image_size": image.image_size, **timm, "timm_model_kwargs": trunk},
        "text_cfg": _text(text) | pooling | {"hf_tokenizer_name": "local"},
    }


def _text(text: Any) -> dict[str, Any]:
    sizes = {"context_length": text.max_position_embeddings, "vocab_size": text.vocab_size}
    return _blocks(text) | sizes | {"heads": text.num_attention_heads}


def _blocks(tower: Any) -> dict[str, Any]:
    if tower.hidden_act not in ("gelu", "quick_gelu", *TANH):
        raise NoEquivalent(f"the activation {tower.hidden_act}")
    width = tower.hidden_size
    inner = tower.intermediate_size
    return {
        "width": width,
        "layers": tower.num_hidden_layers,
        "mlp_ratio": (inner if int(width * (inner / width)) == inner else inner + 0.5) / width,  # it rounds down
        "norm_kwargs": {"eps": tower.layer_norm_eps},
        **({"act_kwargs": {"approximate": "tanh"}} if tower.hidden_act in TANH else {}),
    }


def _preprocessing(processor: Any, side: int) -> dict[str, Any]:
    size = {key: value for key, value in dict(processor.size).items() if value}
    mode = "squash" if size == {"height": side, "width": side} else "shortest"
    if mode == "shortest" and not (size == {"shortest_edge": side} and processor.do_center_crop):
        raise NoEquivalent(f"images resized to {size} for an input of {side}")
    if int(processor.resample) not in INTERPOLATIONS:
        raise NoEquivalent(f"images resized with Pillow's filter {int(processor.resample)}")
    colours = {"mean": list(processor.image_mean), "std": list(processor.image_std)}
    return {"size": side, **colours, "interpolation": INTERPOLATIONS[int(processor.resample)], "resize_mode": mode}
