"""From the data that a recipe names to records that are ready to vary, and from there to files of variants."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mmcontent.config.schema import Recipe
from mmcontent.records.manifest import read_manifest
from mmcontent.records.pack import shard_file, write_shard
from mmcontent.records.reading import read_records
from mmcontent.records.record import Record, without_namesakes
from mmcontent.records.scan import DatasetScan
from mmcontent.records.shards import Shards, streamed
from mmcontent.records.unpack import unpack
from mmcontent.utils import distributed
from mmcontent.utils.errors import UserError, optional
from mmcontent.utils.files import remove, write_json
from mmcontent.utils.hashing import digest
from mmcontent.utils.logging import info
from mmcontent.utils.progress import distributed_map
from mmcontent.variants.captions.rules import mark_style
from mmcontent.variants.planning import VariantMaker, generator_of, vocabulary_of

SHAPING = ("variants.", "diffusion.", "gate.", "masks.", "captions.")
NOT_SHAPING = ("variants.prompts", "variants.shards", "diffusion.batch_size", "diffusion.offload")


def make_variants(recipe: Recipe) -> None:
    """What `mmcontent variants` does. The recipe's output is the folder for them."""
    out, name = Path(recipe.output), ", ".join(recipe.data)
    vocabulary_of(recipe.variants)
    manifest = out / "manifest.csv"
    if manifest.exists() and not all(record.source for record in read_manifest(manifest)):
        raise UserError(f"{manifest} is not a manifest of variants, and would be lost. Choose another --out.")
    for data in map(Path, recipe.data):
        if data.is_dir() and out.resolve().is_relative_to(data.resolve()):
            raise UserError(f"{out} lies inside {data}, where variants would pass for sources. Choose another --out.")
    if sources := streamed(recipe.data, recipe.stream):
        info(f"Train on {vary_shards(sources, recipe, out)}")
        return
    scan = DatasetScan.of(source_records(recipe, out))
    scan.require_usable(recipe.max_unreadable)
    generator = generator_of(recipe)
    if not VariantMaker(worded(scan, recipe), recipe, generator).for_training(out):
        raise UserError(f"{name} needs no variants: it has enough views, or no source image. Set --per-image.")


def source_records(recipe: Recipe, folder: Path) -> list[Record]:
    """The records of the recipe's data. Objects for `words:` are generated below `folder`."""
    records = []
    for index, name in enumerate(recipe.data):
        if name.startswith("words:"):
            words = optional("mmcontent.variants.engines.diffusion.words", "diffusion")
            name = str(words.imagine(name, recipe, folder / f"objects{f'-{index}' if index else ''}"))
        records += read_records(name, recipe.folders)
    return without_namesakes(records) if recipe.data[1:] else records


def worded(scan: DatasetScan, recipe: Recipe) -> DatasetScan:
    """With captions where there were none, style words marked, and rewrites as further rows."""
    settings, records = recipe.captions, scan.records
    if settings.captioner:
        from mmcontent.variants.captions.models import Captioner

        described = {record.image for record in records if record.caption or record.source}
        bare = [record for record in records if record.image not in described]
        made = iter(distributed_map("Captioning", Captioner(settings.captioner).captioned, bare, one_by_one=True))
        records = [record if record.image in described else next(made) for record in records]
    if settings.split:
        cues = vocabulary_of(recipe.variants).cues
        records = [mark_style(record, cues) for record in records]
    if settings.model:
        from mmcontent.variants.captions.models import Writer

        writer = Writer(settings.model, recipe.variants.seed)

        def reword(record: Record) -> list[Record]:
            if record.source or not record.caption:
                return [record]
            record = writer.split(record) if settings.split else record
            return [record, *writer.rewrites(record, settings.rewrites)]

        records = [row for rows in distributed_map("Rewording", reword, records, one_by_one=True) for row in rows]
    return replace(scan, records=records)


def vary_shards(sources: Sequence[Shards], recipe: Recipe, folder: Path) -> str:
    """Copy large data a shard at a time, adding variants to its samples, and return the name of the copies.

    Only one shard is ever unpacked, so look-alikes are sought within it.
    """
    shards = [(source, shard) for source in sources for shard in range(source.count)]
    settings = {key: value for key, value in recipe.flat().items() if key.startswith(SHAPING)}
    mark = digest([one.fingerprint for one in sources], {k: v for k, v in settings.items() if k not in NOT_SHAPING})
    distributed.on_main(lambda: _claim(folder / "shards", mark))
    generator = generator_of(recipe)
    plain = recipe.changed("variants", shards=False).model_copy(update={"cache": False})
    for index, shard in enumerate(shards):
        target, work = shard_file(folder / "shards", index), folder / "verdicts" / f"{index:06}"
        if distributed.on_main(target.exists):
            continue
        info(f"Shard {index + 1} of {len(shards)}")
        manifest = distributed.on_main(lambda: unpack([shard], f"shard {index}", work / "sources"))  # noqa: B023
        scan = DatasetScan.of(read_manifest(manifest))
        scan.require_usable(recipe.max_unreadable)
        scan = worded(scan, recipe)
        records = scan.records + VariantMaker(scan, plain, generator).for_training(work)
        distributed.on_main(lambda: _finish(target, records, work))  # noqa: B023
    return f"{(folder / 'shards').resolve()}/shard-{{000000..{len(shards) - 1:06}}}.tar"


def _claim(folder: Path, mark: str) -> None:
    note = folder / "made_from.json"
    if any(folder.glob("shard-*.tar")) and not (note.exists() and json.loads(note.read_bytes()) == mark):
        raise UserError(f"{folder} holds shards made from other data or settings. Choose a new folder.")
    write_json(note, mark)


def _finish(target: Path, records: Sequence[Record], work: Path) -> None:
    write_shard(target, records)
    for name in ("sources", "images", "notes", "manifest.csv"):
        remove(work / name)
