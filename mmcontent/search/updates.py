"""Bringing a gallery's rows and descriptors up to date with some data, computing only what is new."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from mmcontent.records.record import Record, without_namesakes
from mmcontent.search.descriptors import texts_of
from mmcontent.search.scoring import Descriptors
from mmcontent.search.storage import TENSOR_COLUMNS, Row, locked, read_gallery, write_gallery
from mmcontent.utils.errors import UserError
from mmcontent.utils.hashing import digest, file_digest
from mmcontent.utils.logging import warn

DIGEST_COLUMNS = ("digest", "caption_digest")
RESERVED_COLUMNS = (*DIGEST_COLUMNS, *TENSOR_COLUMNS)
NAMESAKE_NUMBER = re.compile(r" \(\d+\)$")


def rows_of(records: Sequence[Record], existing: Sequence[Row]) -> tuple[list[Row], list[list[str]]]:
    """A row for each picture of an instance, and all the texts of each.

    The row holds the first caption. It keeps the columns that only the picture's existing row has.
    """
    pictures: dict[tuple[str, str], list[Record]] = defaultdict(list)
    for record in _numbered_after(existing, records):
        pictures[str(record.image), record.instance].append(record)
    if taken := sorted({name for record in records for name in record.extra if name in RESERVED_COLUMNS}):
        warn(f"The column '{taken[0]}' is left out, because a gallery has its own. Rename it to keep it.")
    images = {image for image, _ in pictures}
    earlier = {row["image"]: row for row in existing if row["image"] in images}
    given = {name for record in records for name in record.row()}
    rows = []
    for (image, _), own in pictures.items():
        kept = {name: cell for name, cell in earlier.get(image, {}).items() if name not in given}
        cells = {name: as_text(cell) for name, cell in own[0].row().items() if name not in RESERVED_COLUMNS}
        rows.append(cells | kept | {"digest": file_digest(own[0].image)})
    return rows, [texts_of(own) for own in pictures.values()]


def rows_without(rows: Sequence[Row], instances: Iterable[str], images: Iterable[str | Path]) -> list[int]:
    """The indices of the rows that are left. Nothing is removed unless all the names are found."""
    ids = set(instances)
    spellings = [{str(Path(image).absolute()), str(Path(image).resolve())} for image in images]
    paths = set().union(*spellings)
    known_paths = {row["image"] for row in rows}
    absent = sorted(ids - {row["instance"] for row in rows}) + [min(own) for own in spellings if not own & known_paths]
    if absent:
        raise UserError(f"'{absent[0]}' is not in the gallery, so nothing was removed. Check the name.")
    return [index for index, row in enumerate(rows) if row["instance"] not in ids and row["image"] not in paths]


def remove_from_file(path: Path, instances: Iterable[str], images: Iterable[str | Path]) -> tuple[int, int]:
    """Remove rows from a gallery's file, which needs no model. Returns how many went, and how many are left."""
    with locked(path):
        rows, descriptors, metadata = read_gallery(path)
        kept = rows_without(rows, instances, images)
        write_gallery(path, [rows[index] for index in kept], descriptors[kept], metadata)
    return len(rows) - len(kept), len(kept)


def as_text(cell: Any) -> str | None:
    """A record's cell as a manifest spells it, but with paths as they are."""
    if isinstance(cell, tuple):
        return json.dumps(cell, ensure_ascii=False, default=str)
    return None if cell is None else str(cell)


def own_texts(row: Row) -> list[str]:
    """The texts of a row whose data is not at hand."""
    text = row.get("caption") or row.get("class")
    return [str(text)] if text else []


def texts_digest(texts: Sequence[str]) -> str | None:
    return digest(texts) if texts else None


def select(blocks: Iterable[Descriptors], rows: list[int]) -> Descriptors:
    """Some rows of the joined blocks. The usual case, all of them in order, is copied only once."""
    joined = Descriptors.concatenate([block for block in blocks if len(block)])
    return joined if rows == list(range(len(joined))) else joined[rows]


def with_rows(descriptors: Descriptors, part: str, rows: Sequence[int] | Tensor, values: Tensor | None) -> Descriptors:
    """Set some rows of `captions` or `variants`, in place if the part is there. None stands for zeros."""
    vectors = descriptors.parts().get(part)
    if vectors is None:
        if values is None:
            return descriptors
        vectors = torch.zeros_like(descriptors.embeddings, dtype=torch.float16)
    vectors[rows] = 0 if values is None else values
    return replace(descriptors, **{part: vectors})


def _numbered_after(existing: Sequence[Row], records: Sequence[Record]) -> list[Record]:
    """Files with no id that share a name with an earlier one get a number, and keep the one that they have."""
    names = {record.instance.partition(" (")[0] for record in records}
    namesakes = [row for row in existing if row["instance"].partition(" (")[0] in names]
    namesakes.sort(key=lambda row: (len(row["instance"]), row["instance"]))  # the order in which they came
    earlier = [Record(Path(row["image"]), NAMESAKE_NUMBER.sub("", row["instance"])) for row in namesakes]
    return without_namesakes([*earlier, *records])[len(earlier) :]
