"""The variants stage, from records to stored variants.

1. `word_records` marks which words of each caption name the instance, and which are style.
2. `variant_counts` decides how many variants each source image gets.
3. `Sources` cuts the objects out and finds their look-alikes.
4. The engines plan a `VariantSpec` for each variant: its edit, seed and caption.
5. A `Painter` paints, judges and stores them, and retries those that were rejected.
6. The manifest and the contact sheet are written.

All processes call each function here together.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

from mmcontent.records.lazy import Crop
from mmcontent.records.manifest import write_manifest
from mmcontent.records.pack import write_shards
from mmcontent.records.record import Record
from mmcontent.records.scan import DatasetScan
from mmcontent.records.spec import DataSpec
from mmcontent.utils import distributed
from mmcontent.utils.errors import optional
from mmcontent.utils.hashing import stable_hash
from mmcontent.utils.logging import info, warn
from mmcontent.utils.outputs import Inputs
from mmcontent.variants.edits import Choice, Vocabulary
from mmcontent.variants.engines.base import ENGINES, Engine, VariantSpec
from mmcontent.variants.engines.compose.engine import Composer
from mmcontent.variants.gate import IdentityGate
from mmcontent.variants.painting import Painter
from mmcontent.variants.planning import held_out_counts, variant_counts
from mmcontent.variants.reports import write_contact_sheet, write_verdicts
from mmcontent.variants.settings import VariantSettings
from mmcontent.variants.sources import Sources
from mmcontent.variants.store import Store, variants_folder
from mmcontent.variants.wording import word_records


@dataclass(frozen=True, repr=False)
class VariantSet:
    """A data set with its variants.

    Attributes:
        folder: Where the variants, their manifest and their contact sheet are.
        records: The given records, with their content and style words marked.
        variants: The variants that were kept.
        allowed: From an instance to the choices of each style property that leave it recognisable.
        settings: What they were made with.
        held_out: Variants from another series of edits, to score on.
        rejected: How many attempts the gate or an engine rejected.
        shards: For streamed data, the name of the copies that hold the variants. The lists are then empty.
    """

    folder: Path
    records: list[Record]
    variants: list[Record]
    allowed: Callable[[str], Mapping[str, Sequence[Choice]]]
    settings: VariantSettings
    held_out: list[Record] = field(default_factory=list)
    rejected: int = 0
    shards: str | None = None

    @property
    def vocabulary(self) -> Vocabulary:
        return self.settings.vocabulary

    @property
    def data(self) -> str:
        """A name to give as `data` for training on these variants and their sources."""
        return self.shards or str(self.folder / "manifest.csv")

    @property
    def contact_sheet(self) -> Path:
        return self.folder / "contact_sheet.png"

    def image(self, record: Record) -> Path | Crop:
        """The picture of a record or a variant, in a form that `Model.embed_images` takes."""
        return record.picture

    def __repr__(self) -> str:
        if self.shards:
            return f"VariantSet(shards={self.shards!r})"
        return f"VariantSet({len(self.variants)} variants, {self.rejected} rejected, folder={str(self.folder)!r})"


def generate_variants(
    scan: DatasetScan,
    settings: VariantSettings,
    folder: Path,
    *,
    held_out_folder: Path | None = None,
    overwrite: bool = False,
    command: str = "train",
    inputs: Inputs = (),
) -> VariantSet:
    """Make the variants of a data set, reusing what `folder` holds. Every model is released before it returns.

    Args:
        scan: The data.
        settings: How to vary it.
        folder: Where the variants go. It is left alone if there is nothing to write.
        held_out_folder: If given, variants to score on are made there as well.
        overwrite: Whether to replace files in these folders that the user made or changed.
        command: The command that owns the folders.
        inputs: What must not be overwritten.
    """
    counts = variant_counts(scan.records, settings.variants, lambda record: scan.seen[record.picture].digest)
    guard = variants_folder(folder, command, inputs=inputs, overwrite=overwrite)
    with guard if counts or settings.variants.shards else nullcontext():
        records = word_records(scan.records, settings)
        sources = prepare_sources(replace(scan, records=records), settings, counts)
        engines = {name: ENGINES.get(name)(sources, settings) for name in settings.engines}
        try:
            painter = paint_for_training(sources, engines, counts, folder)
        finally:
            for engine in engines.values():
                engine.close()
        if settings.variants.shards:
            distributed.on_main(lambda: write_shards(folder / "shards", records + painter.variants))
    held_out = []
    if held_out_folder:
        with variants_folder(held_out_folder, command, inputs=inputs, overwrite=overwrite):
            held_out = _paint_held_out(sources, held_out_folder).variants
    return VariantSet(folder, records, painter.variants, sources.allowed, settings, held_out, painter.rejected)


def prepare_sources(scan: DatasetScan, settings: VariantSettings, counts: Mapping[int, int]) -> Sources:
    """The source images. Those that get variants are cut out, if an engine needs that."""
    needs_masks = any(ENGINES.get(name).needs_masks for name in settings.engines)
    return Sources(scan, settings, list(counts) if needs_masks else [])


def paint_for_training(
    sources: Sources, engines: Mapping[str, Engine], counts: Mapping[int, int], folder: Path
) -> Painter:
    """Paint `counts[index]` variants of each source. The engines and their modes take turns."""
    settings = sources.settings
    gate = IdentityGate(sources, list(counts), settings) if settings.gate.enabled else None
    painter = Painter(sources, engines, Store(folder), gate)
    if counts:
        modes = {name: engine.modes(settings) for name, engine in engines.items()}
        rounds = math.lcm(*map(len, modes.values()))
        names = settings.variants.engine  # one that is named twice gets two turns
        turns = [(name, modes[name][turn % len(modes[name])]) for turn in range(rounds) for name in names]
        _paint_and_report(painter, _plan(painter, counts, turns, "training"), "training")
    return painter


def _paint_held_out(sources: Sources, folder: Path) -> Painter:
    """Variants that serve as queries where a run has no validation data. Each shows its own instance and no other."""
    # Always by compose, so that the scores of two runs can be compared.
    engine = Composer(sources, sources.settings)
    engine.may_surround = False
    painter = Painter(sources, {"compose": engine}, Store(folder))
    if counts := held_out_counts(sources.digests):
        _paint_and_report(painter, _plan(painter, counts, [("compose", None)], "held-out"), "held-out")
    return painter


def _plan(
    painter: Painter, counts: Mapping[int, int], turns: Sequence[tuple[str, str | None]], purpose: str
) -> list[VariantSpec]:
    """A source's seeds come from its pixels, so its variants stay the same when other images are added."""
    specs = []
    for source, count in counts.items():
        series = stable_hash(painter.sources.settings.variants.seed, purpose, painter.sources.digests[source])
        for position in range(count):
            engine, mode = turns[(series + position) % len(turns)]
            specs.append(painter.plan(engine, source, position, series, mode))
    return specs


