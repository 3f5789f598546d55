"""Finding test pictures that must not be scored: copies of gallery pictures, and pictures that a model was trained on.

A copy is the same file, or the same picture resized or recompressed. Shared ids are no leakage: learning from a
catalogue and then recognising the same products in new photos is the usual task.
"""

import base64
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mmcontent.encoders.lineage import Lineage
from mmcontent.records.duplicates import SIGNATURE, duplicate_groups, find_near_copies
from mmcontent.records.record import Record
from mmcontent.records.scan import DatasetScan, scan_images

MAX_SIGNATURES = 20_000  # of up to 1 KB each. Beyond them, only exact copies are found.


def training_contents(scan: DatasetScan) -> dict[str, list[str]]:
    """What a run stores in `trained_on.json`.

    Returns:
        The digests of the `images`, the ids of the `instances`, and the `signatures` of the real pictures, by which
        a resized or recompressed copy is recognised.
    """
    pictures = [picture for one in scan.records if one.source is None for picture in (one.image, one.picture)]
    real = {scan.seen[picture].digest: picture for picture in pictures}
    signatures = scan.signatures([real[digest] for digest in sorted(real)[:MAX_SIGNATURES]])
    return {
        "images": sorted({scan.seen[record.image].digest for record in scan.records}),
        "instances": sorted({record.instance for record in scan.records}),
        "signatures": [base64.b64encode(zlib.compress(one.tobytes())).decode() for one in signatures],
    }


def trained_images(records: Sequence[Record], lineages: Sequence[Lineage]) -> list[set[Path]]:
    """For each model, the records' images on which it or an ancestor was trained. A streamed run's are not known."""
    trained = [lineage.trained_images() for lineage in lineages]
    if not any(trained):
        return [set() for _ in lineages]
    scan = scan_images(records)
    files = {picture: record.image for record in records for picture in (record.image, record.picture)}
    signatures = scan.signatures(list(files))
    found = []
    for lineage, digests in zip(lineages, trained, strict=True):
        originals = find_near_copies(signatures, _stored_signatures(lineage))
        copies = {image for image, original in zip(files.values(), originals, strict=True) if original >= 0}
        found.append(copies | {image for image in files.values() if scan.seen[image].digest in digests})
    return found


def copy_groups(records: Sequence[Record]) -> list[int]:
    """For each record, a number that it shares with those that show the same picture. All must be readable.

    Signatures are compared, not the larger thumbnails, so that more of a JPEG's noise is averaged away.
    """
    signatures = scan_images(records).signatures([record.picture for record in records])
    return duplicate_groups(list(signatures)).tolist()


def _stored_signatures(lineage: Lineage) -> np.ndarray:
    """The signatures that `training_contents` stored, of all the runs."""
    encoded = [one for run in lineage.runs for one in (run.trained_on or {}).get("signatures", ())]
    content = b"".join(zlib.decompress(base64.b64decode(one)) for one in encoded)
    return np.frombuffer(content, np.uint8).reshape(-1, SIGNATURE, SIGNATURE, 3)
