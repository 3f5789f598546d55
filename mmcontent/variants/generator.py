"""Carrying out specs: paint what is not stored yet, judge it, and try again where it was rejected."""

import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image

from mmcontent.records.images import load_image
from mmcontent.records.lazy import ArchivedImage, LazyImage
from mmcontent.records.record import Record
from mmcontent.utils import cache, distributed
from mmcontent.utils.errors import UserError
from mmcontent.utils.hashing import digest, stable_hash
from mmcontent.utils.progress import Advance, bar
from mmcontent.utils.threads import threaded
from mmcontent.variants.engines.base import Engine
from mmcontent.variants.gate.verdicts import Tally, Verdict, write_verdicts
from mmcontent.variants.specs import VariantSpec
from mmcontent.variants.store import FileStore, GeneratedImage, GenerationFailure, Outcome, Store, encode

if TYPE_CHECKING:
    from mmcontent.variants.gate.identity import IdentityGate

ROUND = 64  # specs for each process between two looks at how the gate is doing

Result = tuple[Verdict, Path | ArchivedImage]


class PaintedImage(LazyImage):
    """A variant that is painted whenever it is needed. Its pixels are those that its file would have."""

    def __init__(self, engine: Engine, spec: VariantSpec, name: str) -> None:
        self.engine = engine
        self.spec = spec
        self.name = name

    @property
    def cache_key(self) -> str:
        return digest("variant", self.name)

    def read_bytes(self) -> bytes:
        outcome = self.engine.paint_one(self.spec)
        if isinstance(outcome, GenerationFailure):
            raise UserError(f"{self.spec.engine} failed on the fly: {outcome.reason}. Set variants.storage=shards.")
        return encode(self.name, outcome.pixels)

    def load(self) -> Image.Image:
        return load_image(io.BytesIO(self.read_bytes()))


