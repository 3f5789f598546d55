"""Starting a run from a model, and what a run depends on afterwards."""

from functools import partial
from pathlib import Path

from mmcontent.config.run import Run
from mmcontent.encoders.encoder import Encoder
from mmcontent.encoders.loading import is_same_name, open_base
from mmcontent.encoders.names import local_folder
from mmcontent.encoders.stored_base import LOADED_MODEL, StoredBase, store_base
from mmcontent.utils import distributed

__all__ = ["LOADED_MODEL", "required_folders", "start_run"]


def start_run(model: str, run: Run, loaded: Encoder | None = None) -> tuple[Encoder, str]:
    """Load the model that a run starts or resumes from, and store in the run what lets it stand alone.

    Every process calls it, while the run is held. `apply_tuning` comes next.

    Args:
        model: The recipe's model.
        loaded: The model itself, if `model` is `LOADED_MODEL`. It is not changed.

    Returns:
        The frozen encoder, and the fingerprint of its weights.
    """
    encoder, fingerprint, identity = open_base(model, run, loaded)
    stored = StoredBase.read(run)
    is_current = stored is not None and stored.identity == identity and is_same_name(model, stored.model)
    if not all(distributed.on_all(lambda: is_current)):  # which also waits until all have read
        stood_alone = stored is not None and stored.stands_alone and run.has_weights()
        distributed.on_main(partial(store_base, encoder, identity, model, run, stood_alone))
    return encoder, fingerprint


def required_folders(model: str | Path) -> list[Path]:
    """The folders on this machine without which the model would not load, starting with its own."""
    folder = local_folder(model)
    if folder is None:
        return []
    run = Run(folder)
    if not run.exists():
        return [folder]
    stored = StoredBase.read(run)
    base = stored.root if stored and stored.stands_alone else run.recipe().model
    return [folder, *required_folders(base)] if base else [folder]
