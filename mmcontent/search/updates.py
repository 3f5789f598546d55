"""Bringing a gallery up to date with some data: merging the rows, and computing only the descriptors that are new."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from mmcontent.config.schema import MAX_UNREADABLE
from mmcontent.encoders.model import Model
from mmcontent.records.downloads import local_files
from mmcontent.records.folders import BY_INSTANCE
from mmcontent.records.labels import with_gallery_ids
from mmcontent.records.reading import read_records
from mmcontent.records.record import Record, RowKey, row_key, without_namesakes
from mmcontent.records.scan import scan_images, usable
from mmcontent.search.descriptors import Descriptors, describe_captions, describe_images, describe_variants, texts_of
from mmcontent.search.scoring import TEMPLATE
from mmcontent.search.storage import (
    DIGEST_COLUMNS,
    TENSOR_COLUMNS,
    Row,
    locked,
    read_gallery,
    row_picture,
    write_gallery,
)
from mmcontent.utils.errors import UserError
from mmcontent.utils.hashing import digest
from mmcontent.utils.logging import info, warn

RESERVED_COLUMNS = (*DIGEST_COLUMNS, *TENSOR_COLUMNS)
NAMESAKE_NUMBER = re.compile(r" \(\d+\)$")

TextsByDigest = dict[str, list[str]]  # the captions of a picture, by their `caption_digest`


def merge_rows(
    old: Sequence[Row], records: Sequence[Record], sync: bool, folders: str | None
) -> tuple[list[Row], TextsByDigest]:
    """A gallery's rows after an update: those that the data does not replace, and then one for each picture of it.

    A picture replaces the row that has its `row_key`. Failing that, it has moved, and replaces a row with the same
    contents and id. It keeps the cells of that row which the data says nothing about. A picture that the data marks
    unknown loses its row. A bare file of which the gallery holds boxes stands for those boxes.
    """
    boxed = {at: row_key(row["image"]) for at, row in enumerate(old) if row.get("box")}
    scenes = {record.key for record in records if not (record.has_id or record.unknown)} & set(boxed.values())
    labelled = _labelled([record for record in records if record.key not in scenes] if scenes else records, old)
    pictures: dict[RowKey, dict[str, list[Record]]] = defaultdict(lambda: defaultdict(list))
    for record in labelled:
        pictures[record.key][record.instance].append(record)
    pending = {record.key for record in records if record.is_pending}
    unknown = {record.key for record in records if record.unknown} - pictures.keys()
    stored = _rows_by_key(old, [*pictures, *pending, *unknown])
    digests, unreadable = _read_digests(labelled, stored)
    unlisted = defaultdict(list)
    for index in sorted(set(range(len(old))).difference(*stored.values())):
        unlisted[old[index].get("digest")].append(index)
    filled = {name for record in labelled for name, cell in record.row().items() if cell is not None}
    origins = set() if folders else {record.origin for record in labelled}
    image_folders = set(filter(os.path.isdir, origins))

    fresh: list[Row] = []
    texts: TextsByDigest = {}
    replaced = {at for key in unknown for at in stored.get(key, ())}
    for key, by_instance in pictures.items():
        if key not in digests:
            continue
        for instance, own in by_instance.items():
            is_named = own[0].has_id and own[0].origin not in image_folders  # as opposed to a name from its path
            moved = [at for at in unlisted[digests[key]] if not is_named or old[at]["instance"] == instance]
            earlier = stored.get(key) or [at for at in moved if at not in replaced][:1]
            replaced.update(earlier)
            bases = [old[at] for at in earlier]
            if is_named:
                bases = [row for row in bases if row["instance"] == instance][:1] or bases[:1]
            for base in bases or [{}]:
                row = _merged_row(base, own[0], filled, is_named) | {"digest": digests[key]}
                if any(record.caption for record in own):
                    row["caption_digest"] = _remember(texts, texts_of(own))
                elif not row["caption"]:  # else it keeps the captions that it has
                    row["caption_digest"] = _remember(texts, _own_texts(row))
                fresh.append(row)
    listed = {at for key in unreadable | pending for at in stored.get(key, ())}
    listed |= {at for at, key in boxed.items() if key in scenes}
    kept = [row for at, row in enumerate(old) if at not in replaced and (not sync or at in listed)]
    return kept + fresh, texts


def update_pictures(
    model: Model,
    old_rows: Sequence[Row],
    old: Descriptors,
    rows: Sequence[Row],
    holds: str,
    project: Callable[[Descriptors], Descriptors],
) -> tuple[Descriptors, int]:
    """The embeddings, patch codes and variants of the rows, and how many pictures `old` lacked and were embedded."""
    with_patches = holds == "full" and model.has_patches
    old = Descriptors(
        old.embeddings, old.patches if with_patches else None, None, None if holds == "cosine" else old.variants
    )
    is_complete = [not with_patches] * len(old) if old.patches is None else old.patches[:, 0].any(dim=1).tolist()
    places = {_content(row): at for at, row in enumerate(old_rows) if is_complete[at]}
    new = {_content(row): row for row in rows if _content(row) not in places}
    places |= {content: len(old) + at for at, content in enumerate(new)}
    blocks = [old] if old_rows else []
    if new:
        blocks.append(project(describe_images(model, list(map(row_picture, new.values())), with_patches)))
    joined = Descriptors.concatenate(blocks)
    order = [places[_content(row)] for row in rows]
    return joined if order == list(range(len(joined))) else joined[order], len(new)


def update_captions(
    model: Model, old_rows: Sequence[Row], old: Descriptors, rows: list[Row], texts: TextsByDigest
) -> Tensor | None:
    """`Descriptors.captions` of the rows. Only texts that `old` does not hold are embedded."""
    vectors: dict[str | None, Tensor] = {}
    if old.captions is not None:
        held = zip(old_rows, old.captions, old.captions.any(dim=1).tolist(), strict=True)
        vectors = {row["caption_digest"]: one for row, one, is_set in held if is_set and row.get("caption_digest")}
    for at, row in enumerate(rows):
        if row.get("caption_digest") not in vectors and row.get("caption_digest") not in texts:
            rows[at] = row | {"caption_digest": _remember(texts, _own_texts(row))}
    new = [key for key in texts if key not in vectors]
    if (computed := describe_captions(model, [texts[key] for key in new], TEMPLATE)) is not None:
        vectors.update(zip(new, computed, strict=True))
    if not any(row["caption_digest"] in vectors for row in rows):
        return None
    zero = torch.zeros_like(next(iter(vectors.values())))
    return torch.stack([vectors.get(row["caption_digest"], zero) for row in rows])


def update_variants(model: Model, rows: Sequence[Row], old: Descriptors, variants: Any) -> Tensor:
    """`Descriptors.variants` of the rows. A picture with none among `variants` keeps the mean that it has."""
    files = local_files([row["image"] for row in rows])
    pictures = [(file, row["instance"] if row.get("box") else None) for file, row in zip(files, rows, strict=True)]
    means = describe_variants(model, pictures, usable(read_records(variants, None, BY_INSTANCE)))
    if means is None:
        raise UserError(f"{variants} has no variant of these pictures. Make some with `mmcontent variants`.")
    return means if old.variants is None else torch.where(means.any(dim=1, keepdim=True), means, old.variants)


def rows_without(rows: Sequence[Row], instances: Iterable[str], images: Iterable[str | Path]) -> list[int]:
    """The indices of the rows that are left. Nothing is removed unless all the names are found."""
    ids = set(instances)
    paths = {row_key(image)[0] for image in images}
    matched = {at: row_key(rows[at]["image"])[0] for at in _with_file_names(rows, paths)}
    if absent := sorted(ids - {row["instance"] for row in rows}) + sorted(paths - set(matched.values())):
        raise UserError(f"'{absent[0]}' is not in the gallery, so nothing was removed. Check the name.")
    return [at for at, row in enumerate(rows) if row["instance"] not in ids and matched.get(at) not in paths]


def remove_from_file(path: Path, instances: Iterable[str], images: Iterable[str | Path]) -> tuple[int, int]:
    """Remove rows from a gallery's file, which needs no model. Returns how many were removed, and how many are left."""
    with locked(path):
        rows, descriptors, metadata = read_gallery(path)
        kept = rows_without(rows, instances, images)
        write_gallery(path, [rows[index] for index in kept], descriptors[kept], metadata)
    return len(rows) - len(kept), len(kept)


