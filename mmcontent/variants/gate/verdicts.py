"""What became of each variant: a table of all verdicts, and a page to check them by eye."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from mmcontent.records.images import load_image
from mmcontent.records.manifest import write_rows
from mmcontent.records.record import Record
from mmcontent.utils.errors import UserError
from mmcontent.utils.pages import inline, write_page

ROWS, COLUMNS, THUMBNAIL = 60, 7, 192
MIN_KEPT, ENOUGH_TO_TELL = 0.1, 48
ADVICE = {
    "restyle": "Lower diffusion.strength, hold the object with diffusion.controlnet",
    "lookalike": "Raise diffusion.guidance",
}


class Verdict(NamedTuple):
    reason: str | None = None  # why the variant is rejected
    score: float | None = None
    threshold: float | None = None


Judged = tuple[Record, Verdict]


class Tally:
    """Collects verdicts, and stops the work as soon as it is clear that a mode yields next to nothing."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.judged: list[Judged] = []
        self.reasons: dict[str, Counter[str | None]] = defaultdict(Counter)  # by mode

    def add(self, record: Record, verdict: Verdict) -> None:
        self.judged.append((record, verdict))
        mode = str(record.mode or record.engine)
        self.reasons[mode][verdict.reason] += 1
        if self.reasons[mode].total() >= ENOUGH_TO_TELL:
            self._require_some(mode)

    def require_any(self) -> None:
        for mode in self.reasons:
            self._require_some(mode)

    def _require_some(self, mode: str) -> None:
        reasons = self.reasons[mode]
        if reasons[None] >= MIN_KEPT * reasons.total():
            return
        usual = next(reason for reason, _ in reasons.most_common() if reason)
        advice = "Try other captions, or another diffusion.precision or diffusion.generator"
        if any(verdict.score is not None for _, verdict in self.judged if verdict.reason == usual):
            advice = f"{ADVICE.get(mode, 'Check the masks')}, or turn the gate off with --no-gate or gate.enabled=false"
        raise UserError(
            f"{reasons.total() - reasons[None]} of {reasons.total()} {mode} variants were rejected, most with "
            f"'{usual}': see {self.folder / 'gate.html'}. {advice}."
        )


def write_verdicts(folder: Path, judged: Sequence[Judged]) -> None:
    if not judged:  # those of an earlier run would mislead
        for name in ("verdicts.csv", "gate.html"):
            (folder / name).unlink(missing_ok=True)
        return
    write_rows(folder / "verdicts.csv", (_row(*one) for one in judged))
    by_source = defaultdict(list)
    for record, verdict in judged:
        by_source[record.source].append((record, verdict))
    worst = sorted(by_source.items(), key=lambda item: -sum(bool(verdict.reason) for _, verdict in item[1]))
    rows = [
        (
            _picture(source),
            group[0][0].instance,
            [(_picture(one.image), one, verdict) for one, verdict in _shown(group)],
        )
        for source, group in worst[:ROWS]
    ]
    counts = Counter((record.mode or record.engine, verdict.reason or "kept") for record, verdict in judged)
    write_page(folder / "gate.html", "gate.html", counts=sorted(counts.items()), rows=rows, sources=len(by_source))


def _row(record: Record, verdict: Verdict) -> dict[str, str | Path | None]:
    figures = {"score": verdict.score, "threshold": verdict.threshold}
    return {
        **{name: getattr(record, name) for name in ("image", "source", "instance", "engine", "mode", "seed")},
        "verdict": "rejected" if verdict.reason else "kept",
        **{name: None if value is None else f"{value:.3f}" for name, value in figures.items()},
        "reason": verdict.reason,
    }


def _shown(group: Sequence[Judged]) -> list[Judged]:
    """Some of each verdict, kept ones first."""
    kept, rejected = ([one for one in group if bool(one[1].reason) == wanted] for wanted in (False, True))
    rejected = rejected[: max(COLUMNS // 2 + 1, COLUMNS - len(kept))]
    return kept[: COLUMNS - len(rejected)] + rejected


def _picture(path: Path | None) -> str | None:
    return inline(load_image(path, THUMBNAIL), THUMBNAIL) if path and path.exists() else None
