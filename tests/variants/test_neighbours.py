"""The indexed searches of large data, against comparing every pair."""

import faiss
import numpy as np
import pytest

from mmcontent.records.record import Record
from mmcontent.utils.neighbours import MAX_COMPARISONS, nearest_neighbours
from mmcontent.variants.hard_negatives import HardNegatives
from mmcontent.variants.lookalikes import Look, LookAlikes

COUNT = 1200


def clustered(count, size, dim, spread):
    """Unit vectors, in families of `size`."""
    rng = np.random.default_rng(0)
    points = rng.standard_normal((count // size, dim)).repeat(size, axis=0) + spread * rng.standard_normal((count, dim))
    return (points / np.linalg.norm(points, axis=1, keepdims=True)).astype(np.float32)


@pytest.mark.parametrize("spread", [0, 0.01, 10])
def test_a_query_costs_a_bounded_number_of_comparisons(spread):
    points = clustered(6000, 6000, 16, spread)
    faiss.cvar.indexIVF_stats.reset()
    assert (nearest_neighbours(points[:100], points, 5) >= 0).all()
    assert 0 < faiss.cvar.indexIVF_stats.ndis <= 100 * MAX_COMPARISONS


@pytest.mark.slow
@pytest.mark.parametrize("class_size", [1, 3, 100])
def test_an_index_protects_what_comparing_every_pair_does(class_size, monkeypatch):
    rng = np.random.default_rng(1)
    colours = rng.choice([20.0, 24.0, 70.0], (COUNT, 1, 1)) * np.ones((16, 3))
    looks = [Look(*one, True) for one in zip(clustered(COUNT, 2, 256, 0.2), colours, strict=True)]
    records = [Record(f"{index}.png", str(index), label=str(index // class_size)) for index in range(COUNT)]
    alike = LookAlikes(records, looks)
    indexed = alike.protected()
    monkeypatch.setattr("mmcontent.variants.lookalikes.MAX_EXACT", COUNT)
    exact = alike.protected()
    assert np.mean([indexed[name] == traits for name, traits in exact.items()]) > 0.99
    assert len({frozenset(traits) for traits in exact.values()}) > (class_size < 100)


@pytest.mark.parametrize("class_size", [2, 10, COUNT])
def test_an_index_finds_the_hardest_negative(class_size):
    descriptors = clustered(COUNT, 20, 300, 0.5)
    instances = np.arange(COUNT) // 2
    labels = np.arange(COUNT) // class_size
    search = HardNegatives(descriptors.astype(np.float16), instances, labels, exact=False)
    hits = []
    for row in range(0, COUNT, 10):
        is_eligible = (instances != instances[row]) & ((labels == labels[row]) | (class_size == 2))
        found = search.of(row)
        assert is_eligible[found].all() and len(set(instances[found])) == len(found)
        hits.append(found[0] == np.where(is_eligible, descriptors @ descriptors[row], -1).argmax())
    assert np.mean(hits) > 0.95
