"""A text file of any encoding, read a line at a time or whole, within the limits."""

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from mmcontent.records.account import Account
from mmcontent.records.spec import DataSpec
from mmcontent.utils import limits
from mmcontent.utils.errors import UserError
from mmcontent.utils.text import encoding_of

HEAD = 2**16  # characters from which the format is told


class TextFile:
    def __init__(self, path: Path, spec: DataSpec, account: Account) -> None:
        self.path = path
        with path.open("rb") as file:
            self.encoding = encoding_for(file, path, spec)
        with path.open(encoding=self.encoding) as text:
            self.head = text.read(HEAD)
        if "\0" in self.head:
            line = self.head.partition("\0")[0].count("\n") + 1
            raise UserError(
                f"{path} is not a text file: line {line} holds a NUL character. "
                "Save it as UTF-8 CSV without any, or pass a folder of images."
            )
        account.read_as(self.encoding, path)

    def lines(self) -> Iterator[str]:
        with self.path.open(encoding=self.encoding) as file:
            for number, line in enumerate(iter(lambda: file.readline(limits.ROW + 1), ""), start=1):
                if len(line) > limits.ROW:
                    raise UserError(
                        f"{self.path}, line {number}: longer than {limits.ROW:,} characters. Write one record a line."
                    )
                if "\0" in line:
                    raise UserError(f"{self.path}, line {number}: not text. Save the file again, as UTF-8 CSV.")
                yield line

    def whole(self) -> str:
        if self.path.stat().st_size > limits.DOCUMENT:
            raise UserError(f"{self.path} is one document of over {limits.DOCUMENT >> 20} MB. Write it as JSON Lines.")
        return self.path.read_text(self.encoding)


def encoding_for(file: BinaryIO, name: object, spec: DataSpec) -> str:
    """The encoding of a file of this data. Runs of format 1 took all that was not Unicode for Windows-1252."""
    named = spec.reading.encoding
    if spec.is_format_1 and not named:
        start = file.read(2)
        named = None if b"\0" in start or start in (b"\xff\xfe", b"\xfe\xff") else "cp1252"
    return encoding_of(file, name, named)
