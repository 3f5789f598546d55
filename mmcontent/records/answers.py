"""Answers files: the manifests that `identify` writes, and which of their rows a person has decided."""

import re
from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from mmcontent.records.cells import Cells, Rows, Table, Words, as_box, as_text
from mmcontent.records.columns import simplified
from mmcontent.records.record import BOX_COLUMNS, Review, is_yes, model_answer
from mmcontent.utils.hashing import digest

ANSWER_COLUMN = re.compile(r"(guess|score)(_\d+)?|margin|accepted|reviewed|error")  # what `identify` adds to a manifest
PAGE_COLUMNS = ("review_of", "photo_key")  # by which the file that a review page saves finds its answers file


@lru_cache
def is_answers(names: tuple[str, ...]) -> bool:
    return {"guess", "score", "instance"} <= set(map(simplified, names))


def review_of(instance: str | None, cells: Mapping[str, str]) -> Review:
    """Whether a person has decided a row: by the `reviewed` column, or by changing `instance` in a spreadsheet.

    One who only clears an instance says that the guess is wrong, and not that the object is unknown.
    """
    if cells.get("reviewed", "").casefold() == "unsure":
        return "reviewed" if instance and instance != cells.get("guess") else "unsure"
    own = model_answer(cells) if "accepted" in cells else instance and cells.get("guess")
    if is_yes(cells.get("reviewed")) or (instance and instance.lstrip("0") != (own or "").lstrip("0")):
        return "reviewed"
    return "unsure" if own and not instance else "unreviewed"


def review_fields(row: Words, cells: Mapping[str, str]) -> dict[str, Any]:
    """A record's fields for a row of an answers file. An instance that no person has confirmed leaves `row`."""
    extra = {simplified(name) if ANSWER_COLUMN.fullmatch(simplified(name)) else name: cells[name] for name in cells}
    review = review_of(row.get("instance"), extra)
    if review == "unreviewed":
        extra.setdefault("accepted", "yes" if "instance" in row else "no")
        extra.pop("reviewed", None)
    else:
        extra["reviewed"] = "yes" if review == "reviewed" else review
    if review != "reviewed":
        row.pop("instance", None)
    return {"review": review, "extra": extra, "unknown": review == "reviewed" and "instance" not in row}


def photo_key(cell: str) -> str:
    """What a review page holds in place of an `image` cell. The letter keeps spreadsheets from reading a number."""
    return "p" + digest(cell)[:15]


def with_review(answers: Table, saved: Table) -> Table:
    """An answers file, with the rows that its review page saved in place of its own.

    A page holds no paths and none of the user's columns, so its file gets them back from the answers.
    """
    reviewed = defaultdict(list)
    for place, cells in _lowered(saved.rows):
        reviewed[cells["photo_key"]].append((place, {name: cells[name] for name in cells if name not in PAGE_COLUMNS}))
    photos = defaultdict(list)
    for place, cells in _lowered(answers.rows):
        photos[photo_key(as_text(cells.get("image")))].append((f"{place} of its answers file", cells))
    rows = []
    for key, originals in photos.items():
        if key not in reviewed:  # a page may list only some of the photos
            rows += originals
        for place, row in reviewed.pop(key, ()):
            original = next((cells for _, cells in originals if _box(cells) == _box(row)), originals[0][1])
            rows.append((place, {**original, **row, "image": original["image"]}))
    return Table(saved.form, rows + [row for others in reviewed.values() for row in others])


def _lowered(rows: Rows) -> Rows:
    """With our own columns in lower case, as they were before a spreadsheet saved them."""
    ours = re.compile("|".join(("image", "instance", ANSWER_COLUMN.pattern, *BOX_COLUMNS, *PAGE_COLUMNS)))
    for place, cells in rows:
        yield place, {simplified(name) if ours.fullmatch(simplified(name)) else name: cells[name] for name in cells}


def _box(cells: Cells) -> object:
    return as_box(" ".join(as_text(cells.get(name)) for name in BOX_COLUMNS))
