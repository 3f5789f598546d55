"""What `cache` prints."""

from collections.abc import Mapping

from mmcontent.cli.tables.base import make_console, make_table
from mmcontent.utils import cache
from mmcontent.utils.cache import cache_home


def print_cache(usage: Mapping[str, tuple[int, int]]) -> None:
    console = make_console()
    console.print(f"{cache_home()}, capped at {cache.cap() / 1e9:g} GB by {cache.CAP_VARIABLE}", soft_wrap=True)
    console.print(
        make_table(["", "files", "MB"], [[name, f"{n:,}", f"{size / 1e6:,.1f}"] for name, (n, size) in usage.items()])
    )
