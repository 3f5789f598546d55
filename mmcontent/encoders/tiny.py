"""Tiny models with seeded random weights, on the real library classes. They need no download."""

import math
import string
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from sentencepiece import sentencepiece_model_pb2
from tokenizers.pre_tokenizers import ByteLevel

from mmcontent.encoders.hub import quiet
from mmcontent.records import world
from mmcontent.utils.cache import cache_home
from mmcontent.utils.errors import UserError
from mmcontent.utils.files import shared_folder
from mmcontent.utils.hashing import stable_hash
from mmcontent.utils.private_apis import save_on_any_rank

PIXELS = 32
TOWER = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
WORDS = [
    "a",
    "an",
    "of",
    "in",
    "on",
    "with",
    "photo",
    "tshirt",
    *world.COLOURS,
    *world.PATTERNS,
    *world.SHAPES,
]


def tiny_folder(family: str) -> Path:
    """The folder of `tiny:clip` or `tiny:siglip`. Runs name these as their base, so they must never change."""
    if family not in ("clip", "siglip"):
        raise UserError(f"Unknown model 'tiny:{family}'. Use tiny:siglip or tiny:clip.")
    folder = cache_home() / "models" / f"tiny-{family}"
    if not folder.exists():
        with shared_folder(folder) as draft, quiet(), torch.random.fork_rng(devices=[]):
            model, processor = _clip() if family == "clip" else _siglip(draft)
            _randomise(model)
            save_on_any_rank(model, draft)
            processor.save_pretrained(draft)
    return folder


def _clip() -> tuple[Any, Any]:
    letters = sorted(ByteLevel.alphabet())
    tokens = [*letters, *(f"{letter}</w>" for letter in letters), "<|startoftext|>", "<|endoftext|>"]
    tokenizer = transformers.CLIPTokenizer(vocab={token: index for index, token in enumerate(tokens)}, merges=[])
    config = transformers.CLIPConfig(**_towers(tokenizer), projection_dim=48)
    images = transformers.CLIPImageProcessor(
        size={"shortest_edge": PIXELS}, crop_size={"height": PIXELS, "width": PIXELS}
    )
    return transformers.CLIPModel(config), transformers.CLIPProcessor(images, tokenizer)


def _siglip(folder: Path) -> tuple[Any, Any]:
    proto = sentencepiece_model_pb2.ModelProto()  # type: ignore[attr-defined]
    for piece, kind in (("<pad>", "CONTROL"), ("</s>", "CONTROL"), ("<unk>", "UNKNOWN")):
        proto.pieces.add(piece=piece, type=kind)
    for piece in dict.fromkeys(["▁", *(f"▁{word}" for word in WORDS), *string.ascii_lowercase, *string.digits]):
        proto.pieces.add(piece=piece, score=-1)
    (folder / "spiece.model").write_bytes(proto.SerializeToString())
    tokenizer = transformers.SiglipTokenizer(str(folder / "spiece.model"), model_input_names=["input_ids"])
    images = transformers.SiglipImageProcessor(size={"height": PIXELS, "width": PIXELS})
    model = transformers.SiglipModel(transformers.SiglipConfig(**_towers(tokenizer)))
    return model, transformers.SiglipProcessor(images, tokenizer)


def _towers(tokenizer: Any) -> dict[str, Any]:
    special = {name: getattr(tokenizer, name) for name in ("bos_token_id", "eos_token_id", "pad_token_id")}
    return {
        "text_config": {**TOWER, **special, "vocab_size": len(tokenizer)},
        "vision_config": {**TOWER, "image_size": PIXELS, "patch_size": 4},
    }


@torch.no_grad()
def _randomise(model: torch.nn.Module) -> None:
    """With NumPy's legacy generator, whose numbers are fixed for good, unlike torch's or transformers'."""
    for name, parameter in model.named_parameters():
        values = np.random.RandomState(stable_hash(name) % 2**32).standard_normal(tuple(parameter.shape))
        if name.startswith("logit_"):
            parameter.fill_(math.log(10) if name == "logit_scale" else -5)
        elif parameter.ndim == 1:
            centre = 1 if name.endswith("weight") else 0
            parameter.copy_(torch.tensor(0.02 * values + centre))
        else:
            parameter.copy_(torch.tensor(_spread(name, parameter) * values))


def _spread(name: str, weight: torch.Tensor) -> float:
    if "position" in name:
        return 0.2
    return 1 if "token" in name else weight[0].numel() ** -0.5
