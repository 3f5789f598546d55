"""Box proposals: the places in a photo that look like the catalogue's objects.

The detector is OWL-ViT (Minderer et al., ECCV 2022). Each of its image tokens predicts a box and a class embedding.
A box is proposed if that embedding is close to the embedding of a catalogue picture. The detector only has to say where
to look; `finding` asks the encoder what each box shows.
"""

import math
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor
from torchvision.ops import box_iou, nms

from mmcontent.encoders.owl import Detector
from mmcontent.records.record import Box

DETECTOR = "google/owlvit-base-patch32"
ANY_OBJECT = ("an object", "a product", "a thing", "an item", "a logo", "an animal", "a toy")
TEXT_WEIGHT = 0.03  # of the logit for the best caption, beside the cosine to the best picture

SHEET_GRID = 4  # catalogue pictures pass through the detector 4 × 4 to a sheet
SHEET_FILL = 0.8  # of a cell's side, so that white separates the pictures

MAX_TILES = 4
MAX_ZOOM = 1.5  # by which a tile is enlarged for the detector
TILE_OVERLAP = 0.2  # the least share of a tile that its neighbour also covers
MAX_STRETCH = 1.25  # an edge that is this much longer than a tile is squeezed, not split
TILE_EDGE = 0.005  # a box that comes this near a cut is taken for a piece of an object
SAME_BOX = 0.5  # the intersection over union above which only the better of two proposals stays
MIN_SIDE = 4  # pixels
MAX_BOXES = 96
CLUTTER = 0.9  # the quantile of a photo's scores that stands for its clutter

Tile = tuple[int, int, int, int]


class Proposal(NamedTuple):
    """A box in whole pixels, and by how much the detector prefers it to the photo's clutter."""

    box: Box
    score: float


def embed_pictures(detector: Detector, pictures: Sequence[Image.Image]) -> Tensor:
    """The detector's query embeddings of pictures of single objects, [pictures, d].

    The pictures are laid out on white sheets. That saves passes, and shows the objects at a size that they have
    in scenes. Of the tokens whose box best fits a picture, the one that is most like an object stands for it.
    """
    any_object = detector.embed_texts(ANY_OBJECT)
    embeddings = []
    for start in range(0, len(pictures), SHEET_GRID**2):
        sheet, places = _sheet(pictures[start : start + SHEET_GRID**2], detector.side)
        detections = detector.predict(sheet)
        fits = box_iou(places, detections.boxes_in(sheet.size))
        is_fitting = fits >= 0.8 * fits.amax(dim=1, keepdim=True)
        objectness = detections.logits(any_object).amax(dim=1)
        embeddings.append(detections.embeddings[torch.where(is_fitting, objectness, -math.inf).argmax(dim=1)])
    return torch.cat(embeddings)


def _sheet(pictures: Sequence[Image.Image], side: int) -> tuple[Image.Image, Tensor]:
    """A white square with the pictures in a grid, and the box of each."""
    sheet = Image.new("RGB", (side, side), "white")
    cell = side // SHEET_GRID
    places = []
    for index, picture in enumerate(pictures):
        scale = SHEET_FILL * cell / max(picture.size)
        width, height = (max(1, round(scale * length)) for length in picture.size)
        row, column = divmod(index, SHEET_GRID)
        left, top = column * cell + (cell - width) // 2, row * cell + (cell - height) // 2
        sheet.paste(picture.resize((width, height), Image.Resampling.LANCZOS), (left, top))
        places.append((left, top, left + width, top + height))
    return sheet, torch.tensor(places, dtype=torch.float32)


class Proposer:
    """Proposes boxes for objects like those of a catalogue.

    Args:
        pictures: Catalogue pictures, each of one object.
        captions: Their captions, if they have any.
    """

    def __init__(self, detector: Detector, pictures: Sequence[Image.Image], captions: Sequence[str]) -> None:
        self.detector = detector
        self.pictures = embed_pictures(detector, pictures)
        self.texts = detector.embed_texts(list(dict.fromkeys([*captions, *ANY_OBJECT])))

    def propose(self, photo: Image.Image) -> list[Proposal]:
        """The best boxes of a photo, best first.

        Small objects come from the tiles. Those that may be too large to lie in one tile also come from a pass over
        the whole photo.
        """
        windows = tiles(*photo.size, round(self.detector.side / MAX_ZOOM))
        tile_side = min((right - left for left, _, right, _ in windows), default=0)
        boxes, scores = self._scored_boxes(photo, (0, 0, *photo.size))
        is_large = (boxes[:, 2:] - boxes[:, :2]).amax(dim=1) >= 0.75 * TILE_OVERLAP * tile_side
        parts = [(boxes[is_large], scores[is_large]), *(self._scored_boxes(photo, window) for window in windows)]
        boxes, scores = map(torch.cat, zip(*parts, strict=True))
        if not len(boxes):
            return []
        kept = nms(boxes, scores, SAME_BOX)[:MAX_BOXES]
        leads = scores[kept] - scores.quantile(CLUTTER)
        return list(map(Proposal, map(tuple, boxes[kept].int().tolist()), leads.tolist()))

    def _scored_boxes(self, photo: Image.Image, window: Tile) -> tuple[Tensor, Tensor]:
        """The boxes of a part of the photo, in the photo's pixels, without those that the part's edges cut."""
        part = photo.crop(window)
        detections = self.detector.predict(part)
        by_pictures = (detections.embeddings @ self.pictures.T).amax(dim=1)
        scores = by_pictures + TEXT_WEIGHT * detections.logits(self.texts).amax(dim=1)
        edges = torch.tensor(window)
        boxes = (detections.boxes_in(part.size) + edges[:2].repeat(2)).round()
        is_inner_edge = edges != torch.tensor((0, 0, *photo.size))
        is_cut = (((boxes - edges).abs() <= TILE_EDGE * (window[2] - window[0])) & is_inner_edge).any(dim=1)
        is_kept = ~is_cut & ((boxes[:, 2:] - boxes[:, :2]).amin(dim=1) >= MIN_SIDE)
        return boxes[is_kept], scores[is_kept]


def tiles(width: int, height: int, side: int) -> list[Tile]:
    """Overlapping, nearly square parts that cover a photo. There are none if one would do.

    Their sides are as near to `side` as `MAX_TILES` allows.
    """

    def spans(length: int, tile: int) -> list[tuple[int, int]]:
        if length <= MAX_STRETCH * tile:
            return [(0, length)]
        steps = math.ceil((length - tile) / (tile * (1 - TILE_OVERLAP)))
        return [(start, start + tile) for start in (step * (length - tile) // steps for step in range(steps + 1))]

    tile = side
    while len(spans(width, tile)) * len(spans(height, tile)) > MAX_TILES:
        tile = math.ceil(tile * 1.02)
    if tile < min(width, height) <= MAX_STRETCH * tile:
        tile = min(width, height)
    windows = [(x[0], y[0], x[1], y[1]) for y, x in product(spans(height, tile), spans(width, tile))]
    return windows if len(windows) > 1 else []
