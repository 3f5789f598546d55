"""Grouping photos into instances: average-linkage clustering on the angles between their embeddings.

Small sets are clustered exactly. A large one is first cut into the connected components of its nearest-neighbour
graph, since average linkage never joins two photos that no chain of close pairs connects.
"""

import math
from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import pdist, squareform
from torch import Tensor
from torch.nn.functional import normalize

from mmcontent.utils.errors import UserError
from mmcontent.utils.grouping import codes
from mmcontent.utils.neighbours import nearest_neighbours

MAX_IMAGES = 200_000
MAX_EXACT = 20_000  # all angles are held at once: 1.6 GB
MAX_BLOCK = 3000  # points of a large set that are clustered together
MAX_SILHOUETTE_POINTS = 3000
CANDIDATE_CUTS = 100
NEIGHBOURS = 10
MIN_SHRINKAGE = 0.02  # of the number of groups, for another round to be worth its time


def cluster(embeddings: Tensor, degrees: float | None = None) -> list[int]:
    """Group embeddings into instances, with no need for labels or a count.

    Args:
        embeddings: [n, d], for at most 200,000 images. Above 20,000 the result is approximate.
        degrees: Groups merge while the mean angle between them is at most this. By default it is the angle that
            gives the best silhouette (Rousseeuw, 1987).

    Returns:
        A group number for each row, counted from 0 in the order of first appearance.
    """
    require_clusterable(len(embeddings), degrees)
    if len(embeddings) < 2:
        return [0] * len(embeddings)
    embeddings = embeddings.detach().cpu()
    if len(embeddings) > MAX_EXACT:
        groups = _cluster_large(normalize(embeddings.float(), dim=1).contiguous().numpy(), degrees)
    else:
        points = embeddings.double().numpy()
        tree = linkage(_angles(points), "average")
        groups = fcluster(tree, _best_cut(tree, points) if degrees is None else degrees, "distance")
    return codes(groups.tolist()).tolist()


def require_clusterable(count: int, degrees: float | None) -> None:
    """Refuse a number of images that `cluster` would, before any is embedded."""
    if count > MAX_IMAGES:
        raise UserError(f"Clustering takes up to {MAX_IMAGES:,} images, not {count:,}. Split them by class.")
    if count == 2 and degrees is None:
        raise UserError("Two images are too few to choose an angle from. Give one with --degrees.")


def _angles(points: np.ndarray) -> np.ndarray:
    distances = pdist(points, "cosine")
    return _to_degrees(np.subtract(1, distances, out=distances))


def _to_degrees(cosines: np.ndarray) -> np.ndarray:
    """In place."""
    cosines.clip(-1, 1, out=cosines)
    return np.degrees(np.arccos(cosines, out=cosines), out=cosines)


def _best_cut(tree: np.ndarray, points: np.ndarray) -> float:
    from sklearn.metrics import silhouette_score

    sample = np.random.default_rng(0).permutation(len(points))[:MAX_SILHOUETTE_POINTS]
    angles = squareform(_angles(points[sample]))

    def silhouette(height: float) -> float:
        groups = fcluster(tree, height, "distance")[sample]
        if not 1 < len(set(groups)) < len(groups):
            return -1
        return silhouette_score(angles, groups, metric="precomputed")

    counts = np.unique(np.geomspace(2, len(tree), CANDIDATE_CUTS).round().astype(int))
    return float(max(tree[-counts, 2], key=silhouette))


def _cluster_large(points: np.ndarray, degrees: float | None) -> np.ndarray:
    """Each round clusters the last one's groups by their means, which joins what the neighbour search missed.

    The dot product of two means is the mean cosine between their members.
    """
    neighbours = nearest_neighbours(points, points, NEIGHBOURS)
    if degrees is None:
        degrees = _cut_from_sample(points, neighbours)
    groups = np.arange(len(points))
    means = points
    while True:
        merged = _merge(means, _close_pairs(means, neighbours, degrees), degrees)
        groups = merged[groups]
        count = groups.max() + 1
        if count == 1 or count > (1 - MIN_SHRINKAGE) * len(means):
            return groups
        shares = 1 / np.bincount(groups)[groups]
        means = sparse.csr_matrix((shares.astype(np.float32), (groups, np.arange(len(points))))) @ points
        neighbours = nearest_neighbours(means, means, NEIGHBOURS)


def _close_pairs(points: np.ndarray, neighbours: np.ndarray, degrees: float) -> sparse.csr_matrix:
    """The graph that links each point to those of its neighbours that lie within the angle."""
    is_close = neighbours >= 0
    for start in range(0, len(points), MAX_BLOCK):
        rows = slice(start, start + MAX_BLOCK)
        cosines = np.einsum("nd,nkd->nk", points[rows], points[neighbours[rows]])
        is_close[rows] &= cosines >= math.cos(math.radians(degrees))
    sources, places = np.nonzero(is_close)
    edges = (sources, neighbours[sources, places])
    return sparse.csr_matrix((np.ones(len(sources), bool), edges), shape=(len(points), len(points)))


def _cut_from_sample(points: np.ndarray, neighbours: np.ndarray) -> float:
    """The best angle for a sample of whole neighbourhoods. A sample of single photos would hold few true pairs."""
    seeds = np.random.default_rng(0).permutation(len(points))[: MAX_BLOCK // (2 * NEIGHBOURS)]
    chosen = neighbours[seeds].ravel()
    chosen = np.union1d(chosen, neighbours[chosen, 1])
    sample = points[chosen[chosen >= 0]].astype(np.float64)
    tree = linkage(_angles(sample), "average")
    cut = _best_cut(tree, sample)
    higher = tree[tree[:, 2] > cut, 2]
    return (cut + higher[0]) / 2 if len(higher) else cut  # the whole set has wider groups than the sample


def _merge(points: np.ndarray, graph: sparse.csr_matrix, degrees: float) -> np.ndarray:
    """Group numbers from 0, by average linkage within each component of the graph."""
    _, components = connected_components(graph, directed=False)
    groups = np.empty(len(points), int)
    count = 0
    for component in np.split(components.argsort(kind="stable"), np.bincount(components).cumsum()[:-1]):
        for block in _blocks(points, component):
            groups[block] = count
            if len(block) > 1:
                cosines = squareform(points[block] @ points[block].T, checks=False).astype(np.float64)
                groups[block] += fcluster(linkage(_to_degrees(cosines), "average"), degrees, "distance") - 1
            count = groups[block].max() + 1
    return groups


def _blocks(points: np.ndarray, members: np.ndarray) -> Iterator[np.ndarray]:
    """Halve a component along its principal direction, until the parts are small enough."""
    if len(members) <= MAX_BLOCK:
        yield members
        return
    from sklearn.decomposition import PCA

    sample = points[members[:: len(members) // MAX_BLOCK]]
    with np.errstate(invalid="ignore"):  # copies of one picture have no variance to explain
        direction = PCA(1, svd_solver="randomized", random_state=0).fit(sample).components_[0]
    for half in np.array_split(members[(points[members] @ direction).argsort()], 2):
        yield from _blocks(points, half)
