"""The command line: parse, call, print."""

from mmcontent.cli.entry import main

__all__ = ["main"]
