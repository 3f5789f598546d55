"""The list of files that every export holds. It travels with the export, so a clone or a download is known too."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path

from mmcontent.utils.files import write_json
from mmcontent.utils.hashing import file_digest

FORMAT = 1
LISTING_FILE = "mmcontent_export.json"
CARD_FILE = "README.md"
COPY_SECONDS = 5  # that copying a folder may take

# The prose of a card whose listing has no digests. Any other line was written by the user.
OLD_CARD_LINE = re.compile(
    r"|# \S+|# Image-text model|## (Use|Results|Training|Limits)|\|.*\|"
    r"|.*, (exported with mmcontent|fine-tuned with mmcontent to recognise particular objects in any setting)\."
    r"|The base model's licence is (\S+|not stated)\.|This is its \w+ tower alone\.|The weights are in half precision\."
    r"|It was trained on \d+ images of \d+ instances, and on \d+ variants of them([:,] \d+ from the \w+ engine)*\."
    r"|Its data was streamed, so it was not counted\.|The generator was .*, whose licence is (\S+|not stated)\."
    r"|- It inherits the limits and biases of its base model\.|- No result on real test data is recorded here\."
    r"|- It was tuned on one collection of objects\. Its skill on other images may be lower than the base model's\."
    r"|- A score ranks candidates\. It does not say that the object is among them\."
)


@dataclass(frozen=True)
class Listing:
    """The files of an export, by their paths within it. Early exports have no `digests` and no `weights`."""

    files: list[str] = field(default_factory=list)
    digests: dict[str, str] = field(default_factory=dict)
    weights: str | None = None  # the fingerprint of the model that was exported

    @classmethod
    def of_folder(cls, folder: Path, weights: str) -> "Listing":
        files = sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
        return cls(files, {name: file_digest(folder / name) for name in files}, weights)

    @classmethod
    def read(cls, folder: Path) -> "Listing":
        """An empty listing if the folder has none that can be read. Paths that leave the folder are dropped."""
        try:
            stored = json.loads((folder / LISTING_FILE).read_bytes())
            files = [name for name in stored["files"] if _is_inside(name)]
            return cls(files, dict(stored.get("digests", {})), stored.get("weights"))
        except (OSError, ValueError, KeyError, TypeError):
            return cls()

    def write(self, folder: Path) -> None:
        content = {"format": FORMAT, "files": self.files, "digests": self.digests, "weights": self.weights}
        write_json(folder / LISTING_FILE, content)

    @property
    def all_files(self) -> list[str]:
        """The listing's own file, followed by those that it lists."""
        return [LISTING_FILE, *self.files] if self.files else []

    def unchanged_files(self, folder: Path) -> list[str]:
        """Those of `all_files` that are in the folder as they were written."""
        if not self.files:
            return []
        present = [name for name in self.files if (folder / name).is_file()]
        if self.digests:
            return [LISTING_FILE, *(name for name in present if file_digest(folder / name) == self.digests.get(name))]
        changed = _changed_by_time(folder, present)
        if CARD_FILE in present and not _is_old_card((folder / CARD_FILE).read_text("utf-8", errors="replace")):
            changed.add(CARD_FILE)
        return [LISTING_FILE, *(name for name in present if name not in changed)]


def _changed_by_time(folder: Path, names: list[str]) -> set[str]:
    """The listing was written last, so a younger file was changed. But copying makes several a little younger."""
    written = (folder / LISTING_FILE).stat().st_mtime
    delays = {name: (folder / name).stat().st_mtime - written for name in names}
    is_copy = sum(delay > 0 for delay in delays.values()) > 1
    return {name for name, delay in delays.items() if delay > (COPY_SECONDS if is_copy else 0)}


def _is_inside(name: str) -> bool:
    path = Path(name)
    return bool(path.parts) and not path.is_absolute() and not {"..", ".git"} & set(path.parts)


def _is_old_card(card: str) -> bool:
    prose = re.sub(r"\A---\n.*?\n---\n|```.*?```", "", card, flags=re.DOTALL)
    return "## Limits" in prose and all(OLD_CARD_LINE.fullmatch(line) for line in prose.splitlines())
