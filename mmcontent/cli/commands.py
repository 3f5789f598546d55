"""The commands. Each imports what it needs when it runs, so that `--help` and recipe errors are instant."""

import gc
import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from mmcontent.cli import evaluate, search, study
from mmcontent.cli.options import Data, Folders, JsonFile, Out, stoppable
from mmcontent.utils import distributed
from mmcontent.utils.errors import UserError
from mmcontent.utils.files import write_json

app = typer.Typer(
    help="Fine-tune CLIP and SigLIP to recognise one particular object in any setting.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
prepare = typer.Typer(help="Write manifests for a public data set.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(evaluate.app, name="eval")
app.add_typer(search.app)
app.add_typer(study.app, name="study")
app.add_typer(prepare, name="prepare")


class Engine(StrEnum):
    compose = "compose"
    diffusion = "diffusion"
    crops = "crops"


class Format(StrEnum):
    transformers = "transformers"
    open_clip = "open_clip"
    onnx = "onnx"
    peft = "peft"


class Tower(StrEnum):
    image = "image"
    text = "text"


@app.command()
def check(
    data: Data,
    dump: Annotated[bool, Option("--dump", help="Print each record as read, one JSON line each.")] = False,
    json_file: JsonFile = None,
    folders: Folders = None,
    validation: Annotated[str | None, Option(help="Validation data, to see what the two share.")] = None,
    model: Annotated[str | None, Option(help="Measure captions with this model's tokenizer.")] = None,
    decode: Annotated[bool, Option(help="Decode every image, or only look for its file.")] = True,
) -> None:
    """Read a data set and say what it holds, what is wrong with it, and what a run on it will need."""
    from mmcontent.cli.tables import print_check
    from mmcontent.records.check import check as report_on
    from mmcontent.records.reading import read_records
    from mmcontent.records.scan import DatasetScan

    gc.set_threshold(10**7)  # records hold no cycles, and collections would walk millions of them again and again
    records = read_records(data, folders)
    if dump:
        for record in records:
            print(json.dumps(record.columns(), default=str))
    scan = DatasetScan.of(records, decode)
    is_truncated = None
    if model:
        from mmcontent.encoders.loading import load_encoder

        is_truncated = load_encoder(model).is_truncated
    report = report_on(scan, validation, model, is_truncated)
    print_check(report, to_stderr=dump)
    if json_file:
        write_json(json_file, report)
    if not scan.records:
        raise UserError(f"No image of {data} can be read. Paths count from the manifest's folder: correct them.")


@app.command()
def variants(
    data: Annotated[
        str, Argument(help="A manifest, a folder, shards, a hub id or words:mug,vase.", show_default=False)
    ],
    out: Out,
    words: Annotated[
        list[str] | None, Argument(metavar="[RECIPE.yaml] [KEY=VALUE]...", help="For example: diffusion.steps=20")
    ] = None,
    engine: Annotated[list[Engine] | None, Option(help="Repeat it to mix them.  [default: compose]")] = None,
    generator: Annotated[str | None, Option(help="For diffusion: a hub id or a folder.")] = None,
    per_image: Annotated[int | None, Option(min=1, help="By default, as many as each instance lacks.")] = None,
    no_gate: Annotated[bool, Option("--no-gate", help="Keep variants whose object may have changed.")] = False,
    seed: Annotated[int | None, Option(help="The same seed gives the same files.")] = None,
    size: Annotated[int | None, Option(help="The longer side, in pixels.  [default: 256]")] = None,
    vocabulary: Annotated[str | None, Option(help="Your own copy of data/edits.yaml.")] = None,
    folders: Folders = None,
) -> None:
    """Make image variants with captions, a manifest and a contact sheet. Running it again resumes."""
    from mmcontent.config.settings import build_recipe

    flags = {
        "data": data,
        "output": out,
        "folders": folders,
        "variants.engine": [one.value for one in engine] if engine else None,
        "variants.per_image": per_image,
        "variants.seed": seed,
        "variants.size": size,
        "variants.vocabulary": vocabulary,
        "diffusion.generator": generator,
        "gate.enabled": False if no_gate else None,
    }
    recipe = build_recipe(_settings(words) | {key: value for key, value in flags.items() if value is not None})

    from mmcontent.variants.preparation import make_variants

    with distributed.init_distributed():
        make_variants(recipe)


@app.command()
def train(
    words: Annotated[
        list[str] | None,
        Argument(metavar="[RECIPE.yaml] [KEY=VALUE]...", help="For example: data=catalog.csv output=runs/shop"),
    ] = None,
) -> None:
    """Make variants, fine-tune, and compare with the base model. Running it again resumes."""
    from mmcontent.config.run import resolve_recipe

    recipe = resolve_recipe(_settings(words))

    from mmcontent.cli.tables import print_comparison
    from mmcontent.pipeline import run_recipe

    with stoppable(), distributed.init_distributed():
        results = run_recipe(recipe)
        if distributed.is_main():
            print_comparison(results, recipe)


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


@app.command()
def cache(clear: Annotated[bool, Option("--clear", help="Delete it all. Do so between jobs.")] = False) -> None:
    """Show what the cache holds. All of it can be computed again."""
    from mmcontent.cli.tables import print_cache
    from mmcontent.utils import cache

    print_cache(cache.usage())
    if clear:
        cache.clear()
        print("Cleared.")


@prepare.command()
def grocery(
    clone: Annotated[Path, Argument(help="Your clone of GroceryStoreDataset.", show_default=False)],
    out: Out = Path("datasets/grocery"),
) -> None:
    """The Grocery Store data set: a catalogue, and photos taken in stores."""
    from mmcontent.records.grocery import prepare_grocery

    for path, rows in prepare_grocery(clone, out).items():
        print(f"{path}: {rows} images")


def _settings(words: list[str] | None) -> dict[str, Any]:
    from mmcontent.config.settings import merge, parse_settings, read_settings

    words = list(words or [])
    has_file = bool(words) and ("=" not in words[0] or Path(words[0]).is_file())
    from_file = read_settings(Path(words.pop(0))) if has_file else {}
    return merge(from_file, parse_settings(words))
