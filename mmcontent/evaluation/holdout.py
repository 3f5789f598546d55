"""Choosing the photos or instances that `validation.holdout` keeps out of training."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, Literal

from mmcontent.evaluation.bootstrap import linked_groups
from mmcontent.records.duplicates import duplicate_groups
from mmcontent.records.record import Record
from mmcontent.records.scan import DatasetScan
from mmcontent.search.inputs import scan_images
from mmcontent.utils.errors import UserError
from mmcontent.utils.hashing import stable_hash
from mmcontent.utils.logging import info

MIN_INSTANCES = 2  # on each side: one alone cannot be mistaken for another

Block = list[Record]  # photos that stay on one side, with one record for each photo of an instance


def can_hold_out(records: Sequence[Record]) -> bool:
    """Whether at least two instances have real photos from different occasions."""
    occasions = {(record.instance, record.group or record.image) for record in records if record.source is None}
    counts = Counter(instance for instance, _ in occasions)
    return sum(count > 1 for count in counts.values()) >= MIN_INSTANCES


def hold_out(
    records: Sequence[Record], share: float, by: Literal["photo", "instance"]
) -> tuple[list[Record], list[Record]]:
    """The records to train on, and the real photos that are held out.

    A `group`, and copies of one picture, stay on one side. Listed variants of a held-out photo are on neither.
    """
    real = [record for record in records if record.source is None]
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
    for number, record in zip(linked_groups(*labelings), photos, strict=True):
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
