"""Grouping photos into instances by the angles between their embeddings."""

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import pdist, squareform
from torch import Tensor

from mmcontent.evaluation.bootstrap import codes
from mmcontent.utils.errors import UserError

MAX_IMAGES = 20_000  # all angles are held at once: 1.6 GB
CANDIDATES, MAX_JUDGED = 100, 3000


def cluster(embeddings: Tensor, degrees: float | None = None) -> list[int]:
    """A group number for each row. Groups merge while the mean angle between them is at most `degrees`.

    By default that is the angle that gives the best silhouette, which needs neither labels nor a count.
    """
    if len(embeddings) > MAX_IMAGES:
        raise UserError(f"Clustering takes up to {MAX_IMAGES:,} images, not {len(embeddings):,}. Split them by class.")
    if len(embeddings) < (3 if degrees is None else 2):
        if len(embeddings) == 2:
            raise UserError("Two images are too few to choose an angle from. Give one with --degrees.")
        return [0] * len(embeddings)
    points = embeddings.detach().cpu().double().numpy()
    tree = linkage(_angles(points), "average")
    return codes(fcluster(tree, _best_cut(tree, points) if degrees is None else degrees, "distance").tolist()).tolist()


def _angles(points: np.ndarray) -> np.ndarray:
    angles = pdist(points, "cosine")
    return np.degrees(np.arccos(np.subtract(1, angles, out=angles).clip(-1, 1, out=angles), out=angles), out=angles)


def _best_cut(tree: np.ndarray, points: np.ndarray) -> float:
    from sklearn.metrics import silhouette_score

    judged = np.random.default_rng(0).permutation(len(points))[:MAX_JUDGED]
    angles = squareform(_angles(points[judged]))

    def silhouette(height: float) -> float:
        groups = fcluster(tree, height, "distance")[judged]
        return silhouette_score(angles, groups, metric="precomputed") if 1 < len(set(groups)) < len(groups) else -1

    counts = np.unique(np.geomspace(2, len(tree), CANDIDATES).round().astype(int))
    return float(max(tree[-counts, 2], key=silhouette))
