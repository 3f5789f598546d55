"""The commands. Each imports what it needs when it runs, so that `--help` and recipe errors are instant."""

from typing import Annotated

import typer

import mmcontent
from mmcontent.cli import cache, check, doctor, evaluate, export, identify, prepare, search, study, train, variants

app = typer.Typer(
    help="Fine-tune CLIP and SigLIP to recognise one particular object in any setting.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(check.app)
app.add_typer(variants.app)
app.add_typer(train.app)
app.add_typer(identify.app)
app.add_typer(search.app)
app.add_typer(export.app)
app.add_typer(cache.app)
app.add_typer(doctor.app)
app.add_typer(evaluate.app, name="eval")
app.add_typer(study.app, name="study")
app.add_typer(prepare.app)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"mmcontent {mmcontent.__version__}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    pass
