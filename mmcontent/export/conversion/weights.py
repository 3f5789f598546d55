"""Which weight of transformers is which of open_clip. One table serves both directions."""

from collections.abc import Callable, Iterator, Mapping
from typing import Literal, NamedTuple

import torch
from torch import Tensor

TO_OPEN_CLIP: dict[str, Callable[[Tensor], Tensor]] = {
    "same": lambda value: value,
    "transposed": lambda value: value.T,
    "batched": lambda value: value[None],
    "scalar": lambda value: value.reshape(()),
}
TO_TRANSFORMERS = TO_OPEN_CLIP | {"batched": lambda value: value[0], "scalar": lambda value: value.reshape(1)}


class NoEquivalent(Exception):
    """Names the part of a model that the other library cannot express."""


class Link(NamedTuple):
    """open_clip's tensor is transformers' `parts` joined along their first axis, then changed by `form`."""

    name: str
    parts: list[str]
    form: Literal["same", "transposed", "batched", "scalar"] = "same"


def links(family: str, image_blocks: int, text_blocks: int, text: str) -> list[Link]:
    """`text` is the prefix of open_clip's text weights."""
    shared = [
        Link(f"{text}token_embedding.weight", ["text_model.embeddings.token_embedding.weight"]),
        Link(f"{text}positional_embedding", ["text_model.embeddings.position_embedding.weight"]),
        *_layer(f"{text}ln_final.", "text_model.final_layer_norm"),
        *_blocks(f"{text}transformer.resblocks", "text_model", text_blocks, OPEN_CLIP_BLOCK),
    ]
    return shared + list(_clip(image_blocks, text) if family == "clip" else _siglip(image_blocks, text))


def to_open_clip(state: Mapping[str, Tensor], table: list[Link]) -> dict[str, Tensor]:
    converted = {}
    for name, parts, form in table:
        value = torch.cat([state[part] for part in parts]) if parts[1:] else state[parts[0]]
        converted[name] = TO_OPEN_CLIP[form](value)
    if (packed := converted.pop("pool.weight", None)) is not None:
        for kind, value in (("weight", packed), ("bias", converted.pop("pool.bias"))):
            converted[f"{POOL}q.{kind}"], converted[f"{POOL}kv.{kind}"] = value.tensor_split([len(value) // 3])
    return converted


def to_transformers(state: Mapping[str, Tensor], table: list[Link]) -> dict[str, Tensor]:
    """Raises `KeyError` with the name of a weight that is missing, or that has no place in the table."""
    left = dict(state)
    converted: dict[str, Tensor] = {}
    if f"{POOL}q.weight" in left:
        for kind in ("weight", "bias"):
            left[f"pool.{kind}"] = torch.cat([left.pop(f"{POOL}q.{kind}"), left.pop(f"{POOL}kv.{kind}")])
    for name, parts, form in table:
        value = TO_TRANSFORMERS[form](left.pop(name))
        converted |= zip(parts, value.chunk(len(parts)) if parts[1:] else [value], strict=True)
    if left:
        raise KeyError(next(iter(left)))
    return converted


POOL = "visual.trunk.attn_pool."
BLOCK = (
    ["layer_norm1"],
    ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    ["self_attn.out_proj"],
    ["layer_norm2"],
    ["mlp.fc1"],
    ["mlp.fc2"],
)
OPEN_CLIP_BLOCK = ("ln_1.", "attn.in_proj_", "attn.out_proj.", "ln_2.", "mlp.c_fc.", "mlp.c_proj.")
TIMM_BLOCK = ("norm1.", "attn.qkv.", "attn.proj.", "norm2.", "mlp.fc1.", "mlp.fc2.")


def _clip(blocks: int, text: str) -> Iterator[Link]:
    yield Link("logit_scale", ["logit_scale"])
    yield Link(f"{text}text_projection", ["text_projection.weight"], "transposed")
    yield Link("visual.proj", ["visual_projection.weight"], "transposed")
    yield Link("visual.conv1.weight", ["vision_model.embeddings.patch_embedding.weight"])
    yield Link("visual.class_embedding", ["vision_model.embeddings.class_embedding"])
    yield Link("visual.positional_embedding", ["vision_model.embeddings.position_embedding.weight"])
    yield from _layer("visual.ln_pre.", "vision_model.pre_layrnorm")
    yield from _layer("visual.ln_post.", "vision_model.post_layernorm")
    yield from _blocks("visual.transformer.resblocks", "vision_model", blocks, OPEN_CLIP_BLOCK)


def _siglip(blocks: int, text: str) -> Iterator[Link]:
    yield from (Link(name, [name], "scalar") for name in ("logit_scale", "logit_bias"))
    yield from _layer(f"{text}text_projection.", "text_model.head")
    yield from _layer("visual.trunk.patch_embed.proj.", "vision_model.embeddings.patch_embedding")
    yield Link("visual.trunk.pos_embed", ["vision_model.embeddings.position_embedding.weight"], "batched")
    yield from _blocks("visual.trunk.blocks", "vision_model", blocks, TIMM_BLOCK)
    yield from _layer("visual.trunk.norm.", "vision_model.post_layernorm")
    yield Link(f"{POOL}latent", ["vision_model.head.probe"])
    yield from (Link(f"pool.{kind}", [f"vision_model.head.attention.in_proj_{kind}"]) for kind in ("weight", "bias"))
    layers = {"proj": "attention.out_proj", "norm": "layernorm", "mlp.fc1": "mlp.fc1", "mlp.fc2": "mlp.fc2"}
    for theirs, ours in layers.items():
        yield from _layer(f"{POOL}{theirs}.", f"vision_model.head.{ours}")


def _blocks(prefix: str, tower: str, count: int, names: tuple[str, ...]) -> Iterator[Link]:
    for index in range(count):
        for name, parts in zip(names, BLOCK, strict=True):
            yield from _layer(f"{prefix}.{index}.{name}", *(f"{tower}.encoder.layers.{index}.{part}" for part in parts))


def _layer(prefix: str, *parts: str) -> Iterator[Link]:
    return (Link(prefix + kind, [f"{part}.{kind}" for part in parts]) for kind in ("weight", "bias"))