def as_text(cell: Any) -> str | None:
    """A cell as text. A tuple becomes a JSON list."""
    if isinstance(cell, tuple):
        return json.dumps(cell, ensure_ascii=False, default=str)
    return None if cell is None else str(cell)


def _labelled(records: Sequence[Record], old: Sequence[Row]) -> list[Record]:
    """The records that can join a gallery, with the ids that they will have there."""
    labelled = [record for record in records if not (record.unknown or record.is_pending)]
    if left_out := len(records) - len(labelled):
        info(f"{left_out:,} rows are unknown objects or unreviewed guesses, and are not added to the gallery.")
    return _numbered_after(old, with_gallery_ids(labelled, {row["instance"] for row in old}))


def _merged_row(base: Row, record: Record, filled: set[str], is_named: bool) -> Row:
    """An empty cell erases the old one only if the record has its own id, and other records fill that column."""
    cells = {
        f"given_{name}" if name in RESERVED_COLUMNS else name: as_text(cell)
        for name, cell in replace(record, box=None).row().items()
    }
    row = dict.fromkeys(cells) | base
    if is_named:
        row |= dict.fromkeys(filled & base.keys() - set(RESERVED_COLUMNS))
    kept = () if is_named else [name for name in ("instance", "class") if base.get(name)]
    row |= {name: cell for name, cell in cells.items() if cell is not None and name not in kept}
    return row | {"box": record.box} if record.box else row


