"""A LoRA run as a peft adapter, to be put on its base model."""

import re
from collections.abc import Sequence
from pathlib import Path

import peft
from PIL import Image
from safetensors.torch import save_file

from mmcontent.config.schema import Recipe
from mmcontent.encoders.encoder import Encoder
from mmcontent.encoders.hf import quiet
from mmcontent.encoders.loading import load_encoder, merge_any_adapters
from mmcontent.export.formats import Options, Output, run_transformers

HEADS = ("vision_model.head", "text_model.head", "visual_projection", "text_projection")


def write_adapter(encoder: Encoder, recipe: Recipe, base_id: str | None, folder: Path, options: Options) -> None:
    """With the trained heads, scale and bias, without which the adapter would give other logits."""
    trained = encoder.trained_parameters() | encoder.logit_parameters()
    peft.LoraConfig(
        r=recipe.lora.rank,
        lora_alpha=recipe.lora.alpha,
        target_modules=sorted({name.partition(".lora_")[0] for name in trained if ".lora_" in name}),
        modules_to_save=[head for head in HEADS if any(name.startswith(head) for name in trained)],
        base_model_name_or_path=base_id,
    ).save_pretrained(str(folder))
    tensors = {re.sub(r"(lora_[AB])\.default", r"\1", name): value.detach() for name, value in trained.items()}
    tensors = {f"base_model.model.{name}": value.half() if options.half else value for name, value in tensors.items()}
    save_file(tensors, folder / "adapter_model.safetensors", {"format": "pt"})
    with quiet():
        encoder.processor.save_pretrained(folder)


def read_adapter(folder: Path, images: Sequence[Image.Image], texts: Sequence[str], base: str) -> Output:
    encoder = load_encoder(base)
    merge_any_adapters(encoder)
    return run_transformers(peft.PeftModel.from_pretrained(encoder.library_model, folder), folder, images, texts)
