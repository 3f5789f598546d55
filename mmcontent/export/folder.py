"""An export's folder: the list of its files, what it may replace, and how a verified draft takes its place."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from mmcontent.config.migrate import FORMAT
from mmcontent.utils.errors import UserError
from mmcontent.utils.files import publish, write_errors, write_json
from mmcontent.utils.hashing import file_digest
from mmcontent.utils.logging import warn
from mmcontent.utils.outputs import RECEIPT, Inputs, output_folder, require_no_input

LISTING_FILE = "mmcontent_export.json"
CARD_FILE = "README.md"
WEIGHT_SUFFIXES = (".safetensors", ".onnx", ".onnx.data")

# Files of another model, which a library would read in place of the export's own or mix with them.
MODEL_FILES = (
    "config.json",
    "*_config.json",
    "*model*.safetensors",
    "*model*.bin",
    "*model*.index.json",
    "style_heads.safetensors",
    "modules.json",
    "tokenizer.json",
    "tokenizer.model",
    "spiece.model",
    "vocab.json",
    "merges.txt",
    "added_tokens.json",
    "special_tokens_map.json",
)


@dataclass(frozen=True)
class Listing:
    """The files of an export, by their paths within it. It is pushed with them, so a clone is recognised too.

    Attributes:
        weights: The fingerprint of the model that was exported.
    """

    files: list[str] = field(default_factory=list)
    digests: dict[str, str] = field(default_factory=dict)
    weights: str | None = None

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

    def changed_files(self, folder: Path) -> list[Path]:
        """The visible files in the folder that the export did not write as they are now."""
        found = [path for top in sorted(folder.glob("[!.]*")) for path in (top, *top.rglob("*")) if path.is_file()]
        digests = {folder / name: digest for name, digest in self.digests.items()}
        return [path for path in found if path != folder / LISTING_FILE and digests.get(path) != file_digest(path)]


def guarded(folder: Path, source: str | None, inputs: Inputs, overwrite: bool) -> AbstractContextManager[None]:
    """Apply the rule for outputs to an export of `source`. A clone has no receipt, so its listing counts as one."""
    require_no_input(folder, inputs)
    listing = Listing.read(folder)
    if listing.files and not overwrite and not (folder / RECEIPT).exists():
        if changed := listing.changed_files(folder):
            raise UserError(f"{changed[0]} is not as it was exported. Choose another place, or add --overwrite.")
        overwrite = True
    return output_folder(folder, "export", inputs=[source], overwrite=overwrite)


@contextmanager
def drafted(folder: Path) -> Iterator[Path]:
    """Yield an empty folder to write an export and its listing into. If the block succeeds, the files move to `folder`.

    Hidden files, such as `.git`, and files that belong to no model stay.
    """
    with scratch_folder(folder) as draft:
        yield draft
        new_files = Listing.read(draft).all_files
        # safetensors makes its files private. Each keeps its old mode, or gets the listing's, which is the umask's.
        for name in reversed(new_files):
            shutil.copymode(folder / name if (folder / name).is_file() else draft / LISTING_FILE, draft / name)
        _remove_old_model(folder, new_files)
        for name in sorted(new_files, key=lambda name: name.endswith(WEIGHT_SUFFIXES)):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            publish(draft / name, folder / name)


@contextmanager
def scratch_folder(folder: Path) -> Iterator[Path]:
    """A hidden temporary folder inside the export's. A failed write there is reported with the export's path."""
    with write_errors(folder), tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as name:
        yield Path(name)


def _remove_old_model(folder: Path, new_files: list[str]) -> None:
    """Delete the old weights before any new file arrives, so that a killed export is never a mix of two models."""
    old_files = Listing.read(folder).files
    others = [
        path.name
        for path in sorted(folder.glob("[!.]*"))
        if path.name not in (*old_files, *new_files) and any(fnmatchcase(path.name, one) for one in MODEL_FILES)
    ]
    if others:
        warn(f"Removing another model's files from {folder}: {', '.join(others)}.")
    for name in [*old_files, *others]:
        path = folder / name
        is_stale = name not in new_files or name.endswith(WEIGHT_SUFFIXES)
        if is_stale and path.parent.resolve().is_relative_to(folder.resolve()) and not path.is_dir():
            path.unlink(missing_ok=True)


def _is_inside(name: str) -> bool:
    path = Path(name)
    return bool(path.parts) and not path.is_absolute() and not {"..", ".git"} & set(path.parts)
