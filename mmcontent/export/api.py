"""Export: an ordinary model folder that needs nothing of ours to load, checked before it appears."""

import json
from pathlib import Path

import torch

from mmcontent.config.run import Run
from mmcontent.encoders.conversion.libraries import convert
from mmcontent.encoders.encoder import Encoder
from mmcontent.encoders.hf import quiet
from mmcontent.encoders.loading import load_encoder, merge_any_adapters
from mmcontent.encoders.styles import heads_beside
from mmcontent.export import card, formats, hub
from mmcontent.export.formats import Options, Output
from mmcontent.export.verification import TEXTS, Reference
from mmcontent.utils import distributed
from mmcontent.utils.errors import UserError, optional
from mmcontent.utils.files import atomic, remove, write_json
from mmcontent.utils.logging import info, warn

FORMAT = 1
STOCK = ("transformers", "open_clip")
FORMATS = (*STOCK, "onnx", "peft")
LISTING = "mmcontent_export.json"  # the files we wrote, which are the only ones a later export may replace


def export_model(
    run: str | Path,
    out: str | Path,
    *,
    format: str | None = None,
    tower: str | None = None,
    half: bool = False,
    results: str | Path | None = None,
    push: str | None = None,
    public: bool = False,
    dry_run: bool = False,
) -> Path:
    """Write a finished run, with its interpolation applied, or any other model, and return the folder.

    `format` is by default the library that the model came from. `results` is the folder of a suite's report, for
    the model card. `push` names a repository on the hub; with `dry_run`, nothing is sent there.
    """
    folder = Path(out).expanduser()
    _require_replaceable(folder)
    if format not in (None, *FORMATS) or tower not in (None, "image", "text"):
        raise UserError(f"The formats are {', '.join(FORMATS)}, and the towers image and text. Choose from those.")
    if push:
        hub.require_repo_id(push)
    elif public or dry_run:
        raise UserError("--public and --dry-run belong to a push. Add --push OWNER/NAME.")
    encoder = load_encoder(run)
    options = Options(str(format or encoder.library), tower and str(tower), half, push)
    write_export(encoder, str(run), folder, options, Path(results).expanduser() if results else None)
    if push and not dry_run:
        info(f"Pushed: {hub.push(folder, push, public)}")
    return folder


def write_export(encoder: Encoder, source: str, folder: Path, options: Options, results: Path | None = None) -> None:
    """`source` names the run or model that `encoder` is."""
    _require_replaceable(folder)
    if encoder.text.adapter:
        raise UserError(f"No stock model has a place for the CLAP adapter of {source}. Use the run as it is.")
    if options.tower and options.format in ("open_clip", "peft"):
        raise UserError(f"{options.format} has no form for one tower. Use the format transformers or onnx.")
    if options.format == "peft" and not (encoder.has_adapters() and encoder.library == "transformers"):
        raise UserError(f"{source} is not a tune=lora run of a transformers model. Export it whole, in another format.")
    heads = encoder.style_heads or heads_beside(source)
    if heads and (options.tower or options.format not in STOCK):
        warn("Style heads are left out. They go only with a whole model for transformers or open_clip.")
        heads = None
    encoder.set_style_heads(None)
    with distributed.alone():
        reference, fingerprints = Reference(encoder, heads), [encoder.fingerprint()]
    if options.format != "peft" and encoder.has_adapters():
        merge_any_adapters(encoder)
        fingerprints.append(encoder.fingerprint())
    scores = card.read_scores(Run(Path(source).expanduser()), results, fingerprints)
    if options.format in STOCK:
        encoder = convert(encoder, options.format, source)
    with atomic(folder.resolve()) as draft, quiet(), torch.no_grad():
        draft.mkdir()
        reference.require_same(
            _write_and_read(encoder, source, draft, options, reference), options.format, options.half
        )
        if heads:
            heads.save(draft)
            reference.require_same_styles(encoder, heads_beside(draft))
        family = encoder.library_model.config.model_type if encoder.library == "transformers" else ""
        tower_class = formats.TOWER_CLASSES.get((family, options.tower or ""))
        card.write_card(draft, source, encoder.library, options, scores, tower_class=tower_class)
        write_json(draft / LISTING, {"format": FORMAT, "files": sorted(path.name for path in draft.iterdir())})
        remove(folder.resolve())


def _write_and_read(encoder: Encoder, source: str, folder: Path, options: Options, reference: Reference) -> Output:
    inputs = folder, reference.pictures, TEXTS
    if options.format == "onnx":
        onnx = optional("mmcontent.export.onnx", "onnx")
        onnx.write_onnx(encoder, folder, options)
        return onnx.read_onnx(*inputs, options.towers)
    if options.format == "peft":
        adapter, recipe = optional("mmcontent.export.adapter", "lora"), Run(Path(source).expanduser()).recipe()
        adapter.write_adapter(encoder, recipe, card.hub_id(recipe.model), folder, options)
        return adapter.read_adapter(*inputs, recipe.model)
    formats.write_stock(encoder, folder, options)
    if options.format == "open_clip":
        return formats.read_open_clip(*inputs)
    return formats.read_transformers(*inputs, options.tower)


def _require_replaceable(folder: Path) -> None:
    if folder.is_file() or folder.resolve() == Path.cwd():
        raise UserError(f"{folder} is a file or the working directory. Export to a new folder.")
    try:
        ours = {LISTING, *json.loads((folder / LISTING).read_bytes())["files"]}
    except (OSError, ValueError, KeyError, TypeError):
        ours = set()
    if foreign := sorted(path.name for path in folder.glob("*") if path.name not in ours):
        raise UserError(f"{folder} holds {foreign[0]}, which no export wrote. Export to a new or empty folder.")
