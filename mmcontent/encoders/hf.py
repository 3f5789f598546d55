"""Models of the transformers library: what all of them share, then CLIP, SigLIP and fixed-resolution SigLIP 2."""

import copy
import tempfile
from abc import abstractmethod
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from mmcontent.encoders.encoder import Encoder
from mmcontent.encoders.hub import LOADING_ERRORS, explained, load_weights, quiet
from mmcontent.encoders.inputs import ImagePreprocessor
from mmcontent.encoders.kernels import Pooling, causal_mask, pooled_token
from mmcontent.encoders.tower import PatchLayout, Stage, Tower
from mmcontent.records.images import DECODING
from mmcontent.utils.devices import packed_linear
from mmcontent.utils.errors import UserError, first_line
from mmcontent.utils.private_apis import save_on_any_rank

FUSED_GELUS = {"gelu": "none", "gelu_pytorch_tanh": "tanh"}  # by transformers' name, the form that oneDNN fuses


class TransformersEncoder(Encoder):
    """A model of the transformers library. Its `processor` has an `image_processor` and a `tokenizer`."""

    library = "transformers"

    @classmethod
    def load_stock(cls, name: str) -> Encoder:
        library_model = load_weights(transformers.AutoModel, name, attn_implementation="sdpa")
        return cls.checked(library_model, cls.load_processor(name), name)

    @classmethod
    def wrap(cls, library_model: Any, processor: Any) -> Encoder:
        """An encoder of copies of a model and its processor, so that the user's own stay as they are."""
        name = library_model.name_or_path or "The model"
        if processor is None:
            if not library_model.name_or_path:
                raise UserError("The model was not loaded by name, so its processor is unknown. Pass `processor` too.")
            with explained(name):
                processor = cls.load_processor(name)
        copied = copy.deepcopy(library_model).to("cpu", torch.float32)
        with quiet():
            copied.set_attn_implementation("sdpa")
        return cls.checked(copied, copy.deepcopy(processor), name)

    @classmethod
    @abstractmethod
    def load_processor(cls, name: str) -> Any:
        """The preprocessing and tokenizer of a hub id or a folder."""

    @classmethod
    @abstractmethod
    def checked(cls, library_model: Any, processor: Any, name: str) -> Encoder:
        """The encoder, or a refusal if the processor does not suit the model."""

    def save_stock(self, folder: Path) -> None:
        with quiet():
            save_on_any_rank(self.library_model, folder)
            self.processor.save_pretrained(folder)
            self.processor.image_processor.save_pretrained(folder)  # the file that older readers look for

    def image_preprocessor(self) -> ImagePreprocessor:
        processor = self.processor.image_processor
        scale = 1 / processor.rescale_factor if processor.do_rescale else 1.0
        mean = scale * torch.tensor(processor.image_mean if processor.do_normalize else 0.0).expand(3)
        std = scale * torch.tensor(processor.image_std if processor.do_normalize else 1.0).expand(3)
        return ImagePreprocessor(partial(_resize, processor), mean.tolist(), std.tolist())

    def preprocessing_settings(self) -> tuple[int, dict[str, Any]]:
        """All of the preprocessing, for the cache's key."""
        settings = self.processor.image_processor.to_dict()
        settings.pop("processor_class", None)
        return DECODING, settings

    def fixed_preprocessing(self) -> dict[str, Any]:
        """The preprocessing by named fields alone, for the model's identity."""
        processor = self.processor.image_processor
        preprocessor = self.image_preprocessor()
        return {
            "size": _sides(processor.size) if processor.do_resize else None,
            "crop": _sides(processor.crop_size) if processor.do_center_crop else None,
            "filter": int(processor.resample),
            "colours": [round(value, 3) for value in (*preprocessor.mean, *preprocessor.std)],
        }

    def require_input_size(self, name: str, side: int | None = None) -> None:
        """Refuse preprocessing that does not give every image one size, which is `side` if that is given."""
        wide = tuple(self.image.prepare(Image.new("RGB", (64, 32))).shape[-2:])
        if wide != self.image.input_size or (side and wide != (side, side)):
            wanted = f"{side}×{side}" if side else "one size for all"
            raise UserError(
                f"The preprocessing of {name} makes a wide image {wide[1]}×{wide[0]} pixels, and the model needs "
                f"{wanted}. Put the model's own preprocessor_config.json back."
            )


