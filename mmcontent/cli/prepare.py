"""The `prepare` commands."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument

from mmcontent.cli.options import Out

app = typer.Typer(help="Write manifests for a public data set.", no_args_is_help=True, rich_markup_mode=None)


@app.command()
def grocery(
    clone: Annotated[Path, Argument(help="Your clone of GroceryStoreDataset.", show_default=False)],
    out: Out = Path("datasets/grocery"),
) -> None:
    """The Grocery Store data set: a catalogue, and photos taken in stores."""
    from mmcontent.records.grocery import prepare_grocery

    for path, rows in prepare_grocery(clone, out).items():
        print(f"{path}: {rows} images")
