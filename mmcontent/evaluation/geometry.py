"""The shape of a model's embeddings on the unit sphere."""

from collections.abc import Sequence

import numpy as np

from mmcontent.encoders.model import Model
from mmcontent.evaluation.bootstrap import Resampler
from mmcontent.evaluation.metrics import Metric, Metrics
from mmcontent.evaluation.probes import property_metrics
from mmcontent.records.record import Record
from mmcontent.search.inputs import fill
from mmcontent.utils.hashing import stable_hash

MAX_IMAGES = 2000


def geometry_metrics(records: Sequence[Record], model: Model) -> Metrics:
    """Alignment and uniformity (Wang and Isola, 2020), effective rank, the modality gap and linear probes.

    They are measured on at most `MAX_IMAGES`, taken instance by instance.
    """
    records = sorted(records, key=lambda record: stable_hash(record.instance))[:MAX_IMAGES]
    points = model.embed_images([record.image for record in records]).double().numpy()
    resampler = Resampler([record.instance for record in records])
    same = resampler.groups[:, None] == resampler.groups
    positives = same & ~np.eye(len(points), dtype=bool)
    distances = 2 - 2 * points @ points.T
    estimates = {}
    if positives.any():
        sums = (distances * positives).sum(axis=1)
        estimates["alignment"] = resampler.estimate(lambda weights: weights @ sums / (weights @ positives.sum(axis=1)))
    if not same.all():  # between instances, since a resample that repeats one would pair it with itself
        potential = _sum_over_pairs(resampler, np.exp(-2 * distances) * ~same)
        with np.errstate(invalid="ignore"):
            estimates["uniformity"] = np.log(potential / _sum_over_pairs(resampler, ~same))
    estimates["effective_rank"] = np.array([effective_rank(points)])
    words = [record.caption or record.label for record in records]
    if model.has_text and all(words):
        gaps = points - model.embed_texts([fill("a photo of {}.", str(one)) for one in words]).double().numpy()
        estimates["modality_gap"] = resampler.estimate(
            lambda weights: np.linalg.norm(weights @ gaps, axis=1) / weights.sum(axis=1)
        )
    metrics = {name: Metric(name.replace("_", " "), one, is_share=False) for name, one in estimates.items()}
    return metrics | property_metrics(records, points)


def effective_rank(points: np.ndarray) -> float:
    """The exponential of the entropy of the centred points' singular values (Roy and Vetterli, 2007)."""
    values = np.linalg.svd(points - points.mean(axis=0), compute_uv=False)
    shares = values[values > 1e-9] / values[values > 1e-9].sum()
    return float(np.exp(-(shares * np.log(shares)).sum())) if len(shares) else 0.0


def _sum_over_pairs(resampler: Resampler, values: np.ndarray) -> np.ndarray:
    return resampler.estimate(lambda weights: ((weights @ values) * weights).sum(axis=1))
