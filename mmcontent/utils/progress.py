"""Progress bars. They go to standard error, from the main process only."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Protocol, TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from mmcontent.utils import distributed
from mmcontent.utils.logging import info
from mmcontent.utils.threads import threaded

T = TypeVar("T")
R = TypeVar("R")

SECONDS_BETWEEN_LOG_LINES = 30

# Markup is off because captions and paths are full of square brackets.
console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
_has_bar = False


class Advance(Protocol):
    def __call__(self, amount: int = 1, note: str = "") -> None: ...


@contextmanager
def bar(title: str, total: int, done: int = 0, transient: bool = False) -> Iterator[Advance]:
    """A live bar on a terminal, and an occasional plain line in a log file. A bar inside another is silent."""
    global _has_bar
    if _has_bar:
        yield lambda amount=1, note="": None
        return
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        TextColumn("{task.fields[note]}", markup=False),
    )
    live = console.is_terminal and distributed.is_main() and total > done
    progress = Progress(*columns, console=console, disable=not live, transient=transient, redirect_stdout=False)
    task = progress.add_task(title, total=total, completed=done, note="")
    last_line = time.monotonic()

    def advance(amount: int = 1, note: str = "") -> None:
        nonlocal done, last_line
        done += amount
        progress.update(task, completed=done, note=note)
        if not live and time.monotonic() - last_line > SECONDS_BETWEEN_LOG_LINES:
            last_line = time.monotonic()
            info(f"{title} {done}/{total} {note}".rstrip())

    _has_bar = True
    try:
        with progress if live else nullcontext():
            yield advance
    finally:
        _has_bar = False


def distributed_map(title: str, work: Callable[[T], R], items: Iterable[T], one_by_one: bool = False) -> list[R]:
    """Map `work` over `items` on all processes and their threads, behind a bar. Everyone gets all results."""
    mine = distributed.shard(list(items))

    def do_mine() -> list[R]:
        results = []
        with bar(title, len(mine), transient=True) as advance:
            for result in map(work, mine) if one_by_one else threaded(work, mine):
                results.append(result)
                advance()
        return results

    return [result for part in distributed.on_all(do_mine) for result in part]
