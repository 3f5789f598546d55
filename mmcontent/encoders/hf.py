"""The transformers back end: CLIP, SigLIP and fixed-resolution SigLIP 2."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image
from safetensors import SafetensorError
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from mmcontent.encoders.encoder import Encoder
from mmcontent.encoders.tower import Pooling, Stage, Tower, causal_mask, pooled_token
from mmcontent.records.images import DECODING
from mmcontent.utils.errors import UserError, first_line


class TransformersEncoder(Encoder):
    """What the two families share. The tokenizer is the whole text-cleaning rule, so exports carry it."""

    library = "transformers"

    @property
    def context(self) -> int:
        return self.library_model.config.text_config.max_position_embeddings

    def is_truncated(self, text: str) -> bool:
        return len(self.processor.tokenizer(text, verbose=False)["input_ids"]) > self.context

    def save_stock(self, folder: Path) -> None:
        with quiet():
            self.library_model.save_pretrained(folder)
            self.processor.save_pretrained(folder)
            self.processor.image_processor.save_pretrained(folder)  # the file that older readers look for

    def _image_tower(self, stem: Stage, pool: Stage, head: Stage, pooling: Pooling | None = None) -> Tower:
        def prepare(image: Image.Image) -> Tensor:
            return self.processor.image_processor(images=image, return_tensors="pt")["pixel_values"][0]

        preprocessing = self.processor.image_processor.to_dict()
        preprocessing.pop("processor_class", None)
        settings = (DECODING, preprocessing, _architecture(self.library_model.config.vision_config))
        return Tower([stem, *_blocks(self.library_model.vision_model, pooling), pool, head], prepare, settings)

    def _text_tower(self, head: Stage, causal: bool) -> Tower:
        text, tokenizer = self.library_model.text_model, self.processor.tokenizer

        def prepare(words: str) -> Tensor:
            # A bidirectional tower sees its padding, so it must get exactly what it was trained with.
            padding = False if causal else "max_length"
            ids = tokenizer(words, padding=padding, truncation=True, max_length=self.context)["input_ids"]
            return torch.tensor(ids[: ids.index(tokenizer.eos_token_id, 1) + 1] if causal else ids)

        stages = [
            Stage.of(text.embeddings),
            *_blocks(text, "end" if causal else "last"),
            Stage([text.final_layer_norm], lambda token, _: text.final_layer_norm(token[:, 0])),
            head,
        ]
        return Tower(stages, prepare, _architecture(self.library_model.config.text_config), causal)


class Clip(TransformersEncoder):
    def build_towers(self) -> tuple[Tower, Tower]:
        vision = self.library_model.vision_model
        image = self._image_tower(
            stem=Stage.of(vision.embeddings, vision.pre_layrnorm),
            pool=Stage([vision.post_layernorm], lambda token, _: vision.post_layernorm(token[:, 0])),
            head=Stage.of(self.library_model.visual_projection),
            pooling="first",
        )
        return image, self._text_tower(Stage.of(self.library_model.text_projection), causal=True)


class Siglip(TransformersEncoder):
    def build_towers(self) -> tuple[Tower, Tower]:
        vision = self.library_model.vision_model
        image = self._image_tower(
            stem=Stage.of(vision.embeddings),
            pool=Stage.of(vision.post_layernorm),
            head=Stage([vision.head], lambda tokens, _: attention_pool(vision.head, tokens)),
        )
        return image, self._text_tower(Stage.of(self.library_model.text_model.head), causal=False)


def attention_pool(head: Any, tokens: Tensor) -> Tensor:
    """SigLIP's pooling head, without projecting every token.

    There is one query, so the key projection folds into it, and the value projection can follow the
    weighted sum. The key bias shifts all scores alike and drops out of the softmax.
    """
    attention = head.attention
    heads, width = attention.num_heads, tokens.shape[-1]
    to_query, to_key, to_value = attention.in_proj_weight.view(3, heads, -1, width).unbind()
    query_bias, _, value_bias = attention.in_proj_bias.view(3, heads, -1).unbind()
    query = (to_query @ head.probe.flatten() + query_bias) * attention.head_dim**-0.5
    scores = tokens @ torch.einsum("hd,hdw->wh", query, to_key)
    pooled = scores.transpose(1, 2).softmax(dim=-1) @ tokens
    hidden = attention.out_proj((torch.einsum("bhw,hdw->bhd", pooled, to_value) + value_bias).flatten(1))
    return hidden + head.mlp(head.layernorm(hidden))


def load_transformers(name: str) -> Encoder:
    """Load a hub id or a folder in fp32, whatever precision it was stored in."""
    try:
        with quiet():
            config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
            if config.model_type not in ("clip", "siglip"):
                raise UserError(
                    f"{name} is a '{config.model_type}' model. Use CLIP, SigLIP or a fixed-resolution "
                    "SigLIP 2, such as google/siglip-base-patch16-224."
                )
            library_model, report = transformers.AutoModel.from_pretrained(
                name, dtype=torch.float32, attn_implementation="sdpa", output_loading_info=True
            )
            processor = transformers.AutoProcessor.from_pretrained(name, trust_remote_code=False)
            if config.model_type == "siglip" and "Gemma" in type(processor.tokenizer).__name__:
                # SigLIP 2 was trained on lower case, which the tokenizer that it names does not apply.
                processor.tokenizer = transformers.Siglip2Tokenizer.from_pretrained(name)
    except (OSError, ValueError, SafetensorError) as error:
        raise UserError(
            f"Cannot load the model {name}: {first_line(error)}. Check the id or folder, and your connection."
        ) from None
    if missing := sorted(report["missing_keys"]):
        raise UserError(f"{name} lacks {len(missing)} weights, such as {missing[0]}. Use a complete model.")
    _record_text_rules(library_model.config, library_model.text_model, processor.tokenizer)
    return (Clip if config.model_type == "clip" else Siglip)(library_model.requires_grad_(False), processor)


def _record_text_rules(config: Any, text_model: Any, tokenizer: Any) -> None:
    """Make the stock objects, and so every export, read text as the towers do."""
    rules = {"model_max_length": config.text_config.max_position_embeddings, "padding_side": "right"}
    if config.model_type == "siglip":
        rules["model_input_names"] = ["input_ids"]  # trained with no attention mask
    for name, value in rules.items():
        setattr(tokenizer, name, value)
        tokenizer.init_kwargs[name] = value
    for name in ("bos_token_id", "eos_token_id", "pad_token_id"):  # many configs hold stale ids
        setattr(config.text_config, name, getattr(tokenizer, name))
    text_model.eos_token_id = tokenizer.eos_token_id


@contextmanager
def quiet() -> Iterator[None]:
    """Hide transformers' bars and its warnings about things that this module checks itself."""
    logging = transformers.utils.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def _blocks(tower: Any, pooling: Pooling | None) -> list[Stage]:
    def run(layer: Any, hidden: Tensor, _: Tensor) -> Tensor:
        return layer(hidden, causal_mask(hidden)[None, None] if pooling == "end" else None)

    *layers, last = tower.encoder.layers
    stages = [Stage([layer], partial(run, layer)) for layer in layers]
    return [*stages, Stage([last], partial(_run_for_one_token, last, pooling) if pooling else partial(run, last))]


def _run_for_one_token(layer: Any, pooling: Pooling, hidden: Tensor, lengths: Tensor) -> Tensor:
    """What the layer makes of the pooled token. The others need only their keys and values."""
    attention, normed = layer.self_attn, layer.layer_norm1(hidden)
    token, seen = pooled_token(hidden, lengths, pooling)
    query, keys, values = (
        one.unflatten(2, (-1, attention.head_dim)).transpose(1, 2)
        for one in (attention.q_proj(layer.layer_norm1(token)), attention.k_proj(normed), attention.v_proj(normed))
    )
    dropout = attention.dropout if attention.training else 0.0
    mixed = scaled_dot_product_attention(query, keys, values, seen, dropout, scale=attention.scale)
    token = token + attention.out_proj(mixed.transpose(1, 2).flatten(2))
    return token + layer.mlp(layer.layer_norm2(token))


def _architecture(config: Any) -> tuple[Any, ...]:
    return config.model_type, config.num_attention_heads, config.hidden_act, config.layer_norm_eps