class ImageTextEncoder(TransformersEncoder):
    """The base of CLIP and SigLIP. All text cleaning is in the tokenizer, so that exports include it."""

    @classmethod
    def load_processor(cls, name: str) -> Any:
        try:
            return transformers.AutoProcessor.from_pretrained(name, trust_remote_code=False)
        except LOADING_ERRORS as error:
            raise ValueError(f"its tokenizer or preprocessing is missing or damaged ({first_line(error)})") from None

    @classmethod
    def checked(cls, library_model: Any, processor: Any, name: str) -> Encoder:
        if not (hasattr(processor, "tokenizer") and hasattr(processor, "image_processor")):
            raise UserError(f"{name} needs both a tokenizer and image preprocessing. Give its whole processor.")
        config = library_model.config
        if config.model_type == "siglip" and "Gemma" in type(processor.tokenizer).__name__:
            processor.tokenizer = _lower_casing(processor.tokenizer)
        _record_text_rules(config, library_model.text_model, processor.tokenizer)
        encoder = cls(library_model, processor)
        table = library_model.text_model.embeddings.token_embedding
        encoder._require_usable_tokenizer(name, table.num_embeddings, processor.tokenizer.all_special_ids)
        encoder.require_input_size(name, config.vision_config.image_size)
        return encoder

    @property
    def context(self) -> int:
        """The most tokens that the model reads."""
        return self.library_model.config.text_config.max_position_embeddings

    def is_truncated(self, text: str) -> bool:
        return len(self.processor.tokenizer(text, verbose=False)["input_ids"]) > self.context

    def vocabulary(self) -> Mapping[str, int]:
        return self.processor.tokenizer.get_vocab()

    def fixed_settings(self) -> Any:
        config = self.library_model.config
        return self.fixed_preprocessing(), _architecture(config.vision_config), _architecture(config.text_config)

    def _image_tower(
        self, stem: Stage, pool: Stage, head: Stage, layout: PatchLayout, pooling: Pooling | None
    ) -> Tower:
        stages = [stem, *_blocks(self.library_model.vision_model, pooling), pool, head]
        settings = (*self.preprocessing_settings(), _architecture(self.library_model.config.vision_config))
        return Tower(stages, self.image_preprocessor(), settings, layout=layout)

    def _text_tower(self, head: Stage, causal: bool) -> Tower:
        text = self.library_model.text_model
        stages = [
            Stage.of(text.embeddings),
            *_blocks(text, "end" if causal else "last"),
            Stage([text.final_layer_norm], lambda token, _: text.final_layer_norm(token[:, 0])),
            head,
        ]
        prepare = partial(_token_ids, self.processor.tokenizer, self.context, causal)
        return Tower(stages, prepare, _architecture(self.library_model.config.text_config), causal)


class Clip(ImageTextEncoder):
    """CLIP (Radford et al., 2021): a class token, a causal text tower, and a projection after each tower."""

    def build_towers(self) -> tuple[Tower, Tower]:
        vision = self.library_model.vision_model
        image = self._image_tower(
            stem=Stage.of(vision.embeddings, vision.pre_layrnorm),
            pool=Stage([vision.post_layernorm], lambda token, _: vision.post_layernorm(token[:, 0])),
            head=Stage.of(self.library_model.visual_projection),
            layout=PatchLayout(vision.embeddings.num_patches, prefix=1, last_stage=-3, norm=vision.post_layernorm),
            pooling="first",
        )
        return image, self._text_tower(Stage.of(self.library_model.text_projection), causal=True)


class Siglip(ImageTextEncoder):
    """SigLIP (Zhai et al., 2023): attention pooling of the patches, and a text tower that sees its padding."""

    def build_towers(self) -> tuple[Tower, Tower]:
        vision = self.library_model.vision_model
        image = self._image_tower(
            stem=Stage.of(vision.embeddings),
            pool=Stage.of(vision.post_layernorm),
            head=Stage([vision.head], lambda tokens, _: attention_pool(vision.head, tokens)),
            layout=PatchLayout(vision.embeddings.num_patches, prefix=0, last_stage=-1),
            pooling=None,
        )
        return image, self._text_tower(Stage.of(self.library_model.text_model.head), causal=False)


