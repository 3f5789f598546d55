"""AdamW for fine-tuning: which weights decay, and the learning rate at each step."""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from mmcontent.config.sections.training import Train
from mmcontent.encoders.encoder import STYLE_HEADS, Encoder

BETAS = (0.9, 0.98)
EPSILON = 1e-6
STYLE_LR = 2e-3  # style heads start from random weights


def parameter_groups(encoder: Encoder, train: Train) -> list[dict[str, Any]]:
    """A peak learning rate for each tower and for style heads. Only matrices decay: no bias, norm or learned token.

    Groups hold names, because sharding replaces the parameters themselves.
    """
    peaks = {"image": train.lr, "text": train.text_lr or train.lr, "style": STYLE_LR}
    of_images = set(map(id, encoder.image.parameters()))
    names = defaultdict(list)
    for name, parameter in encoder.trained_parameters().items():
        part = "image" if id(parameter) in of_images else "text"
        is_matrix = parameter.squeeze().ndim >= 2
        names["style" if name.startswith(STYLE_HEADS) else part, is_matrix].append(name)
    return [
        {"names": names[part, decays], "peak": peak, "weight_decay": decay}
        for part, peak in peaks.items()
        for decays, decay in ((True, train.weight_decay), (False, 0.0))
        if names[part, decays]
    ]


def encoder_optimizer(encoder: Encoder, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
    trained = encoder.trained_parameters()
    filled = [group | {"params": [trained[name] for name in group["names"]]} for group in groups]
    return torch.optim.AdamW(filled, betas=BETAS, eps=EPSILON, fused=True)


def loss_optimizer(loss: nn.Module, lr: float | None) -> torch.optim.Optimizer:
    """For the loss's own parameters, such as scales and biases. They are never sharded or loss-scaled."""
    group = {"params": list(loss.parameters()), "peak": lr}
    return torch.optim.AdamW([group], betas=BETAS, eps=EPSILON, weight_decay=0, fused=True)


def step_unless(optimizer: Any, skip: Tensor) -> None:
    """The fused kernels of CPUs and CUDA read `skip` themselves, as from a `GradScaler`, so the host need not wait."""
    if skip.is_cpu or skip.is_cuda:
        optimizer.found_inf = skip.float()
        optimizer.step()
    elif not skip:
        optimizer.step()


def schedule(step: int, steps: int, warmup: float) -> float:
    """The share of the peak learning rate at a step: a linear rise, then half a cosine."""
    rise = round(warmup * steps)
    if step < rise:
        return (step + 1) / rise
    return (1 + math.cos(math.pi * (step - rise) / (steps - rise))) / 2
