"""The `export` command."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from mmcontent.cli.options import Out, Overwrite
from mmcontent.utils.text import printable

app = typer.Typer()

FORMAT_HELP = "transformers, open_clip, onnx, peft, or your own as package.module:Class.  [default: the base model's]"


class TowerName(StrEnum):
    image = "image"
    text = "text"


@app.command()
def export(
    run: Annotated[str, Argument(help="A finished run, or any model.", show_default=False)],
    out: Out,
    format_: Annotated[str | None, Option("--format", help=FORMAT_HELP)] = None,
    tower: Annotated[TowerName | None, Option(help="Only this tower.")] = None,
    half: Annotated[bool, Option("--half", help="Store the weights in half precision.")] = False,
    results: Annotated[Path | None, Option(help="The folder of a suite's report, for the model card.")] = None,
    push: Annotated[str | None, Option(metavar="REPO", help="Then upload it to the hub as OWNER/NAME.")] = None,
    public: Annotated[bool, Option("--public", help="Let everyone see that repository.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="List what the push would upload, and stop.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Write an ordinary model folder with a model card, and check it with the library that will load it."""
    from mmcontent.export.api import export_model
    from mmcontent.export.folder import Listing

    folder = export_model(
        run,
        out,
        format=format_,
        tower=tower.value if tower else None,
        half=half,
        results=results,
        push=push,
        public=public,
        dry_run=dry_run,
        overwrite=overwrite,
    )
    print(printable(f"Exported to {folder}"))
    if dry_run:
        print(f"A push would put these in the {'public' if public else 'private'} repository {push}:")
        for name in sorted(Listing.read(folder).all_files):
            print(f"  {name}  {(folder / name).stat().st_size:,} bytes")
