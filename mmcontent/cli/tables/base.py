"""Tables for the terminal."""

from collections.abc import Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from mmcontent.utils.text import printable


def print_table(columns: Sequence[str], rows: Sequence[Sequence[str | Text]], stderr: bool = False) -> None:
    """Print a table at its full width, even in a narrower terminal, so that no figure is cut off."""
    table = Table(*columns, box=box.SIMPLE_HEAD)
    for column in table.columns[1:]:
        column.justify = "right"
    for row in rows:
        table.add_row(*row)
    console = _console(stderr)
    widths = (3 + max(map(len, column)) for column in zip(columns, *rows, strict=True))
    console.width = max(console.width, sum(widths) + 2)
    console.print(table)


def print_line(text: str, style: str | None = None, stderr: bool = False) -> None:
    """Print a line without wrapping it, and with its terminal escapes made visible."""
    _console(stderr).print(text, style=style, soft_wrap=True)


class _PlainConsole(Console):
    """Shows users' text as it is: no markup, no emoji codes, and no terminal escapes."""

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(printable(text), **options)


def _console(stderr: bool = False) -> Console:
    return _PlainConsole(stderr=stderr, markup=False, emoji=False, highlight=False)
