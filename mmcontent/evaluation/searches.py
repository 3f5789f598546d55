"""A picture of searches before and after fine-tuning."""

from pathlib import Path

import numpy as np

from mmcontent.evaluation.identity import IdentityTask
from mmcontent.evaluation.ranking import Ranking
from mmcontent.records.grid import Cell, draw_grid

ROWS, RESULTS = 6, 3
RIGHT, WRONG = "#1a9641", "#d7191c"


def changed_searches(before: Ranking, after: Ranking) -> list[tuple[int, str]]:
    """Some queries whose first result changed: those fixed and those broken, in about their true proportion."""
    was_right, is_right = (before.first_match == 0).numpy(), (after.first_match == 0).numpy()
    fixed, broken = np.flatnonzero(is_right & ~was_right), np.flatnonzero(was_right & ~is_right)
    worse = _spaced(broken, int(np.ceil(ROWS * len(broken) / max(1, len(fixed) + len(broken)))))
    better = _spaced(fixed, ROWS - len(worse))
    unchanged = _spaced(np.flatnonzero(was_right == is_right), ROWS - len(better) - len(worse))
    groups = {"better": better, "worse": worse, "unchanged": unchanged}
    return [(query, change) for change, queries in groups.items() for query in queries]


def draw_searches(path: Path, task: IdentityTask, before: Ranking, after: Ranking) -> None:
    was_right, is_right = (before.first_match == 0).numpy(), (after.first_match == 0).numpy()
    fixed, broken = (is_right & ~was_right).sum(), (was_right & ~is_right).sum()

    def results(query: int, ranking: Ranking) -> list[Cell]:
        found = [task.gallery[index] for index in ranking.top[query, :RESULTS].tolist()]
        wanted = task.queries[query].instance
        cells = [
            Cell(
                one.image,
                *((f"✓ {wanted}", RIGHT) if one.instance == wanted else (f"✗ {one.instance}", WRONG)),
            )
            for one in found
        ]
        return cells + [Cell(None)] * (RESULTS - len(cells))

    rows = [
        [
            Cell(task.queries[query].image, task.queries[query].instance),
            *results(query, before),
            *results(query, after),
        ]
        for query, _ in changed_searches(before, after)
    ]
    headings = {
        0: "Query",
        1: f"Before: {was_right.sum()} of {len(was_right)} right at first",
        1 + RESULTS: f"After: {is_right.sum()} right ({fixed} fixed, {broken} broken)",
    }
    draw_grid(path, rows, headings, lines=2)


def _spaced(indices: np.ndarray, count: int) -> list[int]:
    return indices[np.linspace(0, len(indices) - 1, min(count, len(indices))).astype(int)].tolist()
