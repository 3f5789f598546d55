"""SAM 2, which outlines the object in a box."""

from functools import cached_property
from typing import Any

import cv2
import numpy as np
import torch
import transformers
from PIL import Image
from torch import Tensor
from torchvision.ops import box_iou

from mmcontent.encoders.hub import loading, pretrained
from mmcontent.utils.devices import inference
from mmcontent.utils.hashing import model_cache_key

SIDE = 512  # of the segmenter's input: half of what it was trained on, a quarter of the work, and enough for variants
OTHERWISE = "or set masks.auto=false"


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
