"""Finding a gallery's objects in a whole photo: the detector proposes boxes, and the encoder names each one.

Three terms add up to the logit of "this box shows that picture's instance":

- the encoder's cosine between the crop and the picture, on a scale where unrelated pictures have 0;
- how well the crop's edges line up with the picture's, which tells mirror images and blurred look-alikes apart;
- the detector's score for the box, which is low for parts of objects and for background.

The odds are then shared among the box's candidates by a softmax, so a close runner-up lowers the score. The cosine and
the detector's score are measured from baselines of their own, so that 0.5 serves as the threshold whatever the model
and the catalogue. docs/identify.md says how the constants were chosen.
"""

import math
import random
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image, ImageChops
from torch import Tensor
from torch.nn.functional import avg_pool2d, conv2d, normalize

from mmcontent.encoders.owl import Detector
from mmcontent.records.images import UnreadableImage, load_image
from mmcontent.records.lazy import Crop
from mmcontent.records.record import Box
from mmcontent.search.gallery import Gallery
from mmcontent.search.matches import Match, match_of
from mmcontent.search.proposals import DETECTOR, Proposal, Proposer
from mmcontent.search.storage import Row
from mmcontent.utils.errors import UserError

THRESHOLD = 0.5
PLAUSIBLE = 0.03  # a box with a lower score is not worth a reviewer's time
LAYOUT_WEIGHT = 0.8  # against 1 for the encoder and 1 for the detector
NONE_OF_MINE = 1.1  # the weighted sum at which a box is as likely to show something else
SHARPNESS = 12.0  # logits for each unit of that sum

MIN_CROPS = 16  # of a photo
MORE_CROPS = 8  # at a time, for as long as the last ones showed something plausible
SHORTLIST = 10  # instances whose layout is compared with a crop's
MARGIN = 0.1  # of a box's width and height, around its crop
MARGIN_PIXELS = 5  # more for the encoder, which names tiny objects better with some surroundings
NESTED = 0.7  # one box lies inside another if they share this much of it
MAX_QUERIES = 512  # gallery pictures that the detector is shown
PICTURE_SIDE = 256  # pixels, of gallery pictures in memory

LAYOUT_SIDE = 24  # pixels, at which edges are compared
LAYOUT_BORDER = 4  # of those, left out on each side of a gallery picture, where it shows mostly background
CROP_SIDES = (25, 29, 32)  # a crop is tried at these sizes, since a box is never exact
DIRECTIONS = 8


class Found(NamedTuple):
    """One box in a photo, in pixels of the upright picture, and the instances that it may show, best first."""

    box: Box
    matches: list[Match]


class Finder:
    """Finds the objects of one gallery in any number of photos.

    Args:
        top: How many candidates to give for each box.
        detector: An OWL-ViT or OWLv2 model, in place of the default.
    """

    def __init__(self, gallery: Gallery, top: int = 5, detector: str | None = None) -> None:
        self.gallery = gallery
        self.top = top
        self.unrelated_cosine = (gallery.embed(images=_noise_pictures()) @ gallery.embeddings.T).mean().item()
        rows = gallery.rows if len(gallery.rows) <= MAX_QUERIES else _sample(gallery.rows, MAX_QUERIES)
        self.proposer = Proposer(
            Detector(detector or DETECTOR, gallery.model.encoder.image.precision),
            [_object_picture(gallery.picture(row)) for row in rows],
            [str(row["caption"]) for row in rows if row.get("caption")],
        )
        self._template = lru_cache(maxsize=4096)(lambda picture: layout_template(_object_picture(picture)))

    def find(self, photo: Path) -> list[Found]:
        """The boxes of a photo, best first."""
        image = load_image(photo)
        proposals = self.proposer.propose(image)
        found: list[Found] = []
        for start in range(0, len(proposals), MORE_CROPS):
            named = self._named(image, proposals[start : start + MORE_CROPS])
            found = without_nested([*found, *named])
            is_fruitful = any(one in found and one.matches[0].score > PLAUSIBLE for one in named)
            if start + MORE_CROPS >= MIN_CROPS and not is_fruitful:
                break
        return found

    def _named(self, image: Image.Image, proposals: Sequence[Proposal]) -> list[Found]:
        crops = [_crop(image, box, MARGIN_PIXELS) for box, _ in proposals]
        shortlists = self.gallery.search_batch(
            images=crops, top=max(self.top, SHORTLIST), scoring="cosine", threshold=-math.inf
        )
        return [
            Found(box, self._rescored(matches, _crop(image, box), box_score))
            for (box, box_score), matches in zip(proposals, shortlists, strict=True)
        ]

    def _rescored(self, matches: Sequence[Match], crop: Image.Image, box_score: float) -> list[Match]:
        """The best of a box's candidates, with their final scores."""
        cosines = torch.tensor([match.cosine for match in matches])
        similarities = (cosines - self.unrelated_cosine) / max(1 - self.unrelated_cosine, 1e-6)
        templates = torch.stack([self._template(self.gallery.picture(match.row)) for match in matches])
        sums = similarities + LAYOUT_WEIGHT * layout_similarity(crop, templates) + box_score
        logits = SHARPNESS * (sums - NONE_OF_MINE)
        scores = (logits + logits.log_softmax(dim=0)).sigmoid().tolist()
        rescored = [match_of(match.row, score, match.cosine) for match, score in zip(matches, scores, strict=True)]
        return sorted(rescored, key=lambda match: -match.score)[: self.top]


