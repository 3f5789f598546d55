"""Checkpoints: one safetensors file of whole tensors under their names, so any number of processes can resume."""

import json
import os
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from mmcontent.config.migrate import FORMAT, migrate
from mmcontent.config.run import Run
from mmcontent.training.parallel import whole
from mmcontent.utils import distributed
from mmcontent.utils.files import atomic
from mmcontent.utils.logging import warn

KEPT = 2  # so that one damaged file does not lose the run


class Checkpoint(NamedTuple):
    tensors: dict[str, Tensor]
    state: dict[str, Any]  # the step, and whatever else is plain JSON


def capture(parameters: Mapping[str, Tensor], optimizers: Iterable[Any]) -> dict[str, Tensor]:
    """The weights as `NAME` and their optimizer state as `NAME/exp_avg` and so on. All processes must call it."""
    states = {id(parameter): state for optimizer in optimizers for parameter, state in optimizer.state.items()}
    tensors = {}
    for name, parameter in parameters.items():
        tensors[name] = whole(parameter)
        tensors |= {f"{name}/{key}": whole(value) for key, value in sorted(states.get(id(parameter), {}).items())}
    return tensors


@torch.no_grad()
def restore(tensors: Mapping[str, Tensor], parameters: Mapping[str, Tensor], optimizers: Iterable[Any]) -> None:
    """The inverse of `capture`, on any number of processes."""
    owners = {id(p): optimizer for optimizer in optimizers for group in optimizer.param_groups for p in group["params"]}
    for name, parameter in parameters.items():
        parameter.copy_(_placed_like(tensors[name], parameter))
        if f"{name}/step" in tensors:
            optimizer = owners[id(parameter)]
            step = tensors[f"{name}/step"].to(parameter.device, copy=True)
            moments = {key: _placed_like(tensors[f"{name}/{key}"], parameter) for key in ("exp_avg", "exp_avg_sq")}
            optimizer.state[parameter] = {"step": step, **moments}


def save_checkpoint(run: Run, checkpoint: Checkpoint) -> None:
    def save() -> None:
        path = run.checkpoint_file(checkpoint.state["step"])
        save_tensors(path, checkpoint.tensors, state=json.dumps(checkpoint.state))
        for old in [other for other in run.checkpoints() if other <= path][KEPT:]:
            old.unlink()

    distributed.on_main(save)


def save_tensors(path: Path, tensors: dict[str, Tensor], **metadata: str) -> None:
    with atomic(path) as draft:
        save_file(tensors, draft, {"format": str(FORMAT), "checksum": _checksum(tensors), **metadata})
        with draft.open("rb+") as file:
            os.fsync(file.fileno())


def latest_checkpoint(run: Run) -> Checkpoint | None:
    """The newest checkpoint that is not damaged."""
    for path in run.checkpoints():
        try:
            with safe_open(path, "pt") as file:
                metadata = migrate("checkpoint", file.metadata(), path)
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 - not a dict
            if metadata["checksum"] == _checksum(tensors):
                return Checkpoint(tensors, json.loads(metadata["state"]))
        except (SafetensorError, KeyError, TypeError, ValueError):
            pass
        warn(f"{path} is damaged, so training resumes from before it.")
    return None


def _placed_like(tensor: Tensor, parameter: Any) -> Tensor:
    if hasattr(parameter, "device_mesh"):
        from torch.distributed.tensor import distribute_tensor

        return distribute_tensor(tensor, parameter.device_mesh, parameter.placements)
    return tensor.to(parameter.device, copy=True)


def _checksum(tensors: Mapping[str, Tensor]) -> str:
    total = 0
    for name in sorted(tensors):
        total = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, total)
    return str(total)
