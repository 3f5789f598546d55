"""Scoring found boxes against true ones.

Boxes are matched as in COCO: in each scene, from the best score down, a found box takes the free true box that it
overlaps most, if their IoU is at least 0.5. Unlike COCO's mAP, the guesses for all instances are ranked in one list,
since one threshold has to serve them all. Intervals come from resampling the scenes.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torchvision.ops import box_iou

from mmcontent.encoders.lineage import Lineage
from mmcontent.encoders.model import Model
from mmcontent.evaluation.inputs import Data, held_out_rows, name_of
from mmcontent.evaluation.metrics import LABELS, Metric, Metrics, Resampler, as_result
from mmcontent.evaluation.overlap import trained_images
from mmcontent.records.lazy import Box
from mmcontent.records.reading import read_records
from mmcontent.records.record import BOX_COLUMNS, Record, is_yes
from mmcontent.search.identification import identify
from mmcontent.utils.errors import UserError
from mmcontent.utils.logging import info, warn

MIN_IOU = 0.5
RECALL_LEVELS = np.linspace(0, 1, 101)  # at which precision is averaged, as in COCO


class NamedBox(NamedTuple):
    """A true box, or a found one with its score and whether its name was accepted."""

    box: Box
    name: str
    score: float = 1.0
    is_accepted: bool = True


BoxesByScene = dict[Path, list[NamedBox]]  # a scene with no object has an empty list


@dataclass(frozen=True)
class BoxTask:
    """Scenes with their true boxes. Make one with `read`."""

    truth: BoxesByScene

    @classmethod
    def read(cls, data: Data) -> "BoxTask":
        """A box is named by its instance, or else by its class. A box of an unknown object is not to be found."""
        truth: BoxesByScene = {}
        records = read_records(data)
        unfinished = {record.image for record in records if record.is_pending}
        for record in held_out_rows(records, name_of(data)):
            if record.image in unfinished:  # an unreviewed box may be a true one, so the scene's truth is not known
                continue
            boxes = truth.setdefault(record.image.resolve(), [])
            name = None if record.unknown else _name_of(record)
            if record.has_id and not record.box:
                raise UserError(f"{record.origin}: '{name}' has no box. Give it one, or clear the row's instance.")
            if record.box and not (name or record.unknown):
                raise UserError(f"{record.origin}: the box has no name. Give it an instance, or write unknown.")
            if name and record.box and NamedBox(record.box, name) not in boxes:  # it has a row for each caption
                boxes.append(NamedBox(record.box, name))
        if not any(truth.values()):
            raise UserError(
                f"{name_of(data)} has no named box. Give it the columns instance, xmin, ymin, xmax and ymax."
            )
        return cls(truth)

    def unseen_by(self, lineages: Sequence[Lineage]) -> "BoxTask":
        """The task without the scenes that any of these models was trained on."""
        seen = set().union(*trained_images([Record(path, path.name) for path in self.truth], lineages))
        rest = {path: boxes for path, boxes in self.truth.items() if path not in seen}
        if not any(rest.values()):
            raise UserError("A model was trained on every scene that has a box. Give scenes that it has not seen.")
        if seen:
            warn(f"{len(seen)} of the {len(self.truth)} scenes are not scored, because a model was trained on them.")
        return BoxTask(rest)

    def find(self, model: Model, gallery: Data, detector: str | None) -> BoxesByScene:
        """The boxes that `identify --find` gives for the scenes."""
        found: BoxesByScene = defaultdict(list)
        for row in identify(list(self.truth), gallery, model, find=True, detector=detector):
            if row["guess"]:
                box = tuple(row[column] for column in BOX_COLUMNS)
                found[row["image"]].append(NamedBox(box, row["guess"], row["score"], row["instance"] is not None))
        return found

    def read_found(self, data: Data) -> BoxesByScene:
        """The boxes that `identify --find` wrote, or those of any box file, by the scene of `truth` that they are in.

        A photo that is not one of the scenes' files is recognised by its file name, if that is unambiguous.
        """
        found: BoxesByScene = defaultdict(list)
        for record in read_records(data):
            boxes = found[record.image.resolve()]
            if record.box and (guess := _guess_of(record)):
                boxes.append(guess)
        names = Counter(path.name for path in self.truth.keys() | found.keys())
        by_name = {path.name: path for path in self.truth.keys() - found.keys() if names[path.name] == 2}
        found = {by_name.get(path.name, path): boxes for path, boxes in found.items()}
        if not found.keys() & self.truth.keys():
            raise UserError(
                f"No photo of {name_of(data)} is among the true scenes, such as {next(iter(self.truth)).name}. "
                "Run `identify --find` on those scenes."
            )
        if others := found.keys() - self.truth.keys():
            info(f"{len(others)} photos of {name_of(data)} are not among the true scenes, and are not scored.")
        if missing := self.truth.keys() - found.keys():
            warn(f"{name_of(data)} has no row for {len(missing)} scenes, so nothing counts as found in them.")
        return found

    def score(self, found: BoxesByScene) -> Metrics:
        """`ap50` over all guesses; `precision` and `recall` of the accepted ones; and `box_recall`, ignoring names."""
        counts = []
        guesses = []
        for scene, (path, truth) in enumerate(self.truth.items()):
            boxes = sorted(found.get(path, ()), key=lambda one: -one.score)
            accepted = [one for one in boxes if one.is_accepted]
            guesses += [(-one.score, scene, hit) for one, hit in zip(boxes, _match(boxes, truth), strict=True)]
            located = _match(boxes, truth, by_name=False).sum()
            counts.append((len(truth), len(accepted), _match(accepted, truth).sum(), located))
        true, accepted_counts, right, located = np.array(counts).T
        guesses.sort(key=lambda guess: guess[0])
        scenes = np.array([scene for _, scene, _ in guesses], int)
        hits = np.array([hit for _, _, hit in guesses], bool)
        statistics = {
            "ap50": lambda weights: np.array([_average_precision(hits, one[scenes], one @ true) for one in weights]),
            "precision": lambda weights: weights @ right / (weights @ accepted_counts),
            "recall": lambda weights: weights @ right / (weights @ true),
            "box_recall": lambda weights: weights @ located / (weights @ true),
        }
        if not accepted_counts.any():
            del statistics["precision"]
        resampler = Resampler(list(self.truth))
        sizes = dict.fromkeys(statistics, int(true.sum())) | {"precision": int(accepted_counts.sum())}
        return {key: Metric(LABELS[key], resampler.estimate(one), n=sizes[key]) for key, one in statistics.items()}

    def result(self, metrics: Metrics) -> dict[str, Any]:
        """The scores as they are written to JSON. `n` is the number of true boxes."""
        return as_result("boxes", metrics, sum(map(len, self.truth.values()))) | {"scenes": len(self.truth)}


def _name_of(record: Record) -> str | None:
    return record.instance if record.has_id else record.label


def _guess_of(record: Record) -> NamedBox | None:
    """The model's own answer, whatever a reviewer made of it. In a file with no guesses, every box is accepted."""
    assert record.box is not None
    name = record.extra.get("guess") or _name_of(record)
    if name is None or (record.review == "reviewed" and "guess" not in record.extra):  # a reviewer drew the box
        return None
    try:
        score = float(record.extra.get("score", 1))
    except ValueError:
        score = np.nan
    if not np.isfinite(score):
        raise UserError(f"{record.origin}: the score '{record.extra['score']}' is not a number. Correct it.")
    return NamedBox(record.box, name, score, is_yes(record.extra.get("accepted", "yes")))


def _match(found: Sequence[NamedBox], truth: Sequence[NamedBox], by_name: bool = True) -> np.ndarray:
    """For each found box of one scene, best first, whether it takes a true box."""
    hits = np.zeros(len(found), bool)
    if not found or not truth:
        return hits
    overlaps = box_iou(
        *(torch.tensor([one.box for one in side], dtype=torch.double) for side in (found, truth))
    ).numpy()
    if by_name:
        overlaps *= np.array([[guess.name == one.name for one in truth] for guess in found])
    for index, row in enumerate(overlaps):
        if row.max() >= MIN_IOU:
            hits[index] = True
            overlaps[:, row.argmax()] = 0
    return hits


def _average_precision(hits: np.ndarray, weights: np.ndarray, true_boxes: float) -> float:
    """COCO's interpolated AP of ranked guesses, each of which counts `weights` times."""
    if not true_boxes:
        return np.nan
    right = np.cumsum(hits * weights)
    precisions = np.append(right / np.cumsum(weights).clip(min=1), 0)
    best_from_here = np.maximum.accumulate(precisions[::-1])[::-1]
    return float(best_from_here[np.searchsorted(right / true_boxes, RECALL_LEVELS)].mean())
