"""FSDP2 for the trained weights, their gradients and their optimizer state.

Accelerate's launcher switches it on, but the sharding is done here. Accelerate would also shard the frozen
weights, which the base model holds whole anyway, and it cannot shard on CPUs, where this code is tested.
"""

import os
from typing import Any

import torch
from torch import Tensor, nn

from mmcontent.encoders.encoder import Encoder
from mmcontent.utils import distributed

SWITCH = "ACCELERATE_USE_FSDP"


def is_requested() -> bool:
    return os.environ.get(SWITCH, "").lower() == "true" and distributed.world_size() > 1


def unsharded(tensor: Any) -> Tensor:
    """The tensor, put together from its shards if FSDP split it. All processes must call it."""
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def whole(tensor: Tensor) -> Tensor:
    """An unsharded copy on the CPU."""
    return unsharded(tensor.detach()).to("cpu", copy=True).contiguous()


def shard(encoder: Encoder, device: torch.device) -> None:
    """Each trained block is gathered for its own pass; the other trained weights are gathered together.

    A last block is among the others: it may run part by part, past the hooks that would gather it.
    """
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    options = {
        "mesh": init_device_mesh(device.type, (distributed.world_size(),)),
        "ignored_params": {parameter for parameter in encoder.parameters() if not parameter.requires_grad},
        "reshard_after_forward": os.environ.get("FSDP_RESHARD_AFTER_FORWARD", "true").lower() != "false",
    }
    for tower in (encoder.image, encoder.text):
        for part in (part for block in tower.blocks[:-1] for part in block.parts):
            if isinstance(part, nn.Module) and any(parameter.requires_grad for parameter in part.parameters()):
                fully_shard(part, **options)  # type: ignore[call-overload]
    fully_shard(encoder, **options)  # type: ignore[call-overload]
