"""The gate's hard negatives: for each picture, the most similar pictures of other instances."""

import numpy as np

from mmcontent.utils.grouping import indices_by_code
from mmcontent.utils.neighbours import nearest_neighbours

NEGATIVES = 8
NEAR_DUPLICATE = 0.01  # descriptors nearer than this, as 1 - cos, are of one picture and cannot be told apart
CANDIDATES = 40  # that the index proposes, to be ranked exactly
PICTURES_PER_INSTANCE = 4  # in the index, so that no instance fills a list of candidates
PROJECTED = 128
CHUNK = 1024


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
