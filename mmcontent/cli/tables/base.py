"""Tables for the terminal."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from mmcontent.utils.text import printable


def print_table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """At its full width, since a cut figure is a wrong one."""
    console = make_console()
    console.width = max(
        console.width, sum(3 + max(map(len, column)) for column in zip(columns, *rows, strict=True)) + 2
    )
    console.print(make_table(columns, rows))


def make_table(columns: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> Table:
    table = Table(*columns, box=box.SIMPLE_HEAD)
    for column in table.columns[1:]:
        column.justify = "right"
    for row in rows:
        table.add_row(*row)
    return table


class PlainConsole(Console):
    """Shows users' text as it is: no markup, no emoji codes, and no terminal escapes."""

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(printable(text), **options)


def make_console(stderr: bool = False) -> Console:
    return PlainConsole(stderr=stderr, markup=False, emoji=False, highlight=False)
