"""Numbering values, and grouping items that are equal or linked."""

from collections.abc import Hashable, Sequence

import numpy as np


def codes(values: Sequence[Hashable]) -> np.ndarray:
    """A number for each value: 0, 1, 2 and so on, in order of first appearance."""
    seen: dict[Hashable, int] = {}
    return np.array([seen.setdefault(value, len(seen)) for value in values])


def indices_by_code(numbers: np.ndarray) -> dict[int, np.ndarray]:
    """For each of the numbers that `codes` gave, the indices that have it."""
    order = np.argsort(numbers, kind="stable")
    values, starts = np.unique(numbers[order], return_index=True)
    return dict(zip(values.tolist(), np.split(order, starts[1:]), strict=True))


def connected_groups(count: int, links: np.ndarray) -> np.ndarray:
    """For each of `count` items, the smallest index in its connected component. `links` is int [pairs, 2]."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(links), bool), (links[:, 0], links[:, 1])), shape=(count, count))
    _, components = connected_components(graph, directed=False)
    _, first = np.unique(components, return_index=True)
    return first[components]


def linked_groups(*labelings: Sequence[Hashable]) -> np.ndarray:
    """`connected_groups` of items that are linked wherever they have the same label in one of the labelings."""
    links = []
    for labels in labelings:
        first: dict[Hashable, int] = {}
        links += [(item, first.setdefault(label, item)) for item, label in enumerate(labels)]
    return connected_groups(len(labelings[0]), np.array(links, int).reshape(-1, 2))
