"""Parsing the name of some data, with its split and options, for every command and recipe key."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mmcontent.utils.errors import UserError
from mmcontent.utils.text import encoding_of

OPTION = re.compile(r"(?P<rest>.+)#(?P<key>[a-z_]+(?:\.[^=#]+)?)=(?P<value>.+)")
COLUMNS = (
    *("image", "more_images", "caption", "instance", "class", "mask", "box", "bbox", "domain", "group", "split"),
    *("negative_caption", "negative_image"),
)
VARIANT_COLUMNS = ("source", "engine", "seed", "mode")
PROPERTIES = ("content.", "style.")
MANIFEST_NAMES = ("manifest.csv", "manifest.jsonl", "metadata.csv", "metadata.jsonl", "metadata.parquet")


@dataclass(frozen=True)
class DataSpec:
    """Some data, and how to read it. In words it is `PLACE[@SPLIT][#KEY=VALUE]...`.

    Attributes:
        place: A file, a folder, a pattern of shards, a hub id, `world:...` or `words:...`.
        split: The one split to read.
        columns: The data's column for each of ours that the user named.
        encoding: Of text that is not UTF-8. By default it is detected.
        sample_key: "last_dot" if `cat.1.jpg` and `cat.2.jpg` in an archive are two samples.
        folders: What the levels of an image folder mean, such as `class/instance`.
        table: Data in memory: a DataFrame, a `datasets.Dataset` or a list of dicts. `place` then only describes it.
    """

    place: str
    split: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    encoding: str | None = None
    sample_key: str | None = None
    folders: str | None = None
    table: Any = field(default=None, compare=False, repr=False)

    @classmethod
    def of(cls, data: Any, folders: str | None = None) -> "DataSpec":
        """The spec for a name, a path or a table in memory."""
        if isinstance(data, DataSpec):
            return replace(data, folders=data.folders or folders)
        if not isinstance(data, str | os.PathLike):
            return cls(f"the {type(data).__name__}", folders=folders, table=data)
        place, split, options = _parts(os.fspath(data))
        encoding, sample_key = options.pop("encoding", None), options.pop("sample_key", None)
        if sample_key not in (None, "first_dot", "last_dot"):
            raise UserError(f"{data}: sample_key is first_dot or last_dot.")
        try:
            encoding_of(b"", encoding)
        except ValueError:
            raise UserError(f"{data}: there is no encoding '{encoding}'. Use a name such as cp1251 or sjis.") from None
        for key in options:
            if key not in (*COLUMNS, *VARIANT_COLUMNS) and not key.startswith(PROPERTIES):
                known = ", ".join(COLUMNS)
                raise UserError(f"{data}: '{key}' is not a manifest column. Use {known}, style.NAME or encoding.")
        return cls(place, split, options, encoding, sample_key if sample_key == "last_dot" else None, folders)

    def __str__(self) -> str:
        return f"{self.place}@{self.split}" if self.split else self.place

    @property
    def path(self) -> Path:
        return Path(self.place).expanduser()

    @property
    def words(self) -> str | None:
        """What follows `words:`, for objects that have yet to be generated."""
        return self.place.removeprefix("words:") if self.place.startswith("words:") else None


def own_manifest(folder: Path) -> Path | None:
    return next((folder / name for name in MANIFEST_NAMES if (folder / name).is_file()), None)


def input_paths(*data: Any) -> list[Path]:
    """Where some data lie, without the options in their names, and a folder's manifest. No output may replace them."""
    specs = [DataSpec.of(one) for one in data if one is not None]
    return [path for spec in specs for path in (spec.path, own_manifest(spec.path)) if path]


def anchored(name: str) -> str:
    """A data name with absolute paths, so that it means the same from any working directory."""
    place, _, _ = _parts(name)
    return "::".join(map(_anchored_place, place.split("::"))) + name.removeprefix(place)


def _anchored_place(place: str) -> str:
    if place.startswith("words:"):
        return "words:" + _anchored_place(place.removeprefix("words:"))
    is_pattern = "://" not in place and any(sign in place for sign in "{*")
    return str(Path(place).expanduser().resolve()) if _exists(place) or is_pattern else place


def _parts(name: str) -> tuple[str, str | None, dict[str, str]]:
    """The place, the split and the options. A file whose own name holds `#` or `@` is left whole."""
    options: dict[str, str] = {}
    while not _exists(name) and (match := OPTION.fullmatch(name)):
        name = match["rest"]
        options[match["key"]] = match["value"]
    place, _, split = name.rpartition("@")
    is_file_name = not _exists(place) and split.lower().endswith((".tar", ".gz", ".tgz", ".parquet", ".csv"))
    if not place or not split or "/" in split or name.startswith("words:") or _exists(name) or is_file_name:
        return name, None, options
    return place, split, options


def _exists(name: str) -> bool:
    return bool(name) and os.path.exists(os.path.expanduser(name))  # noqa: PTH110, PTH111 - these never raise
