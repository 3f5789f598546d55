"""The files of a report."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mmcontent.evaluation.identity import IdentityTask
from mmcontent.evaluation.report import tables
from mmcontent.evaluation.report.comparison import Comparison
from mmcontent.records.manifest import write_rows
from mmcontent.search.ranking import Ranking
from mmcontent.utils.files import atomic, write_json
from mmcontent.utils.pages import markdown_table, markdown_text

REPORT_FILES = ("report.json", "report.md", "report.html", "predictions.csv")


def write_report(folder: Path, comparison: Comparison) -> None:
    """Write `REPORT_FILES`. There are no predictions if no set has an identity or a zero-shot task."""
    from mmcontent.evaluation.report.page import write_report_page  # it loads matplotlib

    summary = comparison.summary()
    write_json(folder / "report.json", summary)
    with atomic(folder / "report.md") as draft:
        draft.write_text("\n\n".join(_markdown(summary)) + "\n", "utf-8", errors="replace")
    if predictions := list(_predictions(comparison)):
        write_rows(folder / "predictions.csv", predictions)
    else:
        (folder / "predictions.csv").unlink(missing_ok=True)
    write_report_page(folder / "report.html", comparison, summary)


def _markdown(summary: Mapping[str, Any]) -> Iterator[str]:
    yield f"# {markdown_text(summary['title'])}"
    yield "Brackets hold 95% bootstrap intervals, paired for changes from the first model."
    yield from map(markdown_text, summary["notes"])
    for name, test in summary["sets"].items():
        yield f"## {markdown_text(name)}, {test['n']:,} images"
        yield from map(markdown_text, tables.notes(test) + test["known"])
        cells = [
            [f"{one.value} ({one.interval})" if one.interval else one.value for one in row] for row in tables.rows(test)
        ]
        yield markdown_table(tables.headings(summary["models"]), cells)
        if test["identity"] and (pairs := test["identity"]["confusions"]):
            cells = [[pair["instance"], pair["taken_for"], *map(str, pair["counts"])] for pair in pairs]
            yield markdown_table(["Instance", "Taken for", *summary["models"]], cells)
    if summary["drift"]:
        yield "## Drift"
        yield tables.drift_sentence(summary["drift"])


def _predictions(comparison: Comparison) -> Iterator[dict[str, Any]]:
    for one in comparison.sets:
        test = one.test
        for model, scores in zip(comparison.models, one.scores, strict=True):
            shared = {"set": test.name, "model": model}
            if test.zeroshot and scores.zeroshot:
                for record, guess in zip(test.zeroshot.records, scores.zeroshot.guesses, strict=True):
                    yield shared | {"image": record.image, "class": record.label, "guess": guess, "task": "zeroshot"}
            if test.identity and scores.identity:
                yield from (shared | row for row in _identity_predictions(test.identity, scores.identity.ranking))


def _identity_predictions(task: IdentityTask, ranking: Ranking) -> Iterator[dict[str, Any]]:
    """`rank` is that of the first right picture, from 1. It is empty for an unknown query."""
    outcomes = zip(
        ranking.top[:, 0].tolist(), ranking.top_scores[:, 0].tolist(), ranking.first_match.tolist(), strict=True
    )
    for query, (found, score, place) in zip(task.all_queries, outcomes, strict=True):
        yield {
            "image": query.image,
            "instance": query.instance,
            "guess": task.gallery[found].instance if math.isfinite(score) else None,
            "task": "identity",
            "score": f"{score:.4f}" if math.isfinite(score) else None,
            "rank": place + 1 if place < len(task.gallery) else None,
        }
