"""Finding pictures that are copies of each other, exactly or after resizing or recompression.

A nearest-neighbour index proposes a few candidates for each picture, and a comparison of thumbnails decides.
"""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from mmcontent.utils.grouping import connected_groups

THUMBNAIL = 32  # pixels a side
SIGNATURE = 16
MAX_DIFFERENCE = 12  # between any two values of two copies' thumbnails, out of 255
MAX_SIGNATURE_DIFFERENCE = 7
CANDIDATES = 8
MAX_EXACT_SEARCH = 2000  # pictures
CHUNK = 4096


def thumbnail_of(image: Image.Image) -> np.ndarray:
    """The thumbnail by which pictures are compared: uint8 [32, 32, 3]."""
    return np.asarray(image.resize((THUMBNAIL, THUMBNAIL), Image.Resampling.BILINEAR))


def signatures_of(thumbnails: Sequence[np.ndarray]) -> np.ndarray:
    """A form of thumbnails that is small enough to store: uint8 [n, 16, 16, 3]."""
    return _shrink(thumbnails, SIGNATURE).round().astype(np.uint8)


def find_near_copies(queries: np.ndarray, stored: np.ndarray) -> np.ndarray:
    """For each query, the index of a stored picture of which it is a near copy, or -1.

    Args:
        queries: Signatures [n, 16, 16, 3].
        stored: Signatures [m, 16, 16, 3].
    """
    found = np.full(len(queries), -1)
    if len(queries) and len(stored):
        distinct = np.unique(_first_equal(list(stored)))
        pairs = _close_pairs(list(queries), list(stored[distinct]), MAX_SIGNATURE_DIFFERENCE)
        matched, nearest = np.unique(pairs[:, 0], return_index=True)
        found[matched] = distinct[pairs[nearest, 1]]
    return found


def duplicate_groups(thumbnails: Sequence[np.ndarray]) -> np.ndarray:
    """For each picture, the index of the first one that a chain of near copies links it to: int [n]."""
    first = _first_equal(thumbnails)
    while len(leaders := np.unique(first)) > 1:
        # Many copies fill each other's lists of candidates, so the search is repeated with one of each group.
        some = [thumbnails[index] for index in leaders]
        groups = connected_groups(len(leaders), _close_pairs(some, some, MAX_DIFFERENCE))
        first = leaders[groups][np.searchsorted(leaders, first)]
        if np.bincount(groups).max() < CANDIDATES:
            break
    return first


def _first_equal(pictures: Sequence[np.ndarray]) -> np.ndarray:
    seen: dict[bytes, int] = {}
    return np.array([seen.setdefault(picture.tobytes(), index) for index, picture in enumerate(pictures)], int)


def _close_pairs(queries: Sequence[np.ndarray], stored: Sequence[np.ndarray], tolerance: int) -> np.ndarray:
    """Indices of a query and a stored picture that differ nowhere by more than `tolerance`, the nearest first."""
    stored_points = _shrink(stored, 8).reshape(len(stored), -1)
    query_points = stored_points if queries is stored else _shrink(queries, 8).reshape(len(queries), -1)
    distances, neighbours = _nearest(query_points, stored_points)
    is_possible = (neighbours >= 0) & (distances <= stored_points.shape[1] * tolerance**2)
    if queries is stored:
        is_possible &= neighbours != np.arange(len(queries))[:, None]
    pairs = np.stack([np.nonzero(is_possible)[0], neighbours[is_possible]], axis=1)
    is_close = np.zeros(len(pairs), bool)
    for start in range(0, len(pairs), CHUNK):
        chunk = pairs[start : start + CHUNK]
        left = np.stack([queries[index] for index in chunk[:, 0]])
        right = np.stack([stored[index] for index in chunk[:, 1]])
        differences = np.maximum(left, right) - np.minimum(left, right)
        is_close[start : start + CHUNK] = differences.max(axis=(1, 2, 3)) <= tolerance
    return pairs[is_close]


def _nearest(queries: np.ndarray, stored: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Squared distances and indices, each [queries, CANDIDATES]."""
    import faiss

    centre = stored.mean(axis=0)  # or a white ground would swamp small differences in single precision
    index = faiss.index_factory(stored.shape[1], "Flat" if len(stored) <= MAX_EXACT_SEARCH else "HNSW16")
    threads = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)  # a graph that several threads build differs from run to run
    try:
        index.add(stored - centre)
    finally:
        faiss.omp_set_num_threads(threads)
    return index.search(queries - centre, CANDIDATES)


def _shrink(pictures: Sequence[np.ndarray], side: int) -> np.ndarray:
    """The means of square blocks: float32 [n, side, side, 3]."""
    means = np.zeros((len(pictures), side, side, 3), np.float32)
    for start in range(0, len(pictures), CHUNK):
        chunk = np.stack(pictures[start : start + CHUNK])
        block = chunk.shape[1] // side
        for row, column in np.ndindex(block, block):
            means[start : start + CHUNK] += chunk[:, row::block, column::block] / np.float32(block**2)
    return means
