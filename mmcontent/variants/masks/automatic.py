"""Which images need a mask that their data does not give, and how each gets it."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from mmcontent.config.sections.variants import Masks
from mmcontent.records.images import image_size, load_with_mask
from mmcontent.records.record import Record
from mmcontent.utils.hashing import digest, file_digest
from mmcontent.utils.logging import info
from mmcontent.utils.progress import distributed_map
from mmcontent.variants.captions.prompts import SETTING
from mmcontent.variants.captions.words import BESIDE
from mmcontent.variants.masks.cutouts import LONGEST, box_shares, cached_mask, load_source
from mmcontent.variants.settings import VariantSettings

MIN_SCENE = 160  # pixels: an image with a shorter side is a crop of its object, not a scene
NEIGHBOURS = re.compile(rf"\b(?:{BESIDE}|between)\b|^with\s")  # in a setting, these bring in other objects


def needs_model(record: Record, is_cut_out: bool, settings: Masks) -> bool:
    """Whether models should look for this record's object.

    Args:
        record: A record whose words are marked.
        is_cut_out: Whether its transparency or plain backdrop already sets something apart.
        settings: How masks are found.
    """
    if record.mask or not settings.auto:
        return False
    if record.box:
        return not is_cut_out
    setting = record.style.get(SETTING, "")
    if is_cut_out:  # a plain backdrop would leave the props with the object, but transparency is trusted
        return bool(NEIGHBOURS.search(setting)) and load_with_mask(record.image, None, 32)[1] is None
    return bool(setting) or min(image_size(record.image)) >= MIN_SCENE


def find_masks(
    records: Sequence[Record], is_cut_out: Sequence[bool], indices: Sequence[int], settings: VariantSettings
) -> dict[int, Record]:
    """Those of the records at `indices` that got a mask, with it. All processes must call this together."""
    needed = distributed_map(
        "Finding the objects", lambda index: needs_model(records[index], is_cut_out[index], settings.masks), indices
    )
    by_model = [index for index, is_needed in zip(indices, needed, strict=True) if is_needed]
    masks: dict[int, Path | None] = {}
    if by_model:
        from mmcontent.variants.masks.prediction import predict_masks

        info(f"{len(by_model)} images have no mask or plain backdrop, so models look for their objects.")
        masks = predict_masks(records, is_cut_out, by_model, settings)
    boxed = [index for index in indices if records[index].box and not (records[index].mask or masks.get(index))]
    masks |= zip(boxed, distributed_map("Making masks", _box_mask, [records[index] for index in boxed]), strict=True)
    return {index: replace(records[index], mask=mask) for index, mask in masks.items() if mask}


def _box_mask(record: Record) -> Path | None:
    """With no model: what stands out of a plain backdrop inside the box, or else the whole box."""

    def make() -> tuple[np.ndarray, float]:
        source = load_source(record, LONGEST)
        height, width = source.pixels.shape[:2]
        left, top, right, bottom = (box_shares(record) * [width, height, width, height]).round().astype(int)
        mask = np.zeros((height, width), bool)
        mask[top:bottom, left:right] = True
        if source.mask is not None and (inside := mask & (source.mask > 0.5)).any():
            mask = inside
        return mask, 1.0

    return cached_mask(digest("box", file_digest(record.image), record.box), make, 0.0)
