"""The `identify` command."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from mmcontent.cli.gallery import Calibrate, Detector, FalseAccept, Precision, Scoring, ScoringName, Threshold
from mmcontent.cli.options import Folders, ModelName, Overwrite

app = typer.Typer()


@app.command()
def identify(
    photos: Annotated[list[str], Argument(help="A folder, a glob, a manifest or image files.", show_default=False)],
    gallery: Annotated[str, Option(help="A file that `embed` wrote, or any data.", show_default=False)],
    model: ModelName,
    out: Annotated[Path, Option(help="The manifest to write, as CSV.", show_default=False)],
    find: Annotated[bool, Option("--find", help="Find the objects in whole scenes, with a row for each box.")] = False,
    detector: Detector = None,
    threshold: Threshold = None,
    false_accept: FalseAccept = None,
    calibrate: Calibrate = None,
    scoring: Scoring = ScoringName.full,
    top: Annotated[int, Option(min=1, help="How many candidates to list, the guess included.")] = 5,
    review: Annotated[bool, Option(help="Write the review page beside the manifest.")] = True,
    folders: Folders = None,
    precision: Precision = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Say which instance each photo or box shows, and write a page on which to correct the answers."""
    from mmcontent.cli.tables.search import AnswerCounts
    from mmcontent.search import identification

    counts = AnswerCounts()
    identification.identify(
        photos,
        gallery,
        model,
        out=out,
        find=find,
        detector=detector,
        scoring=scoring.value,
        threshold=threshold,
        false_accept=false_accept,
        calibrate=calibrate,
        top=top,
        folders=folders,
        review=review,
        overwrite=overwrite,
        cache=True,
        precision=precision,
        on_row=counts.add,
    )
    counts.print(out, out.with_suffix(".html") if review else None)
