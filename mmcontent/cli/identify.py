"""The `identify` command."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from mmcontent.cli.gallery import Calibrate, FalseAccept, Scoring, ScoringName, Threshold
from mmcontent.cli.options import Folders, ModelName, Overwrite

app = typer.Typer()


@app.command()
def identify(
    photos: Annotated[list[str], Argument(help="A folder, a glob, a manifest or image files.", show_default=False)],
    gallery: Annotated[str, Option(help="A file that `embed` wrote, or any data.", show_default=False)],
    model: ModelName,
    out: Annotated[Path, Option(help="The manifest to write, as CSV.", show_default=False)],
    threshold: Threshold = None,
    false_accept: FalseAccept = None,
    calibrate: Calibrate = None,
    scoring: Scoring = ScoringName.full,
    top: Annotated[int, Option(min=1, help="How many candidates to list, the guess included.")] = 5,
    review: Annotated[bool, Option(help="Write the review page beside the manifest.")] = True,
    folders: Folders = None,
    overwrite: Overwrite = False,
) -> None:
    """Say which instance each photo shows, and write a page on which to correct the answers."""
    from mmcontent.cli.tables.search import print_answers
    from mmcontent.search import identification

    answers = identification.identify(
        photos,
        gallery,
        model,
        out=out,
        scoring=scoring.value,
        threshold=threshold,
        false_accept=false_accept,
        calibrate=calibrate,
        top=top,
        folders=folders,
        review=review,
        overwrite=overwrite,
        cache=True,
    )
    print_answers(out, answers, out.with_suffix(".html") if review else None)
