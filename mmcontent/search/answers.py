"""The answers of `identify`: their rows, the file that keeps a stopped job's progress, and found boxes as COCO."""

import json
import os
import re
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from mmcontent.records.answers import ANSWER_COLUMN
from mmcontent.records.images import image_size
from mmcontent.records.record import UNKNOWN, Box, Record, box_cells
from mmcontent.search.matches import Match
from mmcontent.search.photos import is_answered
from mmcontent.utils.errors import UserError
from mmcontent.utils.files import write_errors, write_json

DECIMALS = 4
OWN_COLUMN = re.compile(f"{ANSWER_COLUMN.pattern}|error")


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


def answer_row(
    record: Record, matches: Sequence[Match], threshold: float | None, error: str | None, boxed: bool
) -> dict[str, Any]:
    """A row of the manifest. A person's answer stays in `instance`, and any other label moves to `given_instance`.

    Args:
        boxed: Whether the manifest has the columns of a box.
    """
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
        if not OWN_COLUMN.fullmatch(name.lower()):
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


class Progress:
    """The results of a job so far, as JSON by key, in SQLite. It takes no memory, and survives a kill."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database
        database.execute("CREATE TABLE IF NOT EXISTS results (key TEXT PRIMARY KEY, result TEXT)")

    def get(self, key: str) -> Any:
        """The result, or None."""
        found = self.database.execute("SELECT result FROM results WHERE key = ?", [key]).fetchone()
        return found and json.loads(found[0])

    def update(self, results: Mapping[str, Any]) -> None:
        with self.database:
            entries = ((key, json.dumps(result)) for key, result in results.items())
            self.database.executemany("INSERT OR REPLACE INTO results VALUES (?, ?)", entries)


@contextmanager
def open_progress(manifest: Path | None) -> Iterator[Progress]:
    """The progress toward a manifest, in a hidden file beside it that is deleted when the block succeeds."""
    path = manifest.with_name(f".{manifest.name}.progress") if manifest else None
    if manifest and path:
        with write_errors(manifest):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(0o600)
    try:
        with closing(sqlite3.connect(path or ":memory:")) as database:
            yield Progress(database)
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
