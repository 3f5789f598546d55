"""The commands that use embeddings: `search`, `cluster` and `project`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from mmcontent.cli import gallery as gallery_commands
from mmcontent.cli.gallery import Embedded, Precision, Scoring, ScoringName, Threshold
from mmcontent.cli.options import Folders, JsonFile, ModelName, OutFile, Overwrite, Space
from mmcontent.config.migrate import FORMAT
from mmcontent.utils.errors import UserError
from mmcontent.utils.files import write_json
from mmcontent.utils.logging import info
from mmcontent.utils.outputs import output_file

if TYPE_CHECKING:
    from mmcontent.search.matches import Match

app = typer.Typer()
app.add_typer(gallery_commands.app)


@app.command()
def search(
    gallery: Embedded,
    model: ModelName,
    image: Annotated[list[Path] | None, Option(help="A photo to search with. May be repeated.")] = None,
    text: Annotated[list[str] | None, Option(help="Words to search with, on their own. May be repeated.")] = None,
    where: Annotated[
        str | None, Option(help='Find pictures of each --image\'s object that these words fit, such as "on a shelf".')
    ] = None,
    top: Annotated[int, Option(min=1, help="How many results to show.")] = 5,
    scoring: Scoring = ScoringName.full,
    threshold: Threshold = None,
    json_file: JsonFile = None,
    folders: Folders = None,
    space: Space = "content",
    precision: Precision = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Find the instances nearest to a photo or to words, or the pictures that fit both."""
    _check_queries(image or [], text or [], where)
    from mmcontent.cli.tables.search import print_matches
    from mmcontent.records.spec import input_paths
    from mmcontent.search.calibration import check_options
    from mmcontent.search.gallery import Gallery
    from mmcontent.search.identification import describe_scoring
    from mmcontent.search.storage import load_model

    check_options(threshold, None, None)
    with output_file(json_file, "search", inputs=input_paths(gallery, *(image or ())), overwrite=overwrite):
        loaded = load_model(model, gallery, space=space, cache=True, precision=precision)
        known = Gallery.of(gallery, loaded, folders, holds=scoring.value if image and not where else "cosine")
        searches: list[dict[str, Any]] = []

        def run(queries: Sequence[dict[str, str]], scoring: str, least: float | None, **inputs: Any) -> None:
            results = known.search_batch(**inputs, top=top, scoring=scoring, threshold=least)
            for query, matches in zip(queries, results, strict=True):
                print_matches(", ".join(query.values()), matches)
                searches.append(query | {"scoring": scoring, "threshold": least, "matches": _as_json(matches)})

        if image and where:
            queries = [{"image": str(path), "where": where} for path in image]
            run(queries, "cosine", threshold, images=image, texts=where)
        elif image:
            least = known.stored_threshold(scoring.value) if threshold is None else threshold
            info(describe_scoring(known, scoring.value, least))
            run([{"image": str(path)} for path in image], scoring.value, least, images=image)
        if text:
            run([{"text": words} for words in text], "cosine", threshold, texts=text)
        if json_file:
            write_json(json_file, {"format": FORMAT, "searches": searches})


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
    folders: Folders = None,
    space: Space = "content",
    precision: Precision = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Group unlabelled photos into instances, and write a manifest to check and train on."""
    from mmcontent.cli.tables.base import print_line
    from mmcontent.search.photo_groups import cluster_photos

    rows, known = cluster_photos(
        data,
        model,
        out,
        degrees=degrees,
        gallery=gallery,
        scoring=scoring.value,
        threshold=threshold,
        folders=folders,
        overwrite=overwrite,
        space=space,
        cache=True,
        precision=precision,
    )
    summary = f"{out}: {len(rows)} images in {len({row['instance'] for row in rows})} groups"
    print_line(f"{summary}, {len(known)} of them known instances" if gallery else summary)


@app.command()
def project(
    gallery: Embedded,
    model: ModelName,
    out: OutFile,
    words: Annotated[
        list[str] | None,
        Option(help='A value such as "on a beach", repeated; or one property of the vocabulary, such as background.'),
    ] = None,
    labels: Annotated[str | None, Option(help="A column such as style.viewpoint or domain.")] = None,
    onto: Annotated[bool, Option("--onto/--away", help="Keep only the property, or take it away.")] = False,
    folders: Folders = None,
    space: Space = "content",
    precision: Precision = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Project embeddings onto or away from a property, and back onto the unit sphere."""
    if bool(words) == bool(labels):
        raise UserError("Name the property with either --words or --labels.")
    from mmcontent.cli.tables.base import print_line
    from mmcontent.records.spec import input_paths
    from mmcontent.search.gallery import Gallery
    from mmcontent.search.storage import load_model
    from mmcontent.search.subspaces import Subspace

    if words and len(words) == 1:
        words = _phrases_of(words[0])
    with output_file(out, "project", inputs=input_paths(gallery), overwrite=overwrite):
        known = Gallery.of(
            gallery, load_model(model, gallery, space=space, cache=True, precision=precision), folders, holds="cosine"
        )
        values = [row.get(labels or "") for row in known.rows]
        if words:
            subspace = Subspace.from_words(known.model, words)
        elif any(value is not None for value in values):
            subspace = Subspace.from_labels(known.embeddings, values)
        else:
            columns = dict.fromkeys(name for row in known.rows for name, cell in row.items() if cell is not None)
            raise UserError(f"{gallery} has no '{labels}'. It has: {', '.join(columns)}.")
        known.projected(subspace, onto=onto).save(out, overwrite=overwrite)
    print_line(f"{out}: projected {'onto' if onto else 'away from'} {len(subspace.basis)} directions")


def _check_queries(images: Sequence[Path], texts: Sequence[str], where: str | None) -> None:
    if missing := [path for path in images if not path.is_file()]:
        raise UserError(f"{missing[0]} is not a file. Correct --image.")
    if not (images or texts) or not all(map(str.strip, texts)):
        raise UserError("There is nothing to search with. Add --image or --text.")
    if where is not None and not (images and where.strip()):
        raise UserError('--where needs words and a photo, as in --image mug.jpg --where "on a shelf".')


def _as_json(matches: Sequence["Match"]) -> list[dict[str, Any]]:
    from mmcontent.search.storage import DIGEST_COLUMNS
    from mmcontent.search.updates import as_text

    results = []
    for match in matches:
        fields = match._asdict() | {"cosine": match.cosine}
        others = [name for name in match.row if name not in ("image", "instance", "caption", *DIGEST_COLUMNS)]
        results.append(fields | {"columns": {name: as_text(match.row[name]) for name in others}})
    return results


def _phrases_of(name: str) -> list[str]:
    from mmcontent.variants.edits import load_vocabulary

    properties = load_vocabulary().properties
    if name not in properties:
        raise UserError(f"Give two or more --words, or one of: {', '.join(properties)}.")
    return [phrase for choice in properties[name] for phrase in choice.words]
