"""From photos to answers: `identify`, top to bottom."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from mmcontent.encoders.model import Model
from mmcontent.records.manifest import write_rows
from mmcontent.records.record import Box, Record
from mmcontent.records.spec import input_paths
from mmcontent.search.answers import Answer, Progress, answer_row, columns_of, open_progress, write_coco
from mmcontent.search.calibration import check_options
from mmcontent.search.finding import Finder
from mmcontent.search.gallery import Gallery
from mmcontent.search.inputs import scan_images, with_gallery_ids
from mmcontent.search.matches import Match, match_of
from mmcontent.search.photos import keep_cached_files, read_photos
from mmcontent.search.proposals import DETECTOR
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
        scoring: "cosine", "fused" or "full".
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
            gallery = Gallery.of(gallery, loaded, folders, holds=scoring)
        elif model is not None and model is not gallery.model:
            raise UserError("A Gallery searches with its own model. Leave `model` out.")
        records = with_gallery_ids(records, {row["instance"] for row in gallery.rows})

        finder = Finder(gallery, scoring, top, detector or DETECTOR) if find else None
        if threshold is None and finder:
            threshold = find_threshold(finder, detector, false_accept, calibrate)
        elif false_accept is not None:
            threshold = gallery.threshold(false_accept, examples=calibrate, scoring=scoring)
        elif threshold is None:
            threshold = gallery.stored_threshold(scoring)
        info(describe_scoring(gallery, scoring, threshold))

        settings = digest(manifest and gallery.fingerprint(), scoring, top, find, detector)
        work = as_scenes(records) if find else ((record, []) for record in records)
        queries = [_Query(record, answered, _key(record, settings)) for record, answered in work]
        answers = _Answers(queries, gallery, finder, threshold, outputs.enter_context(open_progress(manifest)))
        answers.compute(scoring, top)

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


class _Query(NamedTuple):
    """A photo or box to score, or a scene to search, with the rows of that scene that a person has answered."""

    record: Record
    answered: Sequence[Record]
    key: str


@dataclass
class _Answers:
    """A job's answers. Each pass over them reads `progress` again, so they are never all in memory.

    A query's result is its `error`, or else what was `found`: boxes, each with its candidates as a gallery row's
    index, a score and a cosine.
    """

    queries: Sequence[_Query]
    gallery: Gallery
    finder: Finder | None
    threshold: float | None
    progress: Progress

    def compute(self, scoring: str, top: int) -> None:
        """Score the queries that have no result yet. Photos that were unreadable are tried again."""
        todo = [query for query in self.queries if "found" not in (self.progress.get(query.key) or ())]
        if done := len(self.queries) - len(todo):
            info(f"Going on from an earlier job, which scored {done:,} of {len(self.queries):,}.")
        is_on_cpu = self.gallery.model.encoder.image.device.type == "cpu"
        size = 1 if self.finder else PHOTOS_AT_ONCE if is_on_cpu else PHOTOS_AT_ONCE_ON_GPU
        indices = {id(row): index for index, row in enumerate(self.gallery.rows)}
        errors = []
        with bar("Identifying", len(self.queries), done) as advance:
            for start in range(0, len(todo), size):
                chunk = todo[start : start + size]
                faults = {skip.record.image: skip.reason for skip in scan_images(one.record for one in chunk).skipped}
                results: dict[str, Any] = {
                    one.key: {"error": faults[one.record.image]} for one in chunk if one.record.image in faults
                }
                errors += [result["error"] for result in results.values()]
                readable = [one for one in chunk if one.key not in results]
                for query, found in zip(readable, self._search(readable, scoring, top), strict=True):
                    boxes = [
                        (box, [(indices[id(one.row)], one.score, one.cosine) for one in matches])
                        for box, matches in found
                    ]
                    results[query.key] = {"found": boxes}
                self.progress.update(results)
                advance(len(chunk))
        if len(errors) == len(self.queries):
            raise UserError(f"None of the {len(errors):,} photos can be read: {errors[0]}. Replace them.")
        if errors:
            warn(f"{len(errors):,} photos are unreadable, and the column `error` says why. The first: {errors[0]}.")

    def __iter__(self) -> Iterator[Answer]:
        boxed = bool(self.finder) or any(query.record.box for query in self.queries)
        for query in self.queries:
            result = self.progress.get(query.key)
            found = [
                (box and tuple(box), [match_of(self.gallery.rows[index], *scores) for index, *scores in candidates])
                for box, candidates in result.get("found", ())
            ]
            if self.finder:
                objects = scene_objects(query.record, query.answered, found, self.threshold or 0)
            else:
                objects = [(query.record, found[0][1] if found else [])]
            for record, matches in objects:
                row = answer_row(record, matches, self.threshold, result.get("error"), boxed)
                yield Answer(row, record.image, record.box, matches)

    def _search(
        self, queries: Sequence[_Query], scoring: str, top: int
    ) -> Sequence[Sequence[tuple[Box | None, list[Match]]]]:
        if self.finder:
            return [self.finder.find(query.record.image) for query in queries]
        pictures = [query.record.picture for query in queries]
        matches = (
            self.gallery.search_batch(images=pictures, top=top, scoring=scoring, threshold=-math.inf)
            if pictures
            else []
        )
        return [[(None, own)] for own in matches]


def _key(record: Record, settings: str) -> str:
    """Equal for two queries only if their results are."""
    stat = record.image.stat() if record.image.exists() else None
    return digest(settings, record.key, record.box, stat and (stat.st_size, stat.st_mtime_ns))
