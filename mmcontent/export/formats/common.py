"""What several formats share: the preprocessing that an export carries, and copies in half precision."""

import copy
import json
from collections.abc import Collection, Sequence
from pathlib import Path

import torch
import transformers
from PIL import Image
from torch import Tensor

from mmcontent.encoders.encoder import Encoder
from mmcontent.utils.errors import optional

OPEN_CLIP_CONFIG = "open_clip_config.json"

# Lines of the model card's code.
OPEN_PHOTO = 'photo = Image.open("photo.jpg").convert("RGB")'
EXAMPLE_TEXTS = 'texts = ["a photo of a blue mug.", "a photo of a red mug."]'


def half_precision_copy(encoder: Encoder) -> Encoder:
    return copy.deepcopy(encoder).half()


def write_preprocessing(encoder: Encoder, folder: Path, towers: Collection[str]) -> None:
    """Write the image processor and the tokenizer, in the form of the encoder's library."""
    if encoder.library == "open_clip":
        encoder.save_settings(folder)  # type: ignore[operator]
        return
    if "image" in towers:
        encoder.processor.image_processor.save_pretrained(folder)
    if "text" in towers:
        encoder.processor.tokenizer.save_pretrained(folder)


def preprocess(
    folder: Path, images: Sequence[Image.Image], texts: Sequence[str], towers: Collection[str]
) -> dict[str, Tensor]:
    """The pixels or token ids for each tower, by the preprocessing in an export's folder."""
    if (folder / OPEN_CLIP_CONFIG).exists():
        open_clip = optional("open_clip", "openclip")
        settings = json.loads((folder / OPEN_CLIP_CONFIG).read_bytes())["preprocess_cfg"]
        transform = open_clip.transform.image_transform_v2(open_clip.transform.PreprocessCfg(**settings), False)
        tokenizer = open_clip.get_tokenizer(f"local-dir:{folder}")
        inputs = {"image": torch.stack([transform(image) for image in images]), "text": tokenizer(list(texts))}
        return {tower: inputs[tower] for tower in towers}
    inputs = {}
    if "image" in towers:
        processor = transformers.AutoImageProcessor.from_pretrained(folder)
        inputs["image"] = processor(images, return_tensors="pt")["pixel_values"]
    if "text" in towers:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        inputs["text"] = tokenizer(list(texts), padding="max_length", truncation=True, return_tensors="pt")["input_ids"]
    return inputs
