"""`tune=clap`: the adapter of CLAP (Cai et al., ECCV 2024). Both towers stay frozen, and share it."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from mmcontent.encoders.encoder import Encoder
from mmcontent.encoders.tower import Tower
from mmcontent.encoders.tuning.base import TuningMode
from mmcontent.utils.errors import UserError


class Adapter(nn.Module):
    """It starts as the identity. Interpolation scales `up` alone, which is the paper's α."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.down = nn.Linear(width, width)
        self.up = nn.Linear(width, width, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.up(self.down(nn.functional.silu(features)))


class Clap(TuningMode):
    """One residual adapter after both heads."""

    def prepare(self, encoder: Encoder, towers: Sequence[Tower]) -> None:
        if len(towers) < 2:
            raise UserError("clap trains one adapter for an image and a text tower. Set tune=clap and tune_text=null.")
        if encoder.text.adapter:
            raise UserError("The model is a tune=clap run, and has its adapter already. Start from its base model.")
        with torch.no_grad():
            width = encoder.encode_text("a").shape[1]
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.seed)
            encoder.set_clap_adapter(Adapter(width).to(encoder.text.device))

    def parameters(self, tower: Tower) -> Iterable[nn.Parameter]:
        return tower.adapter.parameters() if tower.adapter else []

    def cut(self, tower: Tower) -> int:
        return -1  # that of `head`, and so the same cache
