"""The `cache` command."""

from typing import Annotated

import typer
from typer import Option

app = typer.Typer()


@app.command()
def cache(clear: Annotated[bool, Option("--clear", help="Delete its entries, between jobs.")] = False) -> None:
    """Show what the cache holds. All of it can be computed again."""
    from mmcontent.cli.tables.cache import print_cache
    from mmcontent.utils import cache

    print_cache(cache.usage())
    if clear:
        cache.clear()
        print("Cleared.")
