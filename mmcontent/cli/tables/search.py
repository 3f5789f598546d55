"""What `search` prints."""

from collections.abc import Mapping, Sequence
from typing import Any

from mmcontent.cli.tables.base import make_console


def print_matches(query: str, matches: Sequence[Mapping[str, Any]]) -> None:
    console = make_console()
    console.print(f"{query}:{'' if matches else ' not in the gallery'}", soft_wrap=True)
    for match in matches:
        console.print(f"  {match['score']:.3f}  {match['instance']}  {match['image']}", soft_wrap=True)
