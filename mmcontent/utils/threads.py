"""Work on this process's threads. Decoding and resizing release the interpreter's lock, so they gain."""

import multiprocessing
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

MAX_THREADS = 16


def threaded(work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """`map` on several threads, a little ahead of its reader. A data loader's worker has one core, and uses none."""
    if multiprocessing.current_process().daemon:
        yield from map(work, items)
        return
    with ThreadPoolExecutor(min(MAX_THREADS, os.cpu_count() or 1)) as pool:
        for start in range(0, len(items), 256):
            yield from pool.map(work, items[start : start + 256])


def prefetch(work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """`map`, with the next result under way while its reader uses this one."""
    if len(items) < 2:
        yield from map(work, items)
        return
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(work, items[0])
        for item in items[1:]:
            result = coming.result()
            coming = pool.submit(work, item)
            yield result
        yield coming.result()