def without_nested(found: Sequence[Found]) -> list[Found]:
    """The boxes, best first, but for those that lie inside or around a better one and seem to show the same object.

    They do if they have the same guess, or if only the better one passes the threshold. A reviewer would mark such a
    part "none of mine", and it would then train as a negative of its own object.
    """
    kept: list[Found] = []
    for one in sorted(found, key=lambda one: -one.matches[0].score):
        guess = one.matches[0]
        rivals = [other.matches[0] for other in kept if _shared_part(one.box, other.box) > NESTED]
        if not any(rival.instance == guess.instance or rival.score > THRESHOLD >= guess.score for rival in rivals):
            kept.append(one)
    return kept


def layout_template(picture: Image.Image) -> Tensor:
    """The edges in the middle of an object's picture, with zero mean and unit norm, [DIRECTIONS, n, n]."""
    edges = _edges(picture, LAYOUT_SIDE)[:, LAYOUT_BORDER:-LAYOUT_BORDER, LAYOUT_BORDER:-LAYOUT_BORDER]
    centred = edges - edges.mean(dim=(1, 2), keepdim=True)
    return normalize(centred.flatten(), dim=0).view(centred.shape)


def layout_similarity(crop: Image.Image, templates: Tensor) -> Tensor:
    """For each template, its normalised cross-correlation with the crop's edges, at the best shift and scale."""
    side = templates.shape[-1]
    best = []
    for crop_side in CROP_SIDES:
        edges = _edges(crop, crop_side)
        variances = (avg_pool2d(edges**2, side, stride=1) - avg_pool2d(edges, side, stride=1) ** 2).sum(dim=0)
        norms = (variances * side**2).clamp(min=1e-6).sqrt()
        best.append((conv2d(edges, templates) / norms).amax(dim=(1, 2)))
    return torch.stack(best).amax(dim=0)


def _edges(image: Image.Image, side: int) -> Tensor:
    """Dense histograms of oriented gradients (Dalal and Triggs, CVPR 2005), [DIRECTIONS, side - 1, side - 1]."""
    pixels = np.asarray(image.resize((side, side), Image.Resampling.BICUBIC), dtype=np.float32)
    grey = torch.from_numpy(pixels).mean(dim=2) / 255
    across = (grey[:-1] + grey[1:]).diff(dim=1)
    down = (grey[:, :-1] + grey[:, 1:]).diff(dim=0)
    angles = torch.arange(DIRECTIONS)[:, None, None] * 2 * math.pi / DIRECTIONS
    votes = (torch.atan2(down, across) - angles).cos().clamp(min=0) ** 4 * torch.hypot(across, down).sqrt()
    return avg_pool2d(votes, 3, stride=1, padding=1, count_include_pad=False)


def _crop(image: Image.Image, box: Box, pixels: int = 0) -> Image.Image:
    """The box with a margin of `MARGIN` and some pixels more, as far as the image reaches."""
    left, top, right, bottom = box
    across, down = MARGIN * (right - left) + pixels, MARGIN * (bottom - top) + pixels
    return image.crop(
        (max(0, left - across), max(0, top - down), min(image.width, right + across), min(image.height, bottom + down))
    )


def _shared_part(one: Box, other: Box) -> float:
    """The area of the boxes' intersection, as a share of the smaller box."""
    width = min(one[2], other[2]) - max(one[0], other[0])
    height = min(one[3], other[3]) - max(one[1], other[1])
    smaller = min((right - left) * (bottom - top) for left, top, right, bottom in (one, other))
    return max(0, width) * max(0, height) / smaller


def _object_picture(source: Path | Crop) -> Image.Image:
    """A gallery picture, small, and without the margin of a plain backdrop."""
    try:
        picture = load_image(source, at_least=2 * PICTURE_SIDE)
    except UnreadableImage as error:
        raise UserError(f"--find needs the gallery's pictures, but {error}. Put it back, or remove it.") from None
    difference = ImageChops.difference(picture, Image.new("RGB", picture.size, picture.getpixel((0, 0))))
    picture = picture.crop(difference.point(lambda value: 255 * (value > 16)).getbbox())
    picture.thumbnail((PICTURE_SIDE, PICTURE_SIDE))
    return picture


def _noise_pictures() -> list[Image.Image]:
    """Blurs of random colours, from coarse to fine. They stand for anything that is unrelated to the gallery."""
    rng = np.random.default_rng(0)
    grids = (rng.integers(0, 256, (side, side, 3), dtype=np.uint8) for side in (2, 3, 4, 6, 8, 12, 16, 24))
    return [Image.fromarray(grid).resize((224, 224), Image.Resampling.BICUBIC) for grid in grids]


def _sample(rows: Sequence[Row], count: int) -> list[Row]:
    """A fixed random choice of rows, in which no instance comes twice before each has come once."""
    shuffled = random.Random(0).sample(rows, len(rows))
    one_of_each = set({row["instance"]: index for index, row in enumerate(shuffled)}.values())
    order = sorted(range(len(rows)), key=lambda index: index not in one_of_each)
    return [shuffled[index] for index in order[:count]]
