"""Samples: rows of a data set, or members of a shard, that carry their images' bytes.

A sample holds all views of one instance. In a shard, `KEY.jpg`, `KEY.txt` and `KEY.json` are its first view,
and `KEY.NAME.jpg`, `KEY.NAME.txt` and `KEY.NAME.json` are another. In a table, `image` may be a list.
"""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from mmcontent.records.account import Account, listing
from mmcontent.records.cells import ADDRESS, Row, as_list, as_text, flattened, plain_number
from mmcontent.records.columns import Names, map_columns
from mmcontent.records.downloads import PARALLEL, DownloadFailure, download
from mmcontent.records.images import SUFFIXES
from mmcontent.records.spec import PROPERTIES, DataSpec
from mmcontent.utils import limits
from mmcontent.utils.errors import UserError, first_line
from mmcontent.utils.text import UTF_8, decode_text, encoding_of

PREFERRED: Names = {
    "image": ("image", "img", "images", *(suffix[1:] for suffix in sorted(SUFFIXES))),
    "caption": ("txt", "caption", "title", "text", "captions"),
    "class": ("class", "label", "cls"),
}
FILES = ("image", "more_images", "mask", "negative_image")
SHARED = ("instance", "class", "domain", "group", "split", "content.")  # what the first view says for all
MAKING = ("engine", "seed", "mode")  # what a variant's JSON says under `variant`

View = dict[str, Any]  # under our column names


class MalformedSample(UserError):
    """One sample cannot be understood. Those around it may be fine."""


class Picture(NamedTuple):
    image: bytes
    mask: bytes | None
    rows: list[Row]  # manifest rows without their paths, one for each caption
    negatives: tuple[bytes, ...] = ()


@dataclass(frozen=True)
class Sample:
    """The fields of one row, or the members of an archive that share a key.

    Attributes:
        name: Its shard and key: unique, and the same wherever the shards lie.
        fields: By column, or by what follows the key in a member's name.
        spec: How to read them.
        folder: Where the paths in them count from, if not from the working directory.
    """

    name: str
    fields: Mapping[str, Any]
    spec: DataSpec = field(default_factory=lambda: DataSpec(""))
    folder: Path | None = None

    def pictures(self, account: Account | None = None) -> list[Picture]:
        """Each view. `account` is told which fields were used."""
        account = account or Account(self.name)
        try:
            views = {name: self._described(fields, account) for name, fields in sorted(self.views().items())}
            shared = {name: value for name, value in views.get("", {}).items() if name.startswith(SHARED)}
            labelled = [{"instance": self.name} | shared | view for view in views.values()]
            pictures = [picture for view in labelled for picture in self._pictures(view)]
        except (ValueError, TypeError, OSError, RecursionError) as error:
            raise MalformedSample(f"{self.name} is malformed: {first_line(error)}") from None
        if not pictures:
            raise MalformedSample(f"{self.name} has no 'image'; it has: {listing(self.fields)}")
        for name, view in views.items():
            if "image" not in view and (name or "caption" in view):
                account.tally("words with no picture of their own are unused, in {cases}.", self.name)
        return pictures

    def views(self) -> dict[str, dict[str, Any]]:
        """The fields of each view, by its name. The first has none."""
        mapped = {name.lower() for name in (*self.spec.columns.values(), *self.spec.shared_columns.values())}
        views: dict[str, dict[str, Any]] = defaultdict(dict)
        for spelt, value in self.fields.items():
            name = spelt.strip().lower()
            view, _, kind = ("", "", name) if name.startswith(PROPERTIES) or name in mapped else name.rpartition(".")
            if view.rpartition(".")[2] == "mask":
                view = view.removesuffix("mask").rstrip(".")
                kind = "mask"
            if value is not None:
                views[view][kind] = value
        return views

    def _described(self, own: Mapping[str, Any], account: Account) -> View:
        """One view's fields under our names, with its JSON opened up and its texts decoded."""
        inner = own.get("json", {})
        inner = dict(json.loads(inner) if isinstance(inner, bytes | str) else inner)
        # A path in the JSON says where a picture once was, and the member is the picture.
        inner = {
            name.lower(): value for name, value in inner.items() if name.lower() not in (*PREFERRED["image"], "mask")
        }
        fields = flattened(inner | {name: value for name, value in own.items() if name != "json"}, self.name)
        made = fields.pop("variant") if isinstance(fields.get("variant"), dict) else {}
        columns = map_columns(list(fields), self.spec, PREFERRED)
        view = {name: made[name] for name in MAKING if made.get(name) is not None}
        unused = list(columns.unused)
        for ours, names in columns.sources.items():
            if ours in (*MAKING, "source", "bbox") or (ours in FILES and names[0] not in own):
                unused += names
                continue
            values = [fields[name] if ours in FILES else self._words(fields[name], account) for name in names]
            view[ours] = [one for value in values for one in _listed(value)] if values[1:] else values[0]
            for name in names:
                account.use(ours, f"'{name}'")
        for name in unused:
            if fields[name] not in (None, "", []) and name != "caption" and not name.startswith("__"):
                account.leave(name)
        return view

    def _words(self, value: Any, account: Account) -> Any:
        if not isinstance(value, bytes):
            return plain_number(value)
        try:
            encoding = encoding_of(value, "a member", self.spec.reading.encoding)
            text = decode_text(value, "a member", encoding)
        except UserError as error:
            raise ValueError(str(error)) from None
        if encoding != UTF_8:
            account.tally(f"text was read as {encoding}, in {{cases}}. #encoding=NAME names another.", self.name)
        return text

    def _pictures(self, view: View) -> list[Picture]:
        images = _listed(view.get("image")) + _listed(view.get("more_images"))
        masks = _listed(view.get("mask"))
        captions = list(map(as_text, _listed(view.get("caption"))))
        if any(len(caption) > limits.CAPTION for caption in captions):
            raise ValueError(f"its caption is longer than {limits.CAPTION:,} characters")
        labels = _labels(view)
        labels.setdefault("instance", self.name)
        negatives = tuple(map(self._bytes, _listed(view.get("negative_image"))))
        pictures = []
        for index, image in enumerate(images):
            mine = [captions[index]] if len(captions) == len(images) else captions
            rows = [labels | {"caption": caption} if caption else labels for caption in mine] or [labels]
            mask = self._bytes(masks[index]) if masks[index:] else None
            pictures.append(Picture(self._bytes(image), mask, rows, negatives))
        return pictures

    def _bytes(self, image: Any) -> bytes:
        return picture_bytes(image, self.folder)


