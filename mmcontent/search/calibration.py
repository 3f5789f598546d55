"""Thresholds that reject unknown objects at a stated rate, by split conformal calibration on real photos."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mmcontent.config.schema import MAX_UNREADABLE
from mmcontent.encoders.lineage import Lineage
from mmcontent.records.folders import BY_INSTANCE
from mmcontent.records.labels import with_gallery_ids
from mmcontent.records.reading import read_records
from mmcontent.records.record import Record
from mmcontent.records.scan import scan_images
from mmcontent.search.storage import Row
from mmcontent.utils.errors import UserError
from mmcontent.utils.grouping import codes
from mmcontent.utils.logging import info, warn


class Calibration(NamedTuple):
    """A threshold that is stored with a gallery.

    Attributes:
        threshold: What a score must exceed under `scoring`.
        false_accept: The rate that it was set for. None if it was given as a number.
        evidence: `Scorer.evidence` under `scoring`, which fixes the scale of the scores.
        examples: The data that it was set on, so that it can be set again when the gallery changes.
        others: The thresholds for the same rate under the scorings that use less than `scoring` does.
    """

    threshold: float
    scoring: str
    false_accept: float | None
    evidence: list[str]
    examples: str | None = None
    others: dict[str, float] | None = None

    def threshold_for(self, scoring: str, evidence: list[str]) -> float:
        """The threshold for scores of this kind. It is refused if they are on another scale."""
        if evidence == self.evidence and (scoring == "cosine") == (self.scoring == "cosine"):
            return self.threshold
        is_comparable = scoring == "cosine" or evidence == [part for part in self.evidence if part != "patches"]
        if self.others and scoring in self.others and is_comparable:
            return self.others[scoring]
        raise UserError(
            f"The gallery's threshold was set for '{self.scoring}' scoring on {', '.join(self.evidence)}, and "
            f"this is '{scoring}' scoring on {', '.join(evidence)}. Run `mmcontent gallery calibrate` again, "
            "or give a threshold."
        )

    def without_rate(self) -> "Calibration":
        """The same threshold as a plain number, for a gallery that has changed since it was set."""
        if self.false_accept:
            warn(
                f"The gallery has changed, so its threshold of {self.threshold:.4f} no longer stands for a "
                f"false-accept rate of {self.false_accept:g}. Run `mmcontent gallery calibrate` again."
            )
        return self._replace(false_accept=None, examples=None)


def check_options(threshold: float | None, false_accept: float | None, examples: Any, required: bool = False) -> None:
    """Refuse options that contradict each other or are incomplete, before a model is loaded."""
    if threshold is not None and not math.isfinite(threshold):
        raise UserError(f"The threshold {threshold} is not a score. Give a number, or -1 to reject nothing.")
    if threshold is not None and false_accept is not None:
        raise UserError("--threshold and --false-accept both set the threshold. Give one of them.")
    if false_accept is None and examples is not None:
        raise UserError("--calibrate has no rate to set. Add one, such as --false-accept 0.05.")
    if false_accept is not None and examples is None:
        raise UserError(
            f"{_what_is_needed(false_accept)} The gallery's own pictures score differently from real photos, so "
            "they cannot set it. Name a folder or a manifest with --calibrate (in Python, `examples` or `calibrate`), "
            "or give a number with --threshold."
        )
    if required and threshold is None and false_accept is None:
        raise UserError("There is no threshold to store. Add --false-accept and --calibrate, or --threshold.")


def examples_needed(false_accept: float) -> int:
    """The fewest scores from which `conformal_threshold` can set this rate."""
    if not 0 < false_accept < 1:
        raise UserError(f"{false_accept:g} is not a false-accept rate. Give a share between 0 and 1, such as 0.05.")
    return math.ceil(1 / false_accept - 1 - 1e-9)


def require_enough(count: int, false_accept: float, note: str = "") -> None:
    """Refuse a rate that photos of `count` objects cannot support."""
    if count < examples_needed(false_accept):
        raise UserError(
            f"{_what_is_needed(false_accept)} The examples hold {count}.{note} Add some with `unknown` as their "
            "instance, raise the rate, or give a number with --threshold."
        )


def conformal_threshold(unknown_scores: Tensor, false_accept: float, objects: Sequence[Hashable] = ()) -> float:
    """The score that one more unknown object, drawn like these, exceeds with a probability of at most `false_accept`.

    It is the ⌈(n + 1)(1 − rate)⌉-th smallest of the best scores of n unknown objects.

    Args:
        objects: The object in each photo, if some share one. Such photos score alike, so each object counts once
            and its photos share that weight.
    """
    require_enough(len(set(objects) or unknown_scores), false_accept)
    scores, order = unknown_scores.sort()
    groups = torch.from_numpy(codes(objects or range(len(scores))))
    sizes = groups.bincount()
    weights = 1 / sizes[groups[order]].double()
    return scores[(weights.cumsum(0) < (len(sizes) + 1) * (1 - false_accept) - 1e-9).sum()].item()


def object_of(record: Record) -> Hashable:
    """Equal for photos that are known to show one object: by their id, or else by their `group`."""
    return record.instance if record.has_id and not record.unknown else record.group or record.key


def read_examples(examples: Any, gallery: Sequence[Row], lineage: Lineage, whole_photos: bool = False) -> list[Record]:
    """The real photos of some data that are new to the gallery and to the model.

    Variants, copies of the gallery's pictures, photos that the model was trained on and unreviewed guesses are left
    out, because their scores say nothing about those of new photos. With `whole_photos`, so are the other boxes of
    their photos.
    """
    records = with_gallery_ids(read_records(examples, None, BY_INSTANCE), {row["instance"] for row in gallery})
    scan = scan_images(records)
    scan.require_usable(MAX_UNREADABLE)
    familiar = {row.get("digest") for row in gallery} | lineage.trained_images()
    real = [record for record in scan.records if record.source is None and not record.is_pending]
    new = [record for record in real if scan.seen[record.picture].digest not in familiar]
    if not whole_photos:  # a second caption, or a copy of a file, is no second example
        new = list({scan.seen[record.picture].digest: record for record in new}.values())
    else:
        counts = Counter(record.image for record in scan.records)
        counts.subtract(record.image for record in new)
        new = [record for record in new if not counts[record.image]]
    if left_out := len(scan.records) - len(new):
        info(
            f"{left_out:,} of {len(scan.records):,} examples are left out: they are repeats, variants, unreviewed "
            "guesses, pictures of the gallery, or pictures that the model was trained on."
        )
    return new


def choose_unknowns(
    records: Sequence[Record], gallery: Sequence[Row], lineage: Lineage, false_accept: float
) -> list[Record]:
    """The examples to set a threshold on: those of objects that are not in the gallery.

    If there are too few, photos of known objects stand in, each to be scored with its own instance hidden. That holds
    only for instances that the model was not trained on: training pushes an instance's photos away from all other
    instances, so they score lower than those of a truly unknown object.
    """
    ids = {row["instance"] for row in gallery}
    chosen = [record for record in records if record.unknown or record.instance not in ids]
    pictures = lineage.trained_images()
    trained = lineage.trained_instances(ids) | {row["instance"] for row in gallery if row.get("digest") in pictures}
    untrained = ids - trained
    if len(set(map(object_of, chosen))) < examples_needed(false_accept) and len(ids) > 1:
        chosen += [record for record in records if not record.unknown and record.instance in untrained]
    if any(record.instance in trained for record in records):
        note = " Photos of objects that the model was trained on cannot stand in for them."
    else:
        note = " Photos of the gallery's own objects count too, once for each object." if untrained else ""
    require_enough(len(set(map(object_of, chosen))), false_accept, note)
    return chosen


def _what_is_needed(false_accept: float) -> str:
    return (
        f"A false-accept rate of {false_accept:g} needs at least {examples_needed(false_accept)} real photos of "
        "different objects that are not in the gallery."
    )
