"""What `mmcontent check` reports: counts, what would be skipped, and labels that would hurt."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from mmcontent.config.migrate import FORMAT
from mmcontent.records.account import Account, listing
from mmcontent.records.duplicates import find_near_copies
from mmcontent.records.folders import BY_INSTANCE
from mmcontent.records.reading import read_records
from mmcontent.records.record import Record
from mmcontent.records.scan import DatasetScan
from mmcontent.utils.text import printable

HTML_TAG = re.compile(r"</?(p|br|div|span|b|i|em|strong|ul|ol|li|h[1-6]|a|img|table|meta)(\s[^<>]*)?/?>", re.IGNORECASE)
LONG_CAPTION = 50  # words, about the 64 tokens that SigLIP reads


def check(
    scan: DatasetScan,
    account: Account,
    validation: str | None = None,
    model: str | None = None,
    is_truncated: Callable[[str], bool] | None = None,
) -> dict[str, Any]:
    records = scan.records
    return {
        "format": FORMAT,
        "records": len(records),
        "images": len({str(record.image) for record in records}),
        "instances": len({record.instance for record in records if not record.unknown}),
        "boxes": len({record.picture for record in records if record.box}),
        "unknown": len({record.picture for record in records if record.unknown}),
        "classes": len({record.label for record in records if record.label}),
        "domains": len({record.domain for record in records if record.domain}),
        "captioned": len({str(record.image) for record in records if record.caption}),
        "masked": len({str(record.image) for record in records if record.mask}),
        "skipped": [
            {"image": printable(str(skip.record.location)), "where": skip.record.origin, "reason": skip.reason}
            for skip in scan.skipped
        ],
        "reading": {"form": account.form, "used": account.used, "unused": account.unused, "notes": account.notes},
        "warnings": [
            *account.all_warnings(),
            *scan.blank_warnings(),
            *_of_labels(scan),
            *_of_captions(records, model, is_truncated),
            *_of_validation(scan, validation),
        ],
    }


def _of_labels(scan: DatasetScan) -> Iterator[str]:
    for names in scan.near_duplicates():
        yield (
            f"The instances {listing(names)} share a picture. Training will not push them apart; "
            "give them one id if they are one thing."
        )
    first: dict[str, str] = {}
    others = defaultdict(set)
    for record in scan.records:
        if record.label and first.setdefault(record.instance, record.label) != record.label:
            others[record.instance].add(record.label)
    for instance, labels in others.items():
        yield (
            f"The instance {instance} is in the classes {', '.join(sorted({first[instance], *labels}))}. "
            "If these are different things, give each its own id."
        )


def _of_captions(
    records: Sequence[Record], model: str | None, is_truncated: Callable[[str], bool] | None
) -> Iterator[str]:
    captioned = [record for record in records if record.caption]
    if captioned and (empty := [record for record in records if not (record.caption or record.unknown)]):
        yield f"{len(empty)} captions are empty, first at {empty[0].origin}. Those images teach the image tower only."
    if marked_up := [record for record in captioned if HTML_TAG.search(str(record.caption))]:
        yield (
            f"{len(marked_up)} captions hold HTML, first at {marked_up[0].origin}. "
            "To have it removed, name their column 'description'."
        )
    if is_truncated:
        long = [record for record in captioned if is_truncated(str(record.caption))]
    else:
        long = [record for record in captioned if str(record.caption).count(" ") >= LONG_CAPTION]
    if long:
        measure = f"too long for {model}" if model else f"over {LONG_CAPTION} words"
        yield f"{len(long)} captions are {measure} and will lose their end, first at {long[0].origin}. Shorten them."


def _of_validation(scan: DatasetScan, validation: str | None) -> Iterator[str]:
    if validation is None:
        return
    other = DatasetScan.of(read_records(validation, None, BY_INSTANCE), decode=scan.is_decoded)
    ours = list(dict.fromkeys(record.picture for record in scan.records))
    theirs = list(dict.fromkeys(record.picture for record in other.records))
    if scan.is_decoded:
        matches = find_near_copies(other.signatures(theirs), scan.signatures(ours))
        copies = [image for image, match in zip(theirs, matches, strict=True) if match >= 0]
    else:
        copies = list(set(theirs).intersection(ours))
    if shared := {one.instance for one in other.records if one.has_id} & {one.instance for one in scan.records}:
        yield (
            f"{len(shared)} instances are also in {validation}, such as {min(shared)}. "
            "It will measure known objects; hold instances out to measure new ones."
        )
    if copies:
        first = min(map(str, copies))
        yield f"{len(copies)} images of {validation} are trained on, such as {first}. Take them out of one."
