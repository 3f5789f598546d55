"""What `sampling` calls until it uses `generate_variants`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mmcontent.config.schema import Recipe
from mmcontent.records.reading import read_training_data
from mmcontent.records.record import Record
from mmcontent.records.scan import DatasetScan
from mmcontent.records.shards import Shards
from mmcontent.variants import streams
from mmcontent.variants.captions.wording import word_records
from mmcontent.variants.objects import generate_objects
from mmcontent.variants.settings import VariantSettings


def source_records(recipe: Recipe, folder: Path) -> list[Record]:
    data = generate_objects(recipe.data, VariantSettings.of(recipe), folder)
    return read_training_data(data, recipe.folders, recipe.columns, recipe.reading)


def worded(scan: DatasetScan, recipe: Recipe) -> DatasetScan:
    return replace(scan, records=word_records(scan.records, VariantSettings.of(recipe)))


def vary_shards(sources: Sequence[Shards], recipe: Recipe, folder: Path) -> str:
    return streams.vary_shards(sources, VariantSettings.of(recipe), folder, "train")
