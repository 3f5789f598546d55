"""Files for checking variants by eye: the contact sheet, the gate's page and the table of verdicts."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from mmcontent.records.images import load_image
from mmcontent.records.manifest import write_rows
from mmcontent.records.record import Record
from mmcontent.utils.pages import inline, write_page
from mmcontent.variants.grid import Thumbnail, draw_grid
from mmcontent.variants.painting import Attempt, Painter

SHEET_ROWS = 12
SHEET_COLUMNS = 8
PAGE_ROWS = 60
PAGE_COLUMNS = 7
THUMBNAIL = 192


def write_contact_sheet(painter: Painter) -> None:
    """Write `contact_sheet.png`: some evenly spaced sources, each beside its variants and their captions."""
    groups = list(_by_source(painter.kept).items())
    step = max(1.0, len(groups) / SHEET_ROWS)
    rows = []
    for row in range(min(SHEET_ROWS, len(groups))):
        source, attempts = groups[int(row * step)]
        cells = [Thumbnail(painter.sources.records[source].image, _name(painter.sources.row(source, 0)), "black")]
        for spec, variant, _ in attempts[:SHEET_COLUMNS]:
            cells.append(Thumbnail(variant.image, variant.caption or str(replace(spec.prompt, subject="it"))))
        rows.append(cells)
    draw_grid(painter.store.folder / "contact_sheet.png", rows, {0: "Source", 1: "Variants"}, lines=4)


def write_verdicts(painter: Painter) -> None:
    """Write `verdicts.csv` and `gate.html`. If no variant could be rejected, delete those of an earlier job."""
    table = painter.store.folder / "verdicts.csv"
    page = painter.store.folder / "gate.html"
    if not any(painter.can_reject(attempt.spec) for attempt in painter.attempts):
        table.unlink(missing_ok=True)
        page.unlink(missing_ok=True)
        return
    write_rows(table, map(_table_row, painter.attempts))

    groups = _by_source(painter.attempts)
    worst = sorted(groups, key=lambda source: -sum(bool(attempt.verdict.reason) for attempt in groups[source]))
    rows = []
    for source in worst[:PAGE_ROWS]:
        variants = [(_thumbnail(record.image), record, verdict) for _, record, verdict in _shown(groups[source])]
        picture = _thumbnail(painter.sources.records[source].image)
        rows.append((picture, _name(painter.sources.row(source, 0)), variants))
    counts = Counter((spec.mode or spec.engine, verdict.reason or "kept") for spec, _, verdict in painter.attempts)
    write_page(page, "gate.html", counts=sorted(counts.items()), rows=rows, sources=len(groups))


def _by_source(attempts: Iterable[Attempt]) -> dict[int, list[Attempt]]:
    groups = defaultdict(list)
    for attempt in attempts:
        groups[attempt.spec.source].append(attempt)
    return groups


def _name(source: Record) -> str:
    """The instance's id. One that was made from a path or an address is cut to the file's name, as pages get shared."""
    path = PureWindowsPath(source.instance.partition("?")[0])  # which reads both kinds of slash
    is_location = not source.has_id or path.root or "://" in source.instance
    return path.name if is_location else source.instance


def _thumbnail(path: Path) -> str | None:
    """None for a variant that its engine failed to paint."""
    return inline(load_image(path, THUMBNAIL), THUMBNAIL) if path.exists() else None


def _table_row(attempt: Attempt) -> dict[str, str | Path | None]:
    _, record, verdict = attempt
    numbers = {"score": verdict.score, "threshold": verdict.threshold}
    return {
        **{name: getattr(record, name) for name in ("image", "source", "instance", "engine", "mode", "seed")},
        "verdict": "rejected" if verdict.reason else "kept",
        **{name: None if value is None else f"{value:.3f}" for name, value in numbers.items()},
        "reason": verdict.reason,
    }


def _shown(attempts: Sequence[Attempt]) -> list[Attempt]:
    """One row's worth of attempts, with some of each verdict and the kept ones first."""
    kept = [attempt for attempt in attempts if not attempt.verdict.reason]
    rejected = [attempt for attempt in attempts if attempt.verdict.reason]
    rejected = rejected[: max(PAGE_COLUMNS // 2 + 1, PAGE_COLUMNS - len(kept))]
    return kept[: PAGE_COLUMNS - len(rejected)] + rejected
