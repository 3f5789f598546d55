"""Linear probes on frozen embeddings. No image, and where it matters no instance, is on both sides of a split."""

import warnings
from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from mmcontent.encoders.model import Model
from mmcontent.evaluation.bootstrap import Figure, Resampler
from mmcontent.records.record import Record
from mmcontent.utils.hashing import file_digest, stable_hash

SHOTS, DRAWS = (1, 4, 16), 3
INVERSE_PENALTY = 100.0  # fixed, so that nothing is tuned on the test half; unit vectors need little
MAX_VALUES = 1000


def split(labels: Sequence[Hashable], units: Sequence[Hashable]) -> tuple[np.ndarray, np.ndarray]:
    """Training and test rows. Each label's units alternate between the halves, and a unit stays whole."""
    members: dict[Hashable, dict[Hashable, None]] = defaultdict(dict)
    for label, unit in zip(labels, units, strict=True):
        members[label][unit] = None
    is_test: dict[Hashable, bool] = {}
    for group in members.values():
        for place, unit in enumerate(sorted(group, key=stable_hash)):
            is_test.setdefault(unit, bool(place % 2))
    taught = {label for label, unit in zip(labels, units, strict=True) if not is_test[unit]}
    test = np.array([is_test[unit] for unit in units])
    return np.flatnonzero(~test), np.flatnonzero(test & np.array([label in taught for label in labels]))


def separate_units(records: Sequence[Record]) -> list[str]:
    """Instances, joined where they hold copies of one file."""
    joined: dict[str, str] = {}
    owners: dict[str, str] = {}

    def root(instance: str) -> str:
        while joined.setdefault(instance, instance) != instance:
            instance = joined[instance]
        return instance

    for record in records:
        joined[root(record.instance)] = root(owners.setdefault(file_digest(record.image), record.instance))
    return [root(record.instance) for record in records]


def few_shot_figures(records: Sequence[Record], model: Model) -> dict[str, Figure]:
    """Class accuracy from a few images of each class, as the mean of several draws, on one fixed test half."""
    labels, units = np.array([record.label for record in records]), separate_units(records)
    train, test = split(labels.tolist(), units)
    pools = [train[labels[train] == label] for label in np.unique(labels[train])]
    if len(pools) < 2 or not len(test):
        return {}
    points, figures = model.embed_images([record.image for record in records]).numpy(), {}
    for shots in (shots for shots in SHOTS if shots <= min(map(len, pools))):
        rng = np.random.default_rng(shots)
        draws = [np.concatenate([rng.choice(pool, shots, replace=False) for pool in pools]) for _ in range(DRAWS)]
        hits = np.mean([_hits(points, labels, draw, test) for draw in draws], axis=0)
        figures[f"probe/{shots}-shot"] = Figure(f"{shots}-shot probe", Resampler([units[at] for at in test]).mean(hits))
    return figures


def reading_figures(records: Sequence[Record], points: np.ndarray) -> dict[str, Figure]:
    """How well a probe reads each record's instance, class, domain and style properties from its embedding."""
    styles = dict.fromkeys(name for record in records for name in record.style)
    targets: dict[str, list[str | None]] = {
        "instance": [record.instance for record in records],
        "class": [record.label for record in records],
        "domain": [record.domain for record in records],
        **{f"style.{name}": [record.style.get(name) for record in records] for name in styles},
    }
    figures, instances = {}, separate_units(records)
    for name, values in targets.items():
        rows = [row for row, value in enumerate(values) if value]
        labels = np.array([values[row] for row in rows])
        units = [file_digest(records[row].image) if name == "instance" else instances[row] for row in rows]
        if 2 <= len(set(labels)) <= MAX_VALUES:
            train, test = split(labels.tolist(), units)
            if len(test) and len(set(labels[train])) > 1:
                estimate = Resampler([instances[rows[at]] for at in test]).mean(
                    _hits(points[rows], labels, train, test)
                )
                figures[f"reads/{name}"] = Figure(f"probe reads {name}, %", 100 * estimate, is_share=False)
    return figures


def _hits(points: np.ndarray, labels: np.ndarray, train: np.ndarray, test: np.ndarray) -> np.ndarray:
    from sklearn.linear_model import LogisticRegression

    with warnings.catch_warnings(action="ignore"):  # of many classes with one image each, which is the point
        probe = LogisticRegression(C=INVERSE_PENALTY, max_iter=300).fit(points[train], labels[train])
    return probe.predict(points[test]) == labels[test]
