"""Whether test data also occur in what a model, or any of its ancestors, was trained on.

Shared or near-copied pictures are leakage. Shared ids are not: learning from a catalogue and then recognising the
same products in new photos is the usual task.
"""

import base64
import zlib
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmcontent.encoders.lineage import Lineage
from mmcontent.records.duplicates import SIGNATURE, find_near_copies
from mmcontent.records.record import Record
from mmcontent.records.scan import DatasetScan
from mmcontent.search.inputs import scan_images
from mmcontent.utils.logging import info, warn

MAX_SIGNATURES = 20_000  # of up to 1 KB each. Beyond them, only exact copies are found.


def training_contents(scan: DatasetScan) -> dict[str, list[str]]:
    """What a run stores in `trained_on.json`.

    Returns:
        The digests of the `images`, the ids of the `instances`, and the `signatures` of the real pictures, by which
        a resized or recompressed copy is recognised. Older runs have no signatures.
    """
    real = {scan.seen[record.image].digest: record.image for record in scan.records if record.source is None}
    signatures = scan.signatures([real[digest] for digest in sorted(real)[:MAX_SIGNATURES]])
    return {
        "images": sorted({scan.seen[record.image].digest for record in scan.records}),
        "instances": sorted({record.instance for record in scan.records}),
        "signatures": [base64.b64encode(zlib.compress(one.tobytes())).decode() for one in signatures],
    }


class Overlap(NamedTuple):
    """What a model shares with some test data, in words. `leakage` is about pictures and `known` about ids."""

    leakage: str | None = None
    known: str | None = None

    def log(self) -> None:
        if self.leakage:
            warn(self.leakage)
        if self.known:
            info(self.known)


class OverlapCheck:
    """Compares test records with models' training data. It reads their files once, and only if there is a need.

    Args:
        records: The queries, or the images to classify. A gallery may well be what was trained on.
        name: What messages call them.
    """

    def __init__(self, records: Sequence[Record], name: str) -> None:
        self.records = records
        self.name = name

    def of(self, lineage: Lineage, model_name: str) -> Overlap:
        """The overlap with a model of this ancestry. What a streamed run was trained on is not known."""
        runs = [run for run in lineage.runs if run.trained_on]
        if not runs:
            return Overlap()
        contents = [run.trained_on or {} for run in runs]
        digests = {digest for one in contents for digest in one.get("images", ())}
        shared = {image for image, seen in self._scan.seen.items() if seen.digest in digests}
        copied = self._near_copies([text for one in contents for text in one.get("signatures", ())]) - shared
        ids = {record.instance for record in self.records if record.has_id}
        known = set().union(*(run.shared_instances(ids) for run in runs))
        return Overlap(self._leakage(model_name, shared, copied), self._known(model_name, len(known), len(ids)))

    @cached_property
    def _scan(self) -> DatasetScan:
        return scan_images(self.records)

    def _near_copies(self, signatures: Sequence[str]) -> set[Path]:
        pixels = b"".join(zlib.decompress(base64.b64decode(text)) for text in signatures)
        stored = np.frombuffer(pixels, np.uint8).reshape(len(signatures), SIGNATURE, SIGNATURE, 3)
        images = list(self._scan.seen)
        originals = find_near_copies(self._scan.signatures(images), stored)
        return {image for image, original in zip(images, originals, strict=True) if original >= 0}

    def _leakage(self, model_name: str, shared: set[Path], copied: set[Path]) -> str | None:
        if not shared and not copied:
            return None
        how = f", or on near copies ({len(copied)})" if copied else ""
        return (
            f"{model_name} was trained on {len(shared | copied)} of the {len(self._scan.seen)} images of "
            f"{self.name}{how}, which flatters it. One is {min(shared | copied).name}."
        )

    def _known(self, model_name: str, count: int, total: int) -> str | None:
        if not count:
            return None
        return f"{model_name} knows {count} of the {total} instances of {self.name} from its training data."
