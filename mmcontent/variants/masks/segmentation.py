"""Masks for cluttered photos: a detector finds each thing that the caption names, and a segmenter outlines it."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
import transformers
from PIL import Image
from torch import Tensor
from torchvision.ops import box_convert, box_iou, nms

from mmcontent.config.sections.variants import Masks
from mmcontent.encoders.hub import loading, pretrained
from mmcontent.records.images import ORIENTATION_TAG, load_image
from mmcontent.records.record import Record
from mmcontent.utils.cache import cache_get_or_compute, cache_home
from mmcontent.utils.files import atomic
from mmcontent.utils.hashing import digest, file_digest, model_cache_key
from mmcontent.variants.captions.rules import subjects

VERSION = 1  # part of each cached mask's name: raise it when an image would get another
SIDE = 512  # of the segmenter's input: half of what it was trained on, a quarter of the work, and enough for variants
ANYTHING = ["an object", "an animal", "a person", "a toy", "a product"]
# The detector's scores that leave no doubt. Vague words score low, and missing one of several falsifies a caption.
SURE, SURE_OF_ANYTHING, SURE_OF_SEVERAL = 0.1, 0.04, 0.2
OTHERWISE = "or set masks.auto=false"


class Found(NamedTuple):
    mask: np.ndarray  # booleans, of the image's size
    confidence: float


class Segmenter:
    """Loads its models when the first image that is not in the cache needs them."""

    def __init__(self, settings: Masks) -> None:
        self.settings = settings
        self._cache_key = VERSION, model_cache_key(settings.detector), model_cache_key(settings.segmenter)

    def masked(self, record: Record) -> Record:
        """The record with a mask, or as it is if the confidence is too low."""
        named = subjects(record)
        wanted = [[words] for words in named] if named else [ANYTHING]
        if len(named) == 1 and record.label:
            wanted[0].append(record.label.replace("_", " "))
        key = digest(self._cache_key, file_digest(record.image), wanted)
        path = cache_home() / "masks" / key[:2] / f"{key}.png"

        def find() -> float:
            image = load_image(record.image, at_least=2 * SIDE)
            image.thumbnail((2 * SIDE, 2 * SIDE))
            found = self.find(image, wanted)
            _save(found.mask, path)
            return found.confidence

        confidence = cache_get_or_compute("masks", key, find)
        if confidence < self.settings.confidence:
            return record
        if not path.exists():
            find()
        return replace(record, mask=path)

    @torch.no_grad()
    def find(self, image: Image.Image, wanted: Sequence[Sequence[str]]) -> Found:
        """One mask of all the `wanted` things, each given by its names. The least certain sets the confidence."""
        boxes, presence = self._detect(image, wanted)
        masks, quality = self._outline(image, boxes)
        sure = SURE_OF_ANYTHING if wanted == [ANYTHING] else SURE_OF_SEVERAL if len(wanted) > 1 else SURE
        return Found(masks.max(axis=0), min(1.0, presence / sure) * quality)

    def _detect(self, image: Image.Image, wanted: Sequence[Sequence[str]]) -> tuple[Tensor, float]:
        """Boxes as shares of the image, and the score of the thing that was hardest to find."""
        model, processor = self._detector
        queries = [f"a photo of {name}" for names in wanted for name in names]
        context = model.config.text_config.max_position_embeddings
        texts = processor.tokenizer(
            queries, padding="max_length", truncation=True, max_length=context, return_tensors="pt"
        )
        # Made square here, so that boxes mean the same whether the processor stretches or pads.
        pixels = processor.image_processor(image.resize((max(image.size),) * 2), return_tensors="pt")
        output = model(**texts.to(model.device), **pixels.to(model.device))
        boxes = box_convert(output.pred_boxes[0].cpu(), "cxcywh", "xyxy").clamp(0, 1)
        chosen, presence = [], 1.0
        columns = output.logits[0].cpu().sigmoid().split([len(names) for names in wanted], dim=1)
        by_thing = torch.stack([column.amax(dim=1) for column in columns])
        by_thing *= by_thing == by_thing.amax(dim=0)  # a box is one thing's, so a dog cannot stand in for its owner
        for names, scores in zip(wanted, by_thing, strict=True):
            weighted = scores * _prominence(boxes)
            best = weighted.argmax()
            presence = min(presence, scores[best].item())
            chosen.append(boxes[best, None])
            if re.match(r"(?:two|three|four|five|several|some|many|\d+)\s|(?!an?\s).*[^s]s$", names[0]):
                others = nms(boxes, scores, 0.3)[:8]
                chosen.append(boxes[others[scores[others] > scores[best] / 2]])
        return torch.cat(chosen), presence

    def _outline(self, image: Image.Image, boxes: Tensor) -> tuple[np.ndarray, float]:
        """A mask for each box, and how good the worst one is."""
        model, processor = self._segmenter
        pixels = processor(image, size={"height": SIDE, "width": SIDE}, return_tensors="pt")["pixel_values"]
        output = model(pixels.to(model.device), input_boxes=(boxes * SIDE)[None].to(model.device))
        masks, qualities = [], []
        for box, options, scores in zip(boxes, output.pred_masks[0].cpu(), output.iou_scores[0].cpu(), strict=True):
            # Of a part, an object and a group, the one that fills the detector's box is the thing it meant.
            fits = box_iou(torch.stack([_bounds(option > 0) for option in options]), box[None])[:, 0]
            best = int((fits * scores).argmax())
            masks.append(_tidied(cv2.resize(options[best].numpy(), image.size, interpolation=cv2.INTER_CUBIC) > 0))
            qualities.append(scores[best].item() * min(1.0, fits[best].item() / 0.7))
        return np.array(masks), min(qualities)

    @cached_property
    def _detector(self) -> tuple[Any, Any]:
        name = self.settings.detector
        with loading("masks.detector", name, OTHERWISE):
            if not transformers.AutoConfig.from_pretrained(name, trust_remote_code=False).model_type.startswith("owl"):
                raise ValueError("it is not an OWL-ViT or OWLv2 model")
            model = pretrained(transformers.AutoModelForZeroShotObjectDetection, name)
            return model, transformers.AutoProcessor.from_pretrained(name, trust_remote_code=False)

    @cached_property
    def _segmenter(self) -> tuple[Any, Any]:
        name = self.settings.segmenter
        with loading("masks.segmenter", name, OTHERWISE):
            if not transformers.AutoConfig.from_pretrained(name, trust_remote_code=False).model_type.startswith("sam2"):
                raise ValueError("it is not a SAM 2 model")
            config = transformers.Sam2Config.from_pretrained(name)
            config.prompt_encoder_config.image_size = SIDE
            config.vision_config.backbone_feature_sizes = [[SIDE // stride] * 2 for stride in (4, 8, 16)]
            model = pretrained(transformers.Sam2Model, name, config=config)
            return model, transformers.Sam2ImageProcessor.from_pretrained(name)


def _prominence(boxes: Tensor) -> Tensor:
    """Photographers put their subject near the middle, and large but not as large as the frame."""
    sizes = boxes[:, 2:] - boxes[:, :2]
    offsets = ((boxes[:, 2:] + boxes[:, :2]) / 2 - 0.5).square().sum(dim=1)
    return sizes.prod(dim=1) ** 0.5 * (-4 * offsets).exp() * torch.where(sizes.amin(dim=1) > 0.95, 0.2, 1.0)


def _bounds(mask: Tensor) -> Tensor:
    left, top, width, height = cv2.boundingRect(_tidied(mask.numpy()).astype(np.uint8))
    return torch.tensor([left, top, left + width, top + height]) / len(mask)


def _tidied(mask: np.ndarray) -> np.ndarray:
    """Without specks and pinholes."""
    smallest = 0.02 * mask.sum()
    for _ in range(2):
        _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
        mask = ~(mask & (stats[labels, cv2.CC_STAT_AREA] >= smallest))
    return mask


def _save(mask: np.ndarray, path: Path) -> None:
    """As transparency and marked upright, so that it is neither taken for its reverse nor turned with its image."""
    exif = Image.Exif()
    exif[ORIENTATION_TAG] = 1
    alpha = cv2.GaussianBlur(mask.astype(np.uint8) * 255, (0, 0), 0.7)
    with atomic(path) as draft:
        Image.fromarray(np.dstack([alpha, alpha])).save(draft, exif=exif)
