"""Samples: rows of a data set, or members of a shard, that carry their images' bytes.

A sample holds all views of one instance. In a shard, `KEY.jpg`, `KEY.txt` and `KEY.json` are its first view,
and `KEY.NAME.jpg`, `KEY.NAME.txt` and `KEY.NAME.json` are another. In a table, `image` may be a list.
"""

import io
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from mmcontent.records.account import Account, listing
from mmcontent.records.cells import ADDRESS, Cells, Names, Words, as_box, plain_cells
from mmcontent.records.columns import FILES, ColumnMap, map_columns
from mmcontent.records.downloads import PARALLEL, DownloadFailure, download
from mmcontent.records.images import SUFFIXES, image_size
from mmcontent.records.lazy import box_in_pixels
from mmcontent.records.rows import captioned, words_of
from mmcontent.records.spec import PROPERTIES, DataSpec
from mmcontent.utils.errors import UserError, first_line
from mmcontent.utils.text import decode_text, encoding_of, is_code_page

PREFERRED: Names = {
    "image": ("image", "img", "images", *(suffix[1:] for suffix in sorted(SUFFIXES))),
    "caption": ("txt", "caption", "title", "text", "captions"),
    "class": ("class", "label", "cls"),
}
SHARED = ("instance", "class", "domain", "group", "split", "content.")  # what the first view says for all
MAKING = ("engine", "seed", "mode")  # what a variant's JSON says under `variant`
NOT_READ = (*MAKING, "source", "bbox")  # other programs' samples use these names for other things


class MalformedSample(UserError):
    """One sample cannot be understood. Those around it may be fine."""


class Picture(NamedTuple):
    image: bytes
    mask: bytes | None
    rows: list[Words]  # manifest rows without their paths, one for each caption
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
        try:
            pictures = list(self._pictures(account or Account(self.name)))
        except UserError as error:
            raise MalformedSample(first_line(error)) from None
        except (ValueError, TypeError, OSError, RecursionError) as error:
            raise MalformedSample(f"{self.name} is malformed: {first_line(error)}") from None
        if not pictures:
            raise MalformedSample(f"{self.name} has no 'image'; it has: {listing(self.fields)}")
        return pictures

    def _pictures(self, account: Account) -> Iterator[Picture]:
        shared = {"instance": self.name}
        for view, own in sorted(self._views().items()):
            cells, columns, made = self._as_row(own, account)
            row = shared | words_of(cells, columns, self.name, account) | made
            if not view:
                shared = {ours: text for ours, text in row.items() if ours.startswith(SHARED)}
            images, masks, negatives = (
                [picture_bytes(one, self.folder) for name in columns.names(*ours) for one in _listed(cells[name])]
                for ours in (["image", "more_images"], ["mask"], ["negative_image"])
            )
            if not images and (view or columns.names("caption")):
                account.tally("words with no picture of their own are unused, in {cases}.", self.name)
            for index, rows in enumerate(captioned(row, cells, columns, len(images), self.name)):
                if box := as_box(row.get("box", "")):
                    box = box_in_pixels(box, image_size(io.BytesIO(images[index])), self.name)
                    rows = [one | {"box": " ".join(map(str, box))} for one in rows]
                yield Picture(images[index], masks[index] if masks[index:] else None, rows, tuple(negatives))

    def _views(self) -> dict[str, dict[str, Any]]:
        """The fields of each view, by its name. The first has none."""
        mapped = {name.lower() for name in self.spec.columns.values()}
        views: dict[str, dict[str, Any]] = defaultdict(dict)
        for spelt, value in self.fields.items():
            name = spelt.strip().lower()
            view, _, kind = ("", "", name) if name.startswith(PROPERTIES) or name in mapped else name.rpartition(".")
            if view.rpartition(".")[2] == "mask":
                view, kind = view.removesuffix("mask").rstrip("."), "mask"
            if value is not None:
                views[view][kind] = value
        return views

    def _as_row(self, own: Cells, account: Account) -> tuple[Cells, ColumnMap, Words]:
        """One view with its JSON opened up and its texts decoded, what each cell is for, and how a variant was made."""
        inner = own.get("json", {})
        inner = dict(json.loads(inner) if isinstance(inner, bytes | str) else inner)
        # A path in the JSON says where a picture once was, and the member is the picture.
        inner = {name.lower(): inner[name] for name in inner if name.lower() not in (*PREFERRED["image"], "mask")}
        cells = plain_cells(inner | {name: value for name, value in own.items() if name != "json"})
        made = cells.pop("variant") if isinstance(cells.get("variant"), dict) else {}
        sources, unused = map_columns(list(cells), self.spec, PREFERRED)
        for ours, names in list(sources.items()):
            if (ours in NOT_READ and ours not in self.spec.columns) or (ours in FILES and names[0] not in own):
                unused += sources.pop(ours)
            elif ours not in FILES:
                cells |= {name: self._text(cells[name], account) for name in names if isinstance(cells[name], bytes)}
        unused = [name for name in unused if name != "caption" and not name.startswith("__")]
        account.note_columns(sources, unused, {name for name in cells if cells[name] not in (None, "", [])})
        making = {name: str(made[name]) for name in MAKING if made.get(name) is not None}
        return cells, ColumnMap(sources, unused), making

    def _text(self, content: bytes, account: Account) -> str:
        encoding = encoding_of(content, self.spec.encoding)
        if is_code_page(encoding) and not self.spec.encoding:
            account.tally(f"text was read as {encoding}, in {{cases}}. #encoding=NAME names another.", self.name)
        return decode_text(content, self.name, encoding)


def with_class_names(stream: Any) -> Iterator[dict[str, Any]]:
    """The rows of a `datasets.IterableDataset`, with classes by name and with pictures left for our own decoder."""
    import datasets

    features = stream.features or {}
    names = {key: dict(enumerate(one.names)) for key, one in features.items() if isinstance(one, datasets.ClassLabel)}
    for row in stream.decode(False) if features else stream:
        yield row | {key: names[key].get(row[key]) for key in names}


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
    names = map_columns(list(sample.fields), sample.spec, PREFERRED).names(*FILES)
    return replace(sample, fields={**sample.fields, **{name: fetched(sample.fields[name]) for name in names}})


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


def _listed(value: Any) -> list[Any]:
    return [one for one in (value if isinstance(value, list) else [value]) if one is not None]
