"""Variants of a data set: how many of which image, by which engine, and the manifest of those that were kept."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from mmcontent.config.schema import Recipe
from mmcontent.config.sections.variants import Variants
from mmcontent.records.manifest import write_manifest
from mmcontent.records.pack import write_shards
from mmcontent.records.record import Record
from mmcontent.records.scan import DatasetScan
from mmcontent.utils import distributed
from mmcontent.utils.errors import optional
from mmcontent.utils.hashing import stable_hash
from mmcontent.utils.logging import info, warn
from mmcontent.variants.contact_sheet import write_contact_sheet
from mmcontent.variants.edits import Vocabulary, load_vocabulary
from mmcontent.variants.engines.compose.effects import check_vocabulary
from mmcontent.variants.engines.compose.engine import Composer
from mmcontent.variants.engines.crops import Cropper
from mmcontent.variants.generator import VariantGenerator
from mmcontent.variants.sources import Sources, source_rows
from mmcontent.variants.specs import Engine, VariantSpec

if TYPE_CHECKING:
    from mmcontent.variants.engines.diffusion.generator import Generator

MAX_HELD_OUT = 160


def vocabulary_of(settings: Variants) -> Vocabulary:
    vocabulary = load_vocabulary(settings.vocabulary)
    check_vocabulary(vocabulary, settings.vocabulary)
    return vocabulary


def generator_of(recipe: Recipe) -> "Generator | None":
    """The recipe's generator, checked but not loaded, if any variant is to come from it."""
    if "diffusion" not in recipe.variants.engine or recipe.variants.per_image == 0:
        return None
    return optional("mmcontent.variants.engines.diffusion.generator", "diffusion").Generator(recipe.diffusion)


class VariantMaker:
    def __init__(self, scan: DatasetScan, recipe: Recipe, generator: "Generator | None" = None) -> None:
        self.scan, self.recipe, self.settings, self.generator = scan, recipe, recipe.variants, generator
        self.counts = _counts(scan, recipe.variants)
        self.is_cropping = "crops" in self.settings.engine  # which needs no mask and no gate
        cut_out = () if self.is_cropping else self.counts
        self.sources = Sources(scan, vocabulary_of(recipe.variants), recipe.masks, cut_out)
        self.is_cached = recipe.cache is not False
        self.composer = Composer(self.sources, self.settings.size)

    def for_training(self, folder: Path) -> list[Record]:
        """The variants that pass the gate. Engines, and the diffusion engine's modes, take turns."""
        variants = self._make_gated(folder.resolve()) if self.counts else []
        if self.settings.shards:
            distributed.on_main(lambda: write_shards(folder / "shards", self.scan.records + variants))
        return variants

    def held_out(self, folder: Path) -> list[Record]:
        """Composed variants from another series of edits, to score a run that has no validation data."""
        chosen = sorted(range(len(self.sources.records)), key=self.sources.digests.__getitem__)[:MAX_HELD_OUT]
        if not chosen:
            return []
        variant_generator = VariantGenerator(
            self.sources, {"compose": self.composer}, None, folder.resolve(), self.is_cached
        )
        counts = dict.fromkeys(sorted(chosen), min(4, max(1, MAX_HELD_OUT // len(chosen))))
        return self._make(
            variant_generator, self._orders(counts, "held-out", ["compose"], variant_generator.engines), "held-out"
        )

    def _make_gated(self, folder: Path) -> list[Record]:
        modes = self.recipe.diffusion.modes
        turns = [mode if engine == "diffusion" else engine for mode in modes for engine in self.settings.engine]
        engines: dict[str, Engine] = {"compose": self.composer}
        if self.is_cropping:
            engines["crops"] = Cropper(self.sources, self.settings.size)
        if self.generator:
            from mmcontent.variants.engines.diffusion.engine import PLANS, Diffuser

            diffuser = Diffuser(self.sources, self.generator, self.settings.size)
            engines |= dict.fromkeys(PLANS, diffuser)
        orders = self._orders(self.counts, "training", turns, engines)
        variant_generator = VariantGenerator(self.sources, engines, None, folder, self.is_cached)
        if self.generator:
            diffuser.expect([one for one in orders if one.mode != "compose" and not variant_generator.is_painted(one)])
        if self.recipe.gate.enabled and not self.is_cropping:
            from mmcontent.variants.gate.identity import Gate

            variant_generator.gate = Gate(self.sources, list(self.counts), self.recipe)
        return self._make(variant_generator, orders, "training")

    def _orders(
        self, counts: Mapping[int, int], purpose: str, turns: Sequence[str], engines: Mapping[str, Engine]
    ) -> list[VariantSpec]:
        orders = []
        for source, count in counts.items():
            series = stable_hash(self.settings.seed, purpose, self.sources.digests[source])
            for position in range(count):
                mode = turns[(series + position) % len(turns)]
                orders.append(engines[mode].order(source, position, series, mode))
        return orders

    def _make(self, variant_generator: VariantGenerator, orders: Sequence[VariantSpec], purpose: str) -> list[Record]:
        folder, varied = variant_generator.folder, {order.source for order in orders}
        variants = variant_generator.make(orders, self.recipe.gate.retries, f"Making {purpose} variants")
        if not self.settings.describe:
            rows = {(row.image, row.instance): row for row in self.sources.records}
            variants = [_worded_as(rows.get((variant.original, variant.instance)), variant) for variant in variants]

        def write() -> None:
            write_manifest(folder / "manifest.csv", variants)
            groups = [list(group) for _, group in groupby(variants, key=lambda variant: variant.source)]
            write_contact_sheet(folder / "contact_sheet.png", groups)

        distributed.on_main(write)
        whole = sum(not self.sources.looks[source].is_cut_out for source in varied)
        note = (
            f" {whole} could not be cut out and got whole-image edits."
            if whole and "crops" not in variant_generator.engines
            else ""
        )
        info(f"{len(variants)} {purpose} variants of {len(varied)} images: see {folder / 'contact_sheet.png'}.{note}")
        if variant_generator.rejected:
            info(f"{variant_generator.rejected} others were rejected: see {folder / 'gate.html'}.")
        if bare := len({self.sources.records[source].image for source in varied} - {one.source for one in variants}):
            warn(f"{bare} images were left with no variant. Look at their masks, or raise gate.retries.")
        return variants


def _worded_as(source: Record | None, variant: Record) -> Record:
    return replace(variant, caption=source.caption, style=source.style) if source else variant


def _counts(scan: DatasetScan, settings: Variants) -> dict[int, int]:
    """For the sources to vary: `per_image` variants, or by default as many as their instance lacks."""
    sources = [rows[0] for rows in source_rows(scan.records)]
    views = Counter(instance for _, instance in {(row.image, row.instance) for row in scan.records})
    pictures = Counter(source.instance for source in sources)
    # Chosen by content, so that a larger fraction adds to a smaller one.
    ranked = sorted(range(len(sources)), key=lambda at: stable_hash(settings.seed, scan.seen[sources[at].image].digest))
    counts = {}
    for index in sorted(ranked[: math.ceil(settings.fraction * len(sources) - 1e-9)]):
        instance = sources[index].instance
        top_up = math.ceil(max(0, settings.enough_views - views[instance]) / pictures[instance])
        counts[index] = top_up if settings.per_image is None else settings.per_image
    return {index: count for index, count in counts.items() if count}
