"""Which records are trained on and which are scored: `validation.holdout`, and the `split` and `group` columns."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from mmcontent.config.sections.validation import Validation as ValidationSettings
from mmcontent.evaluation.holdout import can_hold_out, hold_out
from mmcontent.records.record import Record, required_role
from mmcontent.utils.errors import UserError
from mmcontent.utils.logging import info

Source = Literal["holdout", "validation split", "test split"]

ROLES = ("train", "val", "test", "query", "gallery")


@dataclass(frozen=True)
class Split:
    """Training data, divided.

    Attributes:
        train: The records to train on, in their original order.
        queries: Real photos that are kept out of training, to score on.
        gallery: What they search, or None if they search each other.
        source: Where the queries come from.
        can_hold_out: Whether `validation.holdout` would work on this data.
    """

    train: list[Record]
    queries: list[Record] = field(default_factory=list)
    gallery: list[Record] | None = None
    source: Source | None = None
    can_hold_out: bool = False


def split_records(records: Sequence[Record], settings: ValidationSettings) -> Split:
    """Divide training data by its `split` column and by `validation.holdout`. With neither, all of it trains.

    The result depends on the data alone, so runs with different seeds are scored on the same photos.
    """
    parts = by_role(records)
    if not parts["train"]:
        found = ", ".join(sorted({str(record.split) for record in records}))
        raise UserError(f"No row has the split 'train', only {found}. Mark the rows to train on, or drop the column.")
    _require_whole_groups(parts)
    kept_out = [record for role, part in parts.items() if role != "train" for record in part]
    train = _without_variants_of(kept_out, parts["train"])
    if kept_out:
        info(f"The split column leaves {len(train)} rows to train on, and keeps {len(records) - len(train)} out.")
    named = parts["query"] or parts["val"]
    if settings.holdout and named:
        raise UserError("The split column already names validation rows. Drop it, or drop validation.holdout.")
    if settings.holdout:
        train, queries = hold_out(train, settings.holdout, settings.holdout_by)
        return Split(train, queries, _real(train) if settings.holdout_by == "photo" else None, "holdout")
    if queries := _real(named or parts["test"]):
        source: Source = "validation split" if named else "test split"
        return Split(train, queries, _gallery_for(queries, parts), source)
    return Split(train, can_hold_out=can_hold_out(train))


def by_role(records: Sequence[Record]) -> dict[str, list[Record]]:
    """The records under each of `ROLES`."""
    parts: dict[str, list[Record]] = {role: [] for role in ROLES}
    for record in records:
        parts[required_role(record.split, record.origin)].append(record)
    return parts


def _gallery_for(queries: Sequence[Record], parts: dict[str, list[Record]]) -> list[Record] | None:
    """The `gallery` rows; else the training photos, unless far more queries find a match among each other."""
    if parts["gallery"]:
        return parts["gallery"]
    trained = _real(parts["train"])
    known = {record.instance for record in trained}
    photos = Counter(instance for instance, _ in {(record.instance, record.image) for record in queries})
    in_training = sum(count for instance, count in photos.items() if instance in known)
    in_queries = sum(count for count in photos.values() if count > 1)
    return trained if in_training and in_training >= in_queries / 2 else None


def _real(records: Sequence[Record]) -> list[Record]:
    return [record for record in records if record.source is None]


def _without_variants_of(kept_out: Sequence[Record], train: Sequence[Record]) -> list[Record]:
    photos = {record.image for record in kept_out}
    return [record for record in train if record.source not in photos]


def _require_whole_groups(parts: dict[str, list[Record]]) -> None:
    """Queries and their gallery may share a group, since a match within one is not counted."""
    trained = {record.group: record for record in parts["train"] if record.group}
    for role, part in parts.items():
        for record in part:
            if role != "train" and record.group and record.group in trained:
                raise UserError(
                    f"{record.origin}: the group '{record.group}' is in the split '{record.split}', and in training "
                    f"too ({trained[record.group].origin}). Put all of a group's rows in one split."
                )
