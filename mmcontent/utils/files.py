"""Finding shipped files, and writing files so that they are never half there."""

import glob
import json
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

DRAFT_NAME = 50  # characters of the end of a name that its draft keeps


def asset(name: str) -> Path:
    """A shipped file such as `data/edits.yaml`, from the wheel or else from the checkout."""
    package = Path(__file__).parents[1]
    shipped = package / "_assets"
    return (shipped if shipped.is_dir() else package.parent) / name


def own_or_shipped(path: Path) -> Path:
    """A path such as `recipes/tiny.yaml` means the shipped file wherever the user has none of that name."""
    is_shipped = path.parts[:1] in (("recipes",), ("data",), ("evaluation",)) and asset(str(path)).is_file()
    return asset(str(path)) if is_shipped and not path.exists() else path


@contextmanager
def atomic(target: Path) -> Iterator[Path]:
    """Yield a path at which to make a file or folder. It becomes `target` only if the block succeeds."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".partial-{uuid.uuid4().hex[:12]}-{target.name[-DRAFT_NAME:]}")
    try:
        yield draft
        draft.replace(target)
    finally:
        remove(draft)


@contextmanager
def shared_folder(target: Path) -> Iterator[Path]:
    """`atomic` for a folder that several processes may make at once, alike. The first to finish wins."""
    try:
        with atomic(target) as draft:
            draft.mkdir()
            yield draft
    except OSError:
        if not target.is_dir():
            raise


def remove_drafts(target: Path) -> None:
    """Delete what a killed job left of `target`, beside it and in it."""
    target = target.resolve()
    beside = target.parent.glob(f".partial-{'?' * 12}-{glob.escape(target.name[-DRAFT_NAME:])}")
    for draft in [*beside, *target.glob(".partial-*")]:
        remove(draft)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    text = json.dumps(value, indent=2, ensure_ascii=False) + "\n"
    if path.exists() and not path.is_file():  # a pipe or /dev/stdout cannot be replaced
        path.write_text(text, encoding="utf-8")
        return
    with atomic(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")
