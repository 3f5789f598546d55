"""The encoder families, and loading a pretrained model by its name."""

import json
from pathlib import Path

from mmcontent.config.resolve import LOCAL_OPEN_CLIP
from mmcontent.encoders.encoder import Encoder
from mmcontent.encoders.lineage import read_lineage
from mmcontent.encoders.model_files import find_file, transformers_part
from mmcontent.encoders.names import absolute_name, split_name
from mmcontent.utils.errors import UserError, first_line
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


def load_pretrained(model: str | Path) -> Encoder:
    """Load a hub id, a model folder, `tiny:FAMILY`, `FAMILY:NAME` or `package.module:Class:NAME`, all frozen."""
    name = str(model)
    path = Path(model).expanduser()
    if (path / "open_clip_config.json").is_file() and not (path / "config.json").is_file():
        name = f"{LOCAL_OPEN_CLIP}{path}"
    if name.startswith("tiny:"):
        from mmcontent.encoders.tiny import tiny_folder

        encoder = _load_by_config(str(tiny_folder(name.removeprefix("tiny:"))))
    elif name.startswith(LOCAL_OPEN_CLIP) or (":" in name.partition("/")[0] and not path.exists()):
        family, rest = split_name(FAMILIES, name)
        encoder = family.load_stock(rest)
    else:
        _require_plausible(name, path)
        encoder = _load_by_config(str(path) if path.is_dir() else name)
    encoder.origin = absolute_name(model)
    encoder.lineage = read_lineage(model)
    return encoder.requires_grad_(False)


def family_of(model_type: object, name: str) -> type[Encoder]:
    """The family for a `model_type`. A model's files cannot name an import path, so they never choose code to run."""
    if model_type not in FAMILIES.names():
        raise UserError(
            f"{name} is a '{model_type}' model. Use CLIP, SigLIP, a fixed-resolution SigLIP 2 or DINOv2, "
            "such as google/siglip-base-patch16-224. A model's custom code is never run."
        )
    return FAMILIES.get(str(model_type))


def _load_by_config(name: str) -> Encoder:
    try:
        place = transformers_part(name)
        config = find_file(place, "config.json")
        model_type = json.loads(config.read_bytes()).get("model_type") if config else None
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise UserError(f"Cannot read the settings of {name}: {first_line(error)}. Get the model again.") from None
    if config is None and Path(name).is_dir():
        raise UserError(f"{name} has neither config.json nor run.json. Give a model folder or a run folder.")
    if config is None:  # transformers asks the hub again, and says best why it has no answer
        from mmcontent.encoders.hf_loading import read_model_type

        model_type = read_model_type(name)
    return family_of(model_type, name).load_stock(place)


def _require_plausible(name: str, path: Path) -> None:
    """Catch a mistyped folder before the hub is asked for it."""
    if path.is_dir():
        return
    if path.exists() or name.count("/") > 1 or name.startswith((".", "/", "~")):
        raise UserError(f"{name} is not a folder or a hub id. Give a model folder, a run folder or OWNER/NAME.")
    if "/" not in name:
        raise UserError(f"There is no folder {name}. Give a model folder, a run folder or a hub id, OWNER/NAME.")
    if any(path.parent.glob("*/run.json")):
        raise UserError(f"There is no run {name}. Check the name against the folders in {path.parent}.")
