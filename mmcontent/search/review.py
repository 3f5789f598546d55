"""The review page: one HTML file on which a person confirms or corrects the answers of `identify`.

The page may be sent to anyone, so it holds only what it shows: no other columns, absolute paths or addresses. The file
that it saves names the answers file, from which the reader in `records.manifest` restores the rest.
"""

import heapq
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from mmcontent.records.answers import photo_key
from mmcontent.records.formats.delimited import FORMULA
from mmcontent.records.images import UnreadableImage, image_size, load_image
from mmcontent.records.lazy import Crop
from mmcontent.search.answers import Answer
from mmcontent.search.gallery import Gallery
from mmcontent.search.storage import Row
from mmcontent.utils.hashing import digest, partial_hash
from mmcontent.utils.pages import inline, write_page
from mmcontent.utils.progress import bar
from mmcontent.utils.threads import threaded

MAX_PHOTOS = 10_000  # on one page; the others wait for the next round
MAX_CANDIDATES = 9  # one for each digit key
PHOTO_BYTES = 10_000_000  # of the page. Further photos are links to their files
GALLERY_BYTES = 4_000_000
BYTES_PER_PIXEL = 0.25  # of a typical thumbnail in base64
PHOTO_SIDES = (224, 640)  # the least and the most; thumbnails shrink as their number grows
SCENE_SIDES = (1024, 1600)  # for photos with boxes, which may be small
GALLERY_SIDES = (96, 256)
BROWSER_FORMATS = {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".avif"}


def write_review_page(path: Path, answers: Iterable[Answer], gallery: Gallery, threshold: float | None) -> None:
    """Write the page for the answers file of the same name.

    Args:
        path: The HTML file, in the folder of the answers file.
        answers: The rows of that file. They are read twice.
        gallery: The instances that the reviewer can choose from.
        threshold: The score above which a guess was accepted, if there was one.
    """
    folder = path.parent.resolve()
    photos, count = _least_certain_photos(answers, threshold)
    has_boxes = any("xmin" in rows[0].row for rows in photos)
    readable = [rows[0].photo for rows in photos if not _is_unreadable(rows)]
    sources = _image_sources(readable, folder, SCENE_SIDES if has_boxes else PHOTO_SIDES, PHOTO_BYTES)
    source_of = dict(zip(readable, sources, strict=True))
    shown = [rows for rows in photos if _is_unreadable(rows) or source_of[rows[0].photo]]
    catalog = _Catalog(gallery)
    data = {
        "key": digest(str(path.resolve())),
        "name": path.with_suffix(".csv").name,
        "download": f"{path.stem}-reviewed.csv",
        "formula": FORMULA.pattern.replace(r"\Z", "$"),
        "hasBoxes": has_boxes,
        "notShown": count - len(shown),
        "photos": [_photo_data(rows, source_of.get(rows[0].photo), folder, catalog) for rows in shown],
        "instances": catalog.instances(),
        "pictures": _image_sources(catalog.pictures(), folder, GALLERY_SIDES, GALLERY_BYTES),
    }
    write_page(path, "review.html", data=data)


def _certainty(row: Mapping[str, Any], threshold: float | None) -> float:
    """How far a score would have to move to change the answer. This is margin sampling (Settles, 2009)."""
    score = row["score"] or 0
    margin = score if row["margin"] is None else row["margin"]
    if threshold is None:
        return margin
    return min(margin, score - threshold) if score > threshold else threshold - score


def _least_certain_photos(answers: Iterable[Answer], threshold: float | None) -> tuple[list[list[Answer]], int]:
    """The rows of each photo that the page has room for, in the order of review, and the number of all photos."""
    count = 0

    def urgency(group: tuple[Any, Iterable[Answer]]) -> tuple[int, float]:
        nonlocal count
        count += 1
        rows = list(group[1])
        if _is_unreadable(rows):
            return 0, 0
        certainties = [_certainty(answer.row, threshold) for answer in rows if not answer.row.get("reviewed")]
        return (1, min(certainties)) if certainties else (2, 0)

    groups = groupby(answers, key=lambda answer: answer.row["image"])
    photos: dict[Any, list[Answer]] = {image: [] for image, _ in heapq.nsmallest(MAX_PHOTOS, groups, key=urgency)}
    has_all = count <= MAX_PHOTOS
    for answer in answers:  # the rows of a photo need not be next to each other
        if answer.row["image"] in photos:
            photos[answer.row["image"]].append(answer)
    return sorted(photos.values(), key=_is_unreadable), len(photos) if has_all else count


