"""What the name of some data means. Every command and recipe key parses such a name here, and only here."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mmcontent.config.documents import validate
from mmcontent.config.sections.data import Columns, Reading
from mmcontent.utils.errors import UserError

SUFFIX = re.compile(r"(?P<rest>.+)#(?P<key>[a-z_]+(?:\.[^=#]+)?)=(?P<value>[^#]+)")
VARIANT_COLUMNS = ("source", "engine", "seed", "mode")
COLUMNS = (*(name for name in Columns.model_fields if name not in ("content", "style")), *VARIANT_COLUMNS)
PROPERTIES = ("content.", "style.")
MANIFEST_NAMES = ("manifest.csv", "manifest.jsonl", "metadata.csv", "metadata.jsonl", "metadata.parquet")


@dataclass(frozen=True)
class DataSpec:
    """Some data, and how to read it. In words it is `PLACE[@SPLIT][#KEY=VALUE]...`.

    Attributes:
        place: A file, a folder, a pattern of shards, a hub id, `world:...` or `words:...`.
        split: The one split to read.
        columns: The data's column for each of ours. It must have them.
        shared_columns: The same from a recipe, which may list other data too. Each counts where the data has it.
        folders: What the levels of an image folder mean, such as `class/instance`.
        reading: The encoding, and how the members of an archive are grouped.
        table: Data in memory: a DataFrame, a `datasets.Dataset` or a list of dicts. `place` then only describes it.
    """

    place: str
    split: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    shared_columns: Mapping[str, str] = field(default_factory=dict)
    folders: str | None = None
    reading: Reading = field(default_factory=Reading)
    table: Any = field(default=None, compare=False, repr=False)

    @classmethod
    def of(
        cls, data: Any, folders: str | None = None, columns: Columns | None = None, reading: Reading | None = None
    ) -> "DataSpec":
        """The spec for a name, a path or a table in memory. What a name says wins over the other arguments."""
        if isinstance(data, DataSpec):
            return replace(data, folders=data.folders or folders)
        shared = columns.mapping() if columns else {}
        spec = cls("", shared_columns=shared, folders=folders, reading=reading or Reading())
        if not isinstance(data, str | os.PathLike):
            return replace(spec, place=f"the {type(data).__name__}", table=data)
        name = os.fspath(data)
        place, options = _split_options(name)
        settings = {key: options.pop(key) for key in Reading.model_fields if key in options}
        if settings:
            spec = replace(spec, reading=validate(Reading, spec.reading.model_dump() | settings))
        for key in options:
            if key not in COLUMNS and not key.startswith(PROPERTIES):
                known = ", ".join(COLUMNS[: -len(VARIANT_COLUMNS)])
                raise UserError(f"{name}: '{key}' is no column of ours. Use {known}, style.NAME or encoding.")
        place, split = _split_split(place)
        return replace(spec, place=place, split=split, columns=options)

    def __str__(self) -> str:
        return f"{self.place}@{self.split}" if self.split else self.place

    @property
    def path(self) -> Path:
        return Path(self.place).expanduser()

    @property
    def words(self) -> str | None:
        """What follows `words:`, for objects that have yet to be generated."""
        return self.place.removeprefix("words:") if self.place.startswith("words:") else None

    def require_columns(self, used: Mapping[str, Sequence[str]], unused: Sequence[str]) -> None:
        """Refuse a column in the data's name that gave nothing. The arguments are those of an `Account`."""
        for ours, theirs in self.columns.items():
            if theirs != "-" and not any(source.startswith("'") for source in used.get(ours, ())):
                found = [source for sources in used.values() for source in sources if source.startswith("'")]
                names = ", ".join([*found, *map(repr, unused)][:40])
                has = f"Its columns are: {names}" if names else "It has no columns"
                raise UserError(f"{self} has nothing under '{theirs}'. {has}.")


def own_manifest(folder: Path) -> Path | None:
    return next((folder / name for name in MANIFEST_NAMES if (folder / name).is_file()), None)


def input_paths(*data: Any) -> list[Path]:
    """Where some data lie, without the options in their names, and a folder's manifest. No output may replace them."""
    specs = [DataSpec.of(one) for one in data if one is not None]
    return [path for spec in specs for path in (spec.path, own_manifest(spec.path)) if path]


def anchored(name: str) -> str:
    """A data name with absolute paths, so that it means the same from any working directory."""
    place, _ = _split_split(_split_options(name)[0])
    return "::".join(map(_anchored_place, place.split("::"))) + name.removeprefix(place)


def _anchored_place(place: str) -> str:
    if place.startswith("words:"):
        return "words:" + _anchored_place(place.removeprefix("words:"))
    is_pattern = "://" not in place and any(sign in place for sign in "{*")
    return str(Path(place).expanduser().resolve()) if _exists(place) or is_pattern else place


def _split_options(name: str) -> tuple[str, dict[str, str]]:
    options: dict[str, str] = {}
    while not _exists(name) and (match := SUFFIX.fullmatch(name)):
        name = match["rest"]
        options.setdefault(match["key"], match["value"])
    return name, options


def _split_split(name: str) -> tuple[str, str | None]:
    place, _, split = name.rpartition("@")
    if not place or not split or "/" in split or name.startswith("words:") or _exists(name):
        return name, None
    is_file_name = not _exists(place) and split.lower().endswith((".tar", ".gz", ".tgz", ".parquet", ".csv"))
    return (name, None) if is_file_name else (place, split)


def _exists(name: str) -> bool:
    return bool(name) and os.path.exists(os.path.expanduser(name))  # noqa: PTH110, PTH111 - these never raise
