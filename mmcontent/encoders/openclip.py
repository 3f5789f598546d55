"""The open_clip back end. ViT and timm-ViT towers split into stages; any other runs whole, without the cache."""

import json
import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import open_clip
import torch
from open_clip import factory
from open_clip.transformer import ResidualAttentionBlock, TextTransformer, VisionTransformer
from safetensors import SafetensorError
from safetensors.torch import save_model
from timm.models.vision_transformer import VisionTransformer as TimmViT
from torch import Tensor, nn

from mmcontent.encoders.encoder import Encoder
from mmcontent.encoders.hf import quiet
from mmcontent.encoders.tower import Pooling, Stage, Tower, causal_mask, pooled_token
from mmcontent.records.images import DECODING
from mmcontent.utils.errors import UserError, first_line
from mmcontent.utils.files import write_json
from mmcontent.utils.logging import warn

CONFIG, WEIGHTS = "open_clip_config.json", "open_clip_model.safetensors"


class Processor(NamedTuple):
    transform: Callable[[Any], Tensor]
    tokenizer: Any
    config: dict[str, Any]


class OpenClip(Encoder):
    library = "open_clip"

    def build_towers(self) -> tuple[Tower, Tower]:
        return self._image_tower(), self._text_tower()

    def is_truncated(self, text: str) -> bool:
        return len(self.processor.tokenizer.encode(text, add_special_tokens=True)) > self.library_model.context_length

    def save_stock(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        save_model(self.library_model, str(folder / WEIGHTS))
        self.save_settings(folder)

    def save_settings(self, folder: Path) -> None:
        """The architecture, the preprocessing and the tokenizer."""
        preprocessing = open_clip.get_model_preprocess_cfg(self.library_model)
        write_json(folder / CONFIG, {"model_cfg": self.processor.config, "preprocess_cfg": preprocessing})
        if hasattr(self.processor.tokenizer, "save_pretrained"):
            self.processor.tokenizer.save_pretrained(folder)

    def _image_tower(self) -> Tower:
        visual, config = self.library_model.visual, self.processor.config
        settings = (
            DECODING,
            open_clip.get_model_preprocess_cfg(self.library_model),
            config["vision_cfg"],
            config.get("quick_gelu"),
        )
        if type(visual) is VisionTransformer and visual.attn_pool is None:
            stem = [visual.conv1, visual.class_embedding, visual.positional_embedding, visual.ln_pre]
            stages = [
                Stage(stem, lambda pixels, _: visual._embeds(pixels)),
                *_blocks(visual, "first" if visual.pool_type == "tok" else None),
                Stage([visual.ln_post], lambda hidden, _: visual._pool(hidden)[0]),
                Stage([visual.proj], lambda pooled, _: pooled @ visual.proj),
            ]
        elif type(getattr(visual, "trunk", None)) is TimmViT:
            trunk = visual.trunk
            tokens = [one for one in (trunk.pos_embed, trunk.cls_token, trunk.reg_token) if one is not None]
            head = [one for one in (trunk.attn_pool, trunk.fc_norm, trunk.head, visual.head) if one is not None]
            stages = [
                Stage(
                    [trunk.patch_embed, *tokens, trunk.norm_pre],
                    lambda pixels, _: trunk.norm_pre(trunk._pos_embed(trunk.patch_embed(pixels))),
                ),
                *map(Stage.of, trunk.blocks),
                Stage.of(trunk.norm),
                Stage(head, lambda hidden, _: visual.head(trunk.forward_head(hidden))),
            ]
        else:
            return _whole(visual, self.library_model.encode_image, self.processor.transform)
        return Tower(stages, self.processor.transform, settings)

    def _text_tower(self) -> Tower:
        text, config = getattr(self.library_model, "text", self.library_model), self.processor.config
        pooling = getattr(text, "text_pool_type", None) or getattr(text, "pool_type", None)
        is_plain = text is self.library_model or (
            type(text) is TextTransformer and text.cls_emb is None and not text.use_pad_mask
        )

        def tokenize(words: str) -> Tensor:
            return self.processor.tokenizer([words])[0]

        if not is_plain or pooling not in ("argmax", "last") or (pooling == "argmax") != (text.attn_mask is not None):
            if text is self.library_model:
                raise UserError(f"This model pools text by '{pooling}'. Set custom_text to true in its {CONFIG}.")
            return _whole(text, self.library_model.encode_text, tokenize)
        causal = pooling == "argmax"

        def prepare(words: str) -> Tensor:
            ids = tokenize(words)
            return ids[: ids.argmax() + 1] if causal else ids

        def embed(ids: Tensor, _: Tensor) -> Tensor:
            return text.token_embedding(ids) + text.positional_embedding[: ids.shape[1]]

        def project(pooled: Tensor, _: Tensor) -> Tensor:
            projection = text.text_projection
            return projection(pooled) if isinstance(projection, nn.Module) else pooled @ projection

        if text.text_projection is None:
            return _whole(text, self.library_model.encode_text, tokenize)
        stages = [
            Stage([text.token_embedding, text.positional_embedding], embed),
            *_blocks(text, "end" if causal else "last"),
            Stage([text.ln_final], lambda token, _: text.ln_final(token[:, 0])),
            Stage([text.text_projection], project),
        ]
        return Tower(stages, prepare, (config["text_cfg"], config.get("quick_gelu")), causal)


def _blocks(tower: Any, pooling: Pooling | None) -> list[Stage]:
    def run(block: Any, hidden: Tensor, _: Tensor) -> Tensor:
        return block(hidden, attn_mask=causal_mask(hidden) if pooling == "end" else None)

    def run_last(hidden: Tensor, lengths: Tensor) -> Tensor:
        if pooling is None:
            return run(last, hidden, lengths)
        if not isinstance(last, ResidualAttentionBlock):
            return pooled_token(run(last, hidden, lengths), lengths, pooling)[0]
        (token, seen), normed = pooled_token(hidden, lengths, pooling), last.ln_1(hidden)
        token = token + last.ls_1(last.attention(last.ln_1(token), normed, normed, seen))
        return token + last.ls_2(last.mlp(last.ln_2(token)))

    *blocks, last = tower.transformer.resblocks
    return [*(Stage([block], partial(run, block)) for block in blocks), Stage([last], run_last)]


def _whole(module: Any, encode: Callable[[Tensor], Tensor], prepare: Callable[[Any], Tensor]) -> Tower:
    """A tower that runs in one call. Its stages only say which weights each `tune` mode trains."""
    groups = [members for _, members in module.layer_groups()]
    owned = {id(parameter) for members in groups for parameter in Stage(members, _unchanged).parameters()}
    stem, *blocks, head = groups
    stem = [*stem, *(parameter for parameter in module.parameters() if id(parameter) not in owned)]
    stages = [Stage(members, _unchanged) for members in (stem, *blocks, [])]
    return Tower([*stages, Stage(head, lambda values, _: encode(values))], prepare, None, splits=False)


def _unchanged(values: Tensor, _: Tensor) -> Tensor:
    return values


def load_open_clip(name: str) -> Encoder:
    """Load `ARCH[:TAG]`, `hf-hub:ID` or `local-dir:PATH`. Only a bare `ARCH` may have random weights."""
    is_stored = name.startswith(("hf-hub:", "local-dir:"))
    architecture, _, tag = (name, "", "") if is_stored else name.partition(":")
    if not is_stored and architecture not in open_clip.list_models():
        raise UserError(f"open_clip has no architecture '{architecture}'. See open_clip.list_pretrained().")
    if not (is_stored or tag):
        warn(f"open_clip:{name} names no pretrained tag, so its weights are random.")
    # OpenAI's weights need QuickGELU, which open_clip only warns about.
    quick_gelu = bool(tag and open_clip.get_pretrained_cfg(architecture, tag).get("quick_gelu"))
    logging.getLogger("open_clip").setLevel(logging.CRITICAL)
    try:
        with quiet(), torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            library_model, _, transform = open_clip.create_model_and_transforms(
                architecture, tag or None, force_quick_gelu=quick_gelu, require_pretrained=bool(is_stored or tag)
            )
            config = _stored_config(name) if is_stored else open_clip.get_model_config(architecture)
            tokenizer = open_clip.get_tokenizer(architecture)
    except (OSError, RuntimeError, ValueError, SafetensorError) as error:
        raise UserError(f"Cannot load open_clip:{name}: {first_line(error)}. Check the name and its weights.") from None
    if type(library_model) not in (open_clip.CLIP, open_clip.CustomTextCLIP):
        raise UserError(f"open_clip:{name} is a {type(library_model).__name__}. Use a model with just two towers.")
    config = config | ({"quick_gelu": True} if quick_gelu else {})
    return OpenClip(library_model.requires_grad_(False), Processor(transform, tokenizer, config))


def _stored_config(name: str) -> dict[str, Any]:
    scheme, _, place = name.partition(":")
    stored = factory._get_hf_config(place) if scheme == "hf-hub" else json.loads((Path(place) / CONFIG).read_bytes())
    return stored["model_cfg"]
