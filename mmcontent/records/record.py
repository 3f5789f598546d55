"""The one type that every input format becomes."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from unicodedata import normalize

from mmcontent.utils.errors import UserError

Box = tuple[float, float, float, float]

SPLIT_KINDS = {
    **dict.fromkeys(("train", "training", "trainval", "restval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
SEARCH_SPLITS = {"query": "query", "queries": "query", "gallery": "gallery", "database": "gallery"}


@dataclass(frozen=True, slots=True)
class Record:
    """One image with one caption. An image with several captions is several records.

    Attributes:
        image: The picture's file. One that came from an address or a shard lies in the cache.
        instance: The id of the thing that it shows. See `has_id`.
        label: The `class` column.
        content: Properties of the object by name, from the `content.NAME` columns.
        style: Words of the caption that are style, from the `style.NAME` columns.
        source: For a variant, the image that `engine` made it from, with `seed` and the diffusion `mode`.
        origin: Where the user can find the record, for messages.
        box: Where the object is: left, top, right and bottom, in pixels of the upright image.
        group: What was photographed together, such as one encounter or one video.
        split: The part of the data set, as the user spelt it. `split_kind` says what it means.
        negative_captions: The user's hard negatives: texts that are false of this image.
        negative_images: Likewise, pictures of other things.
        extra: The non-empty cells of the user's other columns. They never reach a fingerprint.
        has_id: False if the user gave no id, so that `instance` is only the name of the file.
        rejected: Whether this is a row without an instance in a manifest that `identify` wrote.
    """

    image: Path
    instance: str
    caption: str | None = None
    label: str | None = None
    mask: Path | None = None
    domain: str | None = None
    content: Mapping[str, str] = field(default_factory=dict)
    style: Mapping[str, str] = field(default_factory=dict)
    source: Path | None = None
    engine: str | None = None
    seed: str | None = None
    mode: str | None = None
    origin: str = field(default="", compare=False)
    box: Box | None = None
    group: str | None = None
    split: str | None = None
    negative_captions: tuple[str, ...] = ()
    negative_images: tuple[Path, ...] = ()
    extra: Mapping[str, str] = field(default_factory=dict, compare=False)
    has_id: bool = field(default=True, compare=False)
    rejected: bool = field(default=False, compare=False)

    @property
    def original(self) -> Path:
        """The real picture whose object this one shows."""
        return self.image if self.source is None or self.mode == "lookalike" else self.source

    def columns(self) -> dict[str, Any]:
        """The record under its manifest column names. Of the rarer columns, only those that are set."""
        rarer = {
            "mask": self.mask,
            "domain": self.domain,
            **{f"content.{name}": value for name, value in self.content.items()},
            **{f"style.{name}": value for name, value in self.style.items()},
            "source": self.source,
            "engine": self.engine,
            "seed": self.seed,
            "mode": self.mode,
            "box": self.box,
            "group": self.group,
            "split": self.split,
            "negative_caption": self.negative_captions or None,
            "negative_image": self.negative_images or None,
        }
        usual = {"image": self.image, "caption": self.caption, "instance": self.instance, "class": self.label}
        return usual | {name: value for name, value in rarer.items() if value is not None}

    def row(self) -> dict[str, Any]:
        """`columns`, followed by the user's other columns: what a manifest holds of this record."""
        row = self.columns()
        if self.rejected:
            row["instance"] = None
        return row | {name: cell for name, cell in self.extra.items() if name not in row}


def split_kind(name: str | None) -> str | None:
    """What a split's name means: "train", "val" or "test", or None if it is not a usual one."""
    return SPLIT_KINDS.get((name or "").lower())


def split_role(name: str | None) -> str | None:
    """`split_kind`, which also knows "query" and "gallery". A row with no split is a training row."""
    if not name:
        return "train"
    return split_kind(name) or SEARCH_SPLITS.get(name.casefold())


def required_role(name: str | None, origin: str) -> str:
    """`split_role`, or a refusal that names the row."""
    if role := split_role(name):
        return role
    raise UserError(f"{origin}: '{name}' is no split. Write train, val, test, query or gallery, or rename the column.")


def is_file_name(instance: str, image: Path | str) -> bool:
    """Whether an id is only the end of its image's path, as the ids that we make up are."""
    if "." not in instance:
        return False
    path = normalize("NFC", Path(image).as_posix())
    return path.endswith("/" + normalize("NFC", instance).lstrip("./"))


def without_namesakes(records: Iterable[Record]) -> list[Record]:
    """An image with no id is named by its path within its data. Where two sets of data share one, number it."""
    files: dict[str, dict[Path, int]] = defaultdict(dict)
    numbered = []
    for record in records:
        number = 1
        is_answer = record.has_id and "guess" in record.extra  # it names a picture of the catalogue, not its own
        if is_file_name(record.instance, record.original) and not is_answer:
            namesakes = files[record.instance]
            number = namesakes.setdefault(record.original, len(namesakes) + 1)
        numbered.append(record if number == 1 else replace(record, instance=f"{record.instance} ({number})"))
    return numbered
