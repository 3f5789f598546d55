"""The `prepare` command."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from mmcontent.cli.options import Overwrite
from mmcontent.utils.errors import UserError

NAMES = "grocery, signs, roads, grozi, belongings, eth80, lions, objects, places, pacs, shape16 or art"

app = typer.Typer()


@app.command()
def prepare(
    name: Annotated[str, Argument(help=f"One of {NAMES}. data/README.md has their sources.", show_default=False)],
    source: Annotated[Path, Argument(help="Your unpacked copy of the data set.", show_default=False)],
    out: Annotated[Path | None, Option(help="The folder to write. By default it is datasets/NAME.")] = None,
    subset: Annotated[bool, Option("--subset", help="Of grocery, keep 4 training and 8 test photos each.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Build a benchmark or a training set from your copy of a public data set."""
    from mmcontent.records.prepare import SELECTIONS, grocery
    from mmcontent.records.prepare.subset import prepare as write

    if name not in SELECTIONS:
        raise UserError(f"There is no data set '{name}'. Use {NAMES}.")
    if subset and name != "grocery":
        raise UserError(f"--subset is for grocery alone, since {name} has only one selection. Leave it out.")
    select = partial(grocery, few=True) if subset else SELECTIONS[name]
    for path, count in write(name, select, source, out or Path("datasets", name), overwrite).items():
        print(f"{path}: {count} images")
