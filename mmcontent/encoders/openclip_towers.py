"""open_clip's models as towers. Its ViTs and timm's split into stages; any other tower runs whole."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from open_clip.transformer import ResidualAttentionBlock, TextTransformer, VisionTransformer
from timm.layers import resample_abs_pos_embed
from timm.models.vision_transformer import VisionTransformer as TimmViT
from torch import Tensor, nn

from mmcontent.encoders.inputs import ImagePreprocessor, input_size
from mmcontent.encoders.kernels import Pooling, causal_mask, pooled_token
from mmcontent.encoders.tower import PatchLayout, Stage, Tower


def image_tower(model: Any, prepare: ImagePreprocessor, settings: Any) -> Tower:
    visual = model.visual
    if type(visual) is VisionTransformer and visual.attn_pool is None and visual.pool_type in ("tok", "avg"):
        stages, layout = _vit_stages(visual)
    elif type(getattr(visual, "trunk", None)) is TimmViT:
        stages, layout = _timm_stages(visual, input_size(prepare))
    else:
        return _whole(visual, model.encode_image, prepare, settings)
    return Tower(stages, prepare, settings, layout=layout)


def text_tower(model: Any, tokenizer: Any, settings: Any) -> Tower:
    text = getattr(model, "text", model)
    is_plain = text is model or (type(text) is TextTransformer and text.cls_emb is None and not text.use_pad_mask)
    pooling = getattr(text, "text_pool_type", None) or getattr(text, "pool_type", None)
    if not (is_plain and is_usual_pooling(pooling, text.attn_mask is not None)) or text.text_projection is None:
        return _whole(text, model.encode_text, partial(_token_ids, tokenizer, False), settings)
    causal = pooling == "argmax"

    def embed(ids: Tensor, _: Tensor) -> Tensor:
        return text.token_embedding(ids) + text.positional_embedding[: ids.shape[1]]

    def project(pooled: Tensor, _: Tensor) -> Tensor:
        projection = text.text_projection
        return projection(pooled) if isinstance(projection, nn.Module) else pooled @ projection

    stages = [
        Stage([text.token_embedding, text.positional_embedding], embed),
        *_blocks(text, "end" if causal else "last"),
        Stage([text.ln_final], lambda token, _: text.ln_final(token[:, 0])),
        Stage([text.text_projection], project),
    ]
    return Tower(stages, partial(_token_ids, tokenizer, causal), settings, causal)


def is_usual_pooling(pooling: str | None, causal: bool) -> bool:
    """Whether a text tower pools as CLIP's or as SigLIP's does."""
    return pooling == ("argmax" if causal else "last")


def _token_ids(tokenizer: Any, causal: bool, text: str) -> Tensor:
    ids = tokenizer([text])[0]
    return ids[: ids.argmax() + 1] if causal else ids


def _vit_stages(visual: Any) -> tuple[list[Stage], PatchLayout]:
    pools_first = visual.pool_type == "tok"

    def embed(pixels: Tensor, _: Tensor) -> Tensor:
        patches = visual.conv1(pixels).flatten(2).mT
        first = visual.class_embedding.to(patches.dtype).expand(len(patches), 1, -1)
        return visual.ln_pre(torch.cat([first, patches], dim=1) + visual.positional_embedding.to(patches.dtype))

    def pool(tokens: Tensor, _: Tensor) -> Tensor:
        if pools_first:
            return visual.ln_post(tokens[:, 0])
        if visual.final_ln_after_pool:
            return visual.ln_post(tokens[:, 1:].mean(dim=1))
        return visual.ln_post(tokens[:, 1:]).mean(dim=1)

    stages = [
        Stage([visual.conv1, visual.class_embedding, visual.positional_embedding, visual.ln_pre], embed),
        *_blocks(visual, "first" if pools_first else None),
        Stage([visual.ln_post], pool),
        Stage([visual.proj], lambda pooled, _: pooled @ visual.proj),
    ]
    patches = len(visual.positional_embedding) - 1
    return stages, PatchLayout(patches, prefix=1, last_stage=-3 if pools_first else -2, norm=visual.ln_post)


def _timm_stages(visual: Any, size: tuple[int, int]) -> tuple[list[Stage], PatchLayout]:
    trunk = visual.trunk
    prefix = [token for token in (trunk.cls_token, trunk.reg_token) if token is not None]
    grid = trunk.patch_embed.dynamic_feat_size(size)

    def embed(pixels: Tensor, _: Tensor) -> Tensor:
        patches = trunk.patch_embed(pixels).flatten(1, -2)
        leading = [token.expand(len(patches), -1, -1) for token in prefix]
        positions = 0 if trunk.pos_embed is None else trunk.pos_embed
        if trunk.dynamic_img_size and trunk.pos_embed is not None:
            placed = 0 if trunk.no_embed_class else trunk.num_prefix_tokens
            positions = resample_abs_pos_embed(positions, grid, trunk.patch_embed.grid_size, placed)
        if trunk.no_embed_class:
            return trunk.norm_pre(torch.cat([*leading, patches + positions], dim=1))
        return trunk.norm_pre(torch.cat([*leading, patches], dim=1) + positions)

    tokens = [token for token in (trunk.pos_embed, *prefix) if token is not None]
    head = [part for part in (trunk.attn_pool, trunk.fc_norm, trunk.head, visual.head) if part is not None]
    stages = [
        Stage([trunk.patch_embed, *tokens, trunk.norm_pre], embed),
        *map(Stage.of, trunk.blocks),
        Stage.of(trunk.norm),
        Stage(head, lambda hidden, _: visual.head(trunk.forward_head(hidden))),
    ]
    return stages, PatchLayout(grid[0] * grid[1], trunk.num_prefix_tokens, last_stage=-1)


def _blocks(tower: Any, pooling: Pooling | None) -> list[Stage]:
    def run(block: Any, hidden: Tensor, _: Tensor) -> Tensor:
        return block(hidden, attn_mask=causal_mask(hidden) if pooling == "end" else None)

    def run_last(hidden: Tensor, lengths: Tensor) -> Tensor:
        if pooling is None:
            return run(last, hidden, lengths)
        if not isinstance(last, ResidualAttentionBlock):
            return pooled_token(run(last, hidden, lengths), lengths, pooling)[0]
        token, seen = pooled_token(hidden, lengths, pooling)
        normed = last.ln_1(hidden)
        token = token + last.ls_1(last.attention(last.ln_1(token), normed, normed, seen))
        return token + last.ls_2(last.mlp(last.ln_2(token)))

    *blocks, last = tower.transformer.resblocks
    return [*(Stage([block], partial(run, block)) for block in blocks), Stage([last], run_last)]


def _whole(module: Any, encode: Callable[[Tensor], Tensor], prepare: Callable[[Any], Tensor], settings: Any) -> Tower:
    """A tower that runs in one call. Its stages only say which weights each `tune` mode trains."""
    groups = [members for _, members in module.layer_groups()]
    owned = {id(parameter) for members in groups for parameter in Stage(members, _unchanged).parameters()}
    stem, *blocks, head = groups
    stem = [*stem, *(parameter for parameter in module.parameters() if id(parameter) not in owned)]
    stages = [Stage(members, _unchanged) for members in (stem, *blocks, [])]
    return Tower([*stages, Stage(head, lambda values, _: encode(values))], prepare, settings, splits=False)


def _unchanged(values: Tensor, _: Tensor) -> Tensor:
    return values
