"""The variants stage: from a scanned data set to its worded records and their variants."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

from mmcontent.records.lazy import LazyImage
from mmcontent.records.record import Record
from mmcontent.records.scan import DatasetScan
from mmcontent.utils.outputs import Inputs
from mmcontent.variants.captions.wording import word_records
from mmcontent.variants.edits import Choice, Vocabulary
from mmcontent.variants.maker import VariantMaker
from mmcontent.variants.outputs import variants_folder
from mmcontent.variants.planning import variant_counts
from mmcontent.variants.settings import VariantSettings

Allowed = Callable[[str], Mapping[str, Sequence[Choice]]]


@dataclass(frozen=True, repr=False)
class VariantSet:
    """A data set with its variants.

    Attributes:
        folder: Where the variants, their manifest and their contact sheet are.
        records: The given records, with their content and style words marked.
        variants: The variants that were kept.
        allowed: From an instance to the choices of each style property that leave it recognisable.
        settings: What they were made with.
        held_out: Variants from another series of edits, to score on. They are always files.
        lazy: The variants that have no file of their own, by the path in their records.
        rejected: How many attempts the gate or an engine rejected.
        shards: For streamed data, the name of the copies that hold the variants. The lists are then empty.
    """

    folder: Path
    records: list[Record]
    variants: list[Record]
    allowed: Allowed
    settings: VariantSettings
    held_out: list[Record] = field(default_factory=list)
    lazy: Mapping[Path, LazyImage] = field(default_factory=dict)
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

    def image(self, record: Record) -> Path | LazyImage:
        """The picture of a record or a variant, in a form that `Model.embed_images` takes."""
        return self.lazy.get(record.image, record.image)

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
    on_the_fly: bool = False,
    overwrite: bool = False,
    command: str = "train",
    inputs: Inputs = (),
) -> VariantSet:
    """Word the captions, cut out the objects, and paint and judge the variants. All processes call it together.

    What `folder` holds from an earlier call is reused. Every model is released before it returns.

    Args:
        scan: The data.
        settings: How to vary it.
        folder: Where the variants go. It is left alone if there are none to make.
        held_out_folder: If given, variants to score on are made there as well.
        on_the_fly: Whether a large set should be painted when needed, because its activations will not be cached.
        overwrite: Whether to replace files in these folders that the user made or changed.
        command: Who writes, for the rule on outputs.
        inputs: What must not be overwritten.
    """
    counts = variant_counts(scan.records, settings.variants, lambda path: scan.seen[path].digest)
    writes = settings.variants.shards or bool(counts)
    with variants_folder(folder, command, inputs=inputs, overwrite=overwrite) if writes else nullcontext():
        scan = replace(scan, records=word_records(scan.records, settings))
        with closing(VariantMaker(scan, settings)) as maker:
            variants = maker.for_training(folder, on_the_fly)
    held_out = []
    if held_out_folder:
        with variants_folder(held_out_folder, command, inputs=inputs, overwrite=overwrite):
            held_out = maker.held_out(held_out_folder)
    return VariantSet(
        folder=folder,
        records=scan.records,
        variants=variants,
        allowed=maker.sources.allowed,
        settings=settings,
        held_out=held_out,
        lazy=maker.lazy,
        rejected=maker.rejected,
    )
