"""The exceptions that users are meant to see."""


class UserError(Exception):
    """A fault the user can fix. The message gives the cause and the fix; the command line exits with 2."""


def first_line(error: BaseException) -> str:
    """Another library's complaint, short enough to quote in one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(". ") if lines else type(error).__name__


class Stopped(KeyboardInterrupt):
    """Training was asked to stop by a signal, and saved its state first."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal = signal
