"""The `variants` command."""

from typing import Annotated

import typer
from typer import Argument, Option

from mmcontent.cli.options import Folders, Out, Overwrite, read_settings_words

app = typer.Typer()


@app.command()
def variants(
    data: Annotated[
        str, Argument(help="A manifest, a folder, shards, a hub id or words:mug,vase.", show_default=False)
    ],
    out: Out,
    words: Annotated[
        list[str] | None, Argument(metavar="[RECIPE.yaml] [KEY=VALUE]...", help="For example: diffusion.steps=20")
    ] = None,
    engine: Annotated[
        list[str] | None,
        Option(help="compose (default), diffusion, crops or module:Class. Repeat it to mix them."),
    ] = None,
    generator: Annotated[str | None, Option(help="For diffusion: a hub id or a folder.")] = None,
    per_image: Annotated[int | None, Option(min=1, help="By default, as many as each instance lacks.")] = None,
    no_gate: Annotated[bool, Option("--no-gate", help="Keep variants whose object may have changed.")] = False,
    seed: Annotated[int | None, Option(help="The same seed gives the same files.")] = None,
    size: Annotated[int | None, Option(help="The longer side, in pixels: 256 by default.")] = None,
    vocabulary: Annotated[str | None, Option(help="The edits to draw from: a built-in name or your own file.")] = None,
    backgrounds: Annotated[str | None, Option(help="A folder of photos of places, to paste objects on.")] = None,
    folders: Folders = None,
    overwrite: Overwrite = False,
) -> None:
    """Make image variants with captions, a manifest and a contact sheet. Running it again resumes."""
    from mmcontent.utils.logging import info
    from mmcontent.variants.api import make_variants

    made = make_variants(
        data,
        out,
        engine=engine or None,
        per_image=per_image,
        seed=seed,
        size=size,
        vocabulary=vocabulary,
        backgrounds=backgrounds,
        generator=generator,
        gate=False if no_gate else None,
        folders=folders,
        recipe=read_settings_words(words),
        overwrite=overwrite,
    )
    info(f"Train on {made.data}")
