"""What a data set's labels mean in words, for the layouts in which benchmarks are published."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Literal, NamedTuple

from mmcontent.evaluation.inputs import Data
from mmcontent.records.folders import BY_CLASS, read_folder
from mmcontent.records.reading import read_records
from mmcontent.records.record import Record
from mmcontent.records.shards import benchmark_folder, with_test_split
from mmcontent.records.spec import DataSpec
from mmcontent.utils.errors import UserError, optional
from mmcontent.utils.text import read_lines

Scheme = Literal["names", "imagenet", "imagenet-a", "imagenet-r", "objectnet"]

OBJECTNET_FILES = ("folder_to_objectnet_label.json", "objectnet_to_imagenet_1k.json")


class Labelled(NamedTuple):
    """Records, with what their labels mean."""

    records: list[Record]
    names: dict[str, str] | None = None  # the words for each class id, if ids are not words. Two may be equal.
    templates: Sequence[str] = ()  # that came with the data


def read_labelled(
    data: Data, scheme: Scheme = "names", folders: str | None = None, usual: Sequence[str] = BY_CLASS
) -> Labelled:
    """Read any data, or a folder of CLIP_benchmark's. `scheme` says what the labels are."""
    spec = with_test_split(DataSpec.of(data, folders))
    if scheme == "objectnet" and not benchmark_folder(spec):
        return _objectnet(spec.path)
    records = read_records(spec, usual=usual)
    if folder := benchmark_folder(spec):
        return _clip_benchmark(records, folder)
    are_synsets = all(re.fullmatch(r"n\d{8}", record.label or "") for record in records)
    return _imagenet(records, scheme) if scheme != "names" or are_synsets else Labelled(records)


def imagenet_templates() -> list[str]:
    """OpenAI's eighty prompts."""
    return [template("{}") for template in optional("open_clip", "openclip").OPENAI_IMAGENET_TEMPLATES]


def _imagenet(records: Sequence[Record], scheme: Scheme) -> Labelled:
    """Labels may be WordNet ids, WordNet lemmas as on the hub, or indices into the scheme's classes."""
    everything = _timm_lines("imagenet_synsets.txt")
    classes = everything if scheme in ("names", "imagenet") else _timm_lines(f"{scheme.replace('-', '_')}_synsets.txt")
    lemmas = dict(line.split("\t", 1) for line in _timm_lines("imagenet_synset_to_lemma.txt"))
    ids = {lemmas[synset]: synset for synset in reversed(classes)} | {synset: synset for synset in classes}
    ids |= {"crane2": "n03126707"} if "n03126707" in ids else {}  # the machine, as the hub tells it from the bird
    numbers = [int(record.label) for record in records if record.label and record.label.isdecimal()]
    order = everything if max(numbers, default=0) >= len(classes) else classes
    ids |= {str(index): synset for index, synset in enumerate(order) if synset in ids}
    mapped = []
    for record in records:
        label = str(int(record.label)) if record.label and record.label.isdecimal() else record.label
        if label not in ids:
            raise UserError(
                f"{record.origin}: '{record.label}' is no class of {scheme.replace('names', 'imagenet')}. "
                "Name class folders by WordNet id, such as n01440764, or by index."
            )
        mapped.append(replace(record, label=ids[label]))
    names = dict(zip(everything, optional("open_clip", "openclip").IMAGENET_CLASSNAMES, strict=True))
    scored = sorted({str(record.label) for record in mapped}) if scheme == "names" else classes
    return Labelled(mapped, {synset: names[synset] for synset in scored})


def _objectnet(folder: Path) -> Labelled:
    """The classes that ObjectNet shares with ImageNet, under ObjectNet's names."""
    try:
        labels, shared = (json.loads((folder / "mappings" / name).read_bytes()) for name in OBJECTNET_FILES)
    except (OSError, ValueError):
        files = " and ".join(f"mappings/{name}" for name in OBJECTNET_FILES)
        raise UserError(f"{folder} lacks a readable {files}. Use a copy of ObjectNet that has them.") from None
    names = {name: label.lower().replace("/", " or ") for name, label in labels.items() if label in shared}
    return Labelled([one for one in read_folder(folder / "images", "class", ()) if one.label in names], names)


def _clip_benchmark(records: list[Record], folder: Path) -> Labelled:
    """Classes are keyed by their index, since two of ImageNet's have the same name."""
    names = {str(index): name for index, name in enumerate(read_lines(folder / "classnames.txt"))}
    indexed = [replace(record, label=record.extra.get("cls", record.label)) for record in records]
    return Labelled(indexed, names or None, read_lines(folder / "zeroshot_classification_templates.txt"))


@cache
def _timm_lines(name: str) -> list[str]:
    return (resources.files(optional("timm.data", "openclip")) / "_info" / name).read_text("utf-8").splitlines()
