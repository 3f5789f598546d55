"""An export's folder: what it may replace, and how a verified draft takes its place."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from fnmatch import fnmatchcase
from pathlib import Path

from mmcontent.export.listing import LISTING_FILE, Listing
from mmcontent.utils.errors import UserError
from mmcontent.utils.files import atomic, remove
from mmcontent.utils.logging import warn
from mmcontent.utils.outputs import RECEIPT, Inputs, output_folder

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
RUST_OS_ERROR = re.compile(r"([^:(\"]+) \(os error \d+\)")  # as safetensors and tokenizers report one


def guarded(folder: Path, inputs: Inputs, overwrite: bool) -> AbstractContextManager[None]:
    """Apply the rule for outputs. An export with no receipt, such as a clone, is known by its listing."""
    known = [] if (folder / RECEIPT).exists() else Listing.read(folder).unchanged_files(folder)
    return output_folder(folder, "export", inputs=inputs, overwrite=overwrite, adopt=known)


@contextmanager
def drafted(folder: Path) -> Iterator[Path]:
    """Yield an empty folder to write an export into, listing included. If the block succeeds, it replaces the last.

    Hidden files, such as `.git`, and files that belong to no model stay.
    """
    with _plain_write_errors(folder):
        if folder.exists():
            with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as name:
                yield Path(name)
                _share_like_listing(Path(name))
                _replace_files(folder, Path(name))
        else:
            with atomic(folder.resolve()) as draft:
                draft.mkdir()
                yield draft
                _share_like_listing(draft)


def _share_like_listing(draft: Path) -> None:
    """safetensors makes its files private. The listing has the mode that the umask asks for."""
    for name in Listing.read(draft).files:
        shutil.copymode(draft / LISTING_FILE, draft / name)


def _replace_files(folder: Path, draft: Path) -> None:
    """In an order such that, wherever it is killed, a receipt or a listing vouches for each file in the folder."""
    old_files = Listing.read(folder).files
    new_files = Listing.read(draft).all_files
    others = [
        path.name
        for path in sorted(folder.iterdir())
        if path.name not in (*old_files, *new_files) and path.is_file() and _is_model_file(path.name)
    ]
    if others:
        warn(f"Removing another model's files from {folder}: {', '.join(others)}.")
    for name in [*old_files, *others]:
        if (folder / name).parent.resolve().is_relative_to(folder.resolve()) and not (folder / name).is_dir():
            remove(folder / name)
    remove(folder / RECEIPT)
    for name in new_files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (draft / name).replace(folder / name)


def _is_model_file(name: str) -> bool:
    return not name.startswith(".") and any(fnmatchcase(name, pattern) for pattern in MODEL_FILES)


@contextmanager
def _plain_write_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # tokenizers raises nothing narrower
        match = RUST_OS_ERROR.search(str(error))
        cause = match[1].strip() if match else getattr(error, "strerror", None)
        if not cause or isinstance(error, FileNotFoundError):
            raise
        raise UserError(f"Cannot write {folder}: {cause}. Check its permissions and the free space.") from None
