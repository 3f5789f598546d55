"""The models behind automatic masks: OWL-ViT finds what words name, and SAM 2 outlines what is in a box."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import cv2
import numpy as np
import torch
import transformers
from PIL import Image
from torch import Tensor
from torchvision.ops import box_convert, box_iou

from mmcontent.encoders.hub import loading, pretrained
from mmcontent.encoders.owl import load_owl, query_tokens
from mmcontent.utils.devices import inference
from mmcontent.utils.hashing import model_cache_key

SIDE = 512  # of the segmenter's input: half of what it was trained on, a quarter of the work, and enough for variants
OTHERWISE = "or set masks.auto=false"


class Detector:
    """OWL-ViT (Minderer et al., ECCV 2022) or OWLv2. The weights load on first use."""

    def __init__(self, name: str, precision: str = "auto") -> None:
        self.name = name
        self.precision = precision
        self.cache_key = model_cache_key(name)

    def detect(self, image: Image.Image, names: Sequence[str]) -> tuple[Tensor, Tensor]:
        """Boxes [n, 4] as shares of the image, left top right bottom, and their scores [n, names] from 0 to 1."""
        model, processor = self._loaded
        texts = query_tokens(model, processor, names)
        # Made square here, so that boxes mean the same whether the processor stretches or pads.
        pixels = processor.image_processor(image.resize((max(image.size),) * 2), return_tensors="pt")
        with inference(model.device, self.precision):
            output = model(**texts, **pixels.to(model.device))
        boxes = box_convert(output.pred_boxes[0].float().cpu(), "cxcywh", "xyxy").clamp(0, 1)
        return boxes, output.logits[0].float().cpu().sigmoid()

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        with loading("masks.detector", self.name, OTHERWISE):
            return load_owl(self.name)


class Segmenter:
    """SAM 2 (Ravi et al., 2024). The weights load on first use."""

    def __init__(self, name: str, precision: str = "auto") -> None:
        self.name = name
        self.precision = precision
        self.cache_key = model_cache_key(name)

    def outline(self, image: Image.Image, boxes: Tensor) -> tuple[np.ndarray, float]:
        """One mask of what is in the boxes [n, 4], as booleans of the image's size, and how good its worst part is."""
        model, processor = self._loaded
        pixels = processor(image, size={"height": SIDE, "width": SIDE}, return_tensors="pt")["pixel_values"]
        with inference(model.device, self.precision):
            features = model.get_image_embeddings(pixels.to(model.device))
            output = model(image_embeddings=features, input_boxes=(boxes * SIDE)[None].to(model.device))
        outlines = output.pred_masks[0].float().cpu()
        masks = []
        qualities = []
        for box, options, scores in zip(boxes, outlines, output.iou_scores[0].float().cpu(), strict=True):
            # Of a part, an object and a group, the one that fills the box is the thing that was meant.
            fits = box_iou(torch.stack([_bounds(option > 0) for option in options]), box[None])[:, 0]
            best = int((fits * scores).argmax())
            masks.append(_tidied(cv2.resize(options[best].numpy(), image.size, interpolation=cv2.INTER_CUBIC) > 0))
            qualities.append(scores[best].item() * min(1.0, fits[best].item() / 0.7))
        return np.max(masks, axis=0), min(qualities)

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        with loading("masks.segmenter", self.name, OTHERWISE):
            model_type = transformers.AutoConfig.from_pretrained(self.name, trust_remote_code=False).model_type
            if not model_type.startswith("sam2"):
                raise ValueError("it is not a SAM 2 model")
            config = transformers.Sam2Config.from_pretrained(self.name)
            config.prompt_encoder_config.image_size = SIDE
            config.vision_config.backbone_feature_sizes = [[SIDE // stride] * 2 for stride in (4, 8, 16)]
            model = pretrained(transformers.Sam2Model, self.name, config=config)
            return model, transformers.Sam2ImageProcessor.from_pretrained(self.name)


def prominence(boxes: Tensor) -> Tensor:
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
