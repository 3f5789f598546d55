"""AdamW for fine-tuning: which weights decay, and the rate at each step."""

import math
from typing import Any

import torch

from mmcontent.encoders.encoder import Encoder
from mmcontent.objectives.losses import InstanceLoss
from mmcontent.recipe.schema import Recipe

USUAL_RATE = {"head": 5e-4, "lora": 2e-4, "last": 3e-5, "full": 1e-5}


def peak_rate(recipe: Recipe) -> float:
    return USUAL_RATE[recipe.tune.partition(":")[0]] if recipe.train.lr is None else recipe.train.lr


def tower_optimizer(encoder: Encoder, recipe: Recipe) -> torch.optim.Optimizer:
    """A rate for each tower. Only matrices decay: never a bias, a norm or a single learned token."""
    groups: list[dict[str, Any]] = []
    for tower, rate in ((encoder.image, recipe.train.image_lr), (encoder.text, recipe.train.text_lr)):
        for decays in (True, False):
            members = [
                parameter
                for parameter in tower.parameters()
                if parameter.requires_grad and (parameter.squeeze().ndim >= 2) == decays
            ]
            if members:
                peak = peak_rate(recipe) if rate is None else rate
                groups.append({"params": members, "peak": peak, "weight_decay": decays * recipe.train.weight_decay})
    return torch.optim.AdamW(groups, betas=(0.9, 0.98), eps=1e-6, fused=True)


def objective_optimizer(objective: InstanceLoss, recipe: Recipe) -> torch.optim.Optimizer:
    """For the scales and biases. They stay outside Accelerate, so they are never sharded or loss-scaled."""
    group = {"params": list(objective.parameters()), "peak": peak_rate(recipe)}
    return torch.optim.AdamW([group], betas=(0.9, 0.98), eps=1e-6, weight_decay=0)


def schedule(step: int, steps: int, warmup: float) -> float:
    """The share of the peak rate at a step: a linear rise, then half a cosine."""
    rise = round(warmup * steps)
    if step < rise:
        return (step + 1) / rise
    return (1 + math.cos(math.pi * (step - rise) / (steps - rise))) / 2