def _is_unreadable(rows: Sequence[Answer]) -> bool:
    return all(answer.row.get("error") for answer in rows)


class _Catalog:
    """Numbers the gallery's instances, and its pictures in the order in which the page first shows them."""

    def __init__(self, gallery: Gallery) -> None:
        self._gallery = gallery
        self._first_rows: dict[str, Row] = {}
        for row in gallery.rows:
            self._first_rows.setdefault(row["instance"], row)
        self._instance_numbers = {instance: number for number, instance in enumerate(self._first_rows)}
        self._pictures: dict[tuple[str, str], tuple[int, Row]] = {}

    def candidates(self, answer: Answer) -> list[tuple[int, float, int]]:
        """The instance, the score and the picture of each."""
        return [
            (self._instance_numbers[match.instance], round(match.score, 3), self._picture_number(match.row))
            for match in answer.matches[:MAX_CANDIDATES]
        ]

    def instances(self) -> list[dict[str, Any]]:
        return [
            {"id": instance, "caption": str(row.get("caption") or ""), "picture": self._picture_number(row)}
            for instance, row in self._first_rows.items()
        ]

    def pictures(self) -> list[Path | Crop]:
        """Those that have been given a number so far."""
        return [self._gallery.picture(row) for _, row in self._pictures.values()]

    def _picture_number(self, row: Row) -> int:
        return self._pictures.setdefault((row["image"], str(row.get("box"))), (len(self._pictures), row))[0]


def _photo_data(rows: Sequence[Answer], source: str | None, folder: Path, catalog: _Catalog) -> dict[str, Any]:
    """What the page knows of one photo. `key` finds it in the answers file, and `mark` in the browser's storage."""
    image = rows[0].row["image"]
    file = rows[0].photo
    if isinstance(image, Path):
        cell = Path(os.path.relpath(image, folder)).as_posix()
        name = _relative_path(image, folder) or image.name
    else:
        cell = image
        name = unquote(urlsplit(image).path.rpartition("/")[2].partition(";")[0])
    data = {"name": name, "key": photo_key(cell), "rows": [_row_data(answer, catalog) for answer in rows]}
    if source is None:
        return data | {"unreadable": True, "mark": photo_key(cell), "size": (1, 1)}
    return data | {"picture": source, "mark": digest(cell, partial_hash(file))[:16], "size": image_size(file)}


def _row_data(answer: Answer, catalog: _Catalog) -> dict[str, Any]:
    words = {name: answer.row.get(name) or "" for name in ("instance", "guess", "accepted", "reviewed")}
    return words | {
        "id": ",".join(f"{edge:g}" for edge in answer.box or ()),
        "box": answer.box,
        "score": answer.row["score"],
        "candidates": catalog.candidates(answer),
    }


def _image_sources(
    pictures: Sequence[Path | Crop], folder: Path, sides: tuple[int, int], budget: int
) -> list[str | None]:
    """The `src` of each picture: a thumbnail until `budget` bytes are spent, and after that a link to its file.

    None stands for a picture that cannot be read or linked.
    """
    least, most = sides
    side = min(most, max(least, math.isqrt(int(budget / BYTES_PER_PIXEL / max(1, len(pictures))))))

    def thumbnail(picture: Path | Crop) -> str | None:
        try:
            return inline(load_image(picture, at_least=side), side)
        except UnreadableImage:
            return None

    sources = []
    with bar("Writing the review page", len(pictures), transient=True) as advance:
        for source in threaded(thumbnail, pictures):
            sources.append(source)
            budget -= len(source or "")
            if budget <= 0:
                break
            advance()
    return sources + [_link(picture, folder) for picture in pictures[len(sources) :]]


def _link(picture: Path | Crop, folder: Path) -> str | None:
    if not isinstance(picture, Path) or picture.suffix.lower() not in BROWSER_FORMATS:
        return None
    relative = _relative_path(picture, folder)
    return relative and quote(os.fsencode(relative))


def _relative_path(file: Path, folder: Path) -> str | None:
    """The way from the page's folder to a file. None if it leads through the root, and so spells the absolute path."""
    if file.parts[:2] != folder.parts[:2]:
        return None
    return Path(os.path.relpath(file, folder)).as_posix()
