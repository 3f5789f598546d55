"""The `export` command."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from mmcontent.cli.options import Out

app = typer.Typer()


class Format(StrEnum):
    transformers = "transformers"
    open_clip = "open_clip"
    onnx = "onnx"
    peft = "peft"


class Tower(StrEnum):
    image = "image"
    text = "text"


@app.command()
def export(
    run: Annotated[str, Argument(help="A finished run, or any model.", show_default=False)],
    out: Out,
    format_: Annotated[Format | None, Option("--format", help="By default, that of the base model.")] = None,
    tower: Annotated[Tower | None, Option(help="Only this tower.")] = None,
    half: Annotated[bool, Option("--half", help="Store the weights in half precision.")] = False,
    results: Annotated[Path | None, Option(help="The folder of a suite's report, for the model card.")] = None,
    push: Annotated[str | None, Option(metavar="REPO", help="Then upload it to the hub as OWNER/NAME.")] = None,
    public: Annotated[bool, Option("--public", help="Let everyone see that repository.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="List what the push would upload, and stop.")] = False,
) -> None:
    """Write an ordinary model folder with a model card, and check it with the stock library."""
    from mmcontent.export.api import export_model

    hub: dict[str, Any] = {"push": push, "public": public, "dry_run": dry_run}
    folder = export_model(run, out, format=format_, tower=tower, half=half, results=results, **hub)
    print(f"Exported to {folder}")
    if dry_run:
        print(f"A push would put these in the {'public' if public else 'private'} repository {push}:")
        for path in sorted(folder.iterdir()):
            print(f"  {path.name}  {path.stat().st_size:,} bytes")
