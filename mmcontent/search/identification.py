"""From photos to answers: `identify`, top to bottom."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmcontent.encoders.model import Model
from mmcontent.records.labels import with_gallery_ids
from mmcontent.records.manifest import write_rows
from mmcontent.records.record import Record
from mmcontent.records.scan import scan_images
from mmcontent.records.spec import input_paths
from mmcontent.search.answers import Answer, Answers, columns_of, open_answers, write_coco
from mmcontent.search.calibration import check_options
from mmcontent.search.finding import Finder
from mmcontent.search.gallery import Gallery
from mmcontent.search.matches import Match
from mmcontent.search.photos import keep_cached_files, read_photos
from mmcontent.search.review import write_review_page
from mmcontent.search.scenes import Query, as_scenes, find_threshold, scene_objects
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
        out: A CSV file to write the answers to, as a manifest. A job that was stopped then resumes.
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
        # 1. Read the photos and the gallery.
        records = read_photos(photos, folders)
        if manifest:
            records = keep_cached_files(records, manifest, "identify", inputs, overwrite)
        gallery = _as_gallery(gallery, model, folders, "cosine" if find else scoring, cache=cache, precision=precision)
        records = with_gallery_ids(records, {row["instance"] for row in gallery.rows})
        queries = as_scenes(records) if find else [Query(record) for record in records]

        # 2. Choose the threshold: the given one, or one for a rate, or the gallery's own.
        finder = Finder(gallery, top, detector) if find else None
        if finder:
            threshold = find_threshold(finder, detector, false_accept, calibrate) if threshold is None else threshold
            info(f"A box's score must exceed {threshold:.4f}.")
        else:
            if false_accept is not None:
                threshold = gallery.threshold(false_accept, examples=calibrate, scoring=scoring)
            elif threshold is None:
                threshold = gallery.stored_threshold(scoring)
            info(describe_scoring(gallery, scoring, threshold))

        # 3. Answer the queries that an earlier job with the same settings has not.
        settings = digest(manifest and gallery.fingerprint(), scoring, top, find, detector, threshold)
        keys = [_key(settings, query) for query in queries]
        answers = outputs.enter_context(open_answers(manifest, keys, gallery.rows))
        has_boxes = find or any(record.box for record in records)
        _answer_pending(queries, answers, Identifier(gallery, finder, scoring, top, threshold, has_boxes))

        # 4. Write the files.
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


@dataclass(frozen=True)
class Identifier:
    """Answers queries by scoring them against the gallery or, with a `finder`, by finding the objects in them."""

    gallery: Gallery
    finder: Finder | None
    scoring: str
    top: int
    threshold: float | None
    has_boxes: bool  # whether the manifest has the columns of a box

    @property
    def chunk_size(self) -> int:
        if self.finder:
            return 1
        return PHOTOS_AT_ONCE if self.gallery.model.encoder.image.device.type == "cpu" else PHOTOS_AT_ONCE_ON_GPU

    def answer(self, queries: Sequence[Query]) -> list[list[Answer]]:
        """The answers to each query. If its photo is unreadable, they have an `error` and no matches."""
        errors = {skip.record.image: skip.reason for skip in scan_images(one.record for one in queries).skipped}
        readable = [query for query in queries if query.record.image not in errors]
        matched = iter(self._match(readable) if readable else [])
        answers = []
        for query in queries:
            error = errors.get(query.record.image)
            objects = scene_objects(query, [], 0) if error else next(matched)
            answers.append([Answer.of(*one, self.threshold, error, self.has_boxes) for one in objects])
        return answers

    def _match(self, queries: Sequence[Query]) -> list[list[tuple[Record, list[Match]]]]:
        """The objects of each query, each with its best matches."""
        if self.finder:
            return [scene_objects(one, self.finder.find(one.record.image), self.threshold or 0) for one in queries]
        pictures = [query.record.picture for query in queries]
        best = self.gallery.search_batch(images=pictures, top=self.top, scoring=self.scoring, threshold=-math.inf)
        return [[(query.record, matches)] for query, matches in zip(queries, best, strict=True)]


def _answer_pending(queries: Sequence[Query], answers: Answers, identifier: Identifier) -> None:
    """Answer the queries that have no answer yet, and save the progress after each chunk."""
    pending = answers.pending()
    if done := len(queries) - len(pending):
        info(f"Resuming an earlier job, which scored {done:,} of {len(queries):,}.")
    errors: list[str] = []
    with bar("Identifying", len(queries), done) as advance:
        for start in range(0, len(pending), identifier.chunk_size):
            indices = pending[start : start + identifier.chunk_size]
            answered = identifier.answer([queries[index] for index in indices])
            answers.save(dict(zip(indices, answered, strict=True)))
            errors += [first.row["error"] for own in answered for first in own[:1] if "error" in first.row]
            advance(len(indices))
    if len(errors) == len(queries):
        raise UserError(f"No photo can be read: {errors[0]}. Replace them.")
    if errors:
        warn(f"Unreadable: {len(errors):,} of the photos, and the column `error` says why. The first: {errors[0]}.")


def _as_gallery(
    gallery: Any, model: str | Path | Model | None, folders: str | None, holds: str, **loading: Any
) -> Gallery:
    """`loading` goes to `load`, for a model that is given by name."""
    if isinstance(gallery, Gallery):
        if model is not None and model is not gallery.model:
            raise UserError("A Gallery searches with its own model. Leave `model` out.")
        return gallery
    if model is None:
        raise UserError("There is no model to embed with. Pass one, or a Gallery.")
    loaded = model if isinstance(model, Model) else load_model(model, gallery, **loading)
    return Gallery.of(gallery, loaded, folders, holds=holds)


def _key(settings: str, query: Query) -> str:
    """A key that changes with anything that could change the query's answers."""
    stat = query.record.image.stat() if query.record.image.exists() else None
    return digest(settings, repr(query), stat and (stat.st_size, stat.st_mtime_ns))
