"""Where identity retrieval goes wrong: for which instances, between which pairs, and in which searches."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from mmcontent.evaluation.identity import IdentityTask
from mmcontent.evaluation.inputs import short_name
from mmcontent.evaluation.ranking import Ranking

MAX_PAIRS = 8


class ConfusedPair(NamedTuple):
    """An instance whose queries find another first.

    Attributes:
        counts: How often each model makes the mistake.
        query: The index of a query with which the last model makes it.
        found: The index of the gallery picture that this query found.
    """

    instance: str
    taken_for: str
    counts: list[int]
    query: int
    found: int


def _are_right(task: IdentityTask, ranking: Ranking) -> np.ndarray:
    """For each query that has a match, whether its first result is one."""
    return ranking.first_match[: len(task.queries)].numpy() == 0


def instance_accuracies(task: IdentityTask, rankings: Sequence[Ranking]) -> list[dict[str, Any]]:
    """Each instance's number of queries `n` and each model's `recall@1` on them, the last model's worst first."""
    instances = [query.instance for query in task.queries]
    hits = [Counter(np.array(instances, object)[_are_right(task, ranking)]) for ranking in rankings]
    rows: list[dict[str, Any]] = [
        {"instance": short_name(instance), "n": count, "recall@1": [one[instance] / count for one in hits]}
        for instance, count in Counter(instances).items()
    ]
    return sorted(rows, key=lambda row: (row["recall@1"][-1], -row["n"], row["instance"]))


def confused_pairs(task: IdentityTask, rankings: Sequence[Ranking]) -> list[ConfusedPair]:
    """The last model's commonest mistakes."""
    mistakes = [list(_mistakes(task, ranking)) for ranking in rankings]
    counts = [Counter(pair for pair, _, _ in one) for one in mistakes]
    examples = {pair: (query, found) for pair, query, found in reversed(mistakes[-1])}
    return [
        ConfusedPair(short_name(pair[0]), short_name(pair[1]), [one[pair] for one in counts], *examples[pair])
        for pair, _ in counts[-1].most_common(MAX_PAIRS)
    ]


def sort_searches(task: IdentityTask, before: Ranking, after: Ranking) -> dict[str, np.ndarray]:
    """The indices of the queries that are `still wrong`, `broken`, `fixed` and `still right`."""
    was_right = _are_right(task, before)
    is_right = _are_right(task, after)
    outcomes = {
        "still wrong": ~was_right & ~is_right,
        "broken": was_right & ~is_right,
        "fixed": ~was_right & is_right,
        "still right": was_right & is_right,
    }
    return {name: np.flatnonzero(applies) for name, applies in outcomes.items()}


def _mistakes(task: IdentityTask, ranking: Ranking) -> Iterator[tuple[tuple[str, str], int, int]]:
    found = ranking.top[:, 0].tolist()
    for query in np.flatnonzero(~_are_right(task, ranking)).tolist():
        yield (task.queries[query].instance, task.gallery[found[query]].instance), query, found[query]
