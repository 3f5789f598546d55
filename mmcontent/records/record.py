"""The one type that every input format becomes."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from unicodedata import normalize


@dataclass(frozen=True, slots=True)
class Record:
    """One image with one caption. An image with several captions is several records."""

    image: Path
    instance: str
    caption: str | None = None
    label: str | None = None  # the `class` column
    mask: Path | None = None
    domain: str | None = None
    content: Mapping[str, str] = field(default_factory=dict)
    style: Mapping[str, str] = field(default_factory=dict)
    source: Path | None = None  # for a variant: the image it was made from, by which engine and seed
    engine: str | None = None
    seed: str | None = None
    mode: str | None = None  # of the diffusion engine
    origin: str = field(default="", compare=False)  # where the user can find it, for messages

    @property
    def original(self) -> Path:
        """The real picture whose object this one shows."""
        return self.image if self.source is None or self.mode == "lookalike" else self.source

    def columns(self) -> dict[str, str | Path | None]:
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
        }
        usual = {"image": self.image, "caption": self.caption, "instance": self.instance, "class": self.label}
        return usual | {name: value for name, value in rarer.items() if value is not None}


def without_namesakes(records: Iterable[Record]) -> list[Record]:
    """An image with no id is named by its path within its data. Where two sets of data share one, number it."""
    files: dict[str, dict[Path, int]] = defaultdict(dict)
    parted = []
    for record in records:
        number = 1
        if "." in record.instance and normalize("NFC", record.original.as_posix()).endswith(
            "/" + normalize("NFC", record.instance).lstrip("./")
        ):
            number = files[record.instance].setdefault(record.original, len(files[record.instance]) + 1)
        parted.append(record if number == 1 else replace(record, instance=f"{record.instance} ({number})"))
    return parted
