"""Options and helpers that several commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option, echo

from mmcontent.utils.errors import Stopped

Data = Annotated[str, Argument(help="A manifest, a folder of images, shards or a hub id.", show_default=False)]
ModelName = Annotated[
    str, Option("--model", help="A hub id, a model or run folder, or open_clip:NAME.", show_default=False)
]
JsonFile = Annotated[Path | None, Option("--json", help="Also write the result to this file.")]
Out = Annotated[Path, Option(help="The folder to write.", show_default=False)]
OutFile = Annotated[Path, Option("--out", help="The file to write.", show_default=False)]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace output files that are yours, or that you have changed.")
]
Folders = Annotated[str | None, Option(help="What a folder's levels mean, such as class/instance.")]
Space = Annotated[str, Option(help="For a model with style heads: the property to embed, such as background.")]


@contextmanager
def stoppable() -> Iterator[None]:
    """Print the step at which a signal stopped training. Typer would treat it as Ctrl-C and print nothing."""
    try:
        yield
    except Stopped as stopped:
        echo(str(stopped), err=True)
        raise Exit(128 + stopped.signal) from None


def read_settings_words(words: list[str] | None) -> dict[str, Any]:
    """The settings in `[RECIPE.yaml] [KEY=VALUE]...`, under dotted keys."""
    from mmcontent.config.settings import merge, parse_settings, read_settings

    words = list(words or [])
    has_file = bool(words) and ("=" not in words[0] or Path(words[0]).is_file())
    from_file = read_settings(Path(words.pop(0))) if has_file else {}
    return merge(from_file, parse_settings(words))
