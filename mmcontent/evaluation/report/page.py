"""`report.html`: what its template shows beyond `report.json`, which is plots and pictures of searches."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from mmcontent.evaluation.comparison import Comparison
from mmcontent.evaluation.identity import IdentityTask
from mmcontent.evaluation.inputs import short_name
from mmcontent.evaluation.mistakes import confused_pairs, sort_searches
from mmcontent.evaluation.ranking import Ranking
from mmcontent.evaluation.report import plots, tables
from mmcontent.evaluation.testsets import TestSet
from mmcontent.records.images import load_image
from mmcontent.records.record import Record
from mmcontent.utils.pages import inline, write_page

THUMBNAIL = 192
RESULTS = 3
SEARCHES = {"still wrong": 8, "broken": 4, "fixed": 4}  # how many of each are shown


def write_report_page(path: Path, comparison: Comparison, report: Mapping[str, Any]) -> None:
    """Write the page, which needs no other file and runs no script."""
    sweeps = [one for one in comparison.sweeps if len(one["points"][0]) > 1]  # more than α was measured

    @lru_cache
    def thumbnail(picture: Any) -> str:
        return inline(load_image(picture, THUMBNAIL), THUMBNAIL)

    write_page(
        path,
        "report.html",
        report=report,
        scoring=tables.SCORINGS[comparison.scoring],
        headings=tables.headings(comparison.models),
        sections=[_section(test, comparison, report["sets"][test.name]) for test in comparison.tests],
        sweeps=[(one["model"], plots.alpha_curve(one)) for one in sweeps],
        curves=comparison.log and plots.training_curves(comparison.log),
        row=tables.row,
        thumbnail=thumbnail,
        short_name=short_name,
    )


def _section(test: TestSet, comparison: Comparison, reported: Mapping[str, Any]) -> dict[str, Any]:
    section = {
        **reported,
        "name": test.name,
        "notes": tables.notes(reported),
        "prompts": [text for prompts in test.prompts.values() for text in prompts.texts],
    }
    if test.identity:
        curves = reported["identity"]["open_set_curves"]
        section["open_set"] = curves and plots.open_set_curves(comparison.models, curves)
        section |= _mistakes(test.identity, comparison.rankings(test))
    return section


def _mistakes(task: IdentityTask, rankings: Sequence[Ranking]) -> dict[str, Any]:
    """The confused pairs, and some searches of each kind under the first model and the last."""
    shown = [rankings[0], rankings[-1]] if len(rankings) > 1 else rankings

    def search(query: int) -> dict[str, Any]:
        answers = []
        for ranking in shown:
            visible = ranking.top[query][ranking.top_scores[query].isfinite()]
            results = [task.gallery[index] for index in visible[:RESULTS]]
            answers.append({"results": results, "rank": int(ranking.first_match[query]) + 1})
        return {"query": task.queries[query], "match": _a_match(task, query), "answers": answers}

    kinds = sort_searches(task, rankings[0], rankings[-1])
    return {
        "pairs": [
            {
                "query": task.queries[pair.query],
                "match": _a_match(task, pair.query),
                "found": task.gallery[pair.found],
                "counts": pair.counts,
            }
            for pair in confused_pairs(task, rankings)
        ],
        "outcomes": {kind: len(queries) for kind, queries in kinds.items()},
        "searches": [
            (kind, [search(query) for query in _evenly_spaced(kinds[kind], count)])
            for kind, count in SEARCHES.items()
            if len(kinds[kind])
        ],
    }


def _evenly_spaced(indices: np.ndarray, count: int) -> list[int]:
    return indices[np.linspace(0, len(indices) - 1, min(count, len(indices))).astype(int)].tolist()


def _a_match(task: IdentityTask, query: int) -> Record:
    """A gallery picture that the query should have found."""
    asked = task.queries[query]
    own = [record for record in task.gallery if record.instance == asked.instance]
    return min(own, key=lambda one: (one.image == asked.image, bool(asked.group) and one.group == asked.group))