def with_downloads(samples: Sequence[Sample]) -> list[Sample]:
    """The samples with bytes in place of the addresses of their pictures, which are downloaded side by side."""
    with ThreadPoolExecutor(PARALLEL) as pool:
        return list(pool.map(_with_downloads, samples))


def _with_downloads(sample: Sample) -> Sample:
    def fetched(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(fetched, value))
        try:
            return download(value) if isinstance(value, str) and ADDRESS.fullmatch(value) else value
        except DownloadFailure as failure:
            return failure

    if all(isinstance(value, bytes) for value in sample.fields.values()):
        return sample
    sources = map_columns(list(sample.fields), sample.spec, PREFERRED).sources
    files = {name: fetched(sample.fields[name]) for ours in FILES for name in sources.get(ours, ())}
    return replace(sample, fields={**sample.fields, **files})


def picture_bytes(image: Any, folder: Path | None = None) -> bytes:
    """From raw bytes, a path, an address, or the undecoded form of a `datasets.Image`."""
    if isinstance(image, DownloadFailure):
        raise image
    if isinstance(image, dict):
        image = image.get("bytes") or image.get("path")
        if isinstance(image, str) and "://" in image:  # a file of a hub repository, perhaps within an archive
            from datasets.utils.file_utils import xopen

            with xopen(image, "rb") as file:
                return file.read()
    if isinstance(image, bytes):
        return image
    if ADDRESS.fullmatch(image):
        return download(image)
    return Path(folder if folder and (folder / image).is_file() else "", image).read_bytes()


def _labels(view: View) -> Row:
    labels = {}
    for ours, value in view.items():
        if ours in (*FILES, "caption"):
            continue
        if ours in ("negative_caption", "box"):
            value = as_list(value)
        elif isinstance(value, list | dict):
            if "." in ours:
                continue
            raise ValueError(f"'{ours}' holds several values; add #{ours}=- to the data's name to pass it over")
        if text := as_text(value):
            labels[ours] = text
    return labels


def _listed(value: Any) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]
