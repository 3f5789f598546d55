"""The report of how some data was read: the source of each column, the unused columns, and warnings."""

import difflib
import re
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from mmcontent.utils.errors import UserError
from mmcontent.utils.logging import info, warn
from mmcontent.utils.text import is_code_page

MAIN_COLUMNS = ("image", "caption", "instance", "class")
ABSENT = {"caption": "no captions", "instance": "each image or box is its own instance", "class": "no classes"}
BOX_LIKE = re.compile(r"bbox|boxes|bounding|^[xy][ _]?(min|max|cent)|^(annotations|objects)$", re.IGNORECASE)


@dataclass
class Account:
    """Readers fill this in as they go. It holds only JSON values, so that it can be kept beside unpacked data.

    Attributes:
        name: The data, as the user named it.
        form: What kind of thing it is, such as "CSV".
        used: For each of our columns, the columns or files that gave it, in words. A column's name is in quotes.
        unused: The columns, or the kinds of archive members, that held something and gave nothing.
        notes: Further facts.
        warnings: What the user should look at.
        tallies: Warnings that apply to many rows, each with its count and its first row.
        addresses: The address of each picture that has to be downloaded, by its path in the cache.
    """

    name: str
    form: str = ""
    used: dict[str, list[str]] = field(default_factory=dict)
    unused: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    tallies: dict[str, list[Any]] = field(default_factory=dict)
    addresses: dict[str, str] = field(default_factory=dict)

    def use(self, ours: str, source: str) -> None:
        if source not in self.used.setdefault(ours, []):
            self.used[ours].append(source)

    def note_columns(self, sources: Mapping[str, Sequence[str]], unused: Sequence[str], filled: Container[str]) -> None:
        """Record the use of a table's columns. Only those that are `filled` in some row count."""
        for ours, names in sources.items():
            for name in filter(filled.__contains__, names):
                self.use(ours, f"'{name}'")
        if len(self.unused) < 1000:
            self.unused += [name for name in unused if name in filled and name not in self.unused]

    def tally(self, warning: str, place: str) -> None:
        """Count one more case. `warning` is a sentence with `{cases}` in it."""
        self.tallies.setdefault(warning, [0, place])[0] += 1

    def add(self, part: "Account", of: str = "") -> None:
        """Merge in the account of a part of this data. `of` follows the names of its columns."""
        self.used |= {ours: [source + of for source in sources] for ours, sources in part.used.items()}
        self.unused += part.unused
        self.notes += part.notes
        self.warnings += part.warnings
        self.tallies |= part.tallies
        self.addresses |= part.addresses

    def require(self, columns: Mapping[str, str]) -> None:
        """Refuse a column that the data's name asks for and that gave nothing. `-` asks for none."""
        for ours, theirs in columns.items():
            if theirs != "-" and not any(source.startswith("'") for source in self.used.get(ours, ())):
                found = [source for sources in self.used.values() for source in sources if source.startswith("'")]
                names = listing([*found, *map(repr, self.unused)], 40)
                raise UserError(f"{self.name} has nothing under '{theirs}'. Its columns are: {names or 'none'}.")

    def read_as(self, encoding: str | None, file: object, named: str | None) -> None:
        """Warn if a file's code page was detected, and not `named` by the user."""
        if is_code_page(encoding) and not named:
            self.warnings.append(
                f"{file} is not UTF-8, and was read as {encoding}. If letters look wrong, add #encoding=NAME to the "
                "data's name."
            )

    def summary(self) -> list[str]:
        """The lines that `check` and `train` open with."""
        parts = [
            f"{ours} from {' and '.join(self.used[ours])}" if ours in self.used else ABSENT.get(ours, "")
            for ours in dict.fromkeys([*MAIN_COLUMNS, *self.used])
        ]
        lines = [f"Read {self.name} as {self.form}: {'; '.join(filter(None, parts))}."]
        if self.unused:
            ours = next((ours for ours in MAIN_COLUMNS if ours not in self.used), "caption")
            names = listing(map(repr, self.unused), 40)
            lines.append(f"  Unused: {names}. To use one, add for example '#{ours}=COLUMN' to the data's name.")
        return lines + [f"  {note}" for note in self.notes]

    def all_warnings(self) -> list[str]:
        warnings = list(self.warnings)
        for warning, (count, place) in self.tallies.items():
            cases = place if count == 1 else f"{place} and {count - 1:,} more"
            warnings.append(f"{self.name}: {warning.replace('{cases}', cases)}")
        if (boxes := list(filter(BOX_LIKE.search, self.unused))) and not self.used.keys() & {"box", "bbox"}:
            fix = "If they are boxes, give them as xmin, ymin, xmax and ymax, or as COCO"
            warnings.append(f"{self.name}: {listing(map(repr, boxes))} went unused, so whole images are read. {fix}.")
        absent = [ours for ours in (*MAIN_COLUMNS, "mask", "domain") if ours not in self.used]
        for column in self.unused:
            for meant in difflib.get_close_matches(column.lower(), absent, n=1, cutoff=0.7):
                warnings.append(
                    f"{self.name}: the column '{column}' is ignored. If it holds the {meant}, add #{meant}={column}."
                )
        return warnings

    def log(self, summary: bool = True) -> None:
        for line in self.summary() if summary else ():
            info(line)
        for warning in self.all_warnings():
            warn(warning)


def listing(names: Iterable[object], most: int = 12) -> str:
    """The first few names, and how many more there are."""
    texts = list(map(str, names))
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + more
