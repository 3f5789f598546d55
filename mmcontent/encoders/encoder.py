"""The interface that training, evaluation and export see, whichever library holds the weights."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from mmcontent.encoders.tower import Features, Tower, fingerprint
from mmcontent.utils.errors import UserError
from mmcontent.utils.hashing import digest

STYLE_HEADS = "style_heads"  # their place in the stock model, and so the start of their weights' names


class Encoder(nn.Module, ABC):
    """A stock image-text model, seen as two towers. The towers use the stock model's own modules."""

    library: str

    def __init__(self, library_model: Any, processor: Any) -> None:
        super().__init__()
        self.library_model = library_model.eval()
        self.processor = processor
        self.image, self.text = self.build_towers()
        self.image.adapter = self.text.adapter = getattr(library_model, "clap", None)
        self.set_style_heads(self.style_heads)

    @abstractmethod
    def build_towers(self) -> tuple[Tower, Tower]:
        """The image tower and the text tower."""

    @abstractmethod
    def is_truncated(self, text: str) -> bool:
        """Whether the text is longer than the model reads."""

    @abstractmethod
    def save_stock(self, folder: Path) -> None:
        """Write a folder that the model's own library loads."""

    def forward(self, images: Features, texts: Features) -> tuple[Tensor, Tensor]:
        """Each row holds all spaces, side by side."""
        return torch.cat(self.image.run_spaces(images), dim=1), torch.cat(self.text.run_spaces(texts), dim=1)

    @property
    def style_heads(self) -> Any:
        return getattr(self.library_model, STYLE_HEADS, None)

    def set_style_heads(self, heads: Any) -> None:
        setattr(self.library_model, STYLE_HEADS, heads)
        self.image.styles, self.text.styles = (heads.image, heads.text) if heads else (None, None)

    def logit_parameters(self) -> dict[str, nn.Parameter]:
        """`logit_scale`, which is a logarithm, and `logit_bias` if the model has one."""
        found = {name: getattr(self.library_model, name, None) for name in ("logit_scale", "logit_bias")}
        return {name: parameter for name, parameter in found.items() if parameter is not None}

    def tune(self, mode: str) -> None:
        """Cut both towers for `head`, `last:N` or `full`, and freeze what lies before the cut."""
        self.library_model.requires_grad_(False)
        for tower in (self.image, self.text):
            tower.cut = self._cut(tower, mode)
            for stage in tower.stages[tower.cut :]:
                for parameter in stage.parameters():
                    parameter.requires_grad_(True)

    def _cut(self, tower: Tower, mode: str) -> int:
        if mode in ("head", "full"):
            return -1 if mode == "head" else 0
        wanted, most = int(mode.removeprefix("last:")), max(len(self.image.blocks), len(self.text.blocks))
        if wanted > most:
            raise UserError(f"tune={mode}, but the model has {most} blocks. Use last:{most} or full.")
        return -2 - min(wanted, len(tower.blocks))

    def trained_parameters(self) -> dict[str, nn.Parameter]:
        return {name: parameter for name, parameter in self.library_model.named_parameters() if parameter.requires_grad}

    def snapshot(self) -> Self:
        """A copy of the model as it is now. It shares the frozen weights, so it costs little."""
        own = {id(parameter) for parameter in (self.trained_parameters() | self.logit_parameters()).values()}
        shared = {id(parameter): parameter for parameter in self.library_model.parameters() if id(parameter) not in own}
        twin = type(self)(copy.deepcopy(self.library_model, shared), self.processor)
        twin.image.cut, twin.text.cut = self.image.cut, self.text.cut
        return twin

    def trainable_copy(self, checkpoint_activations: bool) -> Self:
        """A snapshot with dropout on in its trained stages. Batch statistics stay frozen."""
        twin = self.snapshot()
        for tower in (twin.image, twin.text):
            tower.recompute = checkpoint_activations
            for part in (part for stage in tower.stages[tower.cut :] for part in stage.parts):
                for module in part.modules() if isinstance(part, nn.Module) else ():
                    module.training = not hasattr(module, "running_mean")
        return twin

    @torch.no_grad()
    def interpolate(self, tuned: Mapping[str, Tensor], alpha: float) -> None:
        """Move the named weights the fraction `alpha` of the way to `tuned`."""
        parameters = dict(self.library_model.named_parameters())
        for name, target in tuned.items():
            # An adapter's change is the product of its two matrices, so one of them carries all of `alpha`.
            # Style heads start from noise, so there is nothing to go back to.
            is_whole = ".lora_A." in name or name.startswith(("clap.down.", STYLE_HEADS))
            parameters[name].lerp_(target.to(parameters[name]), 1.0 if is_whole else alpha)

    def has_adapters(self) -> bool:
        return hasattr(self.library_model, "peft_config")

    def fingerprint(self) -> str:
        """Of all that shapes the embeddings. Style heads count only in a style space."""
        space, named = self.image.space, sorted(self.library_model.named_parameters())
        weights = fingerprint([one for name, one in named if space or not name.startswith(STYLE_HEADS)])
        return digest(weights, space) if space else weights
