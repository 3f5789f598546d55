"""The files of a report."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mmcontent.evaluation.report import tables
from mmcontent.evaluation.report.comparison import Comparison
from mmcontent.evaluation.searches import RESULTS, changed_searches
from mmcontent.records.images import load_image
from mmcontent.records.manifest import write_rows
from mmcontent.records.record import Record
from mmcontent.utils.files import atomic, write_json
from mmcontent.utils.pages import inline, markdown_table, markdown_text, write_page

THUMBNAIL = 192


def write_report(folder: Path, comparison: Comparison) -> None:
    from mmcontent.evaluation.report import plots

    summary = comparison.summary()
    models = summary["models"]
    write_json(folder / "report.json", summary)
    with atomic(folder / "report.md") as draft:
        draft.write_text("\n\n".join(_markdown(summary)) + "\n", "utf-8", errors="replace")
    if predictions := list(_predictions(comparison)):
        write_rows(folder / "predictions.csv", predictions)
    sections = []
    for index, (name, test) in enumerate(summary["sets"].items()):
        domains = [figure for figure in test["figures"].values() if figure["domain"]]
        shown = {"notes": tables.notes(test), "rows": tables.rows(test), "searches": _searches(comparison, index)}
        sections.append(test | shown | {"name": name, "bars": domains and plots.domain_bars(models, domains)})
    write_page(
        folder / "report.html",
        "report.html",
        summary=summary,
        headings=tables.headings(models),
        sections=sections,
        sweeps=[(one["model"], plots.alpha_curve(one)) for one in summary["sweeps"] if len(one["points"][0]) > 1],
        curves=comparison.log and plots.training_curves(comparison.log),
    )


def _markdown(summary: Mapping[str, Any]) -> Iterator[str]:
    yield f"# {markdown_text(summary['title'])}"
    yield "Brackets hold 95% bootstrap intervals, paired for changes from the first model."
    yield from map(markdown_text, summary["notes"])
    for name, test in summary["sets"].items():
        yield f"## {markdown_text(name)}, {test['n']:,} images"
        yield from map(markdown_text, tables.notes(test))
        cells = [
            [f"{one.value} ({one.interval})" if one.interval else one.value for one in row] for row in tables.rows(test)
        ]
        yield markdown_table(tables.headings(summary["models"]), cells)


def _predictions(comparison: Comparison) -> Iterator[dict[str, str | Path | None]]:
    for index, test in enumerate(comparison.sets):
        for model, scores in zip(comparison.scores, comparison.on(index), strict=True):
            if test.zeroshot and scores.guesses:
                for record, guess in zip(test.zeroshot.records, scores.guesses, strict=True):
                    yield {
                        "set": test.name,
                        "model": model,
                        "image": record.image,
                        "class": record.label,
                        "guess": guess,
                    }


def _searches(comparison: Comparison, index: int) -> list[dict[str, Any]]:
    """Queries that the last model answers better or worse than the first."""
    task, scores = comparison.sets[index].identity, comparison.on(index)
    before, after = scores[0].ranking, scores[-1].ranking
    if task is None or before is None or after is None or len(scores) < 2:
        return []

    def card(record: Record, wanted: str) -> dict[str, Any]:
        picture = inline(load_image(record.image, THUMBNAIL), THUMBNAIL)
        return {"picture": picture, "record": record, "is_right": record.instance == wanted}

    return [
        {
            "change": change,
            "query": card(task.queries[query], ""),
            "results": [
                [card(task.gallery[at], task.queries[query].instance) for at in ranking.top[query, :RESULTS].tolist()]
                for ranking in (before, after)
            ],
        }
        for query, change in changed_searches(before, after)
    ]
