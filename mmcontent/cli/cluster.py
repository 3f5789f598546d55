"""The `cluster` command."""

from typing import Annotated

import typer
from typer import Option

from mmcontent.cli.gallery import Calibrate, Embedded, FalseAccept, Precision, Scoring, ScoringName, Threshold
from mmcontent.cli.options import Folders, ModelName, OutFile, Overwrite, Space
from mmcontent.utils.errors import UserError
from mmcontent.utils.outputs import output_file

app = typer.Typer()


@app.command()
def cluster(
    data: Embedded,
    model: ModelName,
    out: OutFile,
    degrees: Annotated[
        float | None, Option(min=0, max=180, help="The widest mean angle in a group. By default, the best silhouette.")
    ] = None,
    gallery: Annotated[
        str | None, Option(help="Name groups after these known instances: a file that `embed` wrote, or any data.")
    ] = None,
    scoring: Scoring = ScoringName.full,
    threshold: Threshold = None,
    false_accept: FalseAccept = None,
    calibrate: Calibrate = None,
    folders: Folders = None,
    space: Space = "content",
    precision: Precision = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Group unlabelled photos into instances, and write a manifest to check and train on."""
    if gallery is None and (threshold is not None or false_accept is not None):
        raise UserError("A threshold decides which groups are known instances. Add --gallery, or leave it out.")
    from mmcontent.cli.tables.search import print_line
    from mmcontent.records.manifest import write_rows
    from mmcontent.records.spec import input_paths
    from mmcontent.search import clusters
    from mmcontent.search.calibration import check_options
    from mmcontent.search.gallery import Gallery
    from mmcontent.search.grouping import group_rows, name_groups, read_clusterable
    from mmcontent.search.identification import choose_threshold
    from mmcontent.search.photos import keep_cached_files
    from mmcontent.search.storage import load_model

    check_options(threshold, false_accept, calibrate)
    inputs = input_paths(data, gallery, calibrate)
    with output_file(out, "cluster", inputs=inputs, overwrite=overwrite):
        source = read_clusterable(data, folders, degrees)
        if isinstance(source, list):
            source = keep_cached_files(source, out, "cluster", inputs, overwrite)
        loaded = load_model(model, gallery or data, space=space, cache=True, precision=precision)
        known = Gallery.of(gallery, loaded, folders, holds=scoring.value) if gallery else None
        least = choose_threshold(known, scoring.value, threshold, false_accept, calibrate) if known else None
        needs_patches = known and known.scorer(scoring.value).uses_patches
        photos = Gallery.of(source, loaded, holds="full" if needs_patches else "cosine")
        groups = clusters.cluster(photos.embeddings, degrees)
        names = name_groups(groups, photos, known, scoring.value, least) if known else {}
        taken = {row["instance"] for row in known.rows} if known else set()
        rows = group_rows(photos.rows, groups, names, taken)
        write_rows(out, rows)
    summary = f"{out}: {len(rows)} images in {len({row['instance'] for row in rows})} groups"
    print_line(f"{summary}, {len(set(names.values()))} of them known instances" if known else summary)
