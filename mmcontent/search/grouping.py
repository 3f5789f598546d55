"""From clusters of photos to a manifest, with groups named after a gallery's instances where they match one."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import pyarrow.parquet as pq

from mmcontent.records.folders import BY_INSTANCE
from mmcontent.records.reading import read_records
from mmcontent.records.record import box_cells
from mmcontent.search.answers import OWN_COLUMN
from mmcontent.search.clusters import require_clusterable
from mmcontent.search.gallery import Gallery
from mmcontent.search.storage import DIGEST_COLUMNS, PATH_COLUMNS, Row, is_gallery


class Vote(NamedTuple):
    """The instance that more than half of a group's photos match best, and their mean score."""

    instance: str
    score: float


def read_clusterable(data: str, folders: str | None, degrees: float | None) -> Any:
    """The records of some data, or the name of a gallery file. Too many images are refused before any is opened."""
    if is_gallery(data):
        require_clusterable(pq.read_metadata(data).num_rows, degrees)
        return data
    records = [replace(record, unknown=False, review=None) for record in read_records(data, folders, BY_INSTANCE)]
    require_clusterable(len({record.picture for record in records}), degrees)
    return records


def name_groups(
    groups: Sequence[int], photos: Gallery, gallery: Gallery, scoring: str, threshold: float | None
) -> dict[int, str]:
    """The known instance of each group that has one.

    More than half of a group's photos must agree on it, and their mean score must exceed the threshold. With no
    threshold, an instance names only the group that matches it best.
    """
    scorer = gallery.scorer(scoring)
    queries = photos.descriptors
    if photos.projections or gallery.projections or (scorer.uses_patches and queries.patches is None):
        queries = gallery.describe(list(map(photos.picture, photos.rows)), scorer)
    best = scorer.best(queries, 1)
    guesses: dict[int, list[Vote]] = defaultdict(list)
    for group, picture, score in zip(groups, best.pictures[:, 0].tolist(), best.scores[:, 0].tolist(), strict=True):
        guesses[group].append(Vote(gallery.rows[picture]["instance"], score))
    votes = {group: vote for group, own in guesses.items() if (vote := _majority(own))}
    if threshold is not None:
        return {group: vote.instance for group, vote in votes.items() if vote.score > threshold}
    winners = {votes[group].instance: group for group in sorted(votes, key=lambda group: votes[group].score)}
    return {group: instance for instance, group in winners.items()}


def group_rows(rows: Sequence[Row], groups: Sequence[int], names: dict[int, str], taken: set[str]) -> list[Row]:
    """Manifest rows, group by group. A group with no name gets `group-N`, which is none of the `taken` ids."""
    free_names = _free_names(taken)
    names = {group: names.get(group) or next(free_names) for group in sorted(set(groups))}
    order = sorted(range(len(rows)), key=groups.__getitem__)
    return [_manifest_cells(rows[index]) | {"instance": names[groups[index]]} for index in order]


def _majority(guesses: Sequence[Vote]) -> Vote | None:
    instance, votes = Counter(guess.instance for guess in guesses).most_common(1)[0]
    if 2 * votes <= len(guesses):
        return None
    return Vote(instance, fmean(guess.score for guess in guesses if guess.instance == instance))


def _free_names(taken: set[str]) -> Iterator[str]:
    return (name for number in count(1) if (name := f"group-{number}") not in taken)


def _manifest_cells(row: Row) -> dict[str, Any]:
    cells = {"image": row["image"]} | (box_cells(row["box"]) if row.get("box") else {})
    is_answer = "guess" in row  # such columns would make the groups read as corrections of those guesses
    for name, cell in row.items():
        if cell is not None and name not in (*DIGEST_COLUMNS, "box") and not (is_answer and OWN_COLUMN.fullmatch(name)):
            cells[name] = cell
    return cells | {name: Path(cells[name]) for name in PATH_COLUMNS if cells.get(name) and "://" not in cells[name]}
