"""Reading a folder with all that lies in it: its own manifest, its boxes, or its images and a table of captions."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from mmcontent.records.account import Account, listing
from mmcontent.records.folders import UnclearLayout, folder_records
from mmcontent.records.formats.boxes import box_format, read_boxes_beside, split_of
from mmcontent.records.images import SUFFIXES
from mmcontent.records.manifest import TABLE_SUFFIXES, read_manifest
from mmcontent.records.paths import visible_files
from mmcontent.records.record import Record, without_namesakes
from mmcontent.records.rows import read_table
from mmcontent.records.spec import MANIFEST_NAMES, DataSpec, own_manifest
from mmcontent.utils.errors import UserError
from mmcontent.utils.outputs import RECEIPT

SIDE_TABLES = ("captions", "caption", "labels", "annotations", "prompts", "metadata", "manifest")
NOT_OBJECTS = re.compile("keypoints|panoptic|stuff")  # COCO's other files that have boxes
HARMLESS = ("readme", "license", "licence", "thumbs", "desktop")


def read_directory(root: Path, spec: DataSpec, usual: Sequence[str], account: Account) -> list[Record]:
    splits = sorted(file.parent for name in MANIFEST_NAMES[2:4] for file in root.glob(f"*/{name}"))
    if splits and not own_manifest(root):
        raise UserError(f"{spec} holds splits, each with its own metadata. Name one, such as {splits[-1]}.")
    files = set(visible_files(root))
    if manifest := own_manifest(root):
        records = read_manifest(manifest, spec, account)
        account.form = f"the rows of {manifest.name} ({account.form})"
        if spec.folders:
            account.warnings.append(f"{spec} is read through {manifest.name}, so folders={spec.folders} is unused.")
        if not any(record.engine for record in records):  # a folder of variants holds much else of ours
            _report_unlisted(root, files - {manifest}, records, manifest.name, account)
        return records
    if records := _boxed_records(root, files, spec, account):
        _report_unlisted(root, files, records, "the annotation", account)
        return records
    side = _side_table(root, files, spec)
    if side is None:
        records = folder_records(root, files, spec, usual, account)
    else:
        records = _with_side_table(root, files, spec, usual, account, *side)
    if files and not records:
        raise UserError(
            f"{spec} holds no images, but {listing(sorted(file.relative_to(root) for file in files), 3)}. "
            "Name a manifest or the shards themselves."
        )
    report_unused(root, files, account)
    return records


def report_unused(root: Path, files: Iterable[Path], account: Account) -> None:
    """Name the files of a folder that gave nothing, and say how a table among them could."""
    kinds = defaultdict(list)
    for file in sorted(files):
        if file.stem.lower() not in HARMLESS:
            kinds[file.suffix.lower()].append(file.relative_to(root).as_posix())
    if not kinds:
        return
    unused = f"Unused in {root}: {'; '.join(listing(names, 4) for names in list(kinds.values())[:8])}."
    tables = [names[0] for suffix, names in kinds.items() if suffix in TABLE_SUFFIXES and len(names) < 10]
    fix = (
        f" To read a table's captions and labels, name it in place of the folder: {root / tables[0]}" if tables else ""
    )
    account.warnings.append(unused + fix)


def _boxed_records(root: Path, files: set[Path], spec: DataSpec, account: Account) -> list[Record]:
    """The records of a folder that an annotation tool exported. Any other has none. The files used leave `files`."""
    yolo = [file for file in files if file.parent == root and file.suffix == ".yaml" and _is_yolo_yaml(file)]
    if not yolo and (table := read_boxes_beside(root, files)):
        return read_table(table, root.resolve(), str(root), spec, account)
    tables = sorted(yolo)[:1] or sorted(file for file in files if _holds_boxes(file, root))
    files.difference_update(tables, [file for file in files if yolo and file.suffix == ".txt"])
    records = []
    for file in tables:
        split = split_of(file.relative_to(root))
        records += [replace(record, split=record.split or split) for record in read_manifest(file, spec, account)]
    return without_namesakes(records)


def _is_yolo_yaml(file: Path) -> bool:
    return all(re.search(rb"(?m)^%s *:" % key, file.read_bytes()) for key in (b"names", b"(train|val|test)"))


def _holds_boxes(file: Path, root: Path) -> bool:
    """Whether a file has the boxes of many images. What `identify` wrote beside the photos does not count."""
    if file.name == "_annotations.csv":
        return True
    is_near = file.suffix in (".json", ".xml") and root in file.parents[:2] and not NOT_OBJECTS.search(file.name)
    return is_near and box_format(file) in ("COCO", "CVAT") and not file.with_name(f".{file.name}{RECEIPT}").exists()


def _side_table(root: Path, files: set[Path], spec: DataSpec) -> tuple[Path, list[Record], Account] | None:
    """The folder's one table of captions or labels, if it reads well and lists pictures that are there."""
    tables = [file for file in files if file.parent == root and file.suffix.lower() in TABLE_SUFFIXES]
    named = [file for file in tables if file.stem.lower() in SIDE_TABLES or spec.columns]
    if len(named) != 1:
        return None
    account = Account(str(named[0]))
    try:
        records = read_manifest(named[0], spec, account)
    except UserError:
        return None  # it is reported as unused, and naming it says what is wrong
    return (named[0], records, account) if any(record.image.is_file() for record in records) else None


def _with_side_table(
    root: Path,
    files: set[Path],
    spec: DataSpec,
    usual: Sequence[str],
    account: Account,
    table: Path,
    rows: list[Record],
    of_table: Account,
) -> list[Record]:
    """The table's rows, with what the subfolders add to them, and then the images that it does not list."""
    files.discard(table)
    parents = {file.parent for file in files if file.suffix.lower() in SUFFIXES}
    unlabelled = replace(spec, folders="")
    try:  # one subfolder, such as `images/`, is no class
        images = folder_records(root, files, spec if len(parents) > 1 or spec.folders else unlabelled, usual, account)
    except UnclearLayout:
        images = folder_records(root, files, unlabelled, usual, account)
    for ours, sources in of_table.used.items():
        account.used[ours] = [f"{source} of {table.name}" for source in sources]
    account.add_remarks(of_table)
    by_image = {record.image: record for record in images}
    listed = {row.image for row in rows}
    unlisted = [record for record in images if record.image not in listed]
    for record in unlisted:
        account.tally(f"{table.name} says nothing of {{cases}}.", record.image.name)
    return [_completed(row, by_image.get(row.image)) for row in rows] + unlisted


def _completed(row: Record, image: Record | None) -> Record:
    if image is None:
        return row
    named = row if row.has_id or row.unknown or row.review or (row.box and not image.has_id) else image
    labels = {
        name: getattr(row, name) or getattr(image, name) for name in ("caption", "label", "domain", "group", "split")
    }
    return replace(row, instance=named.instance, has_id=named.has_id, **labels)


def _report_unlisted(root: Path, files: set[Path], records: Sequence[Record], table: str, account: Account) -> None:
    listed = {path for record in records for path in (record.image, record.mask, *record.negative_images)}
    resolved = root.resolve()
    for file in sorted(file.relative_to(root) for file in files if file.suffix.lower() in SUFFIXES):
        if resolved / file not in listed:
            account.tally(f"images that {table} does not list are unused: {{cases}}.", file.as_posix())
    report_unused(root, [file for file in files if file.suffix.lower() not in SUFFIXES], account)
