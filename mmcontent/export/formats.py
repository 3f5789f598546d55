"""The forms that an export can take. Each writes a model, and reads it back with nothing but stock libraries."""

import copy
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from PIL import Image
from torch import Tensor

from mmcontent.encoders.encoder import Encoder
from mmcontent.encoders.hf import quiet
from mmcontent.utils.errors import optional
from mmcontent.utils.files import write_json

TOWER_CLASSES = {
    ("clip", "image"): "CLIPVisionModelWithProjection",
    ("clip", "text"): "CLIPTextModelWithProjection",
    ("siglip", "image"): "SiglipVisionModel",
    ("siglip", "text"): "SiglipTextModel",
}

# Without these, sentence-transformers pads SigLIP's text to the longest in the batch, and embeds it wrongly.
SENTENCE_TRANSFORMERS = {
    "modules.json": [{"idx": 0, "name": "0", "path": "", "type": "sentence_transformers.models.Transformer"}],
    "sentence_bert_config.json": {
        "modality_config": {
            tower: {"method": f"get_{tower}_features", "method_output_name": "pooler_output"}
            for tower in ("text", "image")
        },
        "module_output_name": "sentence_embedding",
        "processing_kwargs": {"text": {"padding": "max_length"}},
    },
}


@dataclass(frozen=True)
class Options:
    format: str
    tower: str | None = None
    half: bool = False
    repo: str | None = None  # where it will live on the hub

    @property
    def towers(self) -> list[str]:
        return [self.tower] if self.tower else ["image", "text"]


class Output(NamedTuple):
    """What the stock library makes of some images and texts. A missing tower leaves its parts out."""

    ids: Tensor | None
    images: Tensor | None
    texts: Tensor | None
    logits: Tensor | None = None


def write_stock(encoder: Encoder, folder: Path, options: Options) -> None:
    if options.tower:
        model = _tower_alone(encoder.library_model, options.tower)
        with quiet():
            (model.half() if options.half else model).save_pretrained(folder)
        write_preprocessing(encoder, folder, options)
        return
    if options.half:
        encoder = type(encoder)(copy.deepcopy(encoder.library_model).half(), encoder.processor)
    encoder.save_stock(folder)
    if encoder.library == "transformers" and not encoder.text.causal:
        for name, settings in SENTENCE_TRANSFORMERS.items():
            write_json(folder / name, settings)
    if encoder.library == "open_clip" and options.repo:  # from the hub, it looks for a tokenizer under this name
        path = folder / "open_clip_config.json"
        config = json.loads(path.read_bytes())
        if config["model_cfg"]["text_cfg"].get("hf_tokenizer_name"):
            config["model_cfg"]["text_cfg"]["hf_tokenizer_name"] = options.repo
            write_json(path, config)


def write_preprocessing(encoder: Encoder, folder: Path, options: Options) -> None:
    if encoder.library == "open_clip":
        encoder.save_settings(folder)  # type: ignore[operator]
        return
    with quiet():
        if "image" in options.towers:
            encoder.processor.image_processor.save_pretrained(folder)
        if "text" in options.towers:
            encoder.processor.tokenizer.save_pretrained(folder)


def read_inputs(
    folder: Path, images: Sequence[Image.Image], texts: Sequence[str], towers: Sequence[str]
) -> tuple[Any, Any]:
    """Pixels and token ids, by the preprocessing that an export carries."""
    if (folder / "open_clip_config.json").exists():
        open_clip = optional("open_clip", "openclip")
        settings = json.loads((folder / "open_clip_config.json").read_bytes())["preprocess_cfg"]
        transform = open_clip.transform.image_transform_v2(open_clip.transform.PreprocessCfg(**settings), False)
        return torch.stack(list(map(transform, images))), open_clip.get_tokenizer(f"local-dir:{folder}")(list(texts))
    pixels = ids = None
    if "image" in towers:
        pixels = transformers.AutoImageProcessor.from_pretrained(folder)(images, return_tensors="pt")["pixel_values"]
    if "text" in towers:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        ids = tokenizer(list(texts), padding="max_length", truncation=True, return_tensors="pt")["input_ids"]
    return pixels, ids


def read_transformers(folder: Path, images: Sequence[Image.Image], texts: Sequence[str], tower: str | None) -> Output:
    if tower is None:
        return run_transformers(
            transformers.AutoModel.from_pretrained(folder, dtype=torch.float32), folder, images, texts
        )
    kind = getattr(transformers, transformers.AutoConfig.from_pretrained(folder).architectures[0])
    pixels, ids = read_inputs(folder, images, texts, [tower])
    output = kind.from_pretrained(folder, dtype=torch.float32)(pixels if tower == "image" else ids)
    embeddings = output[f"{tower}_embeds" if f"{tower}_embeds" in output else "pooler_output"]
    return Output(None, embeddings, None) if tower == "image" else Output(ids, None, embeddings)


def run_transformers(
    model: Callable[..., Any], folder: Path, images: Sequence[Image.Image], texts: Sequence[str]
) -> Output:
    processor = transformers.AutoProcessor.from_pretrained(folder)
    inputs = processor(images=images, text=list(texts), padding="max_length", truncation=True, return_tensors="pt")
    output = model(**inputs)
    return Output(inputs["input_ids"], output.image_embeds, output.text_embeds, output.logits_per_image)


def read_open_clip(folder: Path, images: Sequence[Image.Image], texts: Sequence[str]) -> Output:
    open_clip = optional("open_clip", "openclip")
    model, _, transform = open_clip.create_model_and_transforms(f"local-dir:{folder}", require_pretrained=True)
    ids = open_clip.get_tokenizer(f"local-dir:{folder}")(list(texts))
    pictures, words, scale, *bias = model.eval()(torch.stack(list(map(transform, images))), ids)
    return Output(ids, pictures, words, scale * pictures @ words.T + sum(bias))


def _tower_alone(library_model: Any, tower: str) -> Any:
    part, family = "vision" if tower == "image" else "text", library_model.config.model_type
    config = copy.deepcopy(getattr(library_model.config, f"{part}_config"))
    if family == "clip":
        config.projection_dim = library_model.config.projection_dim
    model, state = getattr(transformers, TOWER_CLASSES[family, tower])(config), library_model.state_dict()
    model.load_state_dict(
        {name: state[name if name in state else f"{part}_model.{name}"] for name in model.state_dict()}
    )
    return model
