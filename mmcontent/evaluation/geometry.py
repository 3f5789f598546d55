"""The shape of a model's embeddings on the unit sphere."""

from collections.abc import Sequence

import numpy as np

from mmcontent.encoders.model import Model
from mmcontent.evaluation.bootstrap import Figure, Resampler
from mmcontent.evaluation.inputs import fill
from mmcontent.evaluation.probes import reading_figures
from mmcontent.records.record import Record
from mmcontent.utils.hashing import stable_hash

MAX_IMAGES = 2000


def geometry_figures(records: Sequence[Record], model: Model) -> dict[str, Figure]:
    """Of at most `MAX_IMAGES`, taken instance by instance."""
    records = sorted(records, key=lambda record: stable_hash(record.instance))[:MAX_IMAGES]
    points = model.embed_images([record.image for record in records]).double().numpy()
    resampler = Resampler([record.instance for record in records])
    weights, same = resampler.weights(), resampler.units[:, None] == resampler.units
    distances, others = 2 - 2 * points @ points.T, ~np.eye(len(points), dtype=bool)
    values = {}
    with np.errstate(invalid="ignore", divide="ignore"):
        if (pairs := same & others).any():
            values["alignment"] = weights @ (distances * pairs).sum(axis=1) / (weights @ pairs.sum(axis=1))
        if not same.all():  # between instances, since a resample that repeats one would pair it with itself
            totals = [((weights @ one) * weights).sum(axis=1) for one in (np.exp(-2 * distances) * ~same, 1.0 * ~same)]
            values["uniformity"] = np.log(totals[0] / totals[1])
    values["effective_rank"] = np.array([effective_rank(points)])
    if all(words := [record.caption or record.label for record in records]):
        texts = model.embed_texts([fill("a photo of {}.", str(one)) for one in words]).double().numpy()
        values["modality_gap"] = np.linalg.norm(weights @ (points - texts), axis=1) / weights.sum(axis=1)
    figures = {name: Figure(name.replace("_", " "), value, is_share=False) for name, value in values.items()}
    return figures | reading_figures(records, points)


def effective_rank(points: np.ndarray) -> float:
    """The exponential of the entropy of the centred points' singular values (Roy and Vetterli, 2007)."""
    values = np.linalg.svd(points - points.mean(axis=0), compute_uv=False)
    shares = values[values > 1e-9] / values[values > 1e-9].sum()
    return float(np.exp(-(shares * np.log(shares)).sum())) if len(shares) else 0.0
