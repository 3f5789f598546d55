"""Image-only models of the DINO line, from the transformers library. An embedding is the class token."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import transformers
from torch import Tensor, nn

from mmcontent.encoders.encoder import Encoder
from mmcontent.encoders.hf import TransformersEncoder
from mmcontent.encoders.inputs import input_size
from mmcontent.encoders.tower import PatchLayout, Stage, Tower


class ImageOnlyProcessor(NamedTuple):
    """An image processor in the shape of an image-text model's processor."""

    image_processor: Any
    tokenizer: None = None

    def save_pretrained(self, folder: Path) -> None:
        self.image_processor.save_pretrained(folder)


class ImageOnlyEncoder(TransformersEncoder):
    """A vision transformer with no projection, whose head is therefore its final norm."""

    @classmethod
    def load_processor(cls, name: str) -> Any:
        return transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)

    @classmethod
    def checked(cls, library_model: Any, processor: Any, name: str) -> Encoder:
        encoder = cls(library_model, ImageOnlyProcessor(getattr(processor, "image_processor", processor)))
        encoder.require_input_size(name)
        return encoder

    def fixed_settings(self) -> Any:
        return self.fixed_preprocessing(), self._architecture()

    def _architecture(self) -> tuple[Any, ...]:
        config = self.library_model.config
        rope = getattr(config, "rope_theta", None)
        return config.model_type, config.num_attention_heads, config.hidden_act, config.layer_norm_eps, rope

    def _input_size(self) -> tuple[int, int]:
        return input_size(self.image_preprocessor())

    def _towers(
        self, layers: Sequence[nn.Module], run: Callable[..., Tensor], norm: nn.Module, can_drop: bool
    ) -> tuple[Tower, Tower]:
        config = self.library_model.config
        embeddings = self.library_model.embeddings
        # The mask token serves pretraining alone. With no gradient, it would make DDP wait for ever.
        stem = [weight for name, weight in embeddings.named_parameters() if name != "mask_token"]
        stages = [
            Stage(stem, lambda pixels, _: embeddings(pixels)),
            *(Stage([layer], partial(run, layer)) for layer in layers),
            Stage([], lambda tokens, _: tokens[:, 0]),
            Stage.of(norm),
        ]
        height, width = self._input_size()
        layout = PatchLayout(
            patches=(height // config.patch_size) * (width // config.patch_size),
            prefix=1 + getattr(config, "num_register_tokens", 0),
            last_stage=-2,
            norm=norm,
            can_drop=can_drop,
        )
        settings = (*self.preprocessing_settings(), self._architecture())
        return Tower(stages, self.image_preprocessor(), settings, layout=layout), Tower.without_text()


class Dinov2(ImageOnlyEncoder):
    """DINOv2 (Oquab et al., 2023), with or without registers."""

    def build_towers(self) -> tuple[Tower, Tower]:
        def run(layer: nn.Module, tokens: Tensor, _: Tensor) -> Tensor:
            return layer(tokens)

        return self._towers(self.library_model.encoder.layer, run, self.library_model.layernorm, can_drop=True)


class Dinov3(ImageOnlyEncoder):
    """DINOv3's vision transformers (Siméoni et al., 2025). Their rotary positions need the whole grid of patches."""

    def build_towers(self) -> tuple[Tower, Tower]:
        model = self.library_model
        size = self._input_size()
        rotary = next(module for name, module in model.named_children() if name.startswith(("rope", "rotary")))

        def run(layer: nn.Module, tokens: Tensor, _: Tensor) -> Tensor:
            return layer(tokens, position_embeddings=rotary(tokens.new_empty(0, 3, *size)))  # it reads the shape alone

        return self._towers(model.model.layer, run, model.norm, can_drop=False)
