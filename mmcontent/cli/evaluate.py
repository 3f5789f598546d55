"""The `eval` commands."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from mmcontent.cli.options import Data, Folders, JsonFile, ModelName, Out, Overwrite, Space
from mmcontent.utils import distributed
from mmcontent.utils.errors import UserError
from mmcontent.utils.files import write_json
from mmcontent.utils.outputs import output_file

app = typer.Typer(help="Score a model.", no_args_is_help=True, rich_markup_mode=None)

Precision = Annotated[str, Option(help="That of the frozen layers: fp32, bf16, fp16 or auto.")]
Scoring = Annotated[str, Option(help="How pictures are matched: cosine, fused or full.")]


@app.command()
def zeroshot(
    data: Data,
    model: ModelName,
    template: Annotated[
        list[str] | None, Option(help="Repeat it to average several.  [default: a photo of a {}.]")
    ] = None,
    json_file: JsonFile = None,
    folders: Folders = None,
    precision: Precision = "fp32",
    overwrite: Overwrite = False,
) -> None:
    """Classify images by the names of their classes."""
    from mmcontent.evaluation.api import evaluate_zeroshot

    def evaluate() -> dict[str, Any]:
        result = evaluate_zeroshot(data, model, template=template or (), folders=folders, precision=precision)
        return result | {"model": model, "data": data}

    _run("eval zeroshot", evaluate, [data, model], json_file, overwrite)


@app.command()
def identity(
    queries: Data,
    model: ModelName,
    gallery: Annotated[str | None, Option(help="What to search. By default, the other queries.")] = None,
    template: Annotated[
        str, Option(help="Wraps each of the gallery's captions, or with {instance} each of its ids.")
    ] = "a photo of {}.",
    json_file: JsonFile = None,
    folders: Folders = None,
    scoring: Scoring = "cosine",
    precision: Precision = "fp32",
    overwrite: Overwrite = False,
) -> None:
    """Search for each query's own instance, among pictures and among captions."""
    from mmcontent.evaluation.api import evaluate_identity

    def evaluate() -> dict[str, Any]:
        result = evaluate_identity(
            queries, model, gallery=gallery, template=template, folders=folders, scoring=scoring, precision=precision
        )
        return result | {"model": model, "data": queries}

    _run("eval identity", evaluate, [queries, gallery, model], json_file, overwrite)


@app.command()
def suite(
    suite: Annotated[str, Argument(help="A suite's name or YAML file, or any data.", show_default=False)],
    model: Annotated[list[str], Option(help="Repeat it to compare models with the first.", show_default=False)],
    out: Out,
    data: Annotated[Path | None, Option(help="The folder that holds the sets.  [default: datasets]")] = None,
    place: Annotated[list[str] | None, Option("--set", metavar="NAME=DATA", help="Where one set is.")] = None,
    gallery: Annotated[str | None, Option(help="What the queries search, where SUITE is data.")] = None,
    sweep: Annotated[bool, Option("--sweep", help="Also score each run at other degrees of interpolation.")] = False,
    space: Space = "content",
    scoring: Scoring = "cosine",
    precision: Precision = "fp32",
    overwrite: Overwrite = False,
) -> None:
    """Score models on several data sets, with intervals, and write a report."""
    if bad := [one for one in place or () if "=" not in one]:
        raise UserError(f"Cannot read --set {bad[0]}. Write it as NAME=DATA.")
    from mmcontent.cli.tables.evaluate import print_suite
    from mmcontent.evaluation.report.suite import evaluate_suite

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
    """Print the result of `evaluate`, and write it to `json_file` if there is one."""
    from mmcontent.cli.tables.evaluate import print_result
    from mmcontent.records.directory import input_paths

    paths = input_paths(*inputs)
    guard = output_file(json_file, command, inputs=paths, overwrite=overwrite) if json_file else nullcontext()
    with distributed.init_distributed(), guard:
        result = evaluate()
        if distributed.is_main():
            print_result(result)
            if json_file:
                write_json(json_file, result)
