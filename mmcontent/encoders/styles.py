"""Style heads: a small space for each style property, beside the content space, in both towers."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from PIL import Image
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import nn

from mmcontent.config.migrate import FORMAT, check_format
from mmcontent.config.sections.objective import CONTENT, Style
from mmcontent.encoders.encoder import Encoder
from mmcontent.encoders.hub import find_file
from mmcontent.encoders.tower import Tower
from mmcontent.utils.devices import seeded
from mmcontent.utils.errors import UserError, first_line

FILE = "style_heads.safetensors"
HIDDEN = 256


class StyleHeads(nn.Module):
    """A small network for each property and tower.

    Args:
        properties: The style properties, such as `background`.
        widths: Those of what the image heads and the text heads read.
        size: The width of each style space.
    """

    def __init__(self, properties: Sequence[str], widths: Sequence[int], size: int) -> None:
        super().__init__()
        self.properties = list(properties)
        self.widths = list(widths)
        self.size = size
        self.image = nn.ModuleList(self._head(widths[0]) for _ in properties)
        self.text = nn.ModuleList(self._head(widths[1]) for _ in properties)

    def save(self, folder: Path) -> None:
        shape = json.dumps({"properties": self.properties, "widths": self.widths, "size": self.size})
        save_file(self.state_dict(), folder / FILE, {"format": str(FORMAT), "shape": shape})

    @classmethod
    def read(cls, path: Path) -> "StyleHeads":
        try:
            with safe_open(path, "pt") as file, torch.random.fork_rng(devices=[]):
                check_format(file.metadata()["format"], path)
                heads = cls(**json.loads(file.metadata()["shape"]))
                heads.load_state_dict({name: file.get_tensor(name) for name in heads.state_dict()})
        except (SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
            raise UserError(f"{path} is damaged ({first_line(error)}). Export the run again.") from None
        return heads.requires_grad_(False)

    def _head(self, width: int) -> nn.Module:
        return nn.Sequential(nn.LayerNorm(width), nn.Linear(width, HIDDEN), nn.GELU(), nn.Linear(HIDDEN, self.size))


def add_heads(encoder: Encoder, settings: Style, seed: int) -> None:
    """Give the encoder untrained style heads."""
    image_width = _width(encoder.image, Image.new("RGB", (32, 32)))
    text_width = _width(encoder.text, "a") if encoder.has_text else image_width
    with seeded(seed):
        heads = StyleHeads(settings.properties, [image_width, text_width], settings.size)
    heads.text.requires_grad_(encoder.has_text)
    encoder.set_style_heads(heads.to(encoder.image.device))


def read_heads(model: str | Path, revision: str | None = None) -> StyleHeads | None:
    """The heads that an export wrote beside a model's weights, if any."""
    path = find_file(model, FILE, revision)
    return StyleHeads.read(path) if path else None


def choose_space(encoder: Encoder, model: str | Path, space: str) -> None:
    """Make the encoder embed into the space of one style property."""
    if not (heads := encoder.style_heads or read_heads(model, encoder.revision)):
        raise UserError(f"{model} has no style heads, so no space '{space}'. Train with style.properties={space}.")
    if space not in heads.properties:
        raise UserError(f"{model} has no space '{space}'. Use one of: {', '.join([CONTENT, *heads.properties])}.")
    encoder.set_style_heads(heads)
    encoder.image.space = encoder.text.space = 1 + heads.properties.index(space)


@torch.no_grad()
def _width(tower: Tower, item: object) -> int:
    probe = replace(tower, styles=nn.ModuleList([nn.Identity()]), space=1)
    return probe.run_whole(tower.collate([tower.prepare(item)])).shape[1]
