"""From open_clip to transformers."""

import copy
import re
import string
from pathlib import Path
from typing import Any

import open_clip
import transformers
from open_clip.transformer import TextTransformer, VisionTransformer
from timm.models.vision_transformer import VisionTransformer as TimmViT
from tokenizers import Regex, normalizers

from mmcontent.encoders.encoder import Encoder
from mmcontent.encoders.families import FAMILIES
from mmcontent.export.conversion.weights import NoEquivalent, links, to_transformers
from mmcontent.utils.private_apis import save_on_any_rank

FILTERS = {"bilinear": 2, "bicubic": 3}


def convert(encoder: Encoder, folder: Path) -> Encoder:
    """The same model in transformers, by way of files in the empty `folder`."""
    library_model = encoder.library_model
    text = getattr(library_model, "text", library_model)
    family = _family(encoder, text)
    tokenizer = _tokenizer(encoder.processor.tokenizer)
    processor = _image_processor(open_clip.get_model_preprocess_cfg(library_model), family)
    words = _tower(text.transformer.resblocks) | {
        "vocab_size": len(text.token_embedding.weight),
        "max_position_embeddings": len(text.positional_embedding),
    }
    is_clip = family == "clip"
    image = _tower(library_model.visual.transformer.resblocks if is_clip else library_model.visual.trunk.blocks)
    patches = library_model.visual.conv1 if is_clip else library_model.visual.trunk.patch_embed.proj
    image |= {"patch_size": patches.kernel_size[0], "image_size": _side(library_model.visual.image_size)}
    table = links(
        family, image["num_hidden_layers"], words["num_hidden_layers"], "" if text is library_model else "text."
    )
    try:
        state = to_transformers(library_model.state_dict(), table)
    except KeyError as weight:
        raise NoEquivalent(f"a layout that differs at the weight {weight}") from None
    if is_clip:
        width = {"projection_dim": len(state["text_projection.weight"])}
        model = transformers.CLIPModel(transformers.CLIPConfig(text_config=words, vision_config=image, **width))
    else:
        words["projection_size"] = len(state["text_model.head.weight"])
        model = transformers.SiglipModel(transformers.SiglipConfig(text_config=words, vision_config=image))
    model.load_state_dict(state)
    save_on_any_rank(model, folder)
    kind = transformers.CLIPProcessor if is_clip else transformers.SiglipProcessor
    kind(processor, tokenizer).save_pretrained(folder)
    return FAMILIES.get(family).load_stock(str(folder))


def _family(encoder: Encoder, text: Any) -> str:
    visual = getattr(encoder.library_model.visual, "trunk", encoder.library_model.visual)
    if type(visual) not in (VisionTransformer, TimmViT):
        raise NoEquivalent(f"a {type(visual).__name__} image tower")
    if text is not encoder.library_model and type(text) is not TextTransformer:
        raise NoEquivalent(f"a {type(text).__name__} text tower")
    is_clip = type(visual) is VisionTransformer
    pooling = visual.pool_type if is_clip else visual.global_pool
    if pooling != ("tok" if is_clip else "map") or not encoder.image.splits:
        raise NoEquivalent(f"a {type(visual).__name__} that pools by '{pooling}'")
    if not encoder.text.splits or encoder.text.causal != is_clip:
        raise NoEquivalent(f"a text tower unlike that of {'CLIP' if is_clip else 'SigLIP'}")
    return "clip" if is_clip else "siglip"


def _tower(blocks: Any) -> dict[str, Any]:
    """From the first of open_clip's blocks, or of timm's."""
    block = blocks[0]
    inner, activation = list(block.mlp.children())[:2]
    kind = "GELUTanh" if getattr(activation, "approximate", "") == "tanh" else type(activation).__name__
    activations = {"GELU": "gelu", "QuickGELU": "quick_gelu", "GELUTanh": "gelu_pytorch_tanh"}
    if kind not in activations:
        raise NoEquivalent(f"the activation {kind}")
    return {
        "hidden_size": inner.in_features,
        "intermediate_size": inner.out_features,
        "num_hidden_layers": len(blocks),
        "num_attention_heads": block.attn.num_heads,
        "hidden_act": activations[kind],
        "layer_norm_eps": (block.ln_1 if hasattr(block, "ln_1") else block.norm1).eps,
    }


def _image_processor(config: dict[str, Any], family: str) -> Any:
    side = _side(config["size"])
    mode = config.get("resize_mode", "shortest")
    if mode not in ("shortest", "squash") or config.get("interpolation", "bicubic") not in FILTERS:
        raise NoEquivalent(f"images resized by '{mode}' and '{config.get('interpolation')}'")
    square = {"height": side, "width": side}
    shared = {
        "image_mean": list(config["mean"]),
        "image_std": list(config["std"]),
        "resample": FILTERS[config.get("interpolation", "bicubic")],
    }
    if mode == "shortest":
        return transformers.CLIPImageProcessor(size={"shortest_edge": side}, crop_size=square, **shared)
    if family == "clip":
        return transformers.CLIPImageProcessor(size=square, do_center_crop=False, **shared)
    return transformers.SiglipImageProcessor(size=square, **shared)


def _tokenizer(tokenizer: Any) -> Any:
    if type(tokenizer) is open_clip.SimpleTokenizer:
        special = {"<start_of_text>": "<|startoftext|>", "<end_of_text>": "<|endoftext|>"}
        vocabulary = {special.get(token, token): index for token, index in tokenizer.encoder.items()}
        return transformers.CLIPTokenizer(
            vocab=vocabulary, merges=sorted(tokenizer.bpe_ranks, key=tokenizer.bpe_ranks.get)
        )
    if not hasattr(tokenizer, "tokenizer") or tokenizer.tokenizer_mode or tokenizer.strip_sep_token:
        raise NoEquivalent(f"a {type(tokenizer).__name__} with rules of its own")
    inner = tokenizer.tokenizer
    if tokenizer.clean_fn("A,") == "A," or not hasattr(inner, "backend_tokenizer"):
        return inner
    # open_clip cleans text before its tokenizer sees it. Here the tokenizer itself has to.
    rules = [normalizers.Lowercase(), normalizers.Replace(Regex(r"\s+"), " "), normalizers.Strip()]
    if tokenizer.clean_fn("a,") == "a":
        rules = [
            normalizers.Replace("_", " "),
            normalizers.Replace(Regex(f"[{re.escape(string.punctuation)}]"), ""),
            *rules,
        ]
    backend = copy.deepcopy(inner.backend_tokenizer)
    backend.normalizer = normalizers.Sequence(rules + ([backend.normalizer] if backend.normalizer else []))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **inner.special_tokens_map)


def _side(size: Any) -> int:
    sides = set(size) if isinstance(size, tuple | list) else {size}
    if len(sides) > 1:
        raise NoEquivalent(f"an input of {size} pixels")
    return sides.pop()
