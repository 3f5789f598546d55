"""Training on several processes, with DDP or FSDP2.

Accelerate launches the processes and says whether to use FSDP. The rest is plain torch, because an `Accelerator` keeps
its precision in state that the whole process shares, would also shard the frozen weights that the base model holds
whole anyway, and cannot shard on CPUs, where this code is tested.
"""

import os
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from mmcontent.encoders.encoder import Encoder
from mmcontent.utils import distributed

USE_FSDP = "ACCELERATE_USE_FSDP"


def distribute(encoder: Encoder, device: torch.device) -> nn.Module:
    """The module to call in place of `encoder`, so that its gradients are averaged over the processes."""
    if _is_sharded():
        _shard(encoder, device)
    elif distributed.world_size() > 1:
        return DistributedDataParallel(encoder)
    return encoder


def syncing(model: nn.Module, enabled: bool) -> AbstractContextManager[Any]:
    """Whether DDP averages the gradients of the passes in this block. FSDP always does, to keep them sharded."""
    return model.no_sync() if isinstance(model, DistributedDataParallel) and not enabled else nullcontext()


def describe() -> str:
    """For example, "8 processes, sharded"."""
    if distributed.world_size() == 1:
        return "1 process"
    return f"{distributed.world_size()} processes" + (", sharded" if _is_sharded() else "")


def unsharded(tensor: Any) -> Tensor:
    """The tensor, put together from its shards if FSDP split it. All processes must call it."""
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def whole(tensor: Tensor) -> Tensor:
    """An unsharded copy on the CPU."""
    return unsharded(tensor.detach()).to("cpu", copy=True).contiguous()


def _is_sharded() -> bool:
    return os.environ.get(USE_FSDP, "").lower() == "true" and distributed.world_size() > 1


def _shard(encoder: Encoder, device: torch.device) -> None:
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
