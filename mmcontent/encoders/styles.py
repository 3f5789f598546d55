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

from mmcontent.config.documents import check_format
from mmcontent.config.sections.objective import CONTENT, Style
from mmcontent.encoders.encoder import Encoder
from mmcontent.encoders.tower import Features, Tower
from mmcontent.utils.errors import UserError, first_line

FORMAT = 1
FILE = "style_heads.safetensors"
HIDDEN = 256


class StyleHeads(nn.Module):
    """`widths` are those of what the image heads and the text heads read."""

    def __init__(self, properties: Sequence[str], widths: Sequence[int], size: int) -> None:
        super().__init__()
        self.properties, self.widths, self.size = list(properties), list(widths), size
        self.image, self.text = (nn.ModuleList(self._head(width) for _ in properties) for width in widths)

    def save(self, folder: Path) -> None:
        shape = json.dumps({"properties": self.properties, "widths": self.widths, "size": self.size})
        save_file(self.state_dict(), folder / FILE, {"format": str(FORMAT), "shape": shape})

    @classmethod
    def read(cls, path: Path) -> "StyleHeads":
        try:
            with safe_open(path, "pt") as file, torch.random.fork_rng(devices=[]):
                check_format(file.metadata()["format"], FORMAT, path)
                heads = cls(**json.loads(file.metadata()["shape"]))
                heads.load_state_dict({name: file.get_tensor(name) for name in heads.state_dict()})
        except (SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
            raise UserError(f"{path} is damaged ({first_line(error)}). Export the run again.") from None
        return heads.requires_grad_(False)

    def _head(self, width: int) -> nn.Module:
        return nn.Sequential(nn.LayerNorm(width), nn.Linear(width, HIDDEN), nn.GELU(), nn.Linear(HIDDEN, self.size))


def add_heads(encoder: Encoder, settings: Style, seed: int) -> None:
    widths = [_width(encoder.image, Image.new("RGB", (32, 32))), _width(encoder.text, "a")]
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        encoder.set_style_heads(StyleHeads(settings.properties, widths, settings.size))


def heads_beside(model: str | Path) -> StyleHeads | None:
    """Those that an export left in a model's folder."""
    path = Path(str(model).removeprefix("open_clip:local-dir:")).expanduser() / FILE
    return StyleHeads.read(path) if path.is_file() else None


def choose_space(encoder: Encoder, model: str | Path, space: str) -> None:
    """Make the encoder embed into the space of one style property."""
    if not (heads := encoder.style_heads or heads_beside(model) or _heads_on_the_hub(str(model))):
        raise UserError(f"{model} has no style heads, so no space '{space}'. Train with style.properties={space}.")
    if space not in heads.properties:
        raise UserError(f"{model} has no space '{space}'. Use one of: {', '.join([CONTENT, *heads.properties])}.")
    encoder.set_style_heads(heads)
    encoder.image.space = encoder.text.space = 1 + heads.properties.index(space)


def _heads_on_the_hub(name: str) -> StyleHeads | None:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    repo = name.removeprefix("open_clip:hf-hub:")
    try:
        return (
            None
            if ":" in repo or Path(repo).expanduser().exists()
            else StyleHeads.read(Path(hf_hub_download(repo, FILE)))
        )
    except EntryNotFoundError:
        return None


@torch.no_grad()
def _width(tower: Tower, item: object) -> int:
    features = Features.collate(tower.run_frozen([tower.prepare(item)]), tower.device)
    return replace(tower, styles=nn.ModuleList([nn.Identity()])).run_spaces(features)[1].shape[1]
