"""Carrying orders out: paint what is not there yet, judge it, and order again what was rejected."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from mmcontent.records.record import Record
from mmcontent.utils import cache, distributed
from mmcontent.utils.cache import cache_get, cache_home, cache_set
from mmcontent.utils.hashing import digest, stable_hash
from mmcontent.utils.progress import Advance, bar
from mmcontent.utils.threads import threaded
from mmcontent.variants.gate.verdicts import Tally, Verdict, write_verdicts
from mmcontent.variants.sources import Sources
from mmcontent.variants.specs import Engine, VariantSpec
from mmcontent.variants.store import GeneratedImage, GenerationFailure, Store

if TYPE_CHECKING:
    from mmcontent.variants.gate.identity import Gate

ROUND = 64  # orders for each process between two looks at how the gate is doing


@dataclass
class VariantGenerator:
    sources: Sources
    engines: Mapping[str, Engine]  # by mode
    gate: "Gate | None"
    folder: Path
    cached: bool = True  # composed variants and their verdicts are the same anywhere, so other runs can share them
    rejected: int = 0

    def make(self, orders: Sequence[VariantSpec], retries: int, title: str) -> list[Record]:
        """The variants that were kept, in the order asked for."""
        kept: dict[tuple[int, int], Record] = {}
        tally = Tally(self.folder)
        try:
            for attempt in range(1 + retries):
                rejected = []
                for order, verdict in self._judged(orders, "Replacing rejected variants" if attempt else title):
                    record = order.record(self.sources, self._store.image_file(self._name(order)))
                    tally.add(record, verdict)
                    if verdict.reason:
                        rejected.append(self._again(order))
                    else:
                        kept[order.source, order.position] = record
                orders = rejected
                self.rejected += len(rejected)
            tally.require_any()
            if self.cached and distributed.is_main():
                cache.trim()
        finally:
            if distributed.is_main():
                write_verdicts(
                    self.folder, tally.judged if self.gate or set(self.engines) - {"compose", "crops"} else []
                )
        return [kept[key] for key in sorted(kept)]

    @property
    def _store(self) -> Store:
        return Store(self.folder)

    def is_painted(self, order: VariantSpec) -> bool:
        return self._store.has(self._name(order))

    def _name(self, order: VariantSpec) -> str:
        return self.engines[order.mode].file_name(order)

    def _again(self, order: VariantSpec) -> VariantSpec:
        return self.engines[order.mode].order(
            order.source, order.position, stable_hash(order.series, "again"), order.mode
        )

    def _judged(self, orders: Sequence[VariantSpec], title: str) -> Iterator[tuple[VariantSpec, Verdict]]:
        key = known = None
        if self.gate and self.cached and all(order.mode == "compose" for order in orders):
            key = digest(self.gate.fingerprint, [(order.source, self._name(order)) for order in orders])
            known = distributed.on_main(partial(cache_get, "verdicts", key))
        gate = self.gate if known is None else None
        if gate:
            gate.prepare(orders)
        verdicts: list[Verdict] = []
        size = ROUND * distributed.world_size()
        with bar(title, len(orders), transient=True) as advance:
            for start in range(0, len(orders), size):
                part = orders[start : start + size]
                found = chain(
                    *distributed.all_gather_object(partial(self._carry_out, distributed.shard(part), gate, advance))
                )
                verdicts += found if known is None else [Verdict(*one) for one in known[start : start + size]]
                yield from zip(part, verdicts[start:], strict=True)
        if key and gate and distributed.is_main():
            cache_set("verdicts", key, verdicts)

    def _carry_out(self, orders: Sequence[VariantSpec], gate: "Gate | None", advance: Advance) -> list[Verdict]:
        outcomes = self._paint(orders, advance)
        made = [(order, one) for order, one in zip(orders, outcomes, strict=True) if isinstance(one, GeneratedImage)]
        verdicts = iter(gate.judge(made) if gate and made else [Verdict()] * len(made))
        return [Verdict(one.reason) if isinstance(one, GenerationFailure) else next(verdicts) for one in outcomes]

    def _paint(self, orders: Sequence[VariantSpec], advance: Advance) -> list[GeneratedImage | GenerationFailure]:
        """As read back from the files, so that a resumed run judges exactly what an unbroken one does."""
        names = [self._name(order) for order in orders]
        outcomes = dict(zip(names, threaded(self._finished, orders), strict=True))
        missing = [order for order, name in zip(orders, names, strict=True) if outcomes[name] is None]
        advance((len(orders) - len(missing)) * distributed.world_size())
        for engine in dict.fromkeys(self.engines.values()):
            for order, outcome in engine.paint([one for one in missing if self.engines[one.mode] is engine]):
                name = self._name(order)
                self._store.save(name, outcome)
                if shared := self._shared(order):
                    self._store.copy_to(shared, name)
                outcomes[name] = self._store.load(name)
                advance(distributed.world_size())
        return [outcomes[name] or GenerationFailure("unreadable after it was saved") for name in names]

    def _finished(self, order: VariantSpec) -> GeneratedImage | GenerationFailure | None:
        name = self._name(order)
        if not self._store.has(name) and (shared := self._shared(order)):
            shared.copy_to(self._store, name)
        return self._store.load(name)

    def _shared(self, order: VariantSpec) -> Store | None:
        return Store(cache_home() / "variants") if self.cached and order.mode == "compose" else None
