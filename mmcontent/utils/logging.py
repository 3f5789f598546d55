"""Messages for the user. They go through the `mmcontent` logger, from the main process only."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from mmcontent.utils import distributed

logger = logging.getLogger("mmcontent")


def info(message: str) -> None:
    """Log a step of the work."""
    if distributed.is_main():
        logger.info(message)


def warn(message: str, every_rank: bool = False) -> None:
    """Log something that the user should look at. Pass `every_rank` for what only this process can know."""
    if every_rank or distributed.is_main():
        logger.warning(message)


@contextmanager
def silenced(library: str) -> Iterator[None]:
    """Within this block, the logger of that name drops all but critical messages."""
    theirs = logging.getLogger(library)
    level = theirs.level
    theirs.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        theirs.setLevel(level)
