"""The `cluster` command: from photos to a manifest of groups, named after the gallery instances that they match."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from statistics import fmean
from typing import Any

import pyarrow.parquet as pq

from mmcontent.records.answers import ANSWER_COLUMN
from mmcontent.records.folders import BY_INSTANCE
from mmcontent.records.manifest import write_rows
from mmcontent.records.reading import read_records
from mmcontent.records.record import box_cells
from mmcontent.records.spec import input_paths
from mmcontent.search.calibration import check_options
from mmcontent.search.clusters import cluster, require_clusterable
from mmcontent.search.gallery import Gallery
from mmcontent.search.photos import keep_cached_files
from mmcontent.search.storage import DIGEST_COLUMNS, PATH_COLUMNS, Row, is_gallery, load_model
from mmcontent.utils.errors import UserError
from mmcontent.utils.outputs import output_file


def cluster_photos(
    data: str,
    model: str,
    out: Path,
    *,
    degrees: float | None,
    gallery: str | None,
    scoring: str,
    threshold: float | None,
    folders: str | None,
    overwrite: bool,
    **loading: Any,
) -> tuple[list[Row], set[str]]:
    """Cluster photos and write their manifest. The arguments are the command's; `loading` goes to `load`.

    Returns:
        The manifest's rows, and the gallery's instances after which groups were named.
    """
    if gallery is None and threshold is not None:
        raise UserError("A threshold decides which groups are known instances. Add --gallery, or leave it out.")
    check_options(threshold, None, None)
    inputs = input_paths(data, gallery)
    with output_file(out, "cluster", inputs=inputs, overwrite=overwrite):
        source = _read_clusterable(data, folders, degrees)
        if isinstance(source, list):
            source = keep_cached_files(source, out, "cluster", inputs, overwrite)
        loaded = load_model(model, gallery or data, **loading)
        known = Gallery.of(gallery, loaded, folders, holds=scoring) if gallery else None
        if known and threshold is None and (threshold := known.stored_threshold(scoring)) is None:
            raise UserError(
                f"{gallery} has no threshold, so groups of other objects would get its ids. "
                "Give --threshold, or store one with `mmcontent embed` and `mmcontent gallery calibrate`."
            )
        needs_patches = known and known.scorer(scoring).uses_patches
        photos = Gallery.of(source, loaded, holds="full" if needs_patches else "cosine")

        groups = cluster(photos.embeddings, degrees)
        names = _name_groups(groups, photos, known, scoring, threshold) if known and threshold is not None else {}
        taken = {row["instance"] for row in known.rows} if known else set()
        rows = _group_rows(photos.rows, groups, names, taken)
        write_rows(out, rows)
    return rows, set(names.values())


def _read_clusterable(data: str, folders: str | None, degrees: float | None) -> Any:
    """The records of some data, or the name of a gallery file. Too many images are refused before any is opened."""
    if is_gallery(data):
        require_clusterable(pq.read_metadata(data).num_rows, degrees)
        return data
    records = [replace(record, unknown=False, review=None) for record in read_records(data, folders, BY_INSTANCE)]
    require_clusterable(len({record.picture for record in records}), degrees)
    return records


def _name_groups(
    groups: Sequence[int], photos: Gallery, gallery: Gallery, scoring: str, threshold: float
) -> dict[int, str]:
    """For each group, the instance that most of its photos match best, if their mean score exceeds the threshold."""
    scorer = gallery.scorer(scoring)
    queries = photos.descriptors
    if photos.projections or gallery.projections or (scorer.uses_patches and queries.patches is None):
        queries = gallery.describe(list(map(photos.picture, photos.rows)), scorer)
    best = scorer.best(queries, 1)
    votes: dict[tuple[int, str], list[float]] = defaultdict(list)
    for group, picture, score in zip(groups, best.pictures[:, 0].tolist(), best.scores[:, 0].tolist(), strict=True):
        votes[group, gallery.rows[picture]["instance"]].append(score)
    sizes = Counter(groups)
    return {
        group: instance
        for (group, instance), scores in votes.items()
        if 2 * len(scores) > sizes[group] and fmean(scores) > threshold
    }


def _group_rows(rows: Sequence[Row], groups: Sequence[int], names: dict[int, str], taken: set[str]) -> list[Row]:
    """Manifest rows, group by group. A group with no name gets `group-N`, which is none of the `taken` ids."""
    free_names = (name for number in count(1) if (name := f"group-{number}") not in taken)
    names = {group: names.get(group) or next(free_names) for group in sorted(set(groups))}
    order = sorted(range(len(rows)), key=groups.__getitem__)
    return [_manifest_cells(rows[index]) | {"instance": names[groups[index]]} for index in order]


def _manifest_cells(row: Row) -> dict[str, Any]:
    cells: Row = {"image": row["image"]} | (box_cells(row["box"]) if row.get("box") else {})
    is_answer = "guess" in row  # such columns would make the groups read as corrections of those guesses
    for name, cell in row.items():
        if (
            cell is not None
            and name not in (*DIGEST_COLUMNS, "box")
            and not (is_answer and ANSWER_COLUMN.fullmatch(name))
        ):
            cells[name] = cell
    return cells | {name: Path(cells[name]) for name in PATH_COLUMNS if cells.get(name) and "://" not in cells[name]}
