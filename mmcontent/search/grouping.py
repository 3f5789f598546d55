"""From clusters of photos to a manifest, with groups named after a gallery's instances where they match one."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from statistics import fmean
from typing import Any

import pyarrow.parquet as pq

from mmcontent.records.folders import BY_INSTANCE
from mmcontent.records.reading import read_records
from mmcontent.records.record import box_cells
from mmcontent.search.answers import OWN_COLUMN
from mmcontent.search.clusters import require_clusterable
from mmcontent.search.gallery import Gallery
from mmcontent.search.storage import DIGEST_COLUMNS, PATH_COLUMNS, Row, is_gallery


def read_clusterable(data: str, folders: str | None, degrees: float | None) -> Any:
    """The records of some data, or the name of a gallery file. Too many images are refused before any is opened."""
    if is_gallery(data):
        require_clusterable(pq.read_metadata(data).num_rows, degrees)
        return data
    records = [replace(record, unknown=False, review=None) for record in read_records(data, folders, BY_INSTANCE)]
    require_clusterable(len({record.picture for record in records}), degrees)
    return records


def name_groups(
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


def group_rows(rows: Sequence[Row], groups: Sequence[int], names: dict[int, str], taken: set[str]) -> list[Row]:
    """Manifest rows, group by group. A group with no name gets `group-N`, which is none of the `taken` ids."""
    free_names = (name for number in count(1) if (name := f"group-{number}") not in taken)
    names = {group: names.get(group) or next(free_names) for group in sorted(set(groups))}
    order = sorted(range(len(rows)), key=groups.__getitem__)
    return [_manifest_cells(rows[index]) | {"instance": names[groups[index]]} for index in order]


def _manifest_cells(row: Row) -> dict[str, Any]:
    cells: Row = {"image": row["image"]} | (box_cells(row["box"]) if row.get("box") else {})
    is_answer = "guess" in row  # such columns would make the groups read as corrections of those guesses
    for name, cell in row.items():
        if cell is not None and name not in (*DIGEST_COLUMNS, "box") and not (is_answer and OWN_COLUMN.fullmatch(name)):
            cells[name] = cell
    return cells | {name: Path(cells[name]) for name in PATH_COLUMNS if cells.get(name) and "://" not in cells[name]}
