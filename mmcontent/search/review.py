"""The review page: one HTML file with the answers of `identify`, their pictures and the script to correct them."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from mmcontent.records.formats.delimited import FORMULA
from mmcontent.records.images import UnreadableImage, load_image
from mmcontent.search.matches import Match
from mmcontent.search.storage import Row
from mmcontent.search.uncertainty import review_order
from mmcontent.search.updates import as_text
from mmcontent.utils.hashing import digest, partial_hash
from mmcontent.utils.pages import inline, write_page
from mmcontent.utils.progress import distributed_map

MAX_PHOTOS = 10_000  # to review; the others are only carried into the saved manifest
MAX_CANDIDATES = 9  # one for each digit key
MAX_PICTURED_INSTANCES = 2000  # in a larger gallery, only candidates get a thumbnail
TOTAL_PIXELS = 200_000_000  # of all thumbnails, which is about 50 MB
MIN_SIDE = 96
MAX_SIDE = 448


def write_review_page(
    path: Path,
    answers: Sequence[Mapping[str, Any]],
    candidates: Sequence[Sequence[Match]],
    gallery: Sequence[Row],
    threshold: float | None,
) -> None:
    """Write the page for some answers, with the candidates of each.

    The manifest that it saves has absolute paths, since a browser chooses the folder.
    """
    queue = sorted(review_order(answers, threshold)[:MAX_PHOTOS], key=lambda row: bool(answers[row]["reviewed"]))
    instances: dict[str, Row] = {}
    for picture in gallery:
        instances.setdefault(picture["instance"], picture)
    numbers = {instance: number for number, instance in enumerate(instances)}
    files = [str(answers[row]["image"]) for row in queue]
    files += [match.image for row in queue for match in candidates[row][:MAX_CANDIDATES]]
    if len(instances) <= MAX_PICTURED_INSTANCES:
        files += [picture["image"] for picture in instances.values()]
    places = {file: place for place, file in enumerate(dict.fromkeys(files))}
    side = min(MAX_SIDE, max(MIN_SIDE, math.isqrt(TOTAL_PIXELS // len(places))))
    columns = list(dict.fromkeys(name for answer in answers for name in answer))

    def photo(row: int) -> dict[str, Any]:
        image = answers[row]["image"]
        return {
            "row": row,
            "key": digest(str(image), partial_hash(image))[:12],
            "thumbnail": places[str(image)],
            "candidates": [
                {"instance": numbers[match.instance], "score": round(match.score, 4), "thumbnail": places[match.image]}
                for match in candidates[row][:MAX_CANDIDATES]
            ],
        }

    data = {
        "key": digest(str(path.resolve())),
        "download": f"{path.stem}-reviewed.csv",
        "threshold": threshold if threshold is not None and math.isfinite(threshold) else None,
        "formula": FORMULA.pattern.replace(r"\Z", "$"),
        "columns": columns,
        "rows": [[as_text(answer.get(name)) or "" for name in columns] for answer in answers],
        "photos": [photo(row) for row in queue],
        "instances": [
            {"id": instance, "caption": str(picture.get("caption") or ""), "thumbnail": places.get(picture["image"])}
            for instance, picture in instances.items()
        ],
        "thumbnails": distributed_map("Writing the review page", partial(_thumbnail, side=side), places),
    }
    write_page(path, "review.html", name=path.with_suffix(".csv").name, data=data)


def _thumbnail(file: str, side: int) -> str | None:
    """None for a gallery picture whose file has gone."""
    try:
        return inline(load_image(Path(file), at_least=side), side)
    except UnreadableImage:
        return None
