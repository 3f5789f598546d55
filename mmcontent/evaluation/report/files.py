"""The files of a report, other than its page: JSON, Markdown and the predictions."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mmcontent.evaluation.comparison import Comparison
from mmcontent.evaluation.identity import IdentityTask
from mmcontent.evaluation.ranking import Ranking
from mmcontent.evaluation.report import tables
from mmcontent.records.manifest import write_rows
from mmcontent.utils.files import atomic, write_json
from mmcontent.utils.pages import markdown_table, markdown_text

REPORT_FILES = ("report.json", "report.md", "report.html", "predictions.csv")


def write_report(folder: Path, comparison: Comparison) -> None:
    """Write `REPORT_FILES`. There are no predictions if no set has an identity or a zero-shot task."""
    from mmcontent.evaluation.report.page import write_report_page  # it loads matplotlib, which is slow

    report = comparison.report()
    write_json(folder / "report.json", report)
    with atomic(folder / "report.md") as draft:
        draft.write_text("\n\n".join(_markdown(report)) + "\n", "utf-8", errors="replace")
    if predictions := list(_predictions(comparison)):
        write_rows(folder / "predictions.csv", predictions)
    else:
        (folder / "predictions.csv").unlink(missing_ok=True)
    write_report_page(folder / "report.html", comparison, report)


def _markdown(report: Mapping[str, Any]) -> Iterator[str]:
    def table(figures: Mapping[str, tables.Figure]) -> str:
        return markdown_table(
            tables.headings(report["models"]), (list(map(str, tables.row(one))) for one in figures.values())
        )

    yield f"# {markdown_text(report['title'])}"
    yield from report["summary"]
    yield "Brackets hold 95% bootstrap intervals, paired for changes from the first model."
    yield tables.SCORINGS[report["scoring"]]
    yield from map(markdown_text, report["notes"])
    if report["headline"]:
        yield table(report["headline"])
    for name, test in report["sets"].items():
        yield f"## {markdown_text(name)}, {test['n']:,} images"
        yield from map(markdown_text, tables.notes(test))
        yield table(test["figures"])
        if test["identity"] and (pairs := test["identity"]["confusions"]):
            cells = [[pair["instance"], pair["taken_for"], *map(str, pair["counts"])] for pair in pairs]
            yield markdown_table(["Instance", "Taken for", *report["models"]], cells)


def _predictions(comparison: Comparison) -> Iterator[dict[str, Any]]:
    for test in comparison.tests:
        for model, scores in zip(comparison.models, comparison.scores[test.name], strict=True):
            answers = []
            if test.zeroshot and scores.zeroshot:
                for record, guess in zip(test.zeroshot.records, scores.zeroshot.guesses, strict=True):
                    answers.append((record, {"class": record.label, "guess": guess, "task": "zeroshot"}))
            if test.identity and scores.identity:
                answers += zip(test.identity.all_queries, _answers(test.identity, scores.identity.ranking), strict=True)
            for record, answer in answers:
                box = {"box": record.box} if record.box else {}
                yield {"set": test.name, "model": model, "image": record.location, **box, **answer}


def _answers(task: IdentityTask, ranking: Ranking) -> Iterator[dict[str, Any]]:
    """`rank` is that of the first right picture, from 1. It is empty for an unknown query."""
    outcomes = zip(
        ranking.top[:, 0].tolist(), ranking.top_scores[:, 0].tolist(), ranking.first_match.tolist(), strict=True
    )
    for query, (found, score, place) in zip(task.all_queries, outcomes, strict=True):
        yield {
            "instance": query.instance,
            "guess": task.gallery[found].instance if math.isfinite(score) else None,
            "task": "identity",
            "score": f"{score:.4f}" if math.isfinite(score) else None,
            "rank": place + 1 if place < len(task.gallery) else None,
        }
