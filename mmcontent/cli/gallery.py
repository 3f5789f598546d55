"""The commands that keep a gallery file: `embed`, and `gallery show`, `remove` and `calibrate`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from mmcontent.cli.options import Data, Folders, ModelName, OutFile, Space
from mmcontent.utils import distributed
from mmcontent.utils.errors import UserError


class ScoringName(StrEnum):
    """`SCORINGS`, without the wait for torch."""

    cosine = "cosine"
    fused = "fused"
    full = "full"


def _existing(path: Path) -> Path:
    if not path.is_file():
        raise UserError(f"{path} is not a file. Make a gallery with `mmcontent embed`.")
    return path


GalleryFile = Annotated[Path, Argument(help="A file that `embed` wrote.", show_default=False, callback=_existing)]
Embedded = Annotated[str, Argument(help="A file that `embed` wrote, or any data.", show_default=False)]
Scoring = Annotated[
    ScoringName,
    Option(help="cosine: the nearest picture. fused: also the instance's mean and captions. full: also patches."),
]
Threshold = Annotated[
    float | None, Option(help="What a score must exceed. By default, what `gallery calibrate` stored.")
]
FalseAccept = Annotated[
    float | None, Option(help="Set the threshold so that only this share of unknown objects is accepted.")
]
Calibrate = Annotated[
    str | None, Option(help="Real photos of objects that are not in the gallery, on which to set that rate.")
]
Detector = Annotated[str | None, Option(help="With --find, the OWL-ViT or OWLv2 model that proposes boxes.")]
Precision = Annotated[
    str, Option(help="auto for the fastest on this hardware, fp32 for exact work, bf16, fp16 or int8.")
]

app = typer.Typer()
group = typer.Typer(help="Inspect or change a file that `embed` wrote.", no_args_is_help=True)
app.add_typer(group, name="gallery")


@app.command()
def embed(
    data: Data,
    model: ModelName,
    out: OutFile,
    sync: Annotated[bool, Option("--sync", help="Also remove the pictures that are not in the data.")] = False,
    scoring: Annotated[
        ScoringName | None,
        Option(help="Store what this scoring needs. By default, full for a new file, and else what it holds."),
    ] = None,
    variants: Annotated[str | None, Option(help="What `variants` made of the data. Their means are stored.")] = None,
    folders: Folders = None,
    space: Space = "content",
    precision: Precision = "auto",
    overwrite: Annotated[bool, Option("--overwrite", help="Start afresh, in place of any existing file.")] = False,
) -> None:
    """Write embeddings to Parquet. An existing file is extended, and only new images are embedded."""
    from mmcontent.cli.tables.base import print_line
    from mmcontent.records.spec import input_paths
    from mmcontent.search.gallery import Gallery
    from mmcontent.search.storage import is_gallery, load_model, locked
    from mmcontent.utils.outputs import output_file, require_no_input

    if out.is_dir():
        raise UserError(f"{out} is a folder. Give --out a file, such as {out / 'embeddings.parquet'}.")
    if out.exists() and not overwrite and not is_gallery(out):
        raise UserError(f"{out} is not a file of embeddings. Name another file, or add --overwrite.")
    inputs = input_paths(data, variants)
    require_no_input(out, inputs)
    with distributed.init_distributed():
        loaded = load_model(model, None if overwrite else out, space=space, cache=True, precision=precision)
        with locked(out):
            is_new = overwrite or not out.exists()
            with output_file(out if is_new else None, "embed", inputs=inputs, overwrite=overwrite):
                gallery = Gallery(loaded) if is_new else Gallery.open(out, loaded)
                before = gallery.rows
                gallery.holds = scoring.value if scoring else gallery.holds
                embedded = gallery.add(data, folders, sync=sync, variants=variants)
                gallery.save(out, overwrite=overwrite)
        summary = f"{out}: {len(gallery.rows)} images, {embedded} newly embedded"
        if sync:
            left = {(row["image"], row.get("box")) for row in gallery.rows}
            summary += f", {sum((row['image'], row.get('box')) not in left for row in before)} removed"
        distributed.on_main(lambda: print_line(summary))


@group.command()
def show(gallery: GalleryFile) -> None:
    """Say what a gallery holds."""
    from mmcontent.cli.tables.search import print_contents
    from mmcontent.search.storage import read_gallery

    print_contents(gallery, read_gallery(gallery))


@group.command()
def remove(
    gallery: GalleryFile,
    instance: Annotated[list[str] | None, Option(help="An id to remove. May be repeated.")] = None,
    image: Annotated[
        list[str] | None, Option(help="The path or address of a picture to remove. May be repeated.")
    ] = None,
) -> None:
    """Remove instances, or single pictures."""
    if not (instance or image):
        raise UserError("There is nothing to remove. Add --instance or --image.")
    from mmcontent.cli.tables.base import print_line
    from mmcontent.search.updates import remove_from_file

    removed, left = remove_from_file(gallery, instance or (), image or ())
    print_line(f"{gallery}: {left} images, {removed} removed")


@group.command()
def calibrate(
    gallery: GalleryFile,
    model: ModelName,
    false_accept: FalseAccept = None,
    calibrate: Calibrate = None,
    threshold: Annotated[float | None, Option(help="Store this number instead. -1 rejects nothing.")] = None,
    find: Annotated[bool, Option("--find", help="Set the threshold of `identify --find`, on whole scenes.")] = False,
    detector: Detector = None,
    scoring: Scoring = ScoringName.full,
    space: Space = "content",
    precision: Precision = "auto",
) -> None:
    """Store the threshold below which `identify` and `search` answer "not in the gallery"."""
    from mmcontent.cli.tables.base import print_line
    from mmcontent.search.calibration import check_options
    from mmcontent.search.gallery import Gallery
    from mmcontent.search.scenes import calibrate_finding
    from mmcontent.search.storage import load_model

    check_options(threshold, false_accept, calibrate, required=True)
    if detector and not find:
        raise UserError("--detector proposes the boxes for --find. Add --find, or leave it out.")
    with Gallery.editing(gallery, load_model(model, gallery, space=space, cache=True, precision=precision)) as known:
        if not find:
            threshold = known.calibrate(false_accept, examples=calibrate, threshold=threshold, scoring=scoring.value)
        else:
            threshold = calibrate_finding(known, detector, threshold, false_accept, calibrate)
    print_line(f"{gallery}: {'with --find, ' if find else ''}a score must exceed {threshold:.4f}")
