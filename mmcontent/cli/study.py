"""The `study` commands."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from mmcontent.cli.options import JsonFile, Out, Overwrite, stoppable
from mmcontent.utils import distributed
from mmcontent.utils.errors import UserError
from mmcontent.utils.files import write_json
from mmcontent.utils.outputs import output_file

DEFAULT_LOST = (0.1, 0.3, 0.6, 1.0)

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


class CausalModel(StrEnum):
    A = "A"
    B = "B"


class MethodName(StrEnum):
    simclr = "simclr"
    supcon = "supcon"
    clip = "clip"
    stablerep = "stablerep"
    class_edits = "class_edits"
    instance = "instance"
    looc = "looc"
    eastwood = "eastwood"


@app.command()
def identifiability(
    study: Annotated[list[Study] | None, Option(help="Repeat it for several.  [default: all]")] = None,
    size: Annotated[Size, Option(help="The published size takes GPU hours for each setting.")] = Size.cpu,
    steps: Annotated[int | None, Option(min=1, help="In place of the size's own.")] = None,
    seed: Annotated[int, Option(min=0)] = 0,
    json_file: JsonFile = None,
    overwrite: Overwrite = False,
) -> None:
    """Simulate data with known latents, and see which of them contrastive training recovers."""
    from mmcontent.cli.tables.base import print_table
    from mmcontent.study.identifiability import study_identifiability, table
    from mmcontent.study.simulator import SIZES

    chosen_size = SIZES[size]._replace(steps=steps or SIZES[size].steps)
    rows = []
    with output_file(json_file, "study identifiability", overwrite=overwrite):
        for row in study_identifiability(study or (), chosen_size, seed):
            rows.append(row)
            if json_file:  # after each row, so that a stop loses little
                write_json(json_file, rows)
    print_table(*table(rows))


@app.command()
def world(
    out: Out,
    model: Annotated[
        list[CausalModel] | None,
        Option(case_sensitive=False, help="A: the class causes the traits. B: the reverse.  [default: both]"),
    ] = None,
    method: Annotated[list[MethodName] | None, Option(help="Repeat it for several.  [default: all]")] = None,
    tie: Annotated[float, Option(min=0, max=1, help="The chance that a photo has its class's own background.")] = 0.95,
    reveal: Annotated[
        int, Option(min=0, max=3, help="How many of colour, pattern and second colour a caption gives.")
    ] = 1,
    lost: Annotated[
        list[float] | None,
        Option(min=0, max=1, help="A share of variants that show another object.  [default: 0.1, 0.3, 0.6 and 1]"),
    ] = None,
    steps: Annotated[int, Option(min=1)] = 500,
    seeds: Annotated[int, Option(min=1)] = 3,
    overwrite: Overwrite = False,
) -> None:
    """Train small encoders from scratch on rendered objects, under each kind of positives. Running it again resumes."""
    from mmcontent.cli.tables.base import print_table
    from mmcontent.study.scenes import WorldConfig
    from mmcontent.study.world import study_world
    from mmcontent.study.world_plots import tables

    worlds = [WorldConfig(choice.value, tie, reveal) for choice in CausalModel if not model or choice in model]
    methods = [choice.value for choice in MethodName if not method or choice in method]
    summary = study_world(worlds, methods, lost or DEFAULT_LOST, steps, seeds, out, overwrite)
    for table in tables(summary):
        print_table(*table)
    print(f"The tables and the plot are {out / 'world.md'} and {out / 'world.png'}.")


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
    overwrite: Overwrite = False,
) -> None:
    """Train recipes with several seeds, and put their scores in one table and plot. Running it again resumes."""
    from mmcontent.config.settings import parse_settings

    recipes = [word for word in words if "=" not in word or Path(word).is_file()]
    if not recipes:
        raise UserError("There is no recipe to compare. Name some, such as recipes/rivals/flyp.yaml.")
    shared = parse_settings(word for word in words if word not in recipes)
    grid = dict(map(_parse_grid_option, tune or ()))

    from mmcontent.cli.tables.base import print_table
    from mmcontent.study.compare import compare as run_all
    from mmcontent.study.compare import table

    with stoppable(), distributed.init_distributed():
        summary = run_all(list(map(Path, recipes)), shared, grid, suite, data, seeds, out, overwrite)
        if distributed.is_main():
            print_table(*table(summary))
            print(f"The table and the plot are {out / 'compare.md'} and {out / 'compare.png'}.")


def _parse_grid_option(option: str) -> tuple[str, list[str]]:
    key, _, values = option.partition("=")
    if not key or not values:
        raise UserError(f"Cannot read --tune {option}. Write it as train.lr=1e-4,5e-4.")
    return key, values.split(",")
