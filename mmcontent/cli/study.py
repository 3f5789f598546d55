"""The `study` commands."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from mmcontent import ranks
from mmcontent.cli.options import JsonFile, Out, stoppable
from mmcontent.errors import UserError
from mmcontent.files import write_json

app = typer.Typer(help="Test which positives isolate content.", no_args_is_help=True, rich_markup_mode=None)


class Study(StrEnum):
    zimmermann = "zimmermann"
    kugelgen = "kugelgen"
    daunhawer = "daunhawer"
    model_a = "model_a"
    model_b = "model_b"


class Size(StrEnum):
    cpu = "cpu"
    published = "published"


@app.command()
def identifiability(
    study: Annotated[list[Study] | None, Option(help="Repeat it for several.  [default: all]")] = None,
    size: Annotated[Size, Option(help="The published size takes GPU hours for each setting.")] = Size.cpu,
    steps: Annotated[int | None, Option(min=1, help="In place of the size's own.")] = None,
    seed: Annotated[int, Option(min=0)] = 0,
    json_file: JsonFile = None,
) -> None:
    """Simulate data with known latents, and see which of them contrastive training recovers."""
    from mmcontent.cli.tables import print_simulations
    from mmcontent.study.identifiability import study_identifiability
    from mmcontent.study.simulator import SIZES

    rows = []
    for row in study_identifiability(study or (), SIZES[size]._replace(steps=steps or SIZES[size].steps), seed):
        rows.append(row)
        if json_file:  # at once, so that a stop loses little
            write_json(json_file, rows)
    print_simulations(rows)


@app.command()
def compare(
    words: Annotated[
        list[str],
        Argument(metavar="RECIPE.yaml... [KEY=VALUE]...", help="Keys apply to every recipe.", show_default=False),
    ],
    suite: Annotated[str, Option(help="What to score on: a suite's name or file, or any data.", show_default=False)],
    out: Out,
    data: Annotated[Path | None, Option(help="The folder that holds the suite's sets.  [default: datasets]")] = None,
    seeds: Annotated[int, Option(min=1)] = 3,
    tune: Annotated[
        list[str] | None, Option(metavar="KEY=A,B", help="Values for each recipe to choose from on validation data.")
    ] = None,
) -> None:
    """Train recipes with several seeds, and put their scores in one table and plot. Running it again resumes."""
    from mmcontent.recipe.settings import parse_settings

    recipes = [word for word in words if "=" not in word or Path(word).is_file()]
    if not recipes:
        raise UserError("There is no recipe to compare. Name some, such as recipes/rivals/flyp.yaml.")
    if bad := [one for one in tune or () if not all(one.partition("="))]:
        raise UserError(f"Cannot read --tune {bad[0]}. Write it as train.lr=1e-4,5e-4.")
    shared = parse_settings(word for word in words if word not in recipes)
    grid = {key: values.split(",") for key, _, values in (one.partition("=") for one in tune or ())}

    from mmcontent.cli.tables import print_table
    from mmcontent.study.compare import compare as run_all
    from mmcontent.study.summary import table

    with stoppable(), ranks.joined():
        summary = run_all(list(map(Path, recipes)), shared, grid, suite, data, seeds, out)
        if ranks.is_main():
            print_table(*table(summary))
            print(f"The table and the plot are {out / 'compare.md'} and {out / 'compare.png'}.")
