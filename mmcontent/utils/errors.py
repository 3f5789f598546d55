"""The exceptions that users are meant to see."""

from importlib import import_module
from typing import Any


class UserError(Exception):
    """A fault the user can fix. The message gives the cause and the fix; the command line exits with 2."""


class WriteError(UserError, OSError):
    """A file could not be written, as on a full disk."""


def optional(module: str, extra: str) -> Any:
    """Import one of our modules whose libraries come with an extra."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise UserError(f"{error.name} is not installed. In the checkout, run: pip install '.[{extra}]'") from None


def first_line(error: BaseException) -> str:
    """The first line of another library's error, to quote in a `UserError`."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(". ") if lines else type(error).__name__


class Stopped(KeyboardInterrupt):
    """Training was asked to stop by a signal, and saved its state first."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal = signal
