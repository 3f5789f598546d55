"""What a model's embeddings hold: linear probes, and their geometry on the unit sphere.

No image, and where it matters no instance, is on both sides of a probe's split.
"""

import warnings
from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from mmcontent.encoders.model import Model
from mmcontent.evaluation.metrics import Metric, Metrics, Resampler
from mmcontent.evaluation.overlap import linked_groups
from mmcontent.records.record import Record
from mmcontent.search.inputs import fill
from mmcontent.search.scoring import TEMPLATE
from mmcontent.utils.hashing import file_digest, stable_hash

SHOTS = (1, 4, 16)
DRAWS = 3
INVERSE_PENALTY = 100.0  # fixed, so that nothing is tuned on the test half; unit vectors need little
MAX_VALUES = 1000  # of a property that is probed
MAX_IMAGES = 2000  # on which the geometry is measured


def split(labels: Sequence[Hashable], groups: Sequence[Hashable]) -> tuple[np.ndarray, np.ndarray]:
    """Training and test rows. Each label's groups alternate between the halves, and a group stays whole."""
    members: dict[Hashable, dict[Hashable, None]] = defaultdict(dict)
    for label, group in zip(labels, groups, strict=True):
        members[label][group] = None
    is_test: dict[Hashable, bool] = {}
    for of_label in members.values():
        for place, group in enumerate(sorted(of_label, key=stable_hash)):
            is_test.setdefault(group, bool(place % 2))
    taught = {label for label, group in zip(labels, groups, strict=True) if not is_test[group]}
    test = np.array([is_test[group] for group in groups])
    return np.flatnonzero(~test), np.flatnonzero(test & np.array([label in taught for label in labels]))


def independent_groups(records: Sequence[Record], whole_instances: bool = True) -> list[str]:
    """A name for each record, shared by copies of one file, by a `group` and, if asked, by an instance."""
    digests = [file_digest(record.image) for record in records]
    names = [record.instance for record in records] if whole_instances else digests
    occasions = [record.group or record.image for record in records]
    return [names[first] for first in linked_groups(names, digests, occasions)]


def few_shot_metrics(records: Sequence[Record], model: Model) -> Metrics:
    """Class accuracy from a few images of each class, as the mean of several draws, on one fixed test half."""
    labels = np.array([record.label for record in records])
    groups = independent_groups(records)
    train, test = split(labels.tolist(), groups)
    pools = [train[labels[train] == label] for label in np.unique(labels[train])]
    if len(pools) < 2 or not len(test):
        return {}
    points = model.embed_images([record.picture for record in records]).numpy()
    resampler = Resampler([groups[row] for row in test])
    metrics = {}
    for shots in SHOTS:
        if shots <= min(map(len, pools)):
            rng = np.random.default_rng(shots)
            draws = [np.concatenate([rng.choice(pool, shots, replace=False) for pool in pools]) for _ in range(DRAWS)]
            hits = np.mean([_hits(points, labels, draw, test) for draw in draws], axis=0)
            metrics[f"probe/{shots}-shot"] = Metric(f"{shots}-shot probe", resampler.mean(hits))
    return metrics


def geometry_metrics(records: Sequence[Record], model: Model) -> Metrics:
    """Alignment and uniformity (Wang and Isola, 2020), effective rank, the modality gap and linear probes.

    They are measured on at most `MAX_IMAGES`, taken instance by instance.
    """
    records = sorted(records, key=lambda record: stable_hash(record.instance))[:MAX_IMAGES]
    points = model.embed_images([record.picture for record in records]).double().numpy()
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
        gaps = points - model.embed_texts([fill(TEMPLATE, str(one)) for one in words]).double().numpy()
        estimates["modality_gap"] = resampler.estimate(
            lambda weights: np.linalg.norm(weights @ gaps, axis=1) / weights.sum(axis=1)
        )
    metrics = {name: Metric(name.replace("_", " "), one, is_share=False) for name, one in estimates.items()}
    return metrics | _property_metrics(records, points)


def effective_rank(points: np.ndarray) -> float:
    """The exponential of the entropy of the centred points' singular values (Roy and Vetterli, 2007)."""
    values = np.linalg.svd(points - points.mean(axis=0), compute_uv=False)
    shares = values[values > 1e-9] / values[values > 1e-9].sum()
    return float(np.exp(-(shares * np.log(shares)).sum())) if len(shares) else 0.0


def _sum_over_pairs(resampler: Resampler, values: np.ndarray) -> np.ndarray:
    return resampler.estimate(lambda weights: ((weights @ values) * weights).sum(axis=1))


def _property_metrics(records: Sequence[Record], points: np.ndarray) -> Metrics:
    """How well a probe reads each record's instance, class, domain and style properties from its embedding."""
    styles = dict.fromkeys(name for record in records for name in record.style)
    targets: dict[str, list[str | None]] = {
        "instance": [record.instance for record in records],
        "class": [record.label for record in records],
        "domain": [record.domain for record in records],
        **{f"style.{name}": [record.style.get(name) for record in records] for name in styles},
    }
    instances = independent_groups(records)
    metrics = {}
    for name, values in targets.items():
        rows = [row for row, value in enumerate(values) if value]
        labels = np.array([values[row] for row in rows])
        if not 2 <= len(set(labels)) <= MAX_VALUES:
            continue
        groups = independent_groups(records, whole_instances=False) if name == "instance" else instances
        train, test = split(labels.tolist(), [groups[row] for row in rows])
        if len(test) and len(set(labels[train])) > 1:
            resampler = Resampler([instances[rows[at]] for at in test])
            estimate = resampler.mean(_hits(points[rows], labels, train, test))
            metrics[f"reads/{name}"] = Metric(f"probe reads {name}, %", 100 * estimate, is_share=False)
    return metrics


def _hits(points: np.ndarray, labels: np.ndarray, train: np.ndarray, test: np.ndarray) -> np.ndarray:
    from sklearn.linear_model import LogisticRegression  # slow to import, and seldom needed

    with warnings.catch_warnings(action="ignore"):  # it warns of classes with one image, which 1-shot means
        probe = LogisticRegression(C=INVERSE_PENALTY, max_iter=300).fit(points[train], labels[train])
    return probe.predict(points[test]) == labels[test]
