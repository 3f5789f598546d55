"""`tune=clap`: the adapter of CLAP (Cai et al., ECCV 2024). Both towers stay frozen, and share it."""

import torch
from torch import Tensor, nn

from mmcontent.encoders.encoder import Encoder
from mmcontent.encoders.tower import Features
from mmcontent.utils.errors import UserError


class Adapter(nn.Module):
    """It starts as the identity. Interpolation scales `up` alone, which is the paper's α."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.down, self.up = nn.Linear(width, width), nn.Linear(width, width, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.up(self.down(nn.functional.silu(features)))


def add_clap(encoder: Encoder, seed: int) -> None:
    if encoder.text.adapter:
        raise UserError("The model is a tune=clap run, and has its adapter already. Start from its base model.")
    encoder.tune("head")  # the same cut, and so the same cache
    encoder.library_model.requires_grad_(False)
    text = encoder.text
    width = text.run_trained(Features.collate(text.run_frozen([text.prepare("a")]), text.device)).shape[1]
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        encoder.library_model.clap = encoder.image.adapter = text.adapter = Adapter(width)
