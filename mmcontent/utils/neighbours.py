"""Approximate nearest neighbours in linear time, with faiss."""

from typing import Any

import numpy as np

MAX_EXACT = 1024  # points among which every pair is compared
POINTS_PER_CELL = 128
MAX_CELLS = 2048
MAX_COMPARISONS = 1024  # for each query, however the points crowd together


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
