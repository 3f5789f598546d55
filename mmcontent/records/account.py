"""How some data was read: what gave each of our columns, what went unused, and what to look at."""

import difflib
import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from mmcontent.utils.logging import info, warn
from mmcontent.utils.text import UTF_8

MAX_LISTED = 12
MAIN_COLUMNS = ("image", "caption", "instance", "class")
ABSENT = {"caption": "no captions", "instance": "each image is its own instance", "class": "no classes"}
HINTS = {
    "instance": re.compile(r"(\b|_)(id|key|code|product|item|object|animal|handle)$"),
    "caption": re.compile(r"(\b|_)(text|desc|description|body|name|title|comment|notes?)\b"),
    "class": re.compile(r"type|kind|categor|label"),
    "more_images": re.compile(r"^(?!.*neg).*(image|photo|picture|img)[ _]?\d*$"),
}


@dataclass
class Account:
    """Readers fill this in as they go. It holds only JSON values, so that it can be kept beside unpacked data.

    Attributes:
        name: The data, as the user named it.
        form: What kind of thing it is, such as "CSV".
        split: The split that was read, of data whose format keeps its splits apart.
        used: For each of our columns, the columns or files that gave it, in words.
        unused: The columns, or the kinds of archive members, that held something and gave nothing.
        notes: Further facts.
        warnings: What the user should look at.
        tallies: Warnings that many rows earn, each with its count and its first place.
        addresses: The address of each picture that has to be downloaded, by its path in the cache.
    """

    name: str
    form: str = ""
    split: str | None = None
    used: dict[str, list[str]] = field(default_factory=dict)
    unused: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    tallies: dict[str, list[Any]] = field(default_factory=dict)
    addresses: dict[str, str] = field(default_factory=dict)

    def use(self, ours: str, source: str) -> None:
        sources = self.used.setdefault(ours, [])
        if source not in sources:
            sources.append(source)

    def leave(self, column: str) -> None:
        if column not in self.unused and len(self.unused) < 1000:
            self.unused.append(column)

    def tally(self, warning: str, place: str) -> None:
        """Count one more case. `warning` is a sentence with `{cases}` in it."""
        self.tallies.setdefault(warning, [0, place])[0] += 1

    def add_remarks(self, other: "Account") -> None:
        """Take over all but `used` from the account of a part of this data."""
        self.unused += other.unused
        self.notes += other.notes
        self.warnings += other.warnings
        self.tallies |= other.tallies
        self.addresses |= other.addresses

    def read_as(self, encoding: str, file: object) -> None:
        """Say so if a file was not UTF-8."""
        if encoding.startswith(("utf-16", "utf-32")):
            self.notes.append(f"{file} was read as {encoding}.")
        elif encoding != UTF_8:
            self.warnings.append(
                f"{file} is not UTF-8, and was read as {encoding}. If letters look wrong, add #encoding=NAME to the "
                "data's name, or set reading.encoding."
            )

    def summary(self) -> list[str]:
        """The lines that `check` and `train` open with."""
        parts = []
        for ours in dict.fromkeys([*MAIN_COLUMNS, *self.used]):
            if ours in self.used:
                parts.append(f"{ours} from {' and '.join(self.used[ours])}")
            elif ours == "instance" and self.used.keys() & {"box", "bbox"}:
                parts.append("each box is its own instance")
            elif ours in ABSENT:
                parts.append(ABSENT[ours])
        lines = [f"Read {self.name} as {self.form}: {'; '.join(parts)}."]
        if self.unused:
            ours, theirs = self._example()
            suffix = shlex.quote(f"#{ours}={theirs}")
            setting = shlex.quote(f"columns.{ours}={theirs}")
            lines.append(
                f"  Unused: {listing(map(repr, self.unused), 40)}. "
                f"To use one, add for example {suffix} to the data's name, or set {setting}."
            )
        return lines + [f"  {note}" for note in self.notes]

    def all_warnings(self) -> list[str]:
        warnings = list(self.warnings)
        for warning, (count, place) in self.tallies.items():
            cases = place if count == 1 else f"{place} and {count - 1:,} more"
            warnings.append(f"{self.name}: {warning.replace('{cases}', cases)}")
        absent = [ours for ours in (*MAIN_COLUMNS, "mask", "domain") if ours not in self.used]
        for column in self.unused:
            for meant in difflib.get_close_matches(column.lower(), absent, n=1, cutoff=0.7):
                warnings.append(
                    f"{self.name}: the column '{column}' is ignored. If it holds the {meant}, add #{meant}={column}."
                )
        return warnings

    def log(self, summary: bool = True) -> None:
        if summary:
            for line in self.summary():
                info(line)
        for warning in self.all_warnings():
            warn(warning)

    def _example(self) -> tuple[str, str]:
        """The likeliest use of an unused column."""
        for ours in sorted(HINTS, key=lambda ours: ours in self.used):
            for column in self.unused:
                if HINTS[ours].search(column.lower()):
                    return ours, column
        return next((ours for ours in MAIN_COLUMNS if ours not in self.used), "caption"), "COLUMN"


def listing(names: Iterable[object], most: int = MAX_LISTED) -> str:
    """The first few names, and how many more there are."""
    texts = list(map(str, names))
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + more
