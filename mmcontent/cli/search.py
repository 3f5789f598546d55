"""The commands that use a model's embeddings."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from mmcontent.cli.options import Data, Folders, JsonFile, ModelName, OutFile, Space
from mmcontent.utils import distributed
from mmcontent.utils.errors import UserError
from mmcontent.utils.files import write_json

if TYPE_CHECKING:
    from mmcontent.search.gallery import Gallery

app = typer.Typer()

Embedded = Annotated[str, Argument(help="A file that `embed` wrote, or any data.", show_default=False)]


@app.command()
def embed(data: Data, model: ModelName, out: OutFile, folders: Folders = None, space: Space = "content") -> None:
    """Write embeddings to Parquet. An existing file is extended, and only new images are embedded."""
    from mmcontent.encoders.model import load
    from mmcontent.search.gallery import Gallery

    if out.is_dir():
        raise UserError(f"{out} is a folder. Give --out a file, such as {out / 'embeddings.parquet'}.")
    with distributed.init_distributed():
        loaded = load(model, space=space)
        gallery = Gallery.open(out, loaded) if out.exists() else Gallery(loaded)
        new = gallery.add(data, folders)
        distributed.on_main(lambda: gallery.save(out))
        distributed.on_main(lambda: print(f"{out}: {len(gallery.rows)} images, {new} newly embedded"))


@app.command()
def search(
    gallery: Embedded,
    model: ModelName,
    image: Annotated[list[Path] | None, Option(help="A photo to search with. May be repeated.")] = None,
    text: Annotated[list[str] | None, Option(help="Words to search with. May be repeated.")] = None,
    add: Annotated[str | None, Option(help="Data to add to the gallery's file first.")] = None,
    top: Annotated[int, Option(min=1, help="How many instances to show.")] = 5,
    false_accept: Annotated[
        float | None, Option(help='Answer "not in the gallery", and wrongly accept only this share of absent objects.')
    ] = None,
    calibrate: Annotated[str | None, Option(help="Labelled data like your queries, to set that rate on.")] = None,
    json_file: JsonFile = None,
    folders: Folders = None,
    space: Space = "content",
) -> None:
    """Find the instances nearest to a photo or to words."""
    if missing := [path for path in image or () if not path.is_file()]:
        raise UserError(f"{missing[0]} is not a file. Correct --image.")
    if not (image or text) or not all(map(str.strip, text or ())):
        raise UserError("There is nothing to search with. Add --image or --text.")
    if calibrate and false_accept is None:
        raise UserError("--calibrate has no rate to set. Add one, such as --false-accept 0.05.")
    if add and not _holds_embeddings(gallery):
        raise UserError(f"--add extends a file of embeddings, which {gallery} is not. Make one with `mmcontent embed`.")
    from mmcontent.cli.tables.search import print_matches

    known, answers = _gallery(gallery, model, folders, space), []
    if add:
        known.add(add, folders)
        known.save(gallery)
    for kind, queries in (("image", image), ("text", text)):
        least = -2.0
        if queries and false_accept is not None:
            least = known.threshold(false_accept, text=kind == "text", examples=calibrate)
        for query in map(str, queries or ()):
            matches = [one._asdict() for one in known.search(**{kind: query}, top=top, threshold=least)]
            print_matches(query, matches)
            answers.append({kind: query, "threshold": None if false_accept is None else least, "matches": matches})
    if json_file:
        write_json(json_file, {"format": 1, "searches": answers})


@app.command()
def cluster(
    data: Embedded,
    model: ModelName,
    out: OutFile,
    degrees: Annotated[
        float | None, Option(min=0, max=180, help="The widest mean angle in a group. By default, the clearest.")
    ] = None,
    folders: Folders = None,
    space: Space = "content",
) -> None:
    """Group unlabelled photos into instances, and write a manifest to check and train on."""
    from mmcontent.records.manifest import write_rows
    from mmcontent.search.clusters import cluster as group
    from mmcontent.search.gallery import PATHS

    if out.exists():
        raise UserError(f"{out} exists, and may hold your corrections. Delete it, or choose another --out.")
    gallery = _gallery(data, model, folders, space)
    groups = group(gallery.embeddings, degrees)
    rows = [
        {key: Path(value) if key in PATHS else value for key, value in row.items() if value and key != "digest"}
        | {"instance": f"group-{number + 1}"}
        for number, row in sorted(zip(groups, gallery.rows, strict=True), key=lambda pair: pair[0])
    ]
    write_rows(out, rows)
    print(f"{out}: {len(rows)} images in {len(set(groups))} groups")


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
) -> None:
    """Project embeddings onto or away from a property, and back onto the unit sphere."""
    if bool(words) == bool(labels):
        raise UserError("Name the property with either --words or --labels.")
    if out.exists():
        raise UserError(f"{out} exists, and a projection cannot be undone. Delete it, or choose another --out.")
    from mmcontent.search.subspaces import Subspace
    from mmcontent.variants.edits import load_vocabulary

    if words and len(words) == 1:
        properties = load_vocabulary().properties
        if words[0] not in properties:
            raise UserError(f"Give two or more --words, or one of: {', '.join(properties)}.")
        words = [phrase for choice in properties[words[0]] for phrase in choice.words]
    known = _gallery(gallery, model, folders, space)
    if words:
        subspace = Subspace.from_words(known.model, words)
    elif labels and any(row.get(labels) for row in known.rows):
        subspace = Subspace.from_labels(known.embeddings, [row.get(labels) for row in known.rows])
    else:
        raise UserError(f"{gallery} has no '{labels}'. It has: {', '.join(k for k, v in known.rows[0].items() if v)}.")
    known.projected(subspace, onto=onto).save(out)
    print(f"{out}: projected {'onto' if onto else 'away from'} {len(subspace.basis)} directions")


def _gallery(name: str, model: str, folders: str | None, space: str) -> "Gallery":
    from mmcontent.encoders.model import load
    from mmcontent.search.gallery import Gallery

    if _holds_embeddings(name):
        return Gallery.open(name, load(model, space=space))
    gallery = Gallery(load(model, space=space))
    gallery.add(name, folders)
    return gallery


def _holds_embeddings(name: str) -> bool:
    import pyarrow.parquet as pq

    try:
        return Path(name).is_file() and "embedding" in pq.read_schema(name).names
    except ValueError:
        return False
