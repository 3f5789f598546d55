"""The one type that every input format becomes."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal
from unicodedata import normalize

from mmcontent.records.lazy import Box, Crop, picture_of
from mmcontent.utils.errors import UserError

UNKNOWN = "unknown"  # as an `instance`: the picture shows none of the user's objects
BOX_COLUMNS = ("xmin", "ymin", "xmax", "ymax")
BOX_SUFFIX = re.compile(r"#[-\d.]+(,[-\d.]+){3}$")  # ends the id of a box that has none
SPLIT_KINDS = {
    **dict.fromkeys(("train", "training", "trainval", "restval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
SEARCH_SPLITS = {"query": "query", "queries": "query", "gallery": "gallery", "database": "gallery"}

EMPTY: Mapping[str, str] = {}  # shared by all records, since three dicts each would add a fifth to their memory

Review = Literal["unreviewed", "reviewed", "unsure"]
RowKey = tuple[str, Box | None]


@dataclass(frozen=True, slots=True)
class Record:
    """One image, or one box of an image, with one caption. Several captions are several records.

    Attributes:
        image: The image file. One that came from an address or a shard lies in the cache.
        instance: The id of the object that it shows. See `has_id`.
        label: The `class` column.
        content: Properties of the object by name, from the `content.NAME` columns.
        style: Words of the caption that are style, from the `style.NAME` columns.
        source: For a variant, the image that `engine` made it from, with `seed` and the diffusion `mode`.
        origin: The file and row that it was read from, for messages.
        box: Where the object is: left, top, right and bottom, in pixels of the upright image.
        group: What was photographed together, such as one encounter or one video.
        split: The part of the data set, as the user spelt it. `split_kind` says what it means.
        negative_captions: The user's hard negatives: texts that are false of this image.
        negative_images: The user's hard negatives: pictures of other objects.
        extra: The non-empty cells of the user's other columns. They are not part of the data's fingerprint.
        has_id: False if the user gave no id, so that `instance` is made from the file's name and the box.
        address: The URL from which `image` was downloaded.
        unknown: Whether the picture is known to show none of the user's objects: it was marked so, or it is a
            scene with no box in a file of boxes.
        review: Set only for the rows of an answers file. A row is "reviewed" once a person has confirmed or
            corrected it, and "unsure" if they could not tell. The model's guess is in `extra`, never in `instance`.
        partly_reviewed: In training data, whether other boxes of this photo were left out as pending. The rest of
            such a photo is not known to be background.
    """

    image: Path
    instance: str
    caption: str | None = None
    label: str | None = None
    mask: Path | None = None
    domain: str | None = None
    content: Mapping[str, str] = field(default_factory=lambda: EMPTY)
    style: Mapping[str, str] = field(default_factory=lambda: EMPTY)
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
    extra: Mapping[str, str] = field(default_factory=lambda: EMPTY, compare=False)
    has_id: bool = field(default=True, compare=False)
    address: str | None = field(default=None, compare=False)
    unknown: bool = False
    review: Review | None = field(default=None, compare=False)
    partly_reviewed: bool = field(default=False, compare=False)

    @property
    def picture(self) -> Path | Crop:
        """What a model sees of this record: the boxed region, or else the whole image."""
        return picture_of(self.image, self.box)

    @property
    def files(self) -> tuple[Path, ...]:
        """The image, its mask and its negatives."""
        return ((self.image, self.mask) if self.mask else (self.image,)) + self.negative_images

    @property
    def location(self) -> Path | str:
        """What to store in order to find the image again: its address, or else its path."""
        return self.address or self.image

    @property
    def key(self) -> RowKey:
        """Equal for two records of the same picture, whatever their labels."""
        return row_key(self.location, self.box)

    @property
    def is_pending(self) -> bool:
        """Whether this is a row of an answers file that no person has decided. It is not a label of any kind."""
        return self.review in ("unreviewed", "unsure")

    @property
    def original(self) -> Path:
        """The real image whose object this one shows."""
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
        instance = UNKNOWN if self.unknown else self.instance
        usual = {"image": self.image, "caption": self.caption, "instance": instance, "class": self.label}
        return usual | {name: value for name, value in rarer.items() if value is not None}

    def row(self) -> dict[str, Any]:
        """What a manifest holds of this record: `columns`, with the address and the user's other columns."""
        row = self.columns() | {"image": self.location}
        if row.pop("box", None):
            row |= box_cells(self.box)
        if self.is_pending:
            row["instance"] = model_answer(self.extra) if self.review == "unreviewed" else None
        return row | {name: cell for name, cell in self.extra.items() if name not in row}


def row_key(location: Path | str, box: Sequence[float] | None = None) -> RowKey:
    """What identifies a row everywhere: its image's address or absolute path, and its box in whole pixels."""
    place = str(location) if "://" in str(location) else str(Path(location).resolve())
    if not box:
        return place, None
    left, top, right, bottom = map(round, box)
    return place, (left, top, right, bottom)


def box_cells(box: Sequence[float] | None) -> dict[str, float | None]:
    """A box as the cells `xmin`, `ymin`, `xmax` and `ymax`, which are empty for no box."""
    if not box:
        return dict.fromkeys(BOX_COLUMNS)
    return {name: int(edge) if edge == int(edge) else edge for name, edge in zip(BOX_COLUMNS, box, strict=True)}


def boxed_name(name: str, box: Box | None) -> str:
    """The id of a box that has none: its image's name and its corners, such as `shelf.jpg#10,60,70,120`."""
    return f"{name}#{','.join(map(str, box_cells(box).values()))}" if box else name


def is_yes(cell: str | None) -> bool:
    """Whether a cell such as `reviewed` is ticked. Anything counts but an empty cell and the usual ways to say no."""
    return (cell or "").casefold() not in ("", "no", "n", "false", "0")


def model_answer(cells: Mapping[str, str]) -> str | None:
    """What `identify` wrote under `instance`: its guess, if it accepted that."""
    return cells.get("guess") if is_yes(cells.get("accepted")) else None


def split_kind(name: str | None) -> str | None:
    """What a split's name means: "train", "val" or "test", or None if it is not a usual one."""
    return SPLIT_KINDS.get((name or "").lower())


def split_role(name: str | None) -> str | None:
    """`split_kind`, which also knows "query" and "gallery". A row with no split is a training row."""
    if not name:
        return "train"
    return split_kind(name) or SEARCH_SPLITS.get(name.casefold())


def required_role(name: str | None, origin: str) -> str:
    """`split_role`, or an error that names the row."""
    if role := split_role(name):
        return role
    raise UserError(f"{origin}: '{name}' is no split. Write train, val, test, query or gallery, or rename the column.")


def is_file_name(instance: str, image: Path | str) -> bool:
    """Whether an id is only the end of its image's path, perhaps with a box, as the ids that we make up are."""
    if "." not in instance:
        return False
    path = normalize("NFC", Path(image).as_posix())
    return path.endswith("/" + normalize("NFC", BOX_SUFFIX.sub("", instance)).lstrip("./"))


def without_namesakes(records: Iterable[Record]) -> list[Record]:
    """An image with no id is named by its path within its data. Where two sets of data share a name, number it."""
    files: dict[str, dict[Path, int]] = defaultdict(dict)
    numbered = []
    for record in records:
        number = 1
        is_answer = record.has_id and record.review  # it names a picture of the catalogue, not its own
        if is_file_name(record.instance, record.original) and not is_answer:
            namesakes = files[record.instance]
            number = namesakes.setdefault(record.original, len(namesakes) + 1)
        numbered.append(record if number == 1 else replace(record, instance=f"{record.instance} ({number})"))
    return numbered
