"""Finding a gallery's objects in a whole photo: the detector proposes boxes, and the encoder names each one."""

import math
from pathlib import Path
from typing import NamedTuple

from mmcontent.records.images import load_image
from mmcontent.records.record import Box
from mmcontent.search.gallery import Gallery
from mmcontent.search.matches import Match
from mmcontent.search.proposals import DETECTOR, Detector, Proposer


class Found(NamedTuple):
    """One box in a photo, in pixels of the upright picture, and the instances that it may show, best first."""

    box: Box
    matches: list[Match]


class Finder:
    """Finds the objects of one gallery in any number of photos."""

    threshold = 0.5

    def __init__(self, gallery: Gallery, scoring: str = "full", top: int = 5, detector: str | None = None) -> None:
        self.gallery = gallery
        self.scoring = scoring
        self.top = top
        pictures = [load_image(Path(row["image"])) for row in gallery.rows]
        captions = [row["caption"] for row in gallery.rows if row.get("caption")]
        self.proposer = Proposer(Detector(detector or DETECTOR), pictures, captions)

    def find(self, photo: Path) -> list[Found]:
        """The boxes of a photo, best first."""
        image = load_image(photo)
        proposed, _ = self.proposer.propose(image)
        boxes = [tuple(box) for box in proposed.tolist() if box[2] > box[0] and box[3] > box[1]]
        crops = [image.crop(box) for box in boxes]
        matches = self.gallery.search_batch(images=crops, top=self.top, scoring=self.scoring, threshold=-math.inf)
        return sorted(map(Found, boxes, matches), key=lambda found: -found.matches[0].score)
