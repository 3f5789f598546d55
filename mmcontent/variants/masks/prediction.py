"""Running the mask models over a data set."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from mmcontent.records.record import Record
from mmcontent.utils.logging import info
from mmcontent.utils.progress import distributed_map
from mmcontent.variants.captions.instances import PLURAL, name_words, named_things
from mmcontent.variants.captions.prompts import content_words, instance_words
from mmcontent.variants.captions.words import MEANS
from mmcontent.variants.masks.cutouts import box_shares, load_source
from mmcontent.variants.masks.selection import Candidates, Masker, choose_box
from mmcontent.variants.settings import VariantSettings

T = TypeVar("T")

REFERENCES = 8  # photos of an instance against which each of its photos is checked
PROBES = 12  # images without words that are tried before all the others
MAX_SCENE_SHARE = 0.6  # of its image, for an object to have a setting around it


def predict_masks(
    records: Sequence[Record], is_cut_out: Sequence[bool], indices: Sequence[int], settings: VariantSettings
) -> dict[int, Path | None]:
    """The mask of each of the records at `indices`, or None where the models are in doubt."""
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


def _without_tight_crops(records: Sequence[Record], indices: Sequence[int], masker: Masker) -> list[int]:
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
    records: Sequence[Record], is_cut_out: Sequence[bool], indices: Sequence[int], masker: Masker
) -> dict[int, tuple[np.ndarray, float]]:
    """Each image's box and its certainty. Photos whose object is given are the first references for the others."""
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

    def describe(index: int) -> Candidates:
        candidates = proposed.get(index) or Candidates.known(_given_box(records[index]))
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
