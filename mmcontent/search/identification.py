"""Identifying photos against a gallery, as a manifest to review and train on."""

import re
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from mmcontent.encoders.model import Model, load
from mmcontent.records.directory import input_paths
from mmcontent.records.manifest import write_rows
from mmcontent.records.record import Record
from mmcontent.search.calibration import Rejection
from mmcontent.search.gallery import Gallery
from mmcontent.search.inputs import scan_images
from mmcontent.search.matches import Match
from mmcontent.search.photos import keep_cached_files, read_photos
from mmcontent.search.review import write_review_page
from mmcontent.search.scoring import require_scoring
from mmcontent.utils.errors import UserError
from mmcontent.utils.logging import info
from mmcontent.utils.outputs import output_file

DECIMALS = 4
ANSWER_COLUMN = re.compile(r"image|instance|(guess|score)(_\d+)?|margin|reviewed|error")

Answer = dict[str, Any]


def identify(
    photos: Any,
    gallery: Any,
    model: str | Path | Model | None = None,
    *,
    out: str | Path | None = None,
    scoring: str = "full",
    threshold: float | None = None,
    false_accept: float | None = None,
    calibrate: Any = None,
    top: int = 5,
    folders: str | None = None,
    review: bool = True,
    overwrite: bool = False,
    cache: bool = False,
) -> list[Answer]:
    """Say which of a gallery's instances each photo shows.

    Args:
        photos: A folder, a glob, a manifest or any other data, or a list of image files.
        gallery: A `Gallery`, a file that one was saved to, or any data.
        model: A `Model` or its name. A `Gallery` has its own.
        out: A CSV file to write the answers to, as a manifest. Without it, nothing is written.
        scoring: "cosine", "fused" or "full".
        threshold: What a score must exceed, or the photo is rejected. By default, the one stored with the gallery.
        false_accept: In place of that, the share of absent objects to let pass.
        calibrate: Labelled data like the photos, to set that rate on.
        top: How many candidates to list, the guess included.
        folders: What the levels of an image folder mean. By default those of `photos` mean nothing.
        review: Whether to write the review page beside `out`, under the same name with `.html`.
        overwrite: Whether to replace files that this function did not write, or that have changed since.
        cache: Whether a model given by name keeps activations on disk, for the next call and for training.

    Returns:
        A row for each photo: `image`, `instance` (None if rejected), `guess`, `score`, `margin` over the runner-up,
        `guess_2`, `score_2` and so on, `reviewed`, and the photo's other columns.
    """
    require_scoring(scoring)
    rejection = Rejection(threshold, false_accept, calibrate)
    manifest = None if out is None else Path(out)
    page = manifest.with_suffix(".html") if manifest and review else None
    if manifest and manifest.suffix.lower() != ".csv":
        raise UserError(f"{manifest} would hold CSV. Give --out a name that ends in .csv.")
    with ExitStack() as outputs:
        inputs = input_paths(gallery, calibrate, *(photos if isinstance(photos, list | tuple) else [photos]))
        for path in filter(None, (manifest, page)):
            outputs.enter_context(output_file(path, "identify", inputs=inputs, overwrite=overwrite))
        records = read_photos(photos, folders)
        unreadable = _find_unreadable(records)
        known = _as_gallery(gallery, model, folders, scoring, cache)
        threshold = resolve_threshold(known, rejection, scoring)
        info(describe_scoring(known, scoring, threshold))
        readable = [record.image for record in records if record.image not in unreadable]
        found = dict(zip(readable, known.search_batch(images=readable, top=top, scoring=scoring), strict=True))
        candidates = [found.get(record.image, []) for record in records]
        answers = [
            _answer(record, matches, threshold, unreadable.get(record.image))
            for record, matches in zip(records, candidates, strict=True)
        ]
        if manifest:
            keep_cached_files(answers, manifest, "identify", overwrite)
            write_rows(manifest, answers)
        if page:
            write_review_page(page, answers, candidates, known.rows, threshold)
    return answers


def resolve_threshold(gallery: Gallery, rejection: Rejection, scoring: str, text: bool = False) -> float | None:
    """The threshold for image queries, or for text queries. None rejects nothing."""
    if rejection.false_accept is not None:
        return gallery.threshold(rejection.false_accept, text=text, examples=rejection.examples, scoring=scoring)
    if rejection.threshold is not None or text:
        return rejection.threshold
    return gallery.stored_threshold(scoring)


def describe_scoring(gallery: Gallery, scoring: str, threshold: float | None) -> str:
    """One line on what the scores rest on."""
    line = f"Scoring by {', '.join(gallery.scorer(scoring).evidence)}"
    if scoring != "cosine" and gallery.holds == "cosine" and not gallery.projections:
        line += " (`embed --scoring full` adds captions and patches to this gallery)"
    if threshold is None:
        return f"{line}. There is no threshold, so nothing is rejected."
    return f"{line}. A score must exceed {threshold:.4f}."


def _as_gallery(
    gallery: Any, model: str | Path | Model | None, folders: str | None, scoring: str, cache: bool
) -> Gallery:
    if isinstance(gallery, Gallery):
        if model is not None and model is not gallery.model:
            raise UserError("A Gallery searches with its own model. Leave `model` out.")
        return gallery
    if model is None:
        raise UserError("There is no model to embed with. Pass one, or a Gallery.")
    loaded = model if isinstance(model, Model) else load(model, cache=cache)
    return Gallery.of(gallery, loaded, folders, holds=scoring)


def _find_unreadable(records: Sequence[Record]) -> dict[Path, str]:
    """Why each broken photo is broken. They keep their rows, so any share short of all of them is put up with."""
    scan = scan_images(records)
    scan.require_usable(budget=1)
    return {skip.record.image: skip.reason for skip in scan.skipped}


def _answer(record: Record, matches: Sequence[Match], threshold: float | None, error: str | None) -> Answer:
    """A row that was reviewed keeps its instance. Any other label that a photo came with moves to `given_instance`."""
    answer: Answer = {"image": record.image, "instance": None, "guess": None, "score": None, "margin": None}
    for place, match in enumerate(matches, start=1):
        suffix = f"_{place}" if place > 1 else ""
        answer[f"guess{suffix}"] = match.instance
        answer[f"score{suffix}"] = round(match.score, DECIMALS)
    if len(matches) > 1:
        answer["margin"] = round(matches[0].score - matches[1].score, DECIMALS)
    if matches and (threshold is None or matches[0].score > threshold):
        answer["instance"] = matches[0].instance
    is_answered = "guess" in record.extra
    answer["reviewed"] = record.extra.get("reviewed") if is_answered else None
    if answer["reviewed"]:
        answer["instance"] = None if record.rejected else record.instance
    elif record.has_id and not is_answered:
        answer["given_instance"] = record.instance
    if error:
        answer["error"] = error
    for name, cell in record.row().items():
        if cell is not None and not ANSWER_COLUMN.fullmatch(name):
            answer.setdefault(name, cell)
        elif name in record.extra and not is_answered:  # the user's own `score`, say
            answer[f"given_{name}"] = cell
    return answer
