"""Which images need a mask that their data does not give, and how each gets it."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from mmcontent.config.sections.variants import Masks
from mmcontent.records.images import image_size, load_with_mask
from mmcontent.records.record import Record
from mmcontent.utils.hashing import digest, file_digest
from mmcontent.utils.logging import info
from mmcontent.utils.progress import distributed_map
from mmcontent.variants.captions.instances import PLURAL, name_words, named_things
from mmcontent.variants.captions.prompts import SETTING, content_words, instance_words
from mmcontent.variants.captions.words import BESIDE, MEANS
from mmcontent.variants.masks.cutouts import LONGEST, box_shares, cached_mask, load_source
from mmcontent.variants.settings import VariantSettings

if TYPE_CHECKING:
    from mmcontent.variants.masks.selection import Masker

T = TypeVar("T")

REFERENCES = 8  # photos of an instance against which each of its photos is checked
PROBES = 12  # images without words that are tried before all the others
MAX_SCENE_SHARE = 0.6  # of its image, for an object to have a setting around it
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
        info(f"{len(by_model)} images have no mask or plain backdrop, so models look for their objects.")
        masks = predict_masks(records, is_cut_out, by_model, settings)
    boxed = [index for index in indices if records[index].box and not (records[index].mask or masks.get(index))]
    masks |= zip(boxed, distributed_map("Making masks", _box_mask, [records[index] for index in boxed]), strict=True)
    return {index: replace(records[index], mask=mask) for index, mask in masks.items() if mask}


def predict_masks(
    records: Sequence[Record], is_cut_out: Sequence[bool], indices: Sequence[int], settings: VariantSettings
) -> dict[int, Path | None]:
    """The mask of each of the records at `indices`, or None where the models are in doubt."""
    from mmcontent.variants.masks.selection import Masker  # loads transformers, which most catalogues do not need

    min_confidence = settings.masks.confidence
    masker = Masker(settings)
    boxed = [index for index in indices if records[index].box]
    unboxed = [index for index in indices if not records[index].box]
    single = {index for index in unboxed if shows_one_thing(records[index])}
    several = [index for index in unboxed if index not in single]
    boxes = {index: (box_shares(records[index]), 1.0) for index in boxed}
    boxes |= _choose_boxes(records, is_cut_out, _without_tight_crops(records, sorted(single), masker), masker)

    def outline(index: int) -> Path | None:
        box, certainty = boxes[index]
        if certainty < min_confidence:
            return None
        return masker.outline(records[index].image, box, min_confidence / max(certainty, 1e-6))

    def outline_all(index: int) -> Path | None:
        return masker.outline_all(records[index], min_confidence)

    return _map("Making masks", outline, list(boxes)) | _map("Making masks", outline_all, several)


def shows_one_thing(record: Record) -> bool:
    """Whether the instance is one object. "A man and his dog" is not, unless that is its name."""
    words = instance_words(record) or ""
    name = name_words(record.instance).casefold() if record.has_id else ""
    if MEANS.search(words) or (name and name == content_words(words)):
        return True
    things = named_things(record)
    return len(things) < 2 and not (things and PLURAL.match(things[0]))


def _without_tight_crops(records: Sequence[Record], indices: Sequence[int], masker: "Masker") -> list[int]:
    """Leave out all images without words if a few of them show that there is little to cut away."""
    wordless = {index for index in indices if not (records[index].caption or records[index].label)}
    if len(wordless) <= 2 * PROBES:
        return list(indices)
    probes = sorted(wordless)[:: len(wordless) // PROBES][:PROBES]
    scenes = 0
    for found in _map("Finding the objects", lambda index: masker.propose(records[index]), probes).values():
        left, top, right, bottom = found.boxes[0]
        scenes += found.certainties[0] > 0.5 and (right - left) * (bottom - top) < MAX_SCENE_SHARE
    if 2 * scenes >= len(probes):
        return list(indices)
    info(
        f"Only {scenes} of {len(probes)} images without words show a clear object in a setting, so none of the "
        f"{len(wordless)} is cut out. To have them cut out, add captions, classes or boxes."
    )
    return [index for index in indices if index not in wordless]


def _choose_boxes(
    records: Sequence[Record], is_cut_out: Sequence[bool], indices: Sequence[int], masker: "Masker"
) -> dict[int, tuple[np.ndarray, float]]:
    """Each image's box and its certainty. Photos whose object is given are the first references for the others."""
    from mmcontent.variants.masks.selection import CandidateBoxes, choose_box

    proposed = _map("Finding the objects", lambda index: masker.propose(records[index]), indices)
    instances = {records[index].instance for index in indices}
    references: dict[str, list[int]] = defaultdict(list)
    given = [
        index for index, record in enumerate(records) if (is_cut_out[index] or record.box) and index not in proposed
    ]
    for index in [*given, *indices]:
        instance = records[index].instance
        if instance in instances and len(references[instance]) <= REFERENCES:
            references[instance].append(index)

    def describe(index: int) -> CandidateBoxes:
        candidates = proposed.get(index) or CandidateBoxes.known(_given_box(records[index]))
        return masker.describe(records[index].image, candidates)

    compared = {index for index in indices if len(references[records[index].instance]) > 1}
    compared |= {index for group in references.values() if len(group) > 1 for index in group}
    candidates = proposed | _map("Comparing photos", describe, sorted(compared))
    chosen = {}
    for index in indices:
        others = [candidates[other] for other in references[records[index].instance] if other != index]
        chosen[index] = choose_box(candidates[index], others)
    return chosen


def _given_box(record: Record) -> np.ndarray:
    if record.box:
        return box_shares(record)
    source = load_source(record, 256)
    left, top, width, height = source.bounds()
    return np.array([left, top, left + width, top + height]) / np.tile(source.pixels.shape[1::-1], 2)


def _map(title: str, work: Callable[[int], T], indices: Sequence[int]) -> dict[int, T]:
    return dict(zip(indices, distributed_map(title, work, indices, one_by_one=True), strict=True))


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
