"""A mask of everything that a caption's content words name, for images in which no one instance can be told."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.ops import nms

from mmcontent.records.record import Record
from mmcontent.utils.hashing import digest, file_digest
from mmcontent.variants.captions.rules import named_things
from mmcontent.variants.masks.files import cached_mask, load_for_masking
from mmcontent.variants.masks.models import Detector, Segmenter, prominence

VERSION = 1  # part of each cached mask's name: raise it when an image would get another
ANYTHING = ["an object", "an animal", "a person", "a toy", "a product"]
# The detector's scores that leave no doubt. Vague words score low, and missing one of several falsifies a caption.
SURE = 0.1
SURE_OF_ANYTHING = 0.04
SURE_OF_SEVERAL = 0.2
PLURAL = re.compile(r"(?:two|three|four|five|several|some|many|\d+)\s|(?!an?\s).*[^s]s$")


def mask_named_things(record: Record, detector: Detector, segmenter: Segmenter, min_confidence: float) -> Path | None:
    """The mask's file, or None if the least certain thing leaves the confidence too low."""
    named = named_things(record)
    wanted = [[words] for words in named] if named else [ANYTHING]
    if len(named) == 1 and record.label:
        wanted[0].append(record.label.replace("_", " "))

    def make() -> tuple[np.ndarray, float]:
        image = load_for_masking(record.image)
        boxes, presence = _find_all(detector, image, wanted)
        mask, quality = segmenter.outline(image, boxes)
        sure = SURE_OF_SEVERAL if wanted[1:] else SURE if named else SURE_OF_ANYTHING
        return mask, min(1.0, presence / sure) * quality

    key = digest((VERSION, detector.cache_key, segmenter.cache_key), file_digest(record.image), wanted)
    return cached_mask(key, make, min_confidence)


def _find_all(detector: Detector, image: Image.Image, wanted: Sequence[Sequence[str]]) -> tuple[Tensor, float]:
    """Boxes for the things, each given by its names, and the score of the one that was hardest to find."""
    boxes, by_name = detector.detect(image, [name for names in wanted for name in names])
    columns = by_name.split([len(names) for names in wanted], dim=1)
    by_thing = torch.stack([column.amax(dim=1) for column in columns])
    by_thing *= by_thing == by_thing.amax(dim=0)  # a box is one thing's, so a dog cannot stand in for its owner
    chosen = []
    presence = 1.0
    for names, scores in zip(wanted, by_thing, strict=True):
        best = (scores * prominence(boxes)).argmax()
        presence = min(presence, scores[best].item())
        chosen.append(boxes[best, None])
        if PLURAL.match(names[0]):
            others = nms(boxes, scores, 0.3)[:8]
            chosen.append(boxes[others[scores[others] > scores[best] / 2]])
    return torch.cat(chosen), presence
