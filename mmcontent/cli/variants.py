"""The `variants` command."""

from enum import StrEnum
from typing import Annotated

import typer
from typer import Argument, Option

from mmcontent.cli.options import Folders, Out, read_settings_words
from mmcontent.utils import distributed

app = typer.Typer()


class Engine(StrEnum):
    compose = "compose"
    diffusion = "diffusion"
    crops = "crops"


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
    recipe = build_recipe(
        read_settings_words(words) | {key: value for key, value in flags.items() if value is not None}
    )

    from mmcontent.variants.preparation import make_variants

    with distributed.init_distributed():
        make_variants(recipe)
