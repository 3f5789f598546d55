"""The `eval` commands."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from mmcontent.cli.options import Data, Folders, JsonFile, ModelName, Out, Space
from mmcontent.utils import distributed
from mmcontent.utils.errors import UserError
from mmcontent.utils.files import write_json

app = typer.Typer(help="Score a model.", no_args_is_help=True, rich_markup_mode=None)


@app.command()
def zeroshot(
    data: Data,
    model: ModelName,
    template: Annotated[
        list[str] | None, Option(help="Repeat it to average several.  [default: a photo of a {}.]")
    ] = None,
    json_file: JsonFile = None,
    folders: Folders = None,
) -> None:
    """Classify images by the names of their classes."""
    from mmcontent.evaluation.api import evaluate_zeroshot

    with distributed.init_distributed():
        result = evaluate_zeroshot(data, model, template=template or (), folders=folders)
        _show(result | {"model": model, "data": data}, json_file)


@app.command()
def identity(
    queries: Data,
    model: ModelName,
    gallery: Annotated[str | None, Option(help="What to search. By default, the other queries.")] = None,
    template: Annotated[str, Option(help="Wraps each of the gallery's captions.")] = "a photo of {}.",
    json_file: JsonFile = None,
    folders: Folders = None,
) -> None:
    """Search for each query's own instance, among pictures and among captions."""
    from mmcontent.evaluation.api import evaluate_identity

    with distributed.init_distributed():
        result = evaluate_identity(queries, model, gallery=gallery, template=template, folders=folders)
        _show(result | {"model": model, "data": queries}, json_file)


@app.command()
def suite(
    suite: Annotated[str, Argument(help="A suite's name or YAML file, or any data.", show_default=False)],
    model: Annotated[list[str], Option(help="Repeat it to compare models with the first.", show_default=False)],
    out: Out,
    data: Annotated[Path | None, Option(help="The folder that holds the sets.  [default: datasets]")] = None,
    place: Annotated[list[str] | None, Option("--set", metavar="NAME=DATA", help="Where one set is.")] = None,
    sweep: Annotated[bool, Option("--sweep", help="Also score each run at other degrees of interpolation.")] = False,
    space: Space = "content",
) -> None:
    """Score models on several data sets, with intervals, and write a report."""
    if bad := [one for one in place or () if "=" not in one]:
        raise UserError(f"Cannot read --set {bad[0]}. Write it as NAME=DATA.")
    from mmcontent.cli.tables.evaluate import print_suite
    from mmcontent.evaluation.report.suite import evaluate_suite

    with distributed.init_distributed():
        sets = dict(one.split("=", 1) for one in place or ())
        summary = evaluate_suite(suite, model, out, data=data, sets=sets, sweep=sweep, space=space)
        if distributed.is_main():
            print_suite(summary, out)


def _show(result: dict[str, Any], json_file: Path | None) -> None:
    from mmcontent.cli.tables.evaluate import print_result

    if distributed.is_main():
        print_result(result)
        if json_file:
            write_json(json_file, result)