@dataclass
class VariantGenerator:
    """Makes the variants of one folder. All processes must call `make` together.

    Attributes:
        engines: The engines by name.
        store: Where the pictures go.
        gate: Judges the variants that their engine wants judged.
        cached: Whether cheap variants and their verdicts are shared with other runs through the cache.
        lazy: After `make`, the variants that have no file, by the path in their records.
        rejected: After `make`, how many attempts were rejected.
    """

    engines: Mapping[str, Engine]
    store: Store
    gate: "IdentityGate | None" = None
    cached: bool = True
    lazy: dict[Path, ArchivedImage | PaintedImage] = field(default_factory=dict)
    rejected: int = 0

    def plan(self, engine: str, source: int, position: int, series: int, mode: str | None) -> VariantSpec:
        return self.engines[engine].plan(source, position, series, mode)._replace(engine=engine)

    def make(self, specs: Sequence[VariantSpec], retries: int, title: str) -> list[Record]:
        """The variants that were kept, by source and position."""
        for name, engine in self.engines.items():
            engine.prepare([spec for spec in specs if spec.engine == name and not self.store.has(self._name(spec))])
        can_reject = any(self._is_gated(spec) or not self.engines[spec.engine].is_cheap for spec in specs)
        kept: dict[tuple[int, int], Record] = {}
        tally = Tally(self.store.folder, lambda engine, mode: self.engines[engine].advice(mode))
        try:
            for attempt in range(1 + retries):
                again = []
                for spec, (verdict, place) in self._results(specs, "Replacing rejected variants" if attempt else title):
                    record = self._record(spec, place)
                    tally.add(record, verdict)
                    if verdict.reason:
                        series = stable_hash(spec.series, "again")
                        again.append(self.plan(spec.engine, spec.source, spec.position, series, spec.mode))
                    else:
                        kept[spec.source, spec.position] = record
                specs = again
                self.rejected += len(again)
            tally.require_any()
            if self.cached and distributed.is_main():
                cache.trim()
        finally:
            self.store.close()
            if distributed.is_main():
                write_verdicts(self.store.folder, tally.judged if can_reject else [], self.lazy)
        return [kept[key] for key in sorted(kept)]

    def _record(self, spec: VariantSpec, place: Path | ArchivedImage) -> Record:
        engine = self.engines[spec.engine]
        path = place if isinstance(place, Path) else place.path
        if isinstance(place, ArchivedImage):
            self.lazy[path] = place
        elif not isinstance(self.store, FileStore):
            self.lazy[path] = PaintedImage(engine, spec, path.name)
        return engine.record(spec, path)

    def _name(self, spec: VariantSpec) -> str:
        return self.engines[spec.engine].file_name(spec)

    def _is_gated(self, spec: VariantSpec) -> bool:
        return self.gate is not None and self.engines[spec.engine].is_gated(spec)

    def _results(self, specs: Sequence[VariantSpec], title: str) -> Iterator[tuple[VariantSpec, Result]]:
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
                work = partial(self._carry_out, distributed.shard(part), known is None, advance)
                for spec, (verdict, place) in zip(part, chain(*distributed.all_gather_object(work)), strict=True):
                    if self._is_gated(spec):
                        verdict = verdict if known is None else Verdict(*known[len(verdicts)])
                        verdicts.append(verdict)
                    yield spec, (verdict, place)
        if key and known is None and distributed.is_main():
            cache.cache_set("verdicts", key, verdicts)

    def _verdicts_key(self, gated: Sequence[VariantSpec]) -> str | None:
        """Where the cache has these specs' verdicts, if they are the same on any machine."""
        if not (self.gate and gated and self.cached and all(self.engines[spec.engine].is_cheap for spec in gated)):
            return None
        return digest(self.gate.fingerprint, [(spec.source, self._name(spec)) for spec in gated])

    def _carry_out(self, specs: Sequence[VariantSpec], judges: bool, advance: Advance) -> list[Result]:
        names = [self._name(spec) for spec in specs]
        by_name = dict(zip(names, specs, strict=True))
        to_judge = {name: spec for name, spec in by_name.items() if judges and self._is_gated(spec)}
        to_paint = by_name if isinstance(self.store, FileStore) else to_judge
        advance((len(specs) - len(to_paint)) * distributed.world_size())
        outcomes = self._paint(to_paint, advance)
        verdicts = {name: Verdict(one.reason) for name, one in outcomes.items() if isinstance(one, GenerationFailure)}
        made = {
            row: (spec, image)
            for row, (name, spec) in enumerate(zip(names, specs, strict=True))
            if name in to_judge and isinstance(image := outcomes[name], GeneratedImage)
        }
        judged = dict(zip(made, self.gate.judge(list(made.values())), strict=True)) if self.gate and made else {}
        return [
            (judged.get(row, verdicts.get(name, Verdict())), self.store.locate(name)) for row, name in enumerate(names)
        ]

    def _paint(self, specs: Mapping[str, VariantSpec], advance: Advance) -> dict[str, Outcome]:
        """The outcome for each name, from the store or else from its engine."""
        stored = threaded(lambda name: self._load(name, specs[name]), list(specs))
        outcomes = {name: outcome for name, outcome in zip(specs, stored, strict=True) if outcome is not None}
        advance(len(outcomes) * distributed.world_size())
        for engine_name, engine in self.engines.items():
            missing = [spec for name, spec in specs.items() if name not in outcomes and spec.engine == engine_name]
            for spec, outcome in engine.paint_all(missing):
                name = self._name(spec)
                outcomes[name] = self.store.save(name, outcome)
                if self._is_shared(spec) and isinstance(self.store, FileStore):
                    self.store.copy_to(_shared_store(), name)
                advance(distributed.world_size())
        return outcomes

    def _load(self, name: str, spec: VariantSpec) -> Outcome | None:
        if self._is_shared(spec) and isinstance(self.store, FileStore) and not self.store.has(name):
            _shared_store().copy_to(self.store, name)
        return self.store.load(name)

    def _is_shared(self, spec: VariantSpec) -> bool:
        """Large sets stay out of the cache, where each variant would be two more files."""
        return self.cached and self.engines[spec.engine].is_cheap and type(self.store) is FileStore


def _shared_store() -> FileStore:
    return FileStore(cache.cache_home() / "variants")
