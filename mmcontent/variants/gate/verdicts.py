"""What became of each variant: a table of all verdicts, and a page to check them by eye."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from mmcontent.records.images import load_image
from mmcontent.records.lazy import LazyImage
from mmcontent.records.manifest import write_rows
from mmcontent.records.record import Record
from mmcontent.utils.errors import UserError
from mmcontent.utils.pages import inline, write_page

ROWS = 60
COLUMNS = 7
THUMBNAIL = 192
MIN_KEPT = 0.1  # the share of a mode's variants below which the job stops
ENOUGH_TO_TELL = 48


class Verdict(NamedTuple):
    """What became of one variant. It has a score only if the gate judged it."""

    reason: str | None = None  # why the variant is rejected
    score: float | None = None
    threshold: float | None = None


Judged = tuple[Record, Verdict]


class Tally:
    """Collects verdicts, and stops the work as soon as it is clear that an engine's mode yields next to nothing.

    Args:
        folder: Where the verdicts will be written.
        advice: From an engine and its mode to what the user might do about the gate's rejections.
    """

    def __init__(self, folder: Path, advice: Callable[[str, str | None], str]) -> None:
        self.folder = folder
        self.advice = advice
        self.judged: list[Judged] = []
        self.reasons: dict[tuple[str, str | None], Counter[str | None]] = defaultdict(Counter)

    def add(self, record: Record, verdict: Verdict) -> None:
        self.judged.append((record, verdict))
        kind = (str(record.engine), record.mode)
        self.reasons[kind][verdict.reason] += 1
        if self.reasons[kind].total() >= ENOUGH_TO_TELL:
            self._require_some(*kind)

    def require_any(self) -> None:
        for kind in self.reasons:
            self._require_some(*kind)

    def _require_some(self, engine: str, mode: str | None) -> None:
        reasons = self.reasons[engine, mode]
        if reasons[None] >= MIN_KEPT * reasons.total():
            return
        commonest = next(reason for reason, _ in reasons.most_common() if reason)
        advice = "Try other captions, or other settings of the engine"
        if any(verdict.score is not None for _, verdict in self.judged if verdict.reason == commonest):
            advice = f"{self.advice(engine, mode)}, or turn the gate off with --no-gate or gate.enabled=false"
        raise UserError(
            f"{reasons.total() - reasons[None]} of {reasons.total()} {mode or engine} variants were rejected, most "
            f"with '{commonest}': see {self.folder / 'gate.html'}. {advice}."
        )


def write_verdicts(folder: Path, judged: Sequence[Judged], lazy: Mapping[Path, LazyImage]) -> None:
    """Write `verdicts.csv` and `gate.html`. `lazy` has the variants that are not files."""
    if not judged:  # those of an earlier run would mislead
        for name in ("verdicts.csv", "gate.html"):
            (folder / name).unlink(missing_ok=True)
        return
    write_rows(folder / "verdicts.csv", (_row(*one) for one in judged))
    by_source = defaultdict(list)
    for record, verdict in judged:
        by_source[record.source].append((record, verdict))
    worst = sorted(by_source.values(), key=lambda group: -sum(bool(verdict.reason) for _, verdict in group))
    rows = []
    for group in worst[:ROWS]:
        first = group[0][0]
        variants = [(_picture(record.image, lazy), record, verdict) for record, verdict in _shown(group)]
        rows.append((_picture(first.source, lazy), first.instance, variants))
    counts = Counter((record.mode or record.engine, verdict.reason or "kept") for record, verdict in judged)
    write_page(folder / "gate.html", "gate.html", counts=sorted(counts.items()), rows=rows, sources=len(by_source))


def _row(record: Record, verdict: Verdict) -> dict[str, str | Path | None]:
    numbers = {"score": verdict.score, "threshold": verdict.threshold}
    return {
        **{name: getattr(record, name) for name in ("image", "source", "instance", "engine", "mode", "seed")},
        "verdict": "rejected" if verdict.reason else "kept",
        **{name: None if value is None else f"{value:.3f}" for name, value in numbers.items()},
        "reason": verdict.reason,
    }


def _shown(group: Sequence[Judged]) -> list[Judged]:
    """Some of each verdict, kept ones first."""
    kept = [(record, verdict) for record, verdict in group if not verdict.reason]
    rejected = [(record, verdict) for record, verdict in group if verdict.reason]
    rejected = rejected[: max(COLUMNS // 2 + 1, COLUMNS - len(kept))]
    return kept[: COLUMNS - len(rejected)] + rejected


def _picture(path: Path | None, lazy: Mapping[Path, LazyImage]) -> str | None:
    if path and path in lazy:
        return inline(lazy[path].load(), THUMBNAIL)
    return inline(load_image(path, THUMBNAIL), THUMBNAIL) if path and path.exists() else None
