"""What several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Data = Annotated[str, Argument(help="A manifest, a folder of images, shards or a hub id.", show_default=False)]
ModelName = Annotated[
    str, Option("--model", help="A hub id, a model or run folder, or open_clip:NAME.", show_default=False)
]
JsonFile = Annotated[Path | None, Option("--json", help="Also write the result to this file.")]
Out = Annotated[Path, Option(help="The folder to write.", show_default=False)]
OutFile = Annotated[Path, Option("--out", help="The file to write.", show_default=False)]
Folders = Annotated[str | None, Option(help="What a folder's levels mean, such as class/instance.")]
