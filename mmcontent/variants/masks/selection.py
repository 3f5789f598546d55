"""Masking one image: the detector proposes boxes, the instance's other photos pick one, and SAM 2 outlines it."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.ops import nms

from mmcontent.encoders.backbone import CELLS, load_backbone
from mmcontent.encoders.cache import Activations
from mmcontent.encoders.owl import Detector
from mmcontent.records.images import load_image
from mmcontent.records.record import Record
from mmcontent.utils.cache import cache_get_or_compute
from mmcontent.utils.hashing import digest, file_digest, model_cache_key
from mmcontent.variants.captions.instances import PLURAL, named_things
from mmcontent.variants.captions.prompts import caption_prompt
from mmcontent.variants.masks.cutouts import LONGEST, cached_mask
from mmcontent.variants.masks.segmenter import OTHERWISE, Segmenter
from mmcontent.variants.settings import VariantSettings

VERSION = 2  # part of the cache's keys: raise it when an image would get other candidates or another outline
CANDIDATES = 6
PRIOR_WEIGHT = 0.3  # of the detector's opinion, beside the cosine between two crops
UNRELATED = 0.2  # the agreement of crops that have nothing in common
CONVINCING = 0.6  # the agreement that leaves no doubt, however low the detector's score
ANYTHING = ["an object", "an animal", "a person", "a toy", "a product"]
# The detector's scores that leave no doubt. Vague words score low, and missing one of several falsifies a caption.
SURE = 0.1
SURE_OF_ANYTHING = 0.04
SURE_OF_SEVERAL = 0.2


class CandidateBoxes(NamedTuple):
    """Where an image's object may be.

    Attributes:
        boxes: [n, 4], as shares of the image: left, top, right and bottom.
        priors: [n], how much the detector favours each. The first has 1.
        certainties: [n], from 0 to 1: how sure the detector is that each is what the words name.
        descriptors: [n, dim], unit vectors for the crops; empty until they are needed.
    """

    boxes: np.ndarray
    priors: np.ndarray
    certainties: np.ndarray
    descriptors: np.ndarray = np.zeros((0, 0))

    @classmethod
    def known(cls, box: np.ndarray) -> "CandidateBoxes":
        """For an image whose object is given."""
        return cls(box[None], np.ones(1), np.ones(1))


def choose_box(own: CandidateBoxes, others: Sequence[CandidateBoxes]) -> tuple[np.ndarray, float]:
    """The candidate that best agrees with the instance's other photos, and how certain that choice is.

    A candidate's agreement with a photo is its cosine with that photo's most similar candidate, less a penalty
    where the detector does not favour that one. So a prop that recurs does not displace the named object.
    """
    if not others:
        return own.boxes[0], float(own.certainties[0])
    matches = [own.descriptors @ other.descriptors.T + PRIOR_WEIGHT * (other.priors - 1) for other in others]
    agreement = np.mean([match.max(axis=1) for match in matches], axis=0)
    best = int(np.argmax(agreement + PRIOR_WEIGHT * own.priors))
    confirmation = np.clip((agreement[best] - UNRELATED) / (CONVINCING - UNRELATED), 0, 1)
    return own.boxes[best], float(max(own.certainties[best], confirmation))


class Masker:
    """The steps that need a model. Each result is cached, and a model loads when the first one is missing.

    Attributes:
        detector: Proposes boxes.
        segmenter: Outlines the chosen box.
    """

    def __init__(self, settings: VariantSettings) -> None:
        self.settings = settings
        self.detector = Detector(settings.masks.detector, settings.precision, "masks.detector", OTHERWISE)
        self.segmenter = Segmenter(settings.masks.segmenter, settings.precision)
        self._detector_key = model_cache_key(settings.masks.detector)
        self._backbone_key = model_cache_key(settings.gate.model)

    def propose(self, record: Record) -> CandidateBoxes:
        """Boxes that score well for the instance's words or its class, and some for any object at all."""
        prompt = caption_prompt(record)
        names = [name.replace("_", " ") for name in (prompt.subject if prompt else None, record.label) if name]
        key = digest("candidates", VERSION, self._detector_key, file_digest(record.image), names)
        boxes, priors, certainties = cache_get_or_compute("masks", key, lambda: self._detect(record.image, names))
        return CandidateBoxes(np.array(boxes), np.array(priors), np.array(certainties))

    def describe(self, image: Path, candidates: CandidateBoxes) -> CandidateBoxes:
        """The candidates with their descriptors."""
        key = digest("descriptors", VERSION, self._backbone_key, file_digest(image), candidates.boxes.tolist())
        descriptors = cache_get_or_compute("masks", key, lambda: self._describe(image, candidates.boxes))
        return candidates._replace(descriptors=np.array(descriptors, np.float32))

    def outline(self, image: Path, box: np.ndarray, min_quality: float) -> Path | None:
        """The file of the mask of what is in the box, or None if the segmenter doubts it."""

        def make() -> tuple[np.ndarray, float]:
            return self.segmenter.outline(_load(image), torch.tensor(box[None], dtype=torch.float32))

        key = digest("outline", VERSION, self.segmenter.cache_key, file_digest(image), box.tolist())
        return cached_mask(key, make, min_quality)

    def outline_all(self, record: Record, min_confidence: float) -> Path | None:
        """The file of one mask for an instance of several things, or None if any of them is in doubt."""
        wanted = [[words] for words in named_things(record)]
        if len(wanted) == 1 and record.label:
            wanted[0].append(record.label.replace("_", " "))

        def make() -> tuple[np.ndarray, float]:
            image = _load(record.image)
            boxes, presence = _find_all(self.detector, image, wanted)
            mask, quality = self.segmenter.outline(image, boxes)
            return mask, min(1.0, presence / (SURE_OF_SEVERAL if wanted[1:] else SURE)) * quality

        key = digest((VERSION, self._detector_key, self.segmenter.cache_key), file_digest(record.image), wanted)
        return cached_mask(key, make, min_confidence)

    def _detect(self, image: Path, names: Sequence[str]) -> list[list]:
        boxes, scores = self.detector.detect(_load(image), [*names, *ANYTHING])
        anything = scores[:, len(names) :].amax(dim=1)
        if names:  # a name may mean nothing to the detector, so other objects are candidates too
            named = scores[:, : len(names)].amax(dim=1)
            priors = torch.maximum(named / named.max(), 0.5 * anything / anything.max()) * prominence(boxes).sqrt()
            certainties = named / SURE
        else:
            priors = anything * prominence(boxes)
            certainties = anything / SURE_OF_ANYTHING
        best = nms(boxes, priors, 0.5)[:CANDIDATES]
        return [boxes[best].tolist(), (priors[best] / priors.max()).tolist(), certainties[best].clamp(max=1).tolist()]

    def _describe(self, image: Path, boxes: np.ndarray) -> list[list[float]]:
        picture = _load(image)
        crops = []
        for left, top, right, bottom in (boxes * np.tile(picture.size, 2)).round().astype(int).tolist():
            crops.append(picture.crop((left, top, max(right, left + 1), max(bottom, top + 1))))
        cells = torch.stack(self._backbone.rows(crops)).float().cpu().unflatten(1, (-1, CELLS, CELLS))
        centre = cells[..., 1:-1, 1:-1].mean(dim=(2, 3))  # counts again, since a box's edges show the setting
        descriptors = torch.nn.functional.normalize(cells.mean(dim=(2, 3)) + 0.5 * centre, dim=1)
        return descriptors.double().round(decimals=4).tolist()

    @cached_property
    def _backbone(self) -> Activations:
        return load_backbone(self.settings.gate.model, False, self.settings.precision, OTHERWISE)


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


def _load(path: Path) -> Image.Image:
    image = load_image(path, at_least=LONGEST)
    image.thumbnail((LONGEST, LONGEST))
    return image


def prominence(boxes: Tensor) -> Tensor:
    """A prior for each box being the photo's subject: near the middle, and large but not the whole frame."""
    sizes = boxes[:, 2:] - boxes[:, :2]
    offsets = ((boxes[:, 2:] + boxes[:, :2]) / 2 - 0.5).square().sum(dim=1)
    return sizes.prod(dim=1) ** 0.5 * (-4 * offsets).exp() * torch.where(sizes.amin(dim=1) > 0.95, 0.2, 1.0)
