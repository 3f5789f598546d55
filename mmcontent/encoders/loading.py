"""From the name that a user gives for a model to an encoder, and from a run to its base model and weights."""

import copy
from functools import partial
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from mmcontent.config.run import Run
from mmcontent.config.schema import TrainingSettings
from mmcontent.encoders.encoder import Encoder
from mmcontent.encoders.families import adapter_base, load_pretrained
from mmcontent.encoders.lineage import base_lineage
from mmcontent.encoders.names import local_folder
from mmcontent.encoders.stored_base import LOADED_MODEL, StoredBase, apply_stored_changes, store_base
from mmcontent.encoders.styles import add_heads
from mmcontent.encoders.whitening import heads_of
from mmcontent.utils import distributed
from mmcontent.utils.errors import UserError
from mmcontent.utils.hashing import digest


def load_encoder(
    model: str | Path, tune: str | None = None, tune_text: str | None = None, *, revision: str | None = None
) -> Encoder:
    """Load a model as an `nn.Module`, in fp32 on the CPU.

    Args:
        model: Any name that `load` takes. A run comes with its interpolation applied.
        tune: What trains, as for `Encoder.tune`. By default that is what trained in a run, and nothing in other models.
        tune_text: What trains in the text tower, if that is not what `tune` says.
        revision: As for `load`.
    """
    run = Run(Path(model).expanduser())
    encoder = _load_run(run) if run.exists() else load_pretrained(model, revision)
    if tune or tune_text:
        encoder.tune(tune or "frozen", tune_text)
    return encoder


def start_run(model: str, run: Run, loaded: Encoder | None = None) -> tuple[Encoder, str]:
    """Load the model that a run starts or resumes from, and record it in the run.

    Every process calls it, while the run is held. `apply_tuning` comes next.

    Args:
        model: The recipe's model.
        loaded: The model itself, if `model` is `LOADED_MODEL`. It is not changed.

    Returns:
        The frozen encoder, and the fingerprint of its weights.
    """
    encoder, fingerprint, identity = open_base(model, run, loaded)
    stored = StoredBase.read(run)
    is_current = (
        stored is not None
        and stored.identity == identity
        and _is_same_name(model, stored.model)
        and encoder.revision in (None, stored.revision)
    )
    if not all(distributed.on_all(lambda: is_current)):  # which also waits until all have read
        stood_alone = stored is not None and stored.stands_alone and run.has_weights()
        distributed.on_main(partial(store_base, encoder, identity, model, run, stood_alone))
    return encoder, fingerprint


def load_base(run: Run) -> Encoder:
    """The model that a run started from, set up for its tuning modes."""
    recipe = run.recipe()
    encoder, _, _ = open_base(recipe.model, run)
    apply_tuning(encoder, recipe)
    return encoder


def open_base(model: str, run: Run, loaded: Encoder | None = None) -> tuple[Encoder, str, str]:
    """The frozen model that a run starts from, its fingerprint and its identity. It must suit any stored weights."""
    if Path(model).resolve() == run.folder.resolve():
        raise UserError(f"model and output are both {run.folder}. Choose a new output.")
    stored = StoredBase.read(run)
    kept = stored if stored and run.has_weights() else None
    source = model
    if loaded is not None:
        encoder = _as_base(copy.deepcopy(loaded.merged_copy()))
    elif stored and stored.stands_alone and _is_same_name(model, stored.model) and (kept or model == LOADED_MODEL):
        encoder = stored.restore(run)
        source = stored.root or str(run.folder / "base")
    elif model == LOADED_MODEL:
        raise UserError(f"The model of {run.folder} was passed as an object, and was not stored. Pass it again.")
    else:
        is_pinned = kept and kept.revision and _is_same_name(model, kept.model)
        encoder = _as_base(kept.load_pretrained(model) if kept and is_pinned else load_encoder(model))
        if kept and kept.root and encoder.identity() != kept.identity:  # the name may be of the root, moved
            apply_stored_changes(encoder, run)
    fingerprint = encoder.fingerprint()
    identity = digest(fingerprint, encoder.input_identity())
    run.require_same("model", fingerprint, source)
    if kept and kept.identity != identity:
        raise UserError(
            f"{run.folder} was trained with another preprocessing or tokenizer than {source} now has. "
            "Put the original back, or train into a new output."
        )
    if kept:
        encoder.lineage = base_lineage(run)
    return encoder, fingerprint, identity


def apply_tuning(encoder: Encoder, recipe: TrainingSettings) -> None:
    """Choose what trains by the recipe's `tune` and `tune_text`, and add its adapters and style heads."""
    encoder.tune(recipe.tune, recipe.tune_text, lora=recipe.lora, seed=recipe.seed)
    if recipe.whitening.strength and heads_of(encoder.library_model):
        encoder.uncache_heads()  # whitening changes them, whether they train or not
    if recipe.style.properties:
        add_heads(encoder, recipe.style, recipe.seed)
    if not encoder.trained_parameters():
        raise UserError(f"With tune={recipe.tune}, nothing would train. Use head, last:N, lora or full for a tower.")


def trained_weights(run: Run) -> dict[str, Tensor]:
    """The weights of a finished run, before interpolation."""
    path = run.model_file()
    try:
        tensors = load_file(path)
    except SafetensorError:
        raise UserError(f"{path} is damaged. Delete it and rebuild it: mmcontent train output={run.folder}") from None
    # A checkpoint also holds the optimizer's state, as WEIGHT/KEY, and the loss's own weights.
    return {name: value for name, value in tensors.items() if "/" not in name and not name.startswith("objective.")}


def required_folders(model: str | Path) -> list[Path]:
    """The folders on this machine without which the model would not load, starting with its own."""
    folder = local_folder(model)
    if folder is None:
        return []
    run = Run(folder)
    if not run.exists():
        base = adapter_base(folder)
        base_folder = local_folder(base) if base else None
        return [folder, base_folder] if base_folder else [folder]
    stored = StoredBase.read(run)
    base = stored.root if stored and stored.stands_alone else run.recipe().model
    return [folder, *required_folders(base)] if base else [folder]


def _is_same_name(model: str, stored: str) -> bool:
    """A recipe's path is made absolute only while it exists, so a deleted parent's may come as the user wrote it."""
    return stored in (model, str(Path(model).expanduser().resolve()))


def _load_run(run: Run) -> Encoder:
    weights = trained_weights(run)
    encoder = load_base(run)
    encoder.interpolate(weights, run.alpha())
    encoder.lineage = encoder.lineage.with_run(run)
    return encoder


def _as_base(encoder: Encoder) -> Encoder:
    encoder.merge_adapters()
    encoder.set_style_heads(None)
    for tower in (encoder.image, encoder.text):
        tower.space = 0
        tower.precision = "fp32"
    return encoder.requires_grad_(False)