def attention_pool(head: Any, tokens: Tensor) -> Tensor:
    """SigLIP's pooling head, from `[batch, tokens, width]` to `[batch, width]`, without projecting every token.

    There is one query, so the key projection folds into it, and the value projection can follow the
    weighted sum. The key bias shifts all scores alike and drops out of the softmax.
    """
    attention = head.attention
    heads = attention.num_heads
    to_query, to_key, to_value = attention.in_proj_weight.view(3, heads, -1, tokens.shape[-1]).unbind()
    query_bias, _, value_bias = attention.in_proj_bias.view(3, heads, -1).unbind()
    query = (to_query @ head.probe.flatten() + query_bias) * attention.head_dim**-0.5
    scores = tokens @ torch.einsum("hd,hdw->wh", query, to_key)
    pooled = scores.transpose(1, 2).softmax(dim=-1) @ tokens
    hidden = attention.out_proj((torch.einsum("bhw,hdw->bhd", pooled, to_value) + value_bias).flatten(1))
    return hidden + head.mlp(head.layernorm(hidden))


def _token_ids(tokenizer: Any, context: int, causal: bool, text: str) -> Tensor:
    """A bidirectional tower sees its padding, so it must get exactly what it was trained with."""
    ids = tokenizer(text, padding=False if causal else "max_length", truncation=True, max_length=context)["input_ids"]
    return torch.tensor(ids[: ids.index(tokenizer.eos_token_id, 1) + 1] if causal else ids)


def _lower_casing(tokenizer: Any) -> Any:
    """SigLIP 2 was trained on lower case, which the tokenizer that it names does not apply."""
    with quiet():
        if tokenizer.name_or_path:
            return transformers.Siglip2Tokenizer.from_pretrained(tokenizer.name_or_path)
        with tempfile.TemporaryDirectory() as folder:
            tokenizer.save_pretrained(folder)
            return transformers.Siglip2Tokenizer.from_pretrained(folder)


def _record_text_rules(config: Any, text_model: Any, tokenizer: Any) -> None:
    """Make the library's objects, and so every export, read text as the towers do."""
    rules = {"model_max_length": config.text_config.max_position_embeddings, "padding_side": "right"}
    if config.model_type == "siglip":
        rules["model_input_names"] = ["input_ids"]  # trained with no attention mask
    for name, value in rules.items():
        setattr(tokenizer, name, value)
        tokenizer.init_kwargs[name] = value
    for name in ("bos_token_id", "eos_token_id", "pad_token_id"):  # many configs hold stale ids
        setattr(config.text_config, name, getattr(tokenizer, name))
    text_model.eos_token_id = tokenizer.eos_token_id


def _blocks(tower: Any, pooling: Pooling | None) -> list[Stage]:
    def mask(hidden: Tensor) -> Tensor | None:
        return causal_mask(hidden)[None, None] if pooling == "end" else None

    def run(layer: Any, hidden: Tensor, _: Tensor) -> Tensor:
        return layer(hidden, mask(hidden))

    def run_fused(layer: Any, hidden: Tensor, lengths: Tensor) -> Tensor:
        """The layer's forward pass, with GELU applied inside the matrix product that precedes it."""
        mlp = layer.mlp
        gelu = FUSED_GELUS.get(mlp.config.hidden_act)
        if gelu is None or type(mlp.fc1) is not nn.Linear:  # it may have an adapter
            return run(layer, hidden, lengths)
        hidden = hidden + layer.self_attn(layer.layer_norm1(hidden), mask(hidden))[0]
        return hidden + mlp.fc2(packed_linear(layer.layer_norm2(hidden), mlp.fc1.weight, mlp.fc1.bias, gelu))

    stages = [Stage([layer], partial(run, layer), partial(run_fused, layer)) for layer in tower.encoder.layers]
    if pooling:
        last = tower.encoder.layers[-1]
        stages[-1] = Stage([last], partial(_run_for_one_token, last, pooling))
    return stages


def _run_for_one_token(layer: Any, pooling: Pooling, hidden: Tensor, lengths: Tensor) -> Tensor:
    """The layer's output for the pooled token alone. The other tokens contribute only keys and values."""
    attention = layer.self_attn
    normed = layer.layer_norm1(hidden)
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


def _resize(image_processor: Any, image: Image.Image) -> Tensor:
    return image_processor(images=image, do_rescale=False, do_normalize=False, return_tensors="pt")["pixel_values"][0]


def _sides(size: Any) -> dict[str, int]:
    return {name: value for name, value in dict(size).items() if value}
