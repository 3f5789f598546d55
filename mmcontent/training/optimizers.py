"""AdamW for fine-tuning: which weights decay, and the rate at each step."""

import math
from typing import Any

import torch
from torch import Tensor

from mmcontent.config.schema import Recipe
from mmcontent.encoders.encoder import STYLE_HEADS, Encoder
from mmcontent.losses.instance import InstanceLoss

BETAS, EPSILON = (0.9, 0.98), 1e-6
DEFAULT_LR = {"head": 5e-4, "clap": 5e-4, "lora": 2e-4, "last": 3e-5, "full": 1e-5}


def peak_lr(recipe: Recipe) -> float:
    return DEFAULT_LR[recipe.tune.partition(":")[0]] if recipe.train.lr is None else recipe.train.lr


def parameter_groups(encoder: Encoder, recipe: Recipe) -> list[dict[str, Any]]:
    """A rate for each tower and for style heads. Only matrices decay: never a bias, a norm or a learned token.

    Groups hold names, because sharding replaces the parameters themselves.
    """
    groups, of_images = [], set(map(id, encoder.image.parameters()))
    parts: dict[str, dict[str, Tensor]] = {"image": {}, "text": {}, "style": {}}
    for name, one in encoder.trained_parameters().items():
        parts["style" if name.startswith(STYLE_HEADS) else "image" if id(one) in of_images else "text"][name] = one
    for trained, rate in zip(
        parts.values(), (recipe.train.image_lr, recipe.train.text_lr, recipe.style.lr), strict=True
    ):
        for decays in (True, False):
            if names := [name for name, one in trained.items() if (one.squeeze().ndim >= 2) == decays]:
                peak = peak_lr(recipe) if rate is None else rate
                groups.append({"names": names, "peak": peak, "weight_decay": decays * recipe.train.weight_decay})
    return groups


def tower_optimizer(encoder: Encoder, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
    trained = encoder.trained_parameters()
    filled = [group | {"params": [trained[name] for name in group["names"]]} for group in groups]
    return torch.optim.AdamW(filled, betas=BETAS, eps=EPSILON, fused=True)


def objective_optimizer(objective: InstanceLoss, recipe: Recipe) -> torch.optim.Optimizer:
    """For the scales and biases. They stay outside Accelerate, so they are never sharded or loss-scaled."""
    group = {"params": list(objective.parameters()), "peak": peak_lr(recipe)}
    return torch.optim.AdamW([group], betas=BETAS, eps=EPSILON, weight_decay=0, fused=True)


def step_unless(optimizer: Any, skip: Tensor) -> None:
    """The fused kernels of CPUs and CUDA read `skip` themselves, so the host need not wait to learn it."""
    inner = getattr(optimizer, "optimizer", optimizer)  # Accelerate's wrapper searches for packages at every step
    if getattr(optimizer, "scaler", None):  # fp16's loss scaler finds out by itself
        optimizer.step()
    elif skip.is_cpu or skip.is_cuda:
        inner.found_inf = skip.float()
        inner.step()
    elif not skip:
        inner.step()


def schedule(step: int, steps: int, warmup: float) -> float:
    """The share of the peak rate at a step: a linear rise, then half a cosine."""
    rise = round(warmup * steps)
    if step < rise:
        return (step + 1) / rise
    return (1 + math.cos(math.pi * (step - rise) / (steps - rise))) / 2
