"""Whether test data also occur in what a run was trained on."""

from collections.abc import Sequence
from pathlib import Path

from mmcontent.config.run import Run
from mmcontent.records.folders import SUFFIXES
from mmcontent.records.record import Record
from mmcontent.records.scan import DatasetScan
from mmcontent.utils.hashing import file_digest


def overlap_warnings(model: object, records: Sequence[Record], data: str) -> list[str]:
    """`model` counts if it names a run, or the export inside one. Images are compared by their bytes."""
    folder = Path(model).expanduser().resolve() if isinstance(model, str | Path) else None
    runs = [Run(folder), *[Run(folder.parent)] * (folder.name == "export")] if folder else []
    if (seen := next(filter(None, (run.trained_on() for run in runs)), None)) is None:
        return []
    files, ids = set(seen["images"]), set(seen["instances"])
    images = {record.image for record in records}
    instances = {one.instance for one in records if Path(one.instance).suffix.lower() not in SUFFIXES}
    warnings = []
    if shared := sum(file_digest(image) in files for image in images):
        warnings.append(f"{model} was trained on {shared} of the {len(images)} images of {data}, which flatters it.")
    if shared := len(instances & ids):
        warnings.append(
            f"{model} was trained on {shared} of the {len(instances)} instances of {data}, "
            "so its figures there are for objects that it knows."
        )
    return warnings


def training_contents(scan: DatasetScan) -> dict[str, list[str]]:
    """What a run stores in `trained_on.json`, to tell later whether test data were trained on."""
    images = {scan.seen[record.image].digest for record in scan.records}
    return {"images": sorted(images), "instances": sorted({record.instance for record in scan.records})}
