"""Finding shipped files, and writing files so that they are never half there."""

import errno
import glob
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from mmcontent.utils.errors import UserError, WriteError

DRAFT_NAME = 50  # characters of the end of a name that its draft keeps
WRITE_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)

guards: list[Callable[[Path, Path], None]] = []
"""The outputs that `utils.outputs` has open. Each sees a draft and its target just before the rename."""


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
    """Yield a path at which to make a file or folder. It becomes `target` only if the block succeeds.

    A failed write raises `WriteError`, which names `target`.
    """
    target = target.resolve() if target.is_symlink() else target
    draft = target.with_name(f".partial-{uuid.uuid4().hex[:12]}-{target.name[-DRAFT_NAME:]}")
    try:
        with write_errors(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            if target.is_file():
                draft.touch(0o600)  # the new contents of a private file are private while they are written too
            yield draft
            if not target.exists():
                _apply_umask(draft)
            publish(draft, target)
    finally:
        with suppress(OSError):
            remove(draft)


def _apply_umask(draft: Path) -> None:
    """safetensors leaves its files with the mode 600, so that a colleague could not load a shared run."""
    for path in draft.rglob("*") if draft.is_dir() else [draft]:
        if path.suffix == ".safetensors":
            (probe := path.with_suffix(".mode")).touch()
            shutil.copymode(probe, path)
            probe.unlink()


def publish(draft: Path, target: Path) -> None:
    """Rename a finished file or folder to `target`. What it replaces passes on its mode and group."""
    if target.exists():
        with suppress(OSError, AttributeError):  # not every user, file system or platform can set them
            shutil.copymode(target, draft)
            os.chown(draft, -1, target.stat().st_gid)
    for guard in guards:
        guard(draft, target)
    draft.replace(target)


@contextmanager
def write_errors(target: Path) -> Iterator[None]:
    """Turn a failure to write `target`, or a file in it, into one line with the path and the cause."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # safetensors, tokenizers and torch raise no OSError
        cause = _write_failure(error, target)
        if cause is None:
            raise
        raise WriteError(f"Cannot write {target}: {cause}. Check its permissions and the free space.") from None


def _write_failure(error: Exception, target: Path) -> str | None:
    if not isinstance(error, OSError):
        return next((os.strerror(code) for code in WRITE_FAULTS if os.strerror(code) in str(error)), None)
    if error.errno is None:
        return None
    named = Path(os.fsdecode(error.filename)) if isinstance(error.filename, str | bytes | Path) else target
    is_ours = named in (target, *target.parents) or target in named.parents or ".partial-" in str(named)
    return os.strerror(error.errno) if is_ours or error.errno in WRITE_FAULTS else None  # else a read has failed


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
