"""Carrying out planned variants: paint what is not stored yet, judge it, and try again where it was rejected."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple

from mmcontent.records.record import Record
from mmcontent.utils import cache, distributed
from mmcontent.utils.errors import UserError
from mmcontent.utils.hashing import digest, stable_hash
from mmcontent.utils.progress import Advance, bar
from mmcontent.utils.threads import threaded
from mmcontent.variants.engines.base import Engine, VariantSpec
from mmcontent.variants.gate import TURN_OFF, IdentityGate, Verdict
from mmcontent.variants.sources import Sources
from mmcontent.variants.store import GeneratedImage, GenerationFailure, Outcome, Store

ROUND = 64  # variants that each process paints before the verdicts are counted
MIN_KEPT = 0.1  # the job stops if a mode keeps a smaller share of its variants
ENOUGH_TO_TELL = 48  # attempts after which that share is checked


class Attempt(NamedTuple):
    """One attempt at a variant, with its verdict."""

    spec: VariantSpec
    record: Record
    verdict: Verdict


class Painter:
    """Paints the variants of one folder, and holds the result. All processes must call `paint` together.

    Args:
        sources: The source images and the settings.
        engines: The engines by name.
        store: Where the pictures go.
        gate: Judges the variants that their engine wants judged.

    Attributes:
        attempts: Every try so far, in the order in which they were made.
    """

    def __init__(
        self, sources: Sources, engines: Mapping[str, Engine], store: Store, gate: IdentityGate | None = None
    ) -> None:
        self.sources = sources
        self.engines = engines
        self.store = store
        self.gate = gate
        self.attempts: list[Attempt] = []
        self._reasons: dict[tuple[str, str | None], Counter[str | None]] = defaultdict(Counter)

    @property
    def kept(self) -> list[Attempt]:
        """The attempts that were not rejected, by source and position."""
        kept = [attempt for attempt in self.attempts if not attempt.verdict.reason]
        return sorted(kept, key=lambda attempt: (attempt.spec.source, attempt.spec.position))

    @property
    def variants(self) -> list[Record]:
        return [attempt.record for attempt in self.kept]

    @property
    def rejected(self) -> int:
        return sum(bool(attempt.verdict.reason) for attempt in self.attempts)

    def can_reject(self, spec: VariantSpec) -> bool:
        """Whether the gate judges this variant, or its engine may fail."""
        return self._is_gated(spec) or not self.engines[spec.engine].is_cheap

    def plan(self, engine: str, source: int, position: int, series: int, mode: str | None) -> VariantSpec:
        return self.engines[engine].plan(source, position, series, mode)._replace(engine=engine)

    def paint(self, specs: Sequence[VariantSpec], title: str) -> None:
        """Carry out the specs. A rejected one is planned again with another seed, up to `gate.retries` times."""
        for name, engine in self.engines.items():
            engine.prepare([spec for spec in specs if spec.engine == name and not self.store.has(self._name(spec))])
        for _ in range(1 + self.sources.settings.gate.retries):
            again = []
            for spec, verdict in self._try_all(specs, title):
                self.attempts.append(Attempt(spec, self._record(spec), verdict))
                self._reasons[spec.engine, spec.mode][verdict.reason] += 1
                self._require_some_kept(spec.engine, spec.mode, after=ENOUGH_TO_TELL)
                if verdict.reason:
                    series = stable_hash(spec.series, "again")
                    again.append(self.plan(spec.engine, spec.source, spec.position, series, spec.mode))
            specs = again
            title = "Replacing rejected variants"
        for name, mode in self._reasons:
            self._require_some_kept(name, mode, after=0)
        if self.sources.settings.cache and distributed.is_main():
            cache.trim()

    def _try_all(self, specs: Sequence[VariantSpec], title: str) -> Iterator[tuple[VariantSpec, Verdict]]:
        """Share the specs among the processes, a round at a time. Every process gets all results."""
        gated = [spec for spec in specs if self._is_gated(spec)]
        key = self._verdicts_key(gated)
        known = distributed.on_main(partial(cache.cache_get, "verdicts", key)) if key else None
        if self.gate and known is None:
            self.gate.prepare(gated)
        verdicts: list[Verdict] = []  # of the gated specs
        size = ROUND * distributed.world_size()
        with bar(title, len(specs), transient=True) as advance:
            for start in range(0, len(specs), size):
                part = specs[start : start + size]
                work = partial(self._try, distributed.shard(part), known is None, advance)
                for spec, verdict in zip(part, chain(*distributed.on_all(work)), strict=True):
                    if self._is_gated(spec):
                        verdict = verdict if known is None else Verdict(*known[len(verdicts)])
                        verdicts.append(verdict)
                    yield spec, verdict
        if key and known is None and distributed.is_main():
            cache.cache_set("verdicts", key, verdicts)

    def _try(self, specs: Sequence[VariantSpec], judges: bool, advance: Advance) -> list[Verdict]:
        """Paint this process's share. The gate sees it only if `judges`, since the verdicts may be in the cache."""
        verdicts = []
        to_judge = {}
        for row, (spec, outcome) in enumerate(zip(specs, self._load_or_paint(specs, advance), strict=True)):
            verdicts.append(Verdict(outcome.reason) if isinstance(outcome, GenerationFailure) else Verdict())
            if judges and self._is_gated(spec) and isinstance(outcome, GeneratedImage):
                to_judge[row] = spec, outcome
        if self.gate and to_judge:
            for row, verdict in zip(to_judge, self.gate.judge(list(to_judge.values())), strict=True):
                verdicts[row] = verdict
        return verdicts

    def _load_or_paint(self, specs: Sequence[VariantSpec], advance: Advance) -> list[Outcome]:
        """The outcome of each spec: from the store, from the cache that runs share, or else from its engine."""
        shared = Store(cache.cache_home() / "variants")
        names = [self._name(spec) for spec in specs]
        by_name = dict(zip(names, specs, strict=True))  # two instances with one picture have the same variants

        def load(name: str) -> Outcome | None:
            if self._is_shared(by_name[name]) and not self.store.has(name):
                shared.copy_to(self.store, name)
            return self.store.load(name)

        outcomes = {name: one for name, one in zip(by_name, threaded(load, list(by_name)), strict=True) if one}
        missing = [spec for name, spec in by_name.items() if name not in outcomes]
        advance((len(specs) - len(missing)) * distributed.world_size())
        for engine_name, engine in self.engines.items():
            for spec, outcome in engine.paint_all([spec for spec in missing if spec.engine == engine_name]):
                name = self._name(spec)
                outcomes[name] = self.store.save(name, outcome)
                if self._is_shared(spec):
                    self.store.copy_to(shared, name)
                advance(distributed.world_size())
        return [outcomes[name] for name in names]

    def _record(self, spec: VariantSpec) -> Record:
        record = self.engines[spec.engine].record(spec, self.store.image_file(self._name(spec)))
        if self.sources.settings.variants.describe or spec.identity == "other":
            return record
        source = self.sources.records[spec.source]
        return replace(record, caption=source.caption, style=source.style, content=source.content)

    def _require_some_kept(self, engine: str, mode: str | None, after: int) -> None:
        """Stop the job if an engine's mode has had `after` attempts, and nearly all were rejected."""
        reasons = self._reasons[engine, mode]
        if reasons.total() < after or reasons[None] >= MIN_KEPT * reasons.total():
            return
        commonest = next(reason for reason, _ in reasons.most_common() if reason)
        advice = "Try other captions, or other settings of the engine"
        if any(one.verdict.score is not None for one in self.attempts if one.verdict.reason == commonest):
            advice = f"{self.engines[engine].advice(mode)}, {TURN_OFF}"
        raise UserError(
            f"{reasons.total() - reasons[None]} of {reasons.total()} {mode or engine} variants were rejected, most "
            f"with '{commonest}': see {self.store.folder / 'gate.html'}. {advice}."
        )

    def _verdicts_key(self, gated: Sequence[VariantSpec]) -> str | None:
        """The cache key of these specs' verdicts, or None if they are not shared between runs."""
        if not (self.gate and gated and all(map(self._is_shared, gated))):
            return None
        return digest(self.gate.fingerprint, [(spec.source, self._name(spec)) for spec in gated])

    def _name(self, spec: VariantSpec) -> str:
        return self.engines[spec.engine].file_name(spec)

    def _is_gated(self, spec: VariantSpec) -> bool:
        return self.gate is not None and self.engines[spec.engine].is_gated(spec)

    def _is_shared(self, spec: VariantSpec) -> bool:
        """Whether other runs may reuse this variant: a cheap engine paints the same pixels on any machine."""
        return self.sources.settings.cache and self.engines[spec.engine].is_cheap
