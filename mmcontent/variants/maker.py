"""The variants of one data set: its sources and engines, and the files that describe the result."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from mmcontent.config.sections.variants import Storage
from mmcontent.records.lazy import ArchivedImage
from mmcontent.records.manifest import write_manifest
from mmcontent.records.pack import write_shards
from mmcontent.records.record import Record
from mmcontent.records.scan import DatasetScan
from mmcontent.utils import distributed
from mmcontent.utils.hashing import stable_hash
from mmcontent.utils.logging import info, warn
from mmcontent.variants.contact_sheet import write_contact_sheet
from mmcontent.variants.engines.base import Engine
from mmcontent.variants.engines.registry import ENGINES
from mmcontent.variants.generator import PaintedImage, VariantGenerator
from mmcontent.variants.planning import MAX_HELD_OUT, choose_storage, held_out_each, variant_counts
from mmcontent.variants.settings import VariantSettings
from mmcontent.variants.sources import Sources
from mmcontent.variants.store import STORES

HELD_OUT_ENGINE = "compose"  # whichever engines train, so that the scores of two runs can be compared

Turn = tuple[str, str | None]  # an engine and its mode


class VariantMaker:
    """Makes the variants of worded records. All processes must use it together.

    Args:
        scan: The data, with captions as `word_records` leaves them.
        settings: How to vary it.
        previous: The engines that painted the shard before this one, if the data is streamed.
    """

    def __init__(
        self, scan: DatasetScan, settings: VariantSettings, previous: Mapping[str, Engine] | None = None
    ) -> None:
        self.scan = scan
        self.settings = settings
        self.counts = variant_counts(scan.records, settings.variants, lambda path: scan.seen[path].digest)
        kinds = {name: ENGINES.get(name) for name in settings.engines}
        needs_masks = any(kind.needs_masks for kind in kinds.values())
        self.sources = Sources(scan, settings, list(self.counts) if needs_masks else [])
        self.engines = {
            name: previous[name].for_sources(self.sources) if previous else kind(self.sources, settings)
            for name, kind in kinds.items()
        }
        self.lazy: dict[Path, ArchivedImage | PaintedImage] = {}
        self.rejected = 0

    def for_training(self, folder: Path, on_the_fly: bool = False) -> list[Record]:
        """The variants that pass the gate. Engines and their modes take turns."""
        variants = []
        if self.counts:
            storage = choose_storage(sum(self.counts.values()), self.settings, on_the_fly)
            generator = self._generator(self.engines, storage, folder)
            if self.settings.gate.enabled:
                from mmcontent.variants.gate.identity import IdentityGate

                generator.gate = IdentityGate(self.sources, list(self.counts), self.settings)
            variants = self._make(generator, self.counts, self._turns(), "training")
        if self.settings.variants.shards:
            distributed.on_main(lambda: write_shards(folder / "shards", self.scan.records + variants, self._read))
        return variants

    def held_out(self, folder: Path) -> list[Record]:
        """Variants from another series of edits, to score a run that has no validation data."""
        chosen = sorted(range(len(self.sources.records)), key=self.sources.digests.__getitem__)[:MAX_HELD_OUT]
        if not chosen:
            return []
        engines = {HELD_OUT_ENGINE: ENGINES.get(HELD_OUT_ENGINE)(self.sources, self.settings)}
        counts = dict.fromkeys(sorted(chosen), held_out_each(len(chosen)))
        return self._make(self._generator(engines, "files", folder), counts, [(HELD_OUT_ENGINE, None)], "held-out")

    def close(self) -> None:
        for engine in self.engines.values():
            engine.close()

    def _generator(self, engines: Mapping[str, Engine], storage: Storage, folder: Path) -> VariantGenerator:
        return VariantGenerator(engines, STORES[storage](folder.resolve()), cached=self.settings.cache)

    def _turns(self) -> list[Turn]:
        modes = {name: engine.modes(self.settings) for name, engine in self.engines.items()}
        rounds = math.lcm(*map(len, modes.values()))
        names = self.settings.variants.engine  # one that is named twice gets two turns
        return [(name, modes[name][turn % len(modes[name])]) for turn in range(rounds) for name in names]

    def _make(
        self, generator: VariantGenerator, counts: Mapping[int, int], turns: Sequence[Turn], purpose: str
    ) -> list[Record]:
        specs = []
        for source, count in counts.items():
            series = stable_hash(self.settings.variants.seed, purpose, self.sources.digests[source])
            for position in range(count):
                engine, mode = turns[(series + position) % len(turns)]
                specs.append(generator.plan(engine, source, position, series, mode))
        variants = generator.make(specs, self.settings.gate.retries, f"Making {purpose} variants")
        self.lazy |= generator.lazy
        self.rejected += generator.rejected
        if not self.settings.variants.describe:
            rows = {(row.image, row.instance): row for row in self.sources.records}
            variants = [_worded_as(rows.get((variant.original, variant.instance)), variant) for variant in variants]
        distributed.on_main(lambda: self._write(generator.store.folder, variants))
        self._report(generator, counts, variants, purpose)
        return variants

    def _write(self, folder: Path, variants: Sequence[Record]) -> None:
        if any(isinstance(self.lazy.get(variant.image), PaintedImage) for variant in variants):
            (folder / "manifest.csv").unlink(missing_ok=True)  # there are no pictures for it to name
        else:
            write_manifest(folder / "manifest.csv", variants)
        groups = [list(group) for _, group in groupby(variants, key=lambda variant: variant.source)]
        write_contact_sheet(folder / "contact_sheet.png", groups, self.lazy)

    def _report(
        self, generator: VariantGenerator, varied: Mapping[int, int], variants: Sequence[Record], purpose: str
    ) -> None:
        folder = generator.store.folder
        message = f"{len(variants)} {purpose} variants of {len(varied)} images: see {folder / 'contact_sheet.png'}."
        needs_masks = any(engine.needs_masks for engine in generator.engines.values())
        if needs_masks and (whole := sum(not self.sources.looks[source].is_cut_out for source in varied)):
            message += f" {whole} were not cut out and got whole-image edits."
        info(message)
        if generator.rejected:
            info(f"{generator.rejected} others were rejected: see {folder / 'gate.html'}.")
        bare = {self.sources.records[source].image for source in varied} - {variant.source for variant in variants}
        if bare:
            warn(f"{len(bare)} images were left with no variant. Look at their masks, or raise gate.retries.")

    def _read(self, image: Path) -> bytes:
        return self.lazy.get(image, image).read_bytes()


def _worded_as(source: Record | None, variant: Record) -> Record:
    if source is None:
        return variant
    return replace(variant, caption=source.caption, style=source.style, content=source.content)
