"""From photos to answers: `identify`, top to bottom."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from mmcontent.encoders.model import Model
from mmcontent.records.manifest import write_rows
from mmcontent.records.record import Record
from mmcontent.records.spec import input_paths
from mmcontent.search.answers import Answer, Answers, answer_row, columns_of, open_answers, write_coco
from mmcontent.search.calibration import check_options
from mmcontent.search.finding import Finder
from mmcontent.search.gallery import Gallery
from mmcontent.search.inputs import scan_images, with_gallery_ids
from mmcontent.search.photos import keep_cached_files, read_photos
from mmcontent.search.review import write_review_page
from mmcontent.search.scenes import as_scenes, find_threshold, scene_objects
from mmcontent.search.scoring import DEFAULT_SCORING, require_scoring
from mmcontent.search.storage import load_model
from mmcontent.utils.errors import UserError
from mmcontent.utils.hashing import digest
from mmcontent.utils.logging import info, warn
from mmcontent.utils.outputs import output_file
from mmcontent.utils.progress import bar

PHOTOS_AT_ONCE = 64  # on the CPU. They are scored together, and progress is saved after each such chunk
PHOTOS_AT_ONCE_ON_GPU = 1024


def identify(
    photos: Any,
    gallery: Any,
    model: str | Path | Model | None = None,
    *,
    out: str | Path | None = None,
    find: bool = False,
    detector: str | None = None,
    scoring: str = DEFAULT_SCORING,
    threshold: float | None = None,
    false_accept: float | None = None,
    calibrate: Any = None,
    top: int = 5,
    folders: str | None = None,
    review: bool = True,
    overwrite: bool = False,
    cache: bool = False,
    precision: str = "auto",
    on_row: Callable[[dict[str, Any]], None] | None = None,
) -> list[dict[str, Any]]:
    """Say which of a gallery's instances each photo or box shows, or find those instances in whole scenes.

    Args:
        photos: A folder, a glob, a manifest or any other data, or a list of image files.
        gallery: A `Gallery`, a file that one was saved to, or any data.
        model: A `Model` or its name. A `Gallery` has its own.
        out: A CSV file to write the answers to, as a manifest. A job that was stopped then goes on where it was.
            Without it, nothing is written.
        find: Whether to look for the objects in each photo, and give a row for each box that is found. The boxes
            are also written as COCO, under the name of `out` with `.coco.json`.
        detector: With `find`, the OWL-ViT or OWLv2 model that proposes boxes.
        scoring: "cosine", "fused" or "full". Found boxes have a score of their own, from 0 to 1.
        threshold: What a score must exceed, or the guess is rejected. By default, the one stored with the gallery.
        false_accept: In place of that, the share of unknown objects to accept. With `find`, the share of photos in
            which something is wrongly found.
        calibrate: Real photos of objects that are not in the gallery, to set that rate on.
        top: How many candidates to list, the guess included.
        folders: What the levels of an image folder mean. By default those of `photos` mean nothing.
        review: Whether to write the review page, under the name of `out` with `.html`.
        overwrite: Whether to replace files that this function did not write, or that have changed since.
        cache: Whether a model given by name keeps activations on disk, for the next call and for training.
        precision: That of a model given by name, as in `load`.
        on_row: A function that is given each row. The rows are then not collected, and the result is empty.

    Returns:
        A row for each photo or box: `image`; `xmin`, `ymin`, `xmax` and `ymax` if there are boxes; `instance` (None
        if rejected), `guess`, `score`, `margin` over the runner-up, `guess_2`, `score_2` and so on; `accepted`,
        `reviewed`, and the photo's other columns.
    """
    require_scoring(scoring)
    check_options(threshold, false_accept, calibrate)
    manifest = None if out is None else Path(out)
    if manifest and manifest.suffix.lower() != ".csv":
        raise UserError(f"{manifest} would hold CSV. Give --out a name that ends in .csv.")
    if detector and not find:
        raise UserError("--detector proposes the boxes for --find. Add --find, or leave it out.")
    page = manifest.with_suffix(".html") if manifest and review else None
    coco = manifest.with_suffix(".coco.json") if manifest and find else None
    inputs = input_paths(gallery, calibrate, *(photos if isinstance(photos, list | tuple) else [photos]))
    with ExitStack() as outputs:
        for path in (manifest, page, coco):
            outputs.enter_context(output_file(path, "identify", inputs=inputs, overwrite=overwrite))
        records = read_photos(photos, folders)
        if manifest:
            records = keep_cached_files(records, manifest, "identify", inputs, overwrite)
        if not isinstance(gallery, Gallery):
            if model is None:
                raise UserError("There is no model to embed with. Pass one, or a Gallery.")
            loaded = model if isinstance(model, Model) else load_model(model, gallery, cache=cache, precision=precision)
            gallery = Gallery.of(gallery, loaded, folders, holds="cosine" if find else scoring)
        elif model is not None and model is not gallery.model:
            raise UserError("A Gallery searches with its own model. Leave `model` out.")
        records = with_gallery_ids(records, {row["instance"] for row in gallery.rows})

        finder = Finder(gallery, top, detector) if find else None
        if threshold is None and finder:
            threshold = find_threshold(finder, detector, false_accept, calibrate)
        elif false_accept is not None:
            threshold = gallery.threshold(false_accept, examples=calibrate, scoring=scoring)
        elif threshold is None:
            threshold = gallery.stored_threshold(scoring)
        info(f"A box's score must exceed {threshold:.4f}." if find else describe_scoring(gallery, scoring, threshold))

        queries = as_scenes(records) if find else [(record, []) for record in records]
        settings = digest(manifest and gallery.fingerprint(), scoring, top, find, detector, threshold)
        keys = [_key(settings, record, answered) for record, answered in queries]
        answers = outputs.enter_context(open_answers(manifest, keys, gallery.rows))
        _answer(queries, answers, gallery, finder, scoring, top, threshold)

        if manifest:
            write_rows(manifest, (one.row for one in answers), columns_of(one.row for one in answers))
        if coco:
            write_coco(coco, answers, (row["instance"] for row in gallery.rows))
        if page:
            write_review_page(page, answers, gallery, threshold)
        rows: list[dict[str, Any]] = []
        for answer in answers:
            (on_row or rows.append)(answer.row)
    return rows


def describe_scoring(gallery: Gallery, scoring: str, threshold: float | None) -> str:
    """One line on what the scores use, and on the threshold."""
    line = f"Scoring by {', '.join(gallery.scorer(scoring).evidence)}"
    if scoring != "cosine" and gallery.holds == "cosine" and not gallery.projections:
        line += " (`embed --scoring full` adds captions and patches to this gallery)"
    if threshold is None:
        return f"{line}. There is no threshold, so nothing is rejected."
    return f"{line}. A score must exceed {threshold:.4f}."


def _answer(
    queries: Sequence[tuple[Record, Sequence[Record]]],
    answers: Answers,
    gallery: Gallery,
    finder: Finder | None,
    scoring: str,
    top: int,
    threshold: float | None,
) -> None:
    """Answer the queries that are pending, a chunk at a time.

    A query is a photo or a box to score; or, with a finder, a scene and those of its rows that a person has answered.
    """
    pending = answers.pending()
    if done := len(queries) - len(pending):
        info(f"Going on from an earlier job, which scored {done:,} of {len(queries):,}.")
    is_on_cpu = gallery.model.encoder.image.device.type == "cpu"
    size = 1 if finder else PHOTOS_AT_ONCE if is_on_cpu else PHOTOS_AT_ONCE_ON_GPU
    has_boxes = bool(finder) or any(record.box for record, _ in queries)
    errors: list[str] = []
    with bar("Identifying", len(queries), done) as advance:
        for start in range(0, len(pending), size):
            chunk = {index: queries[index][0] for index in pending[start : start + size]}
            faults = {skip.record.image: skip.reason for skip in scan_images(chunk.values()).skipped}
            errors += [faults[record.image] for record in chunk.values() if record.image in faults]
            readable = {index: record.picture for index, record in chunk.items() if record.image not in faults}
            matches = {}
            if readable and not finder:
                pictures = list(readable.values())
                best = gallery.search_batch(images=pictures, top=top, scoring=scoring, threshold=-math.inf)
                matches = dict(zip(readable, best, strict=True))
            answered = {}
            for index, record in chunk.items():
                if finder:
                    found = finder.find(record.image) if index in readable else []
                    objects = scene_objects(*queries[index], found, threshold or 0)
                else:
                    objects = [(record, matches.get(index, []))]
                answered[index] = [
                    Answer(answer_row(one, own, threshold, faults.get(one.image), has_boxes), one.image, one.box, own)
                    for one, own in objects
                ]
            answers.save(answered)
            advance(len(chunk))
    if len(errors) == len(queries):
        raise UserError(f"None of the {len(errors):,} photos can be read: {errors[0]}. Replace them.")
    if errors:
        warn(f"{len(errors):,} photos are unreadable, and the column `error` says why. The first: {errors[0]}.")


def _key(settings: str, record: Record, answered: Sequence[Record]) -> str:
    """Equal for two queries only if their answers are."""
    stat = record.image.stat() if record.image.exists() else None
    return digest(settings, repr([record, *answered]), stat and (stat.st_size, stat.st_mtime_ns))