def _read_digests(records: Sequence[Record], stored: Mapping[RowKey, Any]) -> tuple[dict[RowKey, str], set[RowKey]]:
    """The digest of each readable picture, and the unreadable ones that the gallery already holds."""
    scan = scan_images(records)
    held = {skip.record.key: skip for skip in scan.skipped if skip.record.key in stored and not skip.is_missing}
    if held:
        first = next(iter(held.values()))
        warn(f"{len(held):,} unreadable pictures keep their rows as they are. {first.record.origin}: {first.reason}.")
    replace(scan, skipped=[skip for skip in scan.skipped if skip.record.key not in held]).require_usable(MAX_UNREADABLE)
    return {record.key: scan.seen[record.picture].digest for record in scan.records}, set(held)


def _rows_by_key(rows: Sequence[Row], keys: Sequence[RowKey]) -> dict[RowKey, list[int]]:
    """The indices of the rows that have each of the keys."""
    found = defaultdict(list)
    for at in _with_file_names(rows, [place for place, _ in keys]):
        found[row_key(rows[at]["image"], rows[at].get("box"))].append(at)
    return {key: found[key] for key in keys if key in found}


def _with_file_names(rows: Sequence[Row], places: Iterable[str]) -> list[int]:
    """The rows that may be at one of the places. Resolving every path of a large gallery would take seconds."""
    names = {Path(place).name for place in places}
    files = (Path(row["image"]) for row in rows)
    return [at for at, file in enumerate(files) if file.name in names or os.path.islink(file)]  # noqa: PTH114 - never raises


def _content(row: Row) -> str:
    return row.get("digest") or row["image"]


def _own_texts(row: Row) -> list[str]:
    text = row.get("caption") or row.get("class")
    return [str(text)] if text else []


def _remember(texts: TextsByDigest, own: list[str]) -> str | None:
    """Put one picture's texts into `texts`, and return their digest."""
    if not own:
        return None
    texts[key := digest(own)] = own
    return key


def _numbered_after(existing: Sequence[Row], records: Sequence[Record]) -> list[Record]:
    """A file with no id that shares its name with an earlier one gets a number, and keeps the one that it has."""
    names = {record.instance.partition(" (")[0] for record in records}
    namesakes = [row for row in existing if row["instance"].partition(" (")[0] in names]
    namesakes.sort(key=lambda row: (len(row["instance"]), row["instance"]))  # the order in which they came
    earlier = [Record(Path(row["image"]), NAMESAKE_NUMBER.sub("", row["instance"])) for row in namesakes]
    return without_namesakes([*earlier, *records])[len(earlier) :]
