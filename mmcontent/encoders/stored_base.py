"""A run's record of its base model, which lets the run load after its parent run is deleted.

`base.json` holds that model's identity, and `base/` its lineage. A run that started from another run, or from a model
in memory, also keeps the weights there that differ from a pretrained model, or else a whole copy.
"""

from contextlib import suppress
from pathlib import Path

import torch
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from mmcontent.config.migrate import FORMAT, check_format
from mmcontent.config.run import Run
from mmcontent.encoders.encoder import CLAP_ADAPTER, Encoder
from mmcontent.encoders.families import load_pretrained
from mmcontent.encoders.lineage import BASE_FOLDER, base_lineage
from mmcontent.encoders.names import local_folder
from mmcontent.encoders.tuning import ClapAdapter
from mmcontent.utils.errors import UserError
from mmcontent.utils.files import atomic, remove, write_json

FILE = "base.json"
CHANGES = "changes.safetensors"
COPY = "model"
LOADED_MODEL = "(loaded in Python)"
"""The `model` of a recipe whose model was passed as an object."""


class StoredBase(BaseModel):
    """The contents of `base.json`.

    Attributes:
        model: The name that the recipe gave.
        identity: That of the model that the run started from.
        stands_alone: Whether the run rebuilds that model from `root` and its own files, and never reads `model`.
        root: The pretrained model that the changed weights go into. None for the run's own copy.
        revision: The commit on the hub of the pretrained model that is read, be it `model` or `root`.
        family: The import path of the copy's class, if that is not one of ours.
    """

    format: int = FORMAT
    model: str
    identity: str
    stands_alone: bool = False
    root: str | None = None
    revision: str | None = None
    family: str | None = None

    @classmethod
    def read(cls, run: Run) -> "StoredBase | None":
        """None if the run has stored nothing. Its base is then the recipe's model."""
        path = run.folder / FILE
        if not path.is_file():
            return None
        try:
            stored = cls.model_validate_json(path.read_bytes())
        except ValidationError:
            raise UserError(f"{path} is damaged. Restore it, or train into a new output.") from None
        check_format(stored.format, path)
        return stored

    def load_pretrained(self, name: str) -> Encoder:
        """The model at the stored revision, or else at its newest. The caller checks that it is the same model."""
        if self.revision:
            with suppress(UserError):  # its history may have been squashed, or only a later commit be cached
                return load_pretrained(name, self.revision)
        return load_pretrained(name)

    def restore(self, run: Run) -> Encoder:
        """The model that a run which stands alone started from."""
        if self.root and Path(self.root).is_absolute() and not Path(self.root).exists():
            raise UserError(
                f"{run.folder} derives from {self.root}, which is gone. "
                f"If it has moved, run: mmcontent train output={run.folder} model=ITS_FOLDER"
            )
        encoder = self.load_pretrained(self.root or _copy_name(run.folder / BASE_FOLDER, self.family))
        apply_stored_changes(encoder, run)
        return encoder


def store_base(encoder: Encoder, identity: str, model: str, run: Run, stood_alone: bool) -> None:
    """Keep what the run needs of `encoder`, which has no adapters left to merge and which `model` names."""
    stands_alone = stood_alone or model == LOADED_MODEL or _is_of_a_run(model)
    stored = StoredBase(model=model, identity=identity, stands_alone=stands_alone, revision=encoder.revision)
    with atomic(run.folder / BASE_FOLDER) as draft:
        draft.mkdir()
        encoder.lineage.write(draft, public=False)
        if stored.stands_alone:
            changes = _changes_from_origin(encoder, identity)
            if changes is None:
                stored.family = _foreign_family(encoder)
                changes = _write_copy(encoder, identity, draft, stored.family)
            else:
                stored.root = encoder.origin
            (draft / CHANGES).write_bytes(save(changes))
        remove(run.folder / BASE_FOLDER)
    write_json(run.folder / FILE, stored.model_dump())


def apply_stored_changes(encoder: Encoder, run: Run) -> None:
    """Turn the run's root model into the model that the run started from."""
    path = run.folder / BASE_FOLDER / CHANGES
    try:
        changes = load_file(path)
    except (OSError, SafetensorError):
        raise UserError(f"{path} is missing or damaged. Restore it, or train into a new output.") from None
    _apply(encoder, changes)
    encoder.lineage = base_lineage(run)


def _is_of_a_run(model: str) -> bool:
    """Whether the model is a run or lies inside one, as an export may, and so would be deleted with that run."""
    folder = local_folder(model) or local_folder(model.split(":", 2)[-1])
    return folder is not None and any(Run(place).exists() for place in (folder, *folder.parents[:2]))


def _changes_from_origin(encoder: Encoder, identity: str) -> dict[str, Tensor] | None:
    if encoder.origin is None or _is_of_a_run(encoder.origin):
        return None
    try:
        return _changes(encoder, identity, load_pretrained(encoder.origin, encoder.revision))
    except UserError:  # a model in memory outlives its files
        return None


def _write_copy(encoder: Encoder, identity: str, folder: Path, family: str | None) -> dict[str, Tensor]:
    """Write the model in its library's format, and return what that format has no place for."""
    plain = encoder.merged_copy()
    plain.set_clap_adapter(None)
    (folder / COPY).mkdir()
    plain.save_stock(folder / COPY)
    changes = _changes(encoder, identity, load_pretrained(_copy_name(folder, family)))
    if changes is None:
        raise UserError(
            "The model changes when it is saved and reloaded, so its run could not be opened later. "
            "Undo changes to its layers, or define an encoder family for it."
        )
    return changes


def _changes(encoder: Encoder, identity: str, root: Encoder) -> dict[str, Tensor] | None:
    """The weights that make `root` into `encoder`, or None if weights alone do not."""
    theirs = root.library_model.state_dict()
    changes = {
        name: value.contiguous().clone()
        for name, value in encoder.library_model.state_dict().items()
        if name not in theirs or not torch.equal(value, theirs[name])
    }
    _apply(root, changes)
    return changes if root.identity() == identity else None


@torch.no_grad()
def _apply(encoder: Encoder, changes: dict[str, Tensor]) -> None:
    """Weights that do not fit are skipped. The caller's check of the model's identity then fails."""
    if (weight := changes.get(f"{CLAP_ADAPTER}.up.weight")) is not None:
        with torch.random.fork_rng(devices=[]):
            encoder.set_clap_adapter(ClapAdapter(len(weight)).requires_grad_(False))
    for name, target in encoder.library_model.state_dict().items():
        if name in changes and changes[name].shape == target.shape:
            target.copy_(changes[name])


def _foreign_family(encoder: Encoder) -> str | None:
    kind = type(encoder)
    return None if kind.__module__.startswith("mmcontent.") else f"{kind.__module__}:{kind.__qualname__}"


def _copy_name(folder: Path, family: str | None) -> str:
    copy = (folder / COPY).resolve()
    return f"{family}:{copy}" if family else str(copy)
