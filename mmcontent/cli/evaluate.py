"""The `eval` commands."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from mmcontent.cli.gallery import Precision
from mmcontent.cli.options import Data, Folders, JsonFile, Out, Overwrite, Space
from mmcontent.utils import distributed
from mmcontent.utils.errors import UserError
from mmcontent.utils.files import write_json
from mmcontent.utils.outputs import output_file

app = typer.Typer(help="Score models, or found boxes.", no_args_is_help=True, rich_markup_mode=None)

Models = Annotated[
    list[str],
    Option(
        "--model",
        help="A hub id, a model or run folder, or open_clip:NAME. Repeat it to compare models with the first.",
        show_default=False,
    ),
]
Scoring = Annotated[str, Option(help="How pictures are matched: cosine, fused, or full as `identify` does.")]


@app.command()
def zeroshot(
    data: Data,
    model: Models,
    template: Annotated[
        list[str] | None, Option(help="Repeat it to average several.  [default: a photo of a {}.]")
    ] = None,
    json_file: JsonFile = None,
    folders: Folders = None,
    precision: Precision = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Classify images by the names of their classes."""
    from mmcontent.evaluation.api import evaluate_zeroshot

    evaluate = partial(evaluate_zeroshot, data, model, template=template or (), folders=folders, precision=precision)
    _run("eval zeroshot", evaluate, [data, *model], json_file, overwrite)


@app.command()
def identity(
    queries: Data,
    model: Models,
    gallery: Annotated[str | None, Option(help="What to search. By default, the other queries.")] = None,
    template: Annotated[
        str, Option(help="Wraps each of the gallery's captions, or with {instance} each of its ids.")
    ] = "a photo of {}.",
    json_file: JsonFile = None,
    folders: Folders = None,
    scoring: Scoring = "cosine",
    precision: Precision = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Search for each query's own instance, among pictures and among captions."""
    from mmcontent.evaluation.api import evaluate_identity

    options = {"gallery": gallery, "folders": folders, "precision": precision}
    evaluate = partial(evaluate_identity, queries, model, template=template, scoring=scoring, **options)
    _run("eval identity", evaluate, [queries, gallery, *model], json_file, overwrite)


@app.command()
def boxes(
    truth: Annotated[str, Argument(help="The scenes with their true boxes.", show_default=False)],
    found: Annotated[
        list[str] | None, Option(help="What `identify --find` wrote, or a COCO file. Repeat it to compare.")
    ] = None,
    model: Annotated[
        list[str] | None, Option(help="In place of --found, a model to find the boxes with. Repeat it to compare.")
    ] = None,
    gallery: Annotated[str | None, Option(help="With --model, the objects to look for.")] = None,
    detector: Annotated[str | None, Option(help="With --model, what proposes the boxes, as in `identify`.")] = None,
    json_file: JsonFile = None,
    overwrite: Overwrite = False,
) -> None:
    """Score found boxes against true ones."""
    from mmcontent.evaluation.api import evaluate_boxes

    evaluate = partial(evaluate_boxes, truth, found or None, model=model or None, gallery=gallery, detector=detector)
    _run("eval boxes", evaluate, [truth, gallery, *(found or model or ())], json_file, overwrite)


@app.command()
def suite(
    suite: Annotated[str, Argument(help="A suite's name or YAML file, or any data.", show_default=False)],
    model: Models,
    out: Out,
    data: Annotated[Path | None, Option(help="The folder that holds the sets.  [default: datasets]")] = None,
    place: Annotated[list[str] | None, Option("--set", metavar="NAME=DATA", help="Where one set is.")] = None,
    gallery: Annotated[str | None, Option(help="What the queries search, where SUITE is data.")] = None,
    sweep: Annotated[bool, Option("--sweep", help="Also score each run at other degrees of interpolation.")] = False,
    space: Space = "content",
    scoring: Scoring = "cosine",
    precision: Precision = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Score models on several data sets, with intervals, and write a report."""
    if bad := [one for one in place or () if "=" not in one]:
        raise UserError(f"Cannot read --set {bad[0]}. Write it as NAME=DATA.")
    from mmcontent.cli.tables.evaluate import print_suite
    from mmcontent.evaluation.api import evaluate_suite

    with distributed.init_distributed():
        summary = evaluate_suite(
            suite,
            model,
            out,
            data=data,
            sets=dict(one.split("=", 1) for one in place or ()),
            gallery=gallery,
            sweep=sweep,
            space=space,
            scoring=scoring,
            precision=precision,
            overwrite=overwrite,
        )
        if distributed.is_main():
            print_suite(summary, out)


def _run(
    command: str,
    evaluate: Callable[[], dict[str, Any]],
    inputs: Sequence[str | None],
    json_file: Path | None,
    overwrite: bool,
) -> None:
    """Print what `evaluate` returns for a list of models, and write it to `json_file`. `inputs[0]` is the data."""
    from mmcontent.cli.tables.evaluate import print_results
    from mmcontent.evaluation.inputs import short_name
    from mmcontent.records.spec import input_paths

    with (
        distributed.init_distributed(),
        output_file(json_file, command, inputs=input_paths(*inputs), overwrite=overwrite),
    ):
        compared = evaluate()
        if distributed.is_main():
            print_results(compared)
            if json_file:
                result = compared if len(compared["results"]) > 1 else compared["results"][0]
                data = str(inputs[0])
                write_json(json_file, result | {"data": short_name(data) if "://" in data else data})
