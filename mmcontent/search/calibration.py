"""Open-set thresholds, by split conformal calibration: examples search a gallery with their own instance hidden."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from mmcontent.search.ranking import equal
from mmcontent.search.scoring import Descriptors, Scorer
from mmcontent.search.storage import Row
from mmcontent.utils.errors import UserError
from mmcontent.utils.logging import warn

MAX_EXAMPLES = 5000
MAX_GROWTH = 1.5  # more pictures give an absent object more chances to pass
RECALIBRATE = "Run `mmcontent gallery calibrate` again"


@dataclass(frozen=True)
class Rejection:
    """How the user wants absent objects told: by a number, by a false-accept rate on examples, or by neither."""

    threshold: float | None = None
    false_accept: float | None = None
    examples: Any = None

    def __post_init__(self) -> None:
        if self.threshold is not None and not math.isfinite(self.threshold):
            raise UserError(f"The threshold {self.threshold} is no score. Give a number, or -1 to reject nothing.")
        if self.threshold is not None and self.false_accept is not None:
            raise UserError("--threshold and --false-accept both set the threshold. Give one of them.")
        if self.examples is not None and self.false_accept is None:
            raise UserError("--calibrate has no rate to set. Add one, such as --false-accept 0.05.")

    def require_set(self) -> None:
        if self.threshold is None and self.false_accept is None:
            raise UserError("There is no threshold to store. Add --threshold, or a rate such as --false-accept 0.05.")


class Calibration(NamedTuple):
    """A threshold for image queries, and what it was set on.

    Attributes:
        false_accept: The rate that it was set for. None if it was given as a number.
        evidence: `Scorer.evidence`, which fixes the scale of the scores.
        pictures: The size of the gallery.
    """

    threshold: float
    scoring: str
    false_accept: float | None
    evidence: list[str]
    pictures: int

    def threshold_for(self, scoring: str, scorer: Scorer) -> float:
        """The threshold, provided that it means for these scores what it meant."""
        if scorer.evidence != self.evidence or (scoring == "cosine") != (self.scoring == "cosine"):
            raise UserError(
                f"The gallery's threshold was set for '{self.scoring}' scoring on {', '.join(self.evidence)}, and "
                f"this is '{scoring}' scoring on {', '.join(scorer.evidence)}. {RECALIBRATE}, or give --threshold."
            )
        if len(scorer.gallery) > MAX_GROWTH * self.pictures:
            warn(
                f"The threshold was set on {self.pictures} pictures and the gallery has {len(scorer.gallery)}, so "
                f"more absent objects may pass. {RECALIBRATE}."
            )
        return self.threshold


def choose_examples(rows: Sequence[Row], column: str, false_accept: float) -> list[int]:
    """The rows to calibrate on: one for each value of `column`, and few enough to be quick."""
    distinct = list({row[column]: index for index, row in enumerate(rows) if row.get(column)}.values())
    chosen = distinct[:: 1 + len(distinct) // MAX_EXAMPLES]
    if not 0 < false_accept < 1 or _rank(len(chosen), false_accept) > len(chosen):
        raise UserError(
            f"A false-accept rate of {false_accept:g} cannot be set from {len(chosen)} {column}s. "
            "Choose a rate above 1 / (examples + 1) and below 1, or give more examples with --calibrate."
        )
    return chosen


def conformal_threshold(
    scorer: Scorer, gallery: Sequence[Row], examples: Sequence[Row], queries: Descriptors, column: str, rate: float
) -> float:
    """The score that an absent object like the examples exceeds with a chance of at most `rate`.

    Args:
        queries: The examples' descriptors.
        column: What they were made from, "image" or "caption". Gallery rows that share it are hidden too.
    """
    same_instance = equal([row["instance"] for row in examples], [row["instance"] for row in gallery])
    same_query = equal([row[column] for row in examples], [row.get(column) for row in gallery])
    scores = scorer.best(queries, 1, lambda rows: same_instance(rows) | same_query(rows)).scores[:, 0]
    if not scores.isfinite().all():
        raise UserError("The gallery has no other instance to compare with. Pass other objects with --calibrate.")
    return scores.kthvalue(_rank(len(scores), rate)).values.item()


def _rank(count: int, rate: float) -> int:
    return max(1, math.ceil((count + 1) * (1 - rate) - 1e-9))
