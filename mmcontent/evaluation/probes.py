"""Linear probes on frozen embeddings. No image, and where it matters no instance, is on both sides of a split."""

import warnings
from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from mmcontent.encoders.model import Model
from mmcontent.evaluation.bootstrap import Resampler, linked_groups
from mmcontent.evaluation.metrics import Metric, Metrics
from mmcontent.records.record import Record
from mmcontent.utils.hashing import file_digest, stable_hash

SHOTS = (1, 4, 16)
DRAWS = 3
INVERSE_PENALTY = 100.0  # fixed, so that nothing is tuned on the test half; unit vectors need little
MAX_VALUES = 1000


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
    points = model.embed_images([record.image for record in records]).numpy()
    resampler = Resampler([groups[row] for row in test])
    metrics = {}
    for shots in SHOTS:
        if shots <= min(map(len, pools)):
            rng = np.random.default_rng(shots)
            draws = [np.concatenate([rng.choice(pool, shots, replace=False) for pool in pools]) for _ in range(DRAWS)]
            hits = np.mean([_hits(points, labels, draw, test) for draw in draws], axis=0)
            metrics[f"probe/{shots}-shot"] = Metric(f"{shots}-shot probe", resampler.mean(hits))
    return metrics


def property_metrics(records: Sequence[Record], points: np.ndarray) -> Metrics:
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
    from sklearn.linear_model import LogisticRegression

    with warnings.catch_warnings(action="ignore"):  # of many classes with one image each, which is the point
        probe = LogisticRegression(C=INVERSE_PENALTY, max_iter=300).fit(points[train], labels[train])
    return probe.predict(points[test]) == labels[test]
