"""The `train` command."""

from typing import Annotated

import typer
from typer import Argument

from mmcontent.cli.options import Overwrite, read_settings_words, stoppable
from mmcontent.utils import distributed

app = typer.Typer()


@app.command()
def train(
    words: Annotated[
        list[str] | None,
        Argument(metavar="[RECIPE.yaml] [KEY=VALUE]...", help="For example: data=catalog.csv output=runs/shop"),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Make variants, fine-tune, and compare with the base model. Running it again resumes."""
    from mmcontent.config.resolve import resolve_recipe
    from mmcontent.records.spec import anchored

    recipe = resolve_recipe(read_settings_words(words), anchored)

    from mmcontent.cli.tables.train import print_comparison
    from mmcontent.pipeline import run_recipe

    with stoppable(), distributed.init_distributed():
        results = run_recipe(recipe, overwrite=overwrite)
        if distributed.is_main():
            print_comparison(results, recipe)
