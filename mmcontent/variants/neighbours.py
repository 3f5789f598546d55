"""Nearest neighbours in linear time, and among them the gate's hard negatives."""

from typing import Any

import numpy as np

MAX_EXACT = 1024  # points among which every pair is compared
POINTS_PER_CELL = 128
MAX_CELLS = 2048
MAX_COMPARISONS = 1024  # for each query, however the points crowd together

NEGATIVES = 8
NEAR_DUPLICATE = 0.01  # descriptors nearer than this, as 1 - cos, are of one picture and cannot be told apart
CANDIDATES = 40  # that the index proposes, to be ranked exactly
PICTURES_PER_INSTANCE = 4  # in the index, so that no instance fills a list of candidates
PROJECTED = 128
CHUNK = 1024


def nearest_neighbours(queries: np.ndarray, points: np.ndarray, count: int) -> np.ndarray:
    """The indices of the points nearest to each query, nearest first. Above `MAX_EXACT` points some may be missed.

    An inverted file with a cap on comparisons keeps a query's cost constant, also among near copies.

    Args:
        queries: [n, dim].
        points: [m, dim].
        count: Neighbours for each query.

    Returns:
        int [n, count], padded with -1.
    """
    import faiss

    centre = points.mean(axis=0)  # or single precision would lose the small differences between similar points
    points = (points - centre).astype(np.float32)
    index: Any = faiss.IndexFlatL2(points.shape[1])
    if len(points) > MAX_EXACT:
        index = faiss.IndexIVFFlat(index, points.shape[1], min(MAX_CELLS, len(points) // POINTS_PER_CELL))
        index.cp.niter = 4
        index.cp.max_points_per_centroid = 40
        index.nprobe = 8
        index.max_codes = MAX_COMPARISONS
        index.train(points)
    index.add(points)
    return index.search((queries - centre).astype(np.float32), count)[1]


class HardNegatives:
    """For each picture, finds the pictures of other instances that are most like it.

    Args:
        descriptors: Unit vectors [n, dim].
        instances: int [n], equal for pictures of one instance.
        labels: int [n], equal for pictures of one class.
        exact: Whether each search compares with all rows. Otherwise an index proposes a few.
    """

    def __init__(self, descriptors: np.ndarray, instances: np.ndarray, labels: np.ndarray, exact: bool) -> None:
        self.descriptors = descriptors
        self.instances = instances
        self.labels = labels
        self.candidates = None if exact else self._propose()

    def of(self, row: int) -> list[int]:
        """The nearest row of each of `NEGATIVES` + 1 other instances, nearest first: those of its class, if any."""
        own = self.descriptors[row].astype(np.float32)
        if self.candidates is None:
            rows = np.arange(len(self.descriptors))
            gaps = 1 - self.descriptors @ own
        else:
            rows = np.unique(self.candidates[row][self.candidates[row] >= 0])
            gaps = 1 - self.descriptors[rows].astype(np.float32) @ own
        is_other = (self.instances[rows] != self.instances[row]) & (gaps > NEAR_DUPLICATE)
        is_same_class = is_other & (self.labels[rows] == self.labels[row])
        eligible = is_same_class if is_same_class.any() else is_other
        nearest: dict[int, int] = {}
        for other in rows[eligible][np.argsort(gaps[eligible], kind="stable")].tolist():
            nearest.setdefault(self.instances[other], other)
            if len(nearest) > NEGATIVES:
                break
        return list(nearest.values())

    def _propose(self) -> np.ndarray:
        """Candidates [n, CANDIDATES], padded with -1: from the row's class if that has other instances, or all."""
        count, dim = self.descriptors.shape
        projection = np.random.default_rng(0).standard_normal((dim, PROJECTED), dtype=np.float32)
        chunks = (self.descriptors[start : start + CHUNK] for start in range(0, count, CHUNK))
        points = np.concatenate([chunk.astype(np.float32) @ projection for chunk in chunks])
        is_indexed = np.zeros(count, bool)
        for rows in indices_by_code(self.instances).values():
            is_indexed[rows[:PICTURES_PER_INSTANCE]] = True
        candidates = np.full((count, CANDIDATES), -1)

        def search(rows: np.ndarray, among: np.ndarray) -> None:
            if len(among) <= CANDIDATES:
                candidates[rows, : len(among)] = among
            else:
                found = nearest_neighbours(points[rows], points[among], CANDIDATES)
                candidates[rows] = np.where(found >= 0, among[found], -1)

        is_alone = np.ones(count, bool)
        for rows in indices_by_code(self.labels).values():
            if (self.instances[rows] != self.instances[rows[0]]).any():
                search(rows, rows[is_indexed[rows]])
                is_alone[rows] = False
        if is_alone.any():
            search(np.flatnonzero(is_alone), np.flatnonzero(is_indexed))
        return candidates


def indices_by_code(codes: np.ndarray) -> dict[int, np.ndarray]:
    """For each code, the indices that have it."""
    order = np.argsort(codes, kind="stable")
    values, starts = np.unique(codes[order], return_index=True)
    return dict(zip(values.tolist(), np.split(order, starts[1:]), strict=True))
