"""`searches.png`: a picture of searches before and after fine-tuning."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from mmcontent.evaluation.identity import IdentityTask
from mmcontent.evaluation.mistakes import evenly_spaced, first_results, sort_searches
from mmcontent.records.grid import Cell, draw_grid
from mmcontent.search.ranking import Ranking

ROWS = 6
RESULTS = 3
RIGHT = "#1a9641"
WRONG = "#d7191c"


def draw_searches(path: Path, task: IdentityTask, before: Ranking, after: Ranking) -> None:
    """Draw some queries, each with its first results under both rankings."""

    def results(query: int, ranking: Ranking) -> list[Cell]:
        found = [task.gallery[index] for index in first_results(ranking, query, RESULTS)]
        cells = [
            Cell(one.image, f"✓ {one.instance}", RIGHT)
            if one.instance == task.queries[query].instance
            else Cell(one.image, f"✗ {one.instance}", WRONG)
            for one in found
        ]
        return cells + [Cell(None)] * (RESULTS - len(cells))

    searches = sort_searches(task, before, after)
    rows = [
        [Cell(task.queries[query].image, task.queries[query].instance), *results(query, before), *results(query, after)]
        for query in _examples(searches)
    ]
    fixed, broken, kept = (len(searches[name]) for name in ("fixed", "broken", "still right"))
    headings = {
        0: "Query",
        1: f"Before: {kept + broken} of {len(task.queries)} right at first",
        1 + RESULTS: f"After: {kept + fixed} right ({fixed} fixed, {broken} broken)",
    }
    draw_grid(path, rows, headings, lines=2)


def _examples(searches: Mapping[str, np.ndarray]) -> list[int]:
    """Fixed and broken queries in about their true proportion, and then others if there is room."""
    changed = len(searches["fixed"]) + len(searches["broken"])
    broken = evenly_spaced(searches["broken"], math.ceil(ROWS * len(searches["broken"]) / max(1, changed)))
    chosen = evenly_spaced(searches["fixed"], ROWS - len(broken)) + broken
    for name in ("still wrong", "still right"):
        chosen += evenly_spaced(searches[name], ROWS - len(chosen))
    return chosen
