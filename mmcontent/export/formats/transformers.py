"""A folder for transformers' `AutoModel` and `AutoProcessor`, and for sentence-transformers."""

import copy
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image

from mmcontent.encoders.encoder import Encoder
from mmcontent.export.base import Exporter, ExportOptions, ExportOutput
from mmcontent.export.formats.common import (
    EXAMPLE_TEXTS,
    OPEN_PHOTO,
    half_precision_copy,
    preprocess,
    write_preprocessing,
)
from mmcontent.utils.errors import UserError
from mmcontent.utils.files import write_json
from mmcontent.utils.private_apis import save_on_any_rank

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


class TransformersExporter(Exporter):
    """The whole model, or one tower in its own class."""

    library = "transformers"
    converts_to = "transformers"
    supports_one_tower = True
    supports_half = True
    supports_style_heads = True

    def write(self, encoder: Encoder, folder: Path) -> None:
        if self.options.half:
            encoder = half_precision_copy(encoder)
        if self.options.is_one_of_two:
            save_on_any_rank(_single_tower(encoder.library_model, self.options.towers[0]), folder)
            write_preprocessing(encoder, folder, self.options.towers)
            return
        encoder.save_stock(folder)
        if encoder.has_text and not encoder.text.causal:
            for name, settings in SENTENCE_TRANSFORMERS.items():
                write_json(folder / name, settings)

    def read(self, folder: Path, images: Sequence[Image.Image], texts: Sequence[str]) -> ExportOutput:
        model_class = transformers.AutoModel
        if self.options.is_one_of_two:
            model_class = getattr(transformers, transformers.AutoConfig.from_pretrained(folder).architectures[0])
        model = model_class.from_pretrained(folder, dtype=torch.float32)
        return run_model(model, folder, images, texts, self.options.towers)

    def usage(self, encoder: Encoder) -> str:
        if not self.options.is_one_of_two:
            return usage_of_model(self.options, "AutoModel", "AutoModel.from_pretrained(name)")
        tower = self.options.towers[0]
        class_name = _tower_class(encoder.library_model, tower)
        output = f"{tower}_embeds" if class_name.endswith("WithProjection") else "pooler_output"
        return usage_of_model(self.options, class_name, f"{class_name}.from_pretrained(name)", output)


def run_model(
    model: Callable[..., Any], folder: Path, images: Sequence[Image.Image], texts: Sequence[str], towers: Sequence[str]
) -> ExportOutput:
    """Run a transformers model of one or two towers, with the preprocessing in `folder`."""
    if len(towers) == 2:
        processor = transformers.AutoProcessor.from_pretrained(folder)
        inputs = processor(images=images, text=list(texts), padding="max_length", truncation=True, return_tensors="pt")
        output = model(**inputs)
        return ExportOutput(output.image_embeds, output.text_embeds, inputs["input_ids"], output.logits_per_image)
    (tower,) = towers
    values = preprocess(folder, images, texts, towers)[tower]
    output = model(values)
    embeddings = output.get(f"{tower}_embeds", output.get("pooler_output"))
    if tower == "image":
        return ExportOutput(image_embeddings=embeddings)
    return ExportOutput(text_embeddings=embeddings, token_ids=values)


def usage_of_model(options: ExportOptions, class_name: str, loading: str, output: str = "pooler_output") -> str:
    """The card's code for the model that the expression `loading` gives. `output` is read from a single tower."""
    if len(options.towers) == 2:
        processor = "AutoProcessor"
        examples = [OPEN_PHOTO, EXAMPLE_TEXTS]
        arguments = 'images=photo, text=texts, padding="max_length"'
        output = "logits_per_image"
    elif "image" in options.towers:
        processor = "AutoImageProcessor"
        examples = [OPEN_PHOTO]
        arguments = "photo"
    else:
        processor = "AutoTokenizer"
        examples = [EXAMPLE_TEXTS]
        arguments = 'texts, padding="max_length"'
    lines = ["from PIL import Image"] if "image" in options.towers else []
    lines += [
        f"from transformers import {', '.join(sorted([class_name, processor]))}",
        "",
        f"name = {json.dumps(options.location)}",
        f"model = {loading}",
        *examples,
        f'inputs = {processor}.from_pretrained(name)({arguments}, return_tensors="pt")',
        f"print(model(**inputs).{output})",
    ]
    return "\n".join(lines)


def _tower_class(library_model: Any, tower: str) -> str:
    family = library_model.config.model_type
    if (family, tower) not in TOWER_CLASSES:
        raise UserError(f"A '{family}' model has no class for its {tower} tower alone. Export it whole, or to onnx.")
    return TOWER_CLASSES[family, tower]


def _single_tower(library_model: Any, tower: str) -> Any:
    part = "vision" if tower == "image" else "text"
    config = copy.deepcopy(getattr(library_model.config, f"{part}_config"))
    if library_model.config.model_type == "clip":
        config.projection_dim = library_model.config.projection_dim
    model = getattr(transformers, _tower_class(library_model, tower))(config).to(library_model.dtype)
    weights = library_model.state_dict()
    model.load_state_dict(
        {name: weights[name if name in weights else f"{part}_model.{name}"] for name in model.state_dict()}
    )
    return model
