"""Scenes in `identify --find`: their rows in the answers, and the threshold for found boxes."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torchvision.ops import box_iou

from mmcontent.records.record import Box, Record
from mmcontent.search.calibration import Calibration, conformal_threshold, read_examples, require_enough
from mmcontent.search.finding import PLAUSIBLE, THRESHOLD, Finder
from mmcontent.search.gallery import Gallery
from mmcontent.search.matches import Match
from mmcontent.search.photos import is_answered
from mmcontent.search.proposals import DETECTOR
from mmcontent.utils.logging import info
from mmcontent.utils.progress import bar

SAME_OBJECT = 0.5  # the intersection over union from which two boxes show one object


class Query(NamedTuple):
    """A photo or a box to identify. A scene for `--find` comes with those of its rows that a person has answered."""

    record: Record
    answered: Sequence[Record] = ()


def as_scenes(records: Sequence[Record]) -> list[Query]:
    """A query for each photo. Its record keeps the columns that describe the photo, and none of one object in it."""
    by_photo: dict[Path, list[Record]] = defaultdict(list)
    for record in records:
        by_photo[record.image].append(record)
    if any(record.box and not record.review for record in records):
        info("--find looks for boxes of its own, so the given ones are not used. `mmcontent eval` compares the two.")
    scenes = []
    for own in by_photo.values():
        first = own[0]
        shared = {name: cell for name, cell in first.extra.items() if all(one.extra.get(name) == cell for one in own)}
        shared.pop("given_instance", None)
        scene = Record(
            first.image,
            first.instance,
            domain=first.domain,
            origin=first.origin,
            group=first.group,
            split=first.split,
            extra=shared,
            has_id=False,
            address=first.address,
            review="unreviewed" if first.review else None,
        )
        scenes.append(Query(scene, list(filter(is_answered, own))))
    return scenes


def scene_objects(
    query: Query, found: Sequence[tuple[Box, list[Match]]], threshold: float
) -> list[tuple[Record, list[Match]]]:
    """The record and the candidates for each row of a scene.

    Rows that a person has answered stay, and take the place of found boxes that show the same object. A scene in
    which nothing is accepted starts with a row that has no box.
    """
    scene, answered = query
    objects = []
    for record in answered:
        twins = (matches for box, matches in found if _is_same(box, record.box))
        objects.append((record, next(twins, [])))
    if any(record.unknown and not record.box for record in answered):
        return objects
    if not answered and not any(matches[0].score > threshold for _, matches in found):
        objects.append((scene, []))
    for box, matches in found:
        if matches[0].score > min(threshold, PLAUSIBLE) and not any(_is_same(box, one.box) for one in answered):
            objects.append((replace(scene, box=box), matches))
    return objects


def find_threshold(finder: Finder, detector: str | None, false_accept: float | None, examples: Any) -> float:
    """The threshold for found boxes: for a rate, or else the stored one, or else the default.

    The rate is the share of photos with a false find: an accepted box that is not on one of the gallery's objects.
    Each example photo gives the score of its best such box. An instance that is named with no box may be anywhere
    in its photo, so no box with that guess is false.
    """
    gallery = finder.gallery
    if false_accept is None:
        stored = gallery.find_calibration
        return stored.threshold_for("cosine", find_evidence(detector)) if stored else THRESHOLD
    ids = {row["instance"] for row in gallery.rows}
    scenes: dict[Path, list[Record]] = defaultdict(list)
    for record in read_examples(examples, gallery.rows, gallery.model.lineage, whole_photos=True):
        scenes[record.image] += [record] if record.instance in ids and not record.unknown else []
    require_enough(len(scenes), false_accept)
    scores = []
    with bar("Calibrating", len(scenes), transient=True) as advance:
        for photo, known in scenes.items():
            anywhere = {record.instance for record in known if not record.box}
            false_finds = [
                matches[0].score
                for box, matches in finder.find(photo)
                if matches[0].instance not in anywhere and not any(_is_same(box, record.box) for record in known)
            ]
            scores.append(max(false_finds, default=0.0))
            advance()
    return conformal_threshold(torch.tensor(scores, dtype=torch.float64), false_accept)


def calibrate_finding(
    gallery: Gallery, detector: str | None, threshold: float | None, false_accept: float | None, examples: Any
) -> float:
    """Set and return the gallery's stored threshold for found boxes: the given one, or that for a rate."""
    if threshold is None:
        threshold = find_threshold(Finder(gallery, detector=detector), detector, false_accept, examples)
    gallery.find_calibration = Calibration(threshold, "cosine", false_accept, find_evidence(detector))
    return threshold


def find_evidence(detector: str | None) -> list[str]:
    """What fixes the scale of found boxes' scores, as `Scorer.evidence` does for whole photos."""
    return ["pictures", "layout", f"boxes from {detector or DETECTOR}"]


def _is_same(box: Box, other: Box | None) -> bool:
    return other is not None and box_iou(torch.tensor([box]), torch.tensor([other])).item() >= SAME_OBJECT
