"""The tuning modes by name, and applying one to each tower."""

from typing import TYPE_CHECKING

from mmcontent.config.sections.tuning import Lora
from mmcontent.encoders.names import split_name
from mmcontent.encoders.tower import Tower
from mmcontent.encoders.tuning.base import TuningMode
from mmcontent.utils.errors import UserError
from mmcontent.utils.logging import warn
from mmcontent.utils.registry import Registry

if TYPE_CHECKING:
    from mmcontent.encoders.encoder import Encoder

TUNING_MODES: Registry[TuningMode] = Registry(
    "tuning mode",
    TuningMode,
    {
        "frozen": "mmcontent.encoders.tuning.base:Frozen",
        "head": "mmcontent.encoders.tuning.base:Head",
        "last": "mmcontent.encoders.tuning.base:LastBlocks",
        "full": "mmcontent.encoders.tuning.base:Full",
        "lora": "mmcontent.encoders.tuning.lora:LowRankAdapters",
        "clap": "mmcontent.encoders.tuning.clap:Clap",
    },
    extras={"lora": "lora"},
)


def require_modes(*names: str | None) -> None:
    """Refuse a mode that does not exist or is not installed. It needs no model."""
    for name in names:
        if name and name != "auto":
            split_name(TUNING_MODES, name)


def apply_modes(encoder: "Encoder", image: str, text: str | None, lora: Lora, seed: int) -> list[TuningMode]:
    """Make the weights that the towers' modes choose trainable, freeze all others, and cut the towers."""
    towers_of: dict[str, list[Tower]] = {image: [encoder.image]}
    if encoder.has_text:
        towers_of.setdefault(text or image, []).append(encoder.text)
    elif text not in (None, "frozen"):
        warn(f"The model has no text tower, so tune_text={text} has no effect.")
    if text == "lora" and "text" not in lora.towers:
        raise UserError("tune_text=lora, but lora.towers leaves the text tower out. Add it there.")
    modes = []
    for name, towers in towers_of.items():
        kind, argument = split_name(TUNING_MODES, name)
        modes.append((kind(argument, lora, seed), towers))
    for mode, towers in modes:
        mode.prepare(encoder, towers)
    encoder.library_model.requires_grad_(False)
    for mode, towers in modes:
        for tower in towers:
            for weight in mode.parameters(tower):
                weight.requires_grad_(True)
            tower.cut = mode.cut(tower)
    return [mode for mode, _ in modes]
