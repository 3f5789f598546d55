"""The rule for outputs: a command replaces only files that it wrote itself and that nobody has changed since.

Anything else is refused by name, unless the user asks to overwrite. An input is never overwritten.

The rule is checked when a command starts, so that a refusal costs nothing, and again as each file is replaced, so that
an edit saved in between is safe too. For that, outputs are written with `files.atomic` or `files.publish`.

Just before a file is renamed into place, its digest is appended to a hidden receipt: `.mmcontent` in a folder, or
`.NAME.mmcontent` beside a file. So a job that is killed at any point can go on, and a copied output keeps its owner.
"""

import json
import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from mmcontent.utils import distributed, files
from mmcontent.utils.errors import UserError
from mmcontent.utils.hashing import file_digest

RECEIPT = ".mmcontent"
LITTER = ("Thumbs.db", "desktop.ini")  # what file browsers leave behind

Inputs = Iterable[str | Path | None]


@contextmanager
def output_file(path: Path | None, command: str, *, inputs: Inputs = (), overwrite: bool = False) -> Iterator[None]:
    """Guard a block that writes one file. Enter it before the work.

    Args:
        path: The file. None, a pipe or a device such as `/dev/stdout` passes unchecked.
        command: Who writes, such as "eval identity". One command never replaces another's output.
        inputs: What the command reads. A new file is no more readable than they are. Names that are not paths, and
            None, are passed over.
        overwrite: Whether to replace the file as it is now, whatever its origin, unless it is an input.
    """
    if path and path.is_dir():
        raise UserError(f"{path} is a folder. Name a file in it.")
    if path is None or (path.exists() and not path.is_file()):
        yield
        return
    with _Output(path, command, list(inputs), writes=None).opened(overwrite):
        yield


@contextmanager
def output_folder(
    folder: Path,
    command: str,
    *,
    inputs: Inputs = (),
    overwrite: bool = False,
    writes: Sequence[str] = ("*",),
) -> Iterator[None]:
    """Guard a block that writes into a folder, which must be new, empty or this command's. The folder is made.

    Args:
        writes: Patterns for the results that the command may write or delete; `*` also matches `/`. The rule does not
            apply to other files in the command's folder, be they its intermediate work or the user's.

    The other arguments are those of `output_file`.
    """
    with _Output(folder, command, list(inputs), writes).opened(overwrite):
        yield


def require_no_input(path: Path, inputs: Inputs) -> None:
    """Refuse an output that is one of the inputs, or holds one."""
    for source in _existing(inputs):
        if source.resolve().is_relative_to(path.resolve()) or (path.exists() and source.samefile(path)):
            raise UserError(f"Writing to {path} would overwrite {source}, which is read from. Choose another place.")


def claim_folder(folder: Path, command: str, inputs: Inputs = (), overwrite: bool = False) -> None:
    """Make a new or empty folder the command's, as `output_folder` does. If it is the command's already, do nothing."""
    output = _Output(folder, command, list(inputs), writes=())
    if output.read_receipt() is None:
        output.claim(overwrite)


def mark_folder(folder: Path, command: str) -> None:
    """Make a folder the command's without a look at its contents, none of which become the command's by that."""
    _Output(folder, command, [], writes=()).record({})


