"""The encoder families, and loading a pretrained model by its name."""

import json
from pathlib import Path
from typing import Any

from mmcontent.encoders import hub
from mmcontent.encoders.encoder import Encoder
from mmcontent.encoders.lineage import read_lineage
from mmcontent.encoders.names import absolute_name, hub_id, local_folder, split_name
from mmcontent.utils.errors import UserError, first_line, optional
from mmcontent.utils.registry import Registry

FAMILIES: Registry[Encoder] = Registry(
    "encoder family",
    Encoder,
    {
        "clip": "mmcontent.encoders.hf:Clip",
        "siglip": "mmcontent.encoders.hf:Siglip",
        "dinov2": "mmcontent.encoders.dino:Dinov2",
        "dinov2_with_registers": "mmcontent.encoders.dino:Dinov2",
        "dinov3_vit": "mmcontent.encoders.dino:Dinov3",
        "open_clip": "mmcontent.encoders.openclip:OpenClip",
    },
    extras={"open_clip": "openclip"},
)
"""A family is chosen by the `model_type` in a model's `config.json`, or by name, as in `open_clip:ViT-B-32:openai`."""


def load_pretrained(model: str | Path, revision: str | None = None) -> Encoder:
    """Load a hub id, a model folder, `tiny:FAMILY`, `FAMILY:NAME` or `package.module:Class:NAME`, all frozen.

    `revision` applies to a model on the hub, and is ignored for any other.
    """
    name = str(model)
    path = Path(model).expanduser()
    if name.startswith("tiny:"):
        from mmcontent.encoders.tiny import tiny_folder  # loads transformers

        encoder = _load_folder(name, tiny_folder(name.removeprefix("tiny:")))
    elif name.startswith("open_clip:"):
        encoder = _open_clip().load_stock(name.removeprefix("open_clip:"), revision)
    elif path.is_dir():
        encoder = _load_folder(name, path)
    elif ":" in name.partition("/")[0]:
        family, rest = split_name(FAMILIES, name)
        with hub.explained(name):
            encoder = family.load_stock(rest)
    else:
        _require_hub_id(name, path)
        with hub.explained(name):
            snapshot = hub.download(name, revision)
        encoder = _load_folder(name, snapshot, repo=name)
        encoder.revision = snapshot.name
    encoder.origin = absolute_name(model)
    encoder.lineage = read_lineage(model, encoder.revision)
    return encoder.requires_grad_(False)


def family_of(model_type: object, name: str) -> type[Encoder]:
    """The family for a `model_type`. A model's files cannot name an import path, so they never choose code to run."""
    if model_type not in FAMILIES.names():
        raise UserError(
            f"{name} is a '{model_type}' model. Use CLIP, SigLIP, a fixed-resolution SigLIP 2 or DINOv2, "
            "such as google/siglip-base-patch16-224. A model's custom code is never run."
        )
    return FAMILIES.get(str(model_type))


def adapter_base(folder: Path) -> str | None:
    """The model that a PEFT adapter folder names as its base. A path may be relative to the folder."""
    base = _read_json(folder / "adapter_config.json", {}).get("base_model_name_or_path")
    if not isinstance(base, str) or not base:
        return None
    return str(local_folder(folder / base) or local_folder(base) or base)


def _load_folder(name: str, folder: Path, repo: str | None = None) -> Encoder:
    """Load whichever kind of model a folder holds. If it is a snapshot of `repo`, its weights are downloaded first."""
    if (folder / "adapter_config.json").is_file() and not hub.has_weights(folder):
        return _load_adapter(name, folder, repo)
    subfolder = "" if (folder / "config.json").is_file() else _sentence_transformers_subfolder(name, folder)
    config = _read_json(folder / subfolder / "config.json", {})
    if (folder / "open_clip_config.json").is_file() and config.get("model_type") not in FAMILIES.names():
        return _open_clip().load_stock(f"hf-hub:{repo}" if repo else f"local-dir:{folder}", folder.name)
    if not config:
        raise UserError(f"{name} has neither config.json nor run.json. Give a model folder or a run folder.")
    family = family_of(config.get("model_type"), name)
    if family.library != "transformers":  # a family of the user's, which knows best what files it needs
        return family.load_stock(repo or str(folder))
    with hub.explained(name):
        if repo:
            hub.download_weights(repo, folder, subfolder)
        return family.load_stock(str(folder / subfolder))


def _load_adapter(name: str, folder: Path, repo: str | None) -> Encoder:
    """The base model of a PEFT adapter, with the adapter merged in."""
    base = adapter_base(folder)
    if not base or not (local_folder(base) or hub_id(base) or base.startswith("tiny:")) or base == absolute_name(name):
        raise UserError(
            f"{name} is a PEFT adapter, and its base model {f'{base} was not found' if base else 'is not named'}. "
            "Set base_model_name_or_path in its adapter_config.json to that model's hub id or folder."
        )
    lora = optional("mmcontent.encoders.lora", "lora")
    encoder = load_pretrained(base, _read_json(folder / "adapter_config.json", {}).get("revision"))
    with hub.explained(name):
        if repo:
            hub.download(repo, folder.name, ["adapter_model.*"])
        if not (folder / "adapter_model.safetensors").is_file():
            if not (folder / "adapter_model.bin").is_file():
                raise FileNotFoundError("it has no adapter_model.safetensors")
            hub.require_safetensors(name, ["adapter_model.bin"])
        return type(encoder)(lora.merge_stored_adapter(encoder.library_model, folder), encoder.processor)


def _sentence_transformers_subfolder(name: str, folder: Path) -> str:
    """Where a sentence-transformers model keeps its transformers model."""
    first, *others = _read_json(folder / "modules.json", [{}]) or [{}]
    for module in others:
        if not module.get("type", "").endswith("Normalize"):
            raise UserError(f"{name} has a {module.get('type')} layer after its model. Use a plain CLIP or SigLIP.")
    return Path(first.get("path", "0_CLIPModel")).name


def _open_clip() -> Any:
    return FAMILIES.get("open_clip")


def _read_json(path: Path, absent: Any) -> Any:
    """The file's contents, which must be of the same type as `absent`; or `absent` if there is no file."""
    try:
        return type(absent)(json.loads(path.read_bytes())) if path.is_file() else absent
    except (OSError, ValueError, TypeError) as error:
        raise UserError(f"Cannot read the settings in {path}: {first_line(error)}. Get the model again.") from None


def _require_hub_id(name: str, path: Path) -> None:
    """Catch a mistyped folder before the hub is asked for it."""
    if path.exists() or name.count("/") > 1 or name.startswith((".", "/", "~")):
        raise UserError(f"{name} is not a folder or a hub id. Give a model folder, a run folder or OWNER/NAME.")
    if "/" not in name:
        raise UserError(f"There is no folder {name}. Give a model folder, a run folder or a hub id, OWNER/NAME.")
    if any(path.parent.glob("*/run.json")):
        raise UserError(f"There is no run {name}. Check the name against the folders in {path.parent}.")
