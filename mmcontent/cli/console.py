"""Printing the package's log messages on the terminal."""

import logging

from mmcontent.utils.logging import logger
from mmcontent.utils.text import printable


class ConsoleHandler(logging.Handler):
    """Writes through the console of the progress bars, so that a message never tears one."""

    def emit(self, record: logging.LogRecord) -> None:
        from mmcontent.utils.progress import console

        message = printable(record.getMessage())
        if record.levelno >= logging.WARNING:
            console.print(f"Warning: {message}", style="yellow")
        else:
            console.print(message)


def show_messages() -> None:
    """Print every message of the package, from now on."""
    logger.setLevel(logging.INFO)
    if not any(isinstance(handler, ConsoleHandler) for handler in logger.handlers):
        logger.addHandler(ConsoleHandler())
