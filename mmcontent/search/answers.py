"""The answers of `identify`: their rows, the file that keeps a stopped job's progress, and found boxes as COCO."""

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from mmcontent.records.answers import ANSWER_COLUMN
from mmcontent.records.images import image_size
from mmcontent.records.record import UNKNOWN, Box, Record, box_cells
from mmcontent.search.matches import Match, match_of
from mmcontent.search.photos import is_answered
from mmcontent.search.storage import Row
from mmcontent.utils.errors import UserError
from mmcontent.utils.files import write_errors, write_json

DECIMALS = 4


class Answer(NamedTuple):
    """The answer for one photo, or for one box in it.

    Attributes:
        row: Its row of the manifest.
        photo: The photo's file on this machine.
        matches: The candidates, best first. There are none if the photo is unreadable or nothing was found.
    """

    row: dict[str, Any]
    photo: Path
    box: Box | None
    matches: list[Match]

    @classmethod
    def of(
        cls, record: Record, matches: list[Match], threshold: float | None, error: str | None, boxed: bool
    ) -> "Answer":
        """The answer for a record. `boxed` says whether the manifest has the columns of a box."""
        return cls(_row(record, matches, threshold, error, boxed), record.image, record.box, matches)


def _row(
    record: Record, matches: Sequence[Match], threshold: float | None, error: str | None, boxed: bool
) -> dict[str, Any]:
    """A row of the manifest. A person's answer stays in `instance`, and any other label moves to `given_instance`."""
    row: dict[str, Any] = {"image": record.location, **(box_cells(record.box) if boxed else {})}
    row |= {"instance": None, "guess": None, "score": None, "margin": None}
    for place, match in enumerate(matches, start=1):
        suffix = f"_{place}" if place > 1 else ""
        row[f"guess{suffix}"] = match.instance
        row[f"score{suffix}"] = round(match.score, DECIMALS)
    if len(matches) > 1:
        row["margin"] = round(matches[0].score - matches[1].score, DECIMALS)
    is_accepted = bool(matches) and (threshold is None or matches[0].score > threshold)
    row["accepted"] = "yes" if is_accepted else "no"
    if is_answered(record):
        row["instance"] = None if record.unknown or record.is_pending else record.instance
        row["reviewed"] = "unsure" if record.is_pending else "yes"
    else:
        row["instance"] = row["guess"] if is_accepted else None
        row["reviewed"] = None
    if error:
        row["error"] = error
    if not record.review and (record.has_id or record.unknown):
        row["given_instance"] = UNKNOWN if record.unknown else record.instance
    for name, cell in record.row().items():
        if not ANSWER_COLUMN.fullmatch(name.lower()):
            if cell is not None:
                row.setdefault(name, cell)
        elif not record.review:  # the user's own `score`, say
            row[f"given_{name}"] = cell
    return row


def columns_of(rows: Iterable[Mapping[str, Any]]) -> list[str]:
    """All the rows' columns, in the order of the first row that has the most candidates."""
    layouts = dict.fromkeys(map(tuple, rows))
    fullest = sorted(layouts, key=lambda names: -names.index("accepted"))
    return list(dict.fromkeys(name for names in fullest for name in names))


class Answers:
    """A job's answers, in SQLite. They take no memory and survive a kill, and may be iterated over many times.

    Args:
        keys: What each of the job's queries is stored under, in their order.
        gallery: The rows that matches refer to.
    """

    def __init__(self, database: sqlite3.Connection, keys: Sequence[str], gallery: Sequence[Row]) -> None:
        self.database = database
        self.keys = keys
        self.gallery = gallery
        self._indices = {id(row): index for index, row in enumerate(gallery)}
        database.execute("CREATE TABLE IF NOT EXISTS answers (key TEXT PRIMARY KEY, answers TEXT, failed INTEGER)")

    def pending(self) -> list[int]:
        """The indices of the queries that have no answer yet, or whose photo was unreadable."""
        done = "SELECT 1 FROM answers WHERE key = ? AND NOT failed"
        return [index for index, key in enumerate(self.keys) if not self.database.execute(done, [key]).fetchone()]

    def save(self, by_query: Mapping[int, Sequence[Answer]]) -> None:
        """Store the answers to some queries."""
        with self.database:
            for index, answers in by_query.items():
                plain = [
                    (row, photo, box, [(self._indices[id(one.row)], one.score, one.cosine) for one in matches])
                    for row, photo, box, matches in answers
                ]
                text = json.dumps(plain, default=lambda path: {"$path": str(path)})
                entry = (self.keys[index], text, any("error" in answer.row for answer in answers))
                self.database.execute("INSERT OR REPLACE INTO answers VALUES (?, ?, ?)", entry)

    def __iter__(self) -> Iterator[Answer]:
        for key in self.keys:
            (text,) = self.database.execute("SELECT answers FROM answers WHERE key = ?", [key]).fetchone()
            stored = json.loads(text, object_hook=lambda cells: Path(cells["$path"]) if "$path" in cells else cells)
            for row, photo, box, candidates in stored:
                matches = [match_of(self.gallery[index], score, cosine) for index, score, cosine in candidates]
                cells = {name: tuple(cell) if isinstance(cell, list) else cell for name, cell in row.items()}
                yield Answer(cells, photo, box and tuple(box), matches)


@contextmanager
def open_answers(manifest: Path | None, keys: Sequence[str], gallery: Sequence[Row]) -> Iterator[Answers]:
    """`Answers` in a hidden file beside the manifest, which is deleted when the block succeeds."""
    path = manifest.with_name(f".{manifest.name}.progress") if manifest else None
    if manifest and path:
        with write_errors(manifest):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(0o600)
    try:
        with closing(sqlite3.connect(path or "")) as database:  # with no name, SQLite spills to a temporary file
            yield Answers(database, keys, gallery)
    except sqlite3.DatabaseError as error:
        raise UserError(
            f"Cannot keep the job's progress in {path}: {error}. Free some space, or delete that file."
        ) from None
    if path:
        path.unlink(missing_ok=True)


def write_coco(path: Path, answers: Iterable[Answer], instances: Iterable[str]) -> None:
    """Write the boxes that have an instance. Those that no person has reviewed carry their score."""
    from globox import Annotation, AnnotationSet, BoundingBox

    photos: dict[str, Annotation] = {}
    for row, photo, box, _ in answers:
        if row.get("error"):
            continue
        location = row["image"]
        name = (
            location if isinstance(location, str) else Path(os.path.relpath(location, path.resolve().parent)).as_posix()
        )
        if name not in photos:
            photos[name] = Annotation(name, image_size(photo))
        if box and row["instance"]:
            score = None if row["reviewed"] else min(1, max(0, row["score"]))
            photos[name].add(BoundingBox.create(label=row["instance"], coords=box, confidence=score))
    labels = sorted({*instances, *(box.label for photo in photos.values() for box in photo.boxes)})
    coco = AnnotationSet(photos.values()).to_coco(
        label_to_id={label: number for number, label in enumerate(labels, start=1)},
        imageid_to_id={name: number for number, name in enumerate(photos, start=1)},
    )
    for annotation in coco["annotations"]:
        annotation["id"] += 1  # pycocotools takes the id 0 for "no match"
    write_json(path, coco)
