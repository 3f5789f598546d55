"""Finding a model's files, in a folder or on the hub, and refusing weights that could run code."""

import json
import os
from pathlib import Path

from huggingface_hub import hf_hub_download, snapshot_download, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError

from mmcontent.encoders.names import hub_id, local_folder
from mmcontent.utils.errors import UserError

PICKLE_VARIABLE = "MMCONTENT_ALLOW_PICKLE"
PICKLE_PATTERNS = ("*.bin", "*.pth", "*.pt")


def find_file(model: str | Path, filename: str) -> Path | None:
    """One file of a model, downloaded if need be. None if it has no such file, or the hub cannot be asked."""
    if folder := local_folder(model):
        return folder / filename if (folder / filename).is_file() else None
    if (repo := hub_id(model)) is None:
        return None
    try:
        cached = try_to_load_from_cache(repo, filename)
        if cached is None:
            return Path(hf_hub_download(repo, filename))
    except (OSError, ValueError, EntryNotFoundError):
        return None
    return Path(cached) if isinstance(cached, str) else None  # the cache also knows which files do not exist


def transformers_part(model: str) -> str:
    """Where transformers' files are: the model itself, or the subfolder in which sentence-transformers keeps them."""
    if find_file(model, "config.json"):
        return model
    listing = find_file(model, "modules.json")
    modules = json.loads(listing.read_bytes()) if listing else [{"path": "0_CLIPModel"}]
    for module in modules[1:]:
        if not module["type"].endswith("Normalize"):
            raise UserError(f"{model} has a {module['type']} layer after its model. Use a plain CLIP or SigLIP model.")
    subfolder = Path(modules[0]["path"]).name
    folder = local_folder(model)
    if folder is None and listing:
        ignored = None if allows_pickles() else list(PICKLE_PATTERNS)
        folder = Path(snapshot_download(model, allow_patterns=f"{subfolder}/*", ignore_patterns=ignored))
    return str(folder / subfolder) if folder and (folder / subfolder / "config.json").is_file() else model


def allows_pickles() -> bool:
    return os.environ.get(PICKLE_VARIABLE) == "1"


def require_safetensors(model: str, filenames: list[str]) -> None:
    """Refuse weight files of any other format, unless the user has allowed them."""
    if not allows_pickles() and not all(
        name.endswith((".safetensors", ".safetensors.index.json")) for name in filenames
    ):
        raise UserError(
            f"{model} has only pickled weights, which can run code as they load. "
            f"If you trust them, set {PICKLE_VARIABLE}=1; `mmcontent export` then makes a safe copy."
        )


def require_safe_for_transformers(model: str) -> None:
    """Refuse a folder of pickles, and the files that would lead transformers to one despite `use_safetensors`."""
    named = []
    if config := find_file(model, "config.json"):
        named.append(json.loads(config.read_bytes()).get("transformers_weights") or "model.safetensors.index.json")
    if named and named[0].endswith(".json") and (index := find_file(model, named[0])):
        named += json.loads(index.read_bytes())["weight_map"].values()
    if find_file(model, "adapter_config.json") and not find_file(model, "adapter_model.safetensors"):
        named.append("adapter_model.bin")
    folder = local_folder(model)
    if folder and not any(folder.glob("*.safetensors")):
        named += [path.name for path in folder.glob("pytorch_model*.bin")]
    require_safetensors(model, named)
