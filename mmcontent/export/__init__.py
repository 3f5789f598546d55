"""Export: an ordinary model folder that needs nothing of ours to load."""

import json
from pathlib import Path

from mmcontent.encoders.encoder import Encoder
from mmcontent.encoders.loading import load_encoder, merge_any_adapters
from mmcontent.errors import UserError
from mmcontent.files import atomic, remove, write_json

FORMAT = 1
LISTING = "mmcontent_export.json"  # the files we wrote, which are the only ones a later export may replace


def export_model(run: str | Path, out: str | Path, *, format: str | None = None) -> Path:
    """Write a finished run, with its interpolation applied, as a stock model folder.

    `format` is the library that will load it: by default, and for now only, the one its base model came from.
    """
    folder = Path(out).expanduser()
    _require_replaceable(folder)
    encoder = load_encoder(run)
    if format not in (None, encoder.library):
        raise UserError(f"{run} is a model for {encoder.library}, and cannot be converted. Leave out the format.")
    write_export(encoder, folder)
    return folder


def write_export(encoder: Encoder, folder: Path) -> None:
    _require_replaceable(folder)
    with atomic(folder.resolve()) as draft:
        merge_any_adapters(encoder)
        encoder.save_stock(draft)
        write_json(draft / LISTING, {"format": FORMAT, "files": sorted(path.name for path in draft.iterdir())})
        remove(folder.resolve())


def _require_replaceable(folder: Path) -> None:
    if folder.is_file() or folder.resolve() == Path.cwd():
        raise UserError(f"{folder} is a file or the working directory. Export to a new folder.")
    try:
        ours = {LISTING, *json.loads((folder / LISTING).read_bytes())["files"]}
    except (OSError, ValueError, KeyError, TypeError):
        ours = set()
    if foreign := sorted(path.name for path in folder.glob("*") if path.name not in ours):
        raise UserError(f"{folder} holds {foreign[0]}, which no export wrote. Export to a new or empty folder.")