def _paint_and_report(painter: Painter, specs: Sequence[VariantSpec], purpose: str) -> None:
    folder = painter.store.folder
    try:
        painter.paint(specs, f"Making {purpose} variants")
    finally:  # the verdicts explain why a job stopped
        if distributed.is_main():
            write_verdicts(painter)
    distributed.on_main(lambda: _write_manifest(painter))
    distributed.on_main(lambda: write_contact_sheet(painter))

    varied = {spec.source for spec in specs}
    message = f"{len(painter.variants)} {purpose} variants of {len(varied)} images: see {folder / 'contact_sheet.png'}."
    needs_masks = any(engine.needs_masks for engine in painter.engines.values())
    if needs_masks and (whole := sum(not painter.sources.looks[source].is_cut_out for source in varied)):
        message += f" {whole} were not cut out and got whole-image edits."
    info(message)
    if painter.rejected:
        info(f"{painter.rejected} others were rejected: see {folder / 'gate.html'}.")
    if bare := varied - {attempt.spec.source for attempt in painter.kept}:
        warn(f"{len(bare)} images were left with no variant. Look at their masks, or raise gate.retries.")


def _write_manifest(painter: Painter) -> None:
    """A variant's `source` names a whole photo, so the rows of boxed sources are listed too, to say which part."""
    varied = sorted({attempt.spec.source for attempt in painter.kept})
    rows = [row for source in varied for row in painter.sources.rows[source]]
    boxed = [replace(row, extra={}, review=None) for row in rows if row.box]
    write_manifest(painter.store.folder / "manifest.csv", painter.variants + boxed)


def generate_objects(
    data: Sequence[str], settings: VariantSettings, folder: Path, overwrite: bool = False, command: str = "train"
) -> list[str]:
    """The names in `data`, with each `words:mug,teapot` replaced by the manifest of objects generated in `folder`."""
    names = list(data)
    for index, name in enumerate(data):
        if DataSpec.of(name).words is None:
            continue
        words = optional("mmcontent.variants.engines.diffusion.words", "diffusion")
        classes = words.class_names(name)
        objects = folder / (f"objects-{index}" if index else "objects")
        with variants_folder(objects, command, overwrite=overwrite):
            names[index] = str(words.paint_objects(classes, settings, objects))
    return names
