"""The variants stage for streamed data: shards are copied one at a time, with variants added to their samples."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from mmcontent.records.manifest import read_manifest
from mmcontent.records.pack import shard_file, unpack, write_shard
from mmcontent.records.record import Record, required_role
from mmcontent.records.scan import DatasetScan
from mmcontent.records.shards import Shards, open_shards
from mmcontent.utils import distributed
from mmcontent.utils.errors import UserError
from mmcontent.utils.files import remove, write_json
from mmcontent.utils.hashing import digest
from mmcontent.utils.logging import info
from mmcontent.utils.outputs import Inputs, output_folder
from mmcontent.variants.edits import Choice, Vocabulary
from mmcontent.variants.engines.base import ENGINES, Engine
from mmcontent.variants.generation import paint_for_training, prepare_sources
from mmcontent.variants.planning import default_views, variant_counts
from mmcontent.variants.settings import VariantSettings
from mmcontent.variants.sources import ALL_TRAITS
from mmcontent.variants.wording import mark_words, word_records

SECTIONS = ("variants", "diffusion", "gate", "masks", "captions")
NOT_SHAPING = ("variants.prompts", "variants.shards", "diffusion.batch_size", "diffusion.offload")
STREAM_MARK = "shards/.made_from.json"  # a hash of the data and settings that the copies were made from


@dataclass(frozen=True)
class StreamedVariants:
    """The counterpart of `VariantSet` for streamed data.

    Attributes:
        sources: The shards to stream: the copies with variants, or else the originals.
        settings: What they were made with.
    """

    sources: Sequence[Shards]
    settings: VariantSettings

    @property
    def vocabulary(self) -> Vocabulary:
        return self.settings.vocabulary

    def allowed(self, instance: str) -> Mapping[str, Sequence[Choice]]:
        """The look-alikes of a streamed instance are unknown, so no choice may remove any of its traits."""
        return self._harmless

    def worded(self, records: Sequence[Record]) -> list[Record]:
        """The records of one sample with their words marked. Its pictures are not looked at."""
        return mark_words(records, self.settings, has_plain_backdrop=lambda _: True)

    @cached_property
    def _harmless(self) -> Mapping[str, Sequence[Choice]]:
        return self.vocabulary.allowed(ALL_TRAITS)


def generate_streamed_variants(
    sources: Sequence[Shards], settings: VariantSettings, folder: Path, *, overwrite: bool = False
) -> StreamedVariants:
    """Prepare shards for a run. They are copied only if the settings ask for variants or for a caption model."""
    variants = settings.variants
    has_costly_engine = any(not ENGINES.get(name).is_cheap for name in settings.engines)
    is_implied = has_costly_engine or variants.fraction < 1 or variants.shards
    if variants.per_image or (variants.per_image is None and is_implied):
        copies = vary_shards(sources, settings, folder, "train", overwrite=overwrite)
    elif settings.captions.model or settings.captions.captioner:
        copies = vary_shards(sources, settings.with_variants(per_image=0), folder, "train", overwrite=overwrite)
    else:
        if variants.per_image is None:
            info("Streamed data gets no image variants unless variants.per_image is set.")
        return StreamedVariants(sources, settings)
    return StreamedVariants(open_shards(copies) or (), settings)


def vary_shards(
    sources: Sequence[Shards],
    settings: VariantSettings,
    folder: Path,
    command: str,
    *,
    inputs: Inputs = (),
    overwrite: bool = False,
) -> str:
    """Copy shards into `folder` with variants added, and return the name of the copies.

    Only one shard is ever unpacked, so look-alikes are sought within it. Finished copies are not made again.
    Rows of a split that does not train are copied, but get no variants and appear in none.
    """
    shards = [(source, shard) for source in sources for shard in range(source.count)]
    settings = settings.with_variants(enough_views=settings.variants.enough_views or default_views(1))
    mark = digest([source.fingerprint for source in sources], _shaping(settings))
    settings = replace(settings, cache=False)
    engines: dict[str, Engine] = {}
    # Finished copies are never replaced unasked, so the guard need not hash them, which would take long.
    with output_folder(folder, command, inputs=inputs, overwrite=overwrite, writes=()):
        distributed.on_main(lambda: _claim(folder, mark, overwrite))
        try:
            for index, shard in enumerate(shards):
                target = shard_file(folder / "shards", index)
                if distributed.on_main(target.exists):
                    continue
                info(f"Shard {index + 1} of {len(shards)}")
                work = folder / "verdicts" / f"{index:06}"
                manifest = distributed.on_main(partial(unpack, [shard], f"shard {index}", work / "sources"))
                scan = DatasetScan.of(read_manifest(manifest))
                scan.require_usable(settings.max_unreadable)
                records = word_records(scan.records, settings)
                if trained := [record for record in records if required_role(record.split, record.origin) == "train"]:
                    records = records + _vary_shard(replace(scan, records=trained), settings, engines, work)
                distributed.on_main(partial(_finish, target, records, work))
        finally:
            for engine in engines.values():
                engine.close()
    return f"{(folder / 'shards').resolve()}/shard-{{000000..{len(shards) - 1:06}}}.tar"


def _vary_shard(scan: DatasetScan, settings: VariantSettings, engines: dict[str, Engine], work: Path) -> list[Record]:
    """The variants of one shard. `engines` is updated, so that the next shard can take over their loaded weights."""
    counts = variant_counts(scan.records, settings.variants, lambda record: scan.seen[record.picture].digest)
    images = prepare_sources(scan, settings, counts)
    for name in settings.engines:
        engines[name] = engines[name].for_sources(images) if name in engines else ENGINES.get(name)(images, settings)
    return paint_for_training(images, engines, counts, work).variants


def _shaping(settings: VariantSettings) -> dict[str, Any]:
    """The keys that shape the copies."""
    keys = {f"{name}.{key}": value for name in SECTIONS for key, value in getattr(settings, name).model_dump().items()}
    return {key: value for key, value in keys.items() if key not in NOT_SHAPING}


def _claim(folder: Path, mark: str, overwrite: bool) -> None:
    note = folder / STREAM_MARK
    shards = sorted(folder.glob("shards/shard-*.tar"))
    if shards and not (note.exists() and json.loads(note.read_bytes()) == mark):
        if not overwrite:
            raise UserError(
                f"{note.parent} holds shards made from other data or settings, such as {shards[0].name}. "
                "Choose a new folder, or add --overwrite."
            )
        for stale in [*shards, folder / "verdicts"]:
            remove(stale)
    write_json(note, mark)


def _finish(target: Path, records: Sequence[Record], work: Path) -> None:
    write_shard(target, records)
    for name in ("sources", "images", "notes", "manifest.csv"):
        remove(work / name)
