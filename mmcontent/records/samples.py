"""Samples: rows of a data set, or members of a shard, that carry their images' bytes.

A sample holds all views of one instance. In a shard, `KEY.jpg`, `KEY.txt` and `KEY.json` are its first view,
and `KEY.NAME.jpg`, `KEY.NAME.txt` and `KEY.NAME.json` are another. In a table, `image` may be a list.
"""

import json
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from mmcontent.records.folders import SUFFIXES
from mmcontent.records.rows import Row, as_row, column_names
from mmcontent.utils import limits
from mmcontent.utils.errors import UserError
from mmcontent.utils.text import decode_text

IMAGE_COLUMNS = ("image", "img", "images", *(suffix[1:] for suffix in sorted(SUFFIXES)))
OTHER_NAMES = {"txt": "caption", "captions": "caption", "label": "class", "cls": "class"}
LABELS = ("instance", "class", "domain", "content", "style")
MAKING = ("engine", "seed", "mode")  # what a variant's JSON says under `variant`


class MalformedSample(UserError):
    """One sample cannot be understood. Those around it may be fine."""


class Picture(NamedTuple):
    image: bytes
    mask: bytes | None
    rows: list[Row]  # manifest rows without their paths, one for each caption


class Sample(NamedTuple):
    name: str  # its shard and key: unique, and the same wherever the shards lie
    fields: Mapping[str, Any]

    def pictures(self) -> list[Picture]:
        views: dict[str, dict[str, Any]] = defaultdict(dict)
        for name, value in zip(column_names(list(self.fields)), self.fields.values(), strict=True):
            view, _, kind = ("", "", name) if name.startswith(("content.", "style.")) else name.rpartition(".")
            if view.rpartition(".")[2] == "mask":
                view, kind = view.removesuffix("mask").rstrip("."), "mask"
            if value is not None:
                views[view][kind] = value
        try:
            first = _described(views[""])
            shared = {"instance": self.name} | {k: v for k, v in first.items() if k.startswith(LABELS[:4])}
            pictures = [one for _, view in sorted(views.items()) for one in self._of(shared | _described(view))]
        except (ValueError, TypeError, OSError, RecursionError) as error:
            raise MalformedSample(f"{self.name} is malformed: {error}") from None
        if not pictures:
            raise MalformedSample(f"{self.name} has no 'image'; it has: {', '.join(self.fields)}")
        return pictures

    def _of(self, view: dict[str, Any]) -> list[Picture]:
        images = _listed(next((view[name] for name in IMAGE_COLUMNS if name in view), []))
        captions, masks = _listed(view.get("caption", [])), _listed(view.get("mask", []))
        labels = as_row({name: value for name, value in view.items() if name.startswith(LABELS)}, self.name)
        if isinstance(made := view.get("variant"), dict):
            labels |= as_row({name: made.get(name) for name in MAKING}, self.name)
        if any(len(str(caption)) > limits.CAPTION for caption in captions):
            raise ValueError(f"its caption is longer than {limits.CAPTION:,} characters")
        pictures = []
        for index, image in enumerate(images):
            mine = [captions[index]] if len(captions) == len(images) else captions
            rows = [labels | as_row({"caption": caption}, self.name) for caption in mine] or [labels]
            pictures.append(Picture(_bytes(image), _bytes(masks[index]) if masks[index:] else None, rows))
        return pictures


def _described(view: Mapping[str, Any]) -> dict[str, Any]:
    """One view's fields under our names, with its JSON opened up and its texts decoded."""
    described = view.get("json", {})
    if isinstance(described, bytes | str):
        described = json.loads(described)
    fields = {
        name: value
        for name, value in zip(column_names(list(described)), dict(described).values(), strict=True)
        if name not in IMAGE_COLUMNS and name != "mask"
    } | dict(view)
    for theirs, ours in OTHER_NAMES.items():
        if theirs in fields and (ours not in fields or theirs == "txt"):
            fields[ours] = fields.pop(theirs)
    for name in ("caption", "class"):
        if isinstance(fields.get(name), bytes):
            fields[name] = decode_text(fields[name])
    return fields


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _bytes(image: Any) -> bytes:
    """From raw bytes, a path, or the undecoded form of a `datasets.Image`."""
    if isinstance(image, dict):
        image = image.get("bytes") or image.get("path")
    if isinstance(image, bytes):
        return image
    if "://" in image:
        raise ValueError(f"its image is the address {image}, not the picture itself")
    return Path(image).read_bytes()
