"""`report.html`: what its template shows beyond `report.json`, which is plots and pictures of searches."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from mmcontent.evaluation.identity import IdentityTask
from mmcontent.evaluation.mistakes import confused_pairs, evenly_spaced, first_results, sort_searches
from mmcontent.evaluation.report import plots, tables
from mmcontent.evaluation.report.comparison import Comparison, SetComparison
from mmcontent.records.images import load_image
from mmcontent.records.record import Record
from mmcontent.search.ranking import Ranking
from mmcontent.utils.pages import inline, write_page

THUMBNAIL = 192
RESULTS = 3
SEARCHES = {"still wrong": 8, "broken": 4, "fixed": 4}  # how many of each are shown


def write_report_page(path: Path, comparison: Comparison, summary: Mapping[str, Any]) -> None:
    """Write the page, which needs no other file and runs no script."""
    models = comparison.models
    sweeps = [one for one in comparison.sweeps if len(one["points"][0]) > 1]

    @lru_cache
    def thumbnail(image: Path) -> str:
        return inline(load_image(image, THUMBNAIL), THUMBNAIL)

    write_page(
        path,
        "report.html",
        summary=summary,
        headings=tables.headings(models),
        sections=[_section(one, summary["sets"][one.test.name], models) for one in comparison.sets],
        drift=summary["drift"] and tables.drift_sentence(summary["drift"]),
        sweeps=[(one["model"], plots.alpha_curve(one)) for one in sweeps],
        curves=comparison.log and plots.training_curves(comparison.log),
        thumbnail=thumbnail,
    )


def _section(compared: SetComparison, summary: Mapping[str, Any], models: Sequence[str]) -> dict[str, Any]:
    domains = [metric for metric in summary["figures"].values() if metric["domain"]]
    tasks = [key.partition("/")[0] for key in summary["figures"]]
    section = {
        **summary,
        "name": compared.test.name,
        "notes": tables.notes(summary),
        "rows": list(zip(tasks, tables.rows(summary), strict=True)),
        "bars": domains and plots.domain_bars(models, domains),
    }
    if task := compared.test.identity:
        curves = summary["identity"]["open_set_curves"]
        section["open_set"] = curves and plots.open_set_curves(models, curves)
        section |= _mistakes(task, compared.rankings)
    return section


def _mistakes(task: IdentityTask, rankings: Sequence[Ranking]) -> dict[str, Any]:
    """The confused pairs, and some searches of each kind under the first model and the last."""
    shown = [rankings[0], rankings[-1]] if len(rankings) > 1 else rankings

    def search(query: int) -> dict[str, Any]:
        answers = [
            {
                "results": [task.gallery[index] for index in first_results(ranking, query, RESULTS)],
                "rank": int(ranking.first_match[query]) + 1,
            }
            for ranking in shown
        ]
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
        "searches": [
            (kind, len(kinds[kind]), [search(query) for query in evenly_spaced(kinds[kind], count)])
            for kind, count in SEARCHES.items()
            if len(kinds[kind])
        ],
    }


def _a_match(task: IdentityTask, query: int) -> Record:
    """A gallery picture that the query should have found."""
    asked = task.queries[query]
    own = [record for record in task.gallery if record.instance == asked.instance]
    return min(own, key=lambda one: (one.image == asked.image, bool(asked.group) and one.group == asked.group))
