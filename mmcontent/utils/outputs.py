"""The one rule for outputs, which every command goes through.

A command writes only into a new or empty place, or over what it wrote itself and nobody has changed since.
Anything else is refused by name, unless the user asks to overwrite. An input is never overwritten.

What a command wrote is listed in a hidden receipt: `.mmcontent` in a folder, or `.NAME.mmcontent` beside a file.
Hidden files do not count as contents, so a command must leave alone those that it did not make.
"""

import json
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from mmcontent.utils import distributed
from mmcontent.utils.errors import UserError
from mmcontent.utils.files import remove_drafts, write_json
from mmcontent.utils.hashing import file_digest

FORMAT = 1
RECEIPT = ".mmcontent"
LITTER = ("Thumbs.db", "desktop.ini")  # what file browsers leave behind

Inputs = Iterable[str | Path | None]


@contextmanager
def output_file(path: Path, command: str, *, inputs: Inputs = (), overwrite: bool = False) -> Iterator[None]:
    """Guard a block that writes one file. Enter it before the work, so that a refusal costs nothing.

    Args:
        path: The file. A pipe or a device such as `/dev/stdout` passes unchecked.
        command: Who writes, such as "eval identity". One command never replaces another's output.
        inputs: What the command reads. Names that are not paths, and None, are passed over.
        overwrite: Whether to replace a file of any origin, except an input.
    """
    if path.is_dir():
        raise UserError(f"{path} is a folder. Name a file in it.")
    if path.exists() and not path.is_file():
        yield
        return
    with _guarded(_Output(path, command, is_folder=False), inputs, overwrite):
        yield


@contextmanager
def output_folder(
    folder: Path,
    command: str,
    *,
    inputs: Inputs = (),
    overwrite: bool = False,
    writes: Sequence[str] = ("*",),
    scratch: Sequence[str] = (),
    adopt: bool | Collection[str] = False,
) -> Iterator[None]:
    """Guard a block that writes into a folder, or replaces its contents. The other arguments are `output_file`'s.

    Args:
        writes: Patterns for the files that the command may write or delete; `*` also matches `/`. Once the folder
            is the command's, other files may lie in it.
        scratch: Subfolders of intermediate work, which may be huge and may be left by a killed job. Once the folder
            is the command's, their files are neither listed nor checked.
        adopt: For a folder with no receipt: whether the caller knows it for its own, or the files in it that it does.
    """
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file. Name a new or empty folder.")
    with _guarded(_Output(folder, command, True, writes, scratch, adopt), inputs, overwrite):
        yield


def require_no_input(path: Path, inputs: Inputs) -> None:
    """Refuse an output that is one of the inputs, or holds one."""
    for name in inputs:
        if name is None or not os.path.exists(source := Path(name).expanduser()):  # noqa: PTH110 - never raises
            continue
        if source.resolve().is_relative_to(path.resolve()) or (path.exists() and source.samefile(path)):
            raise UserError(f"Writing to {path} would overwrite {name}, which is read from. Choose another place.")


@contextmanager
def _guarded(output: "_Output", inputs: Inputs, overwrite: bool) -> Iterator[None]:
    untouched = distributed.on_main(lambda: output.claim(inputs, overwrite))
    try:
        yield
    finally:
        if distributed.is_main():
            with suppress(OSError):  # a full disk must not hide the error that it caused
                output.write_receipt(untouched)


@dataclass
class _Output:
    path: Path
    command: str
    is_folder: bool
    writes: Sequence[str] = ("*",)
    scratch: Sequence[str] = ()
    adopt: bool | Collection[str] = False

    @property
    def receipt(self) -> Path:
        return self.path / RECEIPT if self.is_folder else self.path.with_name(f".{self.path.name}{RECEIPT}")

    def claim(self, inputs: Inputs, overwrite: bool) -> dict[str, list[int]]:
        """Apply the rule. Returns the size and time of each file that is not ours, and stays so unless it changes."""
        require_no_input(self.path, inputs)
        written = self._read_receipt()
        is_ours = written is not None or self.adopt
        foreign = {}
        for name, file in self._files(everything=not is_ours):
            is_adopted = written is None and (self.adopt if isinstance(self.adopt, bool) else name in self.adopt)
            if is_adopted or _is_unchanged(file, (written or {}).get(name)):
                continue
            if not overwrite:
                writer = f"`mmcontent {self.command}`"
                fault = f"has changed since {writer} wrote it" if name in (written or {}) else f"is not from {writer}"
                raise UserError(f"{file} {fault}. Choose another place, or add --overwrite.")
            foreign[name] = _size_and_time(file)
        remove_drafts(self.path)
        if self.scratch:  # so that the work of a job that gets killed is known for ours
            self.path.mkdir(parents=True, exist_ok=True)
            self.write_receipt(foreign)
        return foreign

    def write_receipt(self, foreign: dict[str, list[int]]) -> None:
        known = self._read_receipt() or {}
        files = {}
        for name, file in self._files(everything=False):
            state = _size_and_time(file)
            if state != foreign.get(name):
                is_known = known.get(name, {}).get("state") == state
                files[name] = known[name] if is_known else {"state": state, "digest": file_digest(file)}
        if files or (self.scratch and self.path.is_dir()):
            write_json(self.receipt, {"format": FORMAT, "command": self.command, "files": files})

    def _read_receipt(self) -> dict[str, Any] | None:
        try:
            receipt = json.loads(self.receipt.read_bytes())
            return dict(receipt["files"]) if receipt["command"] == self.command else None
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def _files(self, everything: bool) -> Iterator[tuple[str, Path]]:
        """Each visible file with its name in the receipt: all of them, or those that the command answers for."""
        if not self.is_folder:
            if self.path.is_file():
                yield self.path.name, self.path
            return
        for parent, subfolders, names in os.walk(self.path):
            here = Path(parent).relative_to(self.path)
            subfolders[:] = sorted(
                name
                for name in subfolders
                if not name.startswith(".") and (everything or (here / name).as_posix() not in self.scratch)
            )
            for name in sorted(names):
                relative = (here / name).as_posix()
                is_written = any(fnmatchcase(relative, pattern) for pattern in self.writes)
                if not name.startswith(".") and name not in LITTER and (everything or is_written):
                    yield relative, Path(parent, name)


def _size_and_time(file: Path) -> list[int]:
    stat = file.lstat()
    return [stat.st_size, stat.st_mtime_ns]


def _is_unchanged(file: Path, entry: dict[str, Any] | None) -> bool:
    """The contents decide, so a copied folder is still ours."""
    return entry is not None and file.is_file() and file_digest(file) == entry["digest"]
