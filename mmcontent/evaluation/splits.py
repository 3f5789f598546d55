"""Which records are trained on and which are scored: `validation.holdout`, and the `split` and `group` columns."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from mmcontent.config.sections.validation import ValidationSettings
from mmcontent.evaluation.identity import count_matches
from mmcontent.records.duplicates import duplicate_groups
from mmcontent.records.record import Record, required_role
from mmcontent.records.scan import DatasetScan, scan_images
from mmcontent.utils.errors import UserError
from mmcontent.utils.grouping import linked_groups
from mmcontent.utils.hashing import stable_hash
from mmcontent.utils.logging import info

QuerySource = Literal["holdout", "validation split", "test split"]

ROLES = ("train", "val", "test", "query", "gallery")
MIN_INSTANCES = 2  # on each side of a holdout, since a single instance cannot be mistaken for another

Block = list[Record]  # photos that stay on one side of a holdout, with one record for each photo of an instance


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
    source: QuerySource | None = None
    can_hold_out: bool = False


def split_records(records: Sequence[Record], settings: ValidationSettings) -> Split:
    """Divide training data by its `split` column and by `validation.holdout`. With neither, all of it trains.

    The result depends on the data alone, so runs with different seeds are scored on the same photos.
    """
    parts = _by_role(records)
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
        train, queries = _hold_out(train, settings.holdout, settings.holdout_by)
        return Split(train, queries, _real(train) if settings.holdout_by == "photo" else None, "holdout")
    if queries := _real(named or parts["test"]):
        source: QuerySource = "validation split" if named else "test split"
        return Split(train, queries, _gallery_for(queries, parts), source)
    return Split(train, can_hold_out=_can_hold_out(train))


def _by_role(records: Sequence[Record]) -> dict[str, list[Record]]:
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
    in_training, in_queries = count_matches(queries, trained)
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


def _can_hold_out(records: Sequence[Record]) -> bool:
    """Whether at least two instances have real photos from different occasions."""
    occasions = {(record.instance, record.group or record.image) for record in records if record.source is None}
    counts = Counter(instance for instance, _ in occasions)
    return sum(count > 1 for count in counts.values()) >= MIN_INSTANCES


def _hold_out(
    records: Sequence[Record], share: float, by: Literal["photo", "instance"]
) -> tuple[list[Record], list[Record]]:
    """The records to train on, and the real photos that are held out.

    A `group`, and copies of one picture, stay on one side. Listed variants of a held-out photo are on neither.
    """
    real = _real(records)
    scan = scan_images(real)
    photos = list({(one.image, one.instance): one for one in real if one.image in scan.seen}.values())
    blocks = _blocks(photos, scan, whole_instances=by == "instance") if photos else []
    chosen = _choose_photos(blocks, share) if by == "photo" else _choose_instances(blocks, share)
    images = {record.image for block in chosen for record in block}
    instances = {record.instance for block in chosen for record in block}
    if not images or (by == "instance" and len(instances) < MIN_INSTANCES):
        needs = "an instance" if by == "photo" else f"{2 * MIN_INSTANCES} instances, two of them"
        raise UserError(
            f"validation.holdout has nothing to hold out: it needs {needs} with two photos that are neither copies "
            "nor of one group. Add photos with the same 'instance', or set validation.queries instead."
        )
    info(f"Holding out {len(images)} of {len(scan.seen)} photos, of {len(instances)} instances.")
    unseen = instances if by == "instance" else set()
    train = [one for one in records if one.instance not in unseen and not {one.image, one.source} & images]
    return train, [record for record in records if record.image in images]


def _blocks(photos: Sequence[Record], scan: DatasetScan, whole_instances: bool) -> list[Block]:
    """The blocks, in an order that is random but decided by the pictures' contents."""
    thumbnails: list[Any] = [scan.seen[record.image].thumbnail for record in photos]
    labelings = [duplicate_groups(thumbnails).tolist(), [record.group or record.image for record in photos]]
    if whole_instances:
        labelings.append([record.instance for record in photos])
    blocks = defaultdict(list)
    for number, record in zip(linked_groups(*labelings).tolist(), photos, strict=True):
        blocks[number].append(record)
    return sorted(blocks.values(), key=lambda block: stable_hash(min(scan.seen[one.image].digest for one in block)))


def _choose_photos(blocks: Sequence[Block], share: float) -> list[Block]:
    """About `share` of each instance's photos: at least one if it can spare that, and never all."""
    totals = Counter(record.instance for block in blocks for record in block)
    held: Counter[str] = Counter()
    chosen = []
    for block in blocks:
        counts = Counter(record.instance for record in block)
        if any(held[instance] + count == totals[instance] for instance, count in counts.items()):
            continue
        lacking = sum(share * totals[instance] - held[instance] for instance in counts)
        are_new = 2 * sum(held[instance] == 0 for instance in counts) > len(counts)
        if are_new or len(block) < 2 * lacking:
            held.update(counts)
            chosen.append(block)
    return chosen


def _choose_instances(blocks: Sequence[Block], share: float) -> list[Block]:
    """About `share` of the instances, among those that have a match to find."""
    sizes = [len({record.instance for record in block}) for block in blocks]
    total = sum(sizes)
    held = 0
    chosen = []
    for block, size in zip(blocks, sizes, strict=True):
        has_match = len({(record.instance, record.group or record.image) for record in block}) > size
        is_wanted = held < MIN_INSTANCES or size < 2 * (share * total - held)
        if has_match and is_wanted and total - held - size >= MIN_INSTANCES:
            held += size
            chosen.append(block)
    return chosen