@dataclass
class _Output:
    path: Path
    command: str
    inputs: list[str | Path | None]
    writes: Sequence[str] | None  # None for a single file
    replaceable: dict[str, str] = field(default_factory=dict)  # the digest of each file that may be replaced

    def __post_init__(self) -> None:
        resolved = self.path.resolve()
        self.folder = resolved.parent if self.writes is None else resolved
        self.receipt = self.folder / (f".{resolved.name}{RECEIPT}" if self.writes is None else RECEIPT)
        self.name = resolved.name

    @contextmanager
    def opened(self, overwrite: bool) -> Iterator[None]:
        is_new = not self.path.exists()
        self.replaceable = distributed.on_main(lambda: self.claim(overwrite))
        files.guards.append(self._before_replacing)
        try:
            yield
        finally:
            files.guards.remove(self._before_replacing)
            if is_new and self.writes is not None and distributed.is_main():
                self._remove_if_unused()

    def record(self, digests: Mapping[str, str]) -> None:
        with files.write_errors(self.path), self.receipt.open("a", encoding="ascii") as receipt:
            receipt.write(self._entry(digests))

    def claim(self, overwrite: bool) -> dict[str, str]:
        if self.writes is not None and self.path.exists() and not self.path.is_dir():
            raise UserError(f"{self.path} is a file. Name a new or empty folder.")
        require_no_input(self.path, self.inputs)
        written = self.read_receipt()
        must_be_empty = written is None and self.writes is not None and not overwrite
        if must_be_empty and (other := next(_visible_files(self.folder), None)):
            raise self._refusal(other, "is not from {}")
        written = written or {}
        present = {name: file_digest(self.folder / name) for name in self._present()}
        ours = {name: digest for name, digest in present.items() if digest in written.get(name, ())}
        if not overwrite and (other := min(present.keys() - ours.keys(), default=None)):
            raise self._refusal(other, "has changed since {} wrote it" if other in written else "is not from {}")
        files.remove_drafts(self.path)
        if self.writes is not None:
            with files.write_errors(self.folder):  # a folder that exists keeps its mode
                self.folder.mkdir(0o777 & ~_withheld(self.inputs), parents=True, exist_ok=True)
            self.record({})
        if written:
            with suppress(OSError), files.atomic(self.receipt) as draft:  # which only keeps the receipt short
                draft.write_text(self._entry(ours), "ascii")
        return present

    def _before_replacing(self, draft: Path, target: Path) -> None:
        target = target.parent.resolve() / target.name
        if not target.is_relative_to(self.folder):
            return
        inner = [(draft / name, target / name) for name in _visible_files(draft)] if draft.is_dir() else []
        for new, old in inner or [(draft, target)]:
            name = old.relative_to(self.folder).as_posix()
            if not new.is_file() or not self._answers_for(name):
                continue
            if not old.is_file():
                with suppress(OSError):  # not every file system has modes
                    new.chmod(stat.S_IMODE(new.stat().st_mode) & ~_withheld(self.inputs))
            elif file_digest(old) != self.replaceable.get(name):
                raise UserError(f"{old} was saved while `mmcontent {self.command}` ran, so it was left as it is.")
            self.replaceable[name] = file_digest(new)
            self.record({name: self.replaceable[name]})

    def _answers_for(self, name: str) -> bool:
        if self.writes is None:
            return name == self.name
        return not any(map(_is_hidden, name.split("/"))) and any(fnmatchcase(name, one) for one in self.writes)

    def _present(self) -> list[str]:
        """The files that the command answers for. Subfolders that no pattern can match are not read."""
        if self.writes is None:
            return [self.name] if self.path.is_file() else []
        tops = {path for pattern in self.writes for path in self.folder.glob(pattern.partition("/")[0])}
        names = [top.name for top in tops if top.is_file()]
        names += [f"{top.name}/{name}" for top in tops if not _is_hidden(top.name) for name in _visible_files(top)]
        return list(filter(self._answers_for, names))

    def _entry(self, digests: Mapping[str, str]) -> str:
        listed = {name: {"digest": digest} for name, digest in digests.items()}
        return "\n" + json.dumps({"command": self.command, "files": listed})

    def read_receipt(self) -> dict[str, set[str]] | None:
        """Every digest that the command has written under each name, or None if it has not written here."""
        written: dict[str, set[str]] | None = None
        text = self.receipt.read_text("utf-8", errors="replace") if self.receipt.is_file() else ""
        for line in re.split(r"\n(?=\{)", text):
            with suppress(ValueError, KeyError, TypeError):  # a full disk may have cut an entry short
                if (entry := json.loads(line))["command"] == self.command:
                    written = written or {}
                    for name in entry["files"]:
                        written.setdefault(name, set()).add(entry["files"][name]["digest"])
        return written

    def _refusal(self, name: str, fault: str) -> UserError:
        file = self.path if self.writes is None else self.path / name
        return UserError(
            f"{file} {fault.format(f'`mmcontent {self.command}`')}. Choose another place, or add --overwrite."
        )

    def _remove_if_unused(self) -> None:
        with suppress(OSError):
            if list(self.folder.iterdir()) == [self.receipt]:
                self.receipt.unlink()
                self.folder.rmdir()


def _visible_files(folder: Path) -> Iterator[str]:
    for parent, subfolders, names in os.walk(folder):
        subfolders[:] = sorted(name for name in subfolders if not _is_hidden(name))
        for name in sorted(names):
            if not _is_hidden(name) and Path(parent, name).is_file():
                yield Path(parent, name).relative_to(folder).as_posix()


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in LITTER


def _existing(inputs: Inputs) -> list[Path]:
    paths = [Path(os.path.expanduser(name)) for name in inputs if name]  # noqa: PTH111 - never raises
    return [path for path in paths if os.path.exists(path)]  # noqa: PTH110 - never raises


def _withheld(inputs: Inputs) -> int:
    """The permission bits of the group, or of others, if some input is closed to them."""
    bits = 0
    for path in _existing(inputs):
        mode = path.stat().st_mode
        if stat.S_ISREG(mode) or stat.S_ISDIR(mode):
            bits |= (0 if mode & stat.S_IRGRP else stat.S_IRWXG) | (0 if mode & stat.S_IROTH else stat.S_IRWXO)
    return bits
