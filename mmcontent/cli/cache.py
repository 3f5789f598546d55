"""The `cache` command."""

from typing import Annotated

import typer
from typer import Option

app = typer.Typer()


@app.command()
def cache(clear: Annotated[bool, Option("--clear", help="Delete its entries, between jobs.")] = False) -> None:
    """Show what the cache holds. All of it can be computed again."""
    from mmcontent.cli.tables.base import print_line, print_table
    from mmcontent.utils import cache

    heading = f"{cache.cache_home()}, capped at {cache.cap() / 1e9:g} GB by {cache.CAP_VARIABLE}"
    print_line(heading)
    rows = [[name, f"{files:,}", f"{size / 1e6:,.1f}"] for name, (files, size) in cache.usage().items()]
    print_table(["", "files", "MB"], rows)
    if clear:
        cache.clear()
        print("Cleared.")
