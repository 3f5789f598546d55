"""Making variants with no model."""

from mmcontent.config.settings import build_recipe
from mmcontent.records.scan import DatasetScan
from mmcontent.variants.generation import generate_variants
from mmcontent.variants.settings import VariantSettings

NO_MODELS = {"gate.enabled": False, "masks.auto": False, "cache": False, "variants.size": 48}


def settings(named=None, **variants):
    """Settings that need no model, with dotted keys and then keys of the `variants` section."""
    keys = NO_MODELS | (named or {}) | {f"variants.{key}": value for key, value in variants.items()}
    return VariantSettings.of(build_recipe({"data": "unused", "output": "unused"} | keys))


def vary(records, folder, named=None, **variants):
    return generate_variants(DatasetScan.of(records), settings(named, **variants), folder)
