"""Fine-tune CLIP and SigLIP to recognise one particular object in any setting."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mmcontent.errors import UserError

if TYPE_CHECKING:
    from mmcontent.encoders.model import Model, load
    from mmcontent.evaluation import evaluate_identity, evaluate_zeroshot
    from mmcontent.export import export_model
    from mmcontent.objectives.losses import InstanceLoss
    from mmcontent.pipeline import train

__all__ = [
    "InstanceLoss",
    "Model",
    "UserError",
    "evaluate_identity",
    "evaluate_zeroshot",
    "export_model",
    "load",
    "train",
]

# Loaded on first use, so that `--help` does not wait for torch.
_HOMES = {
    "InstanceLoss": "objectives.losses",
    "Model": "encoders.model",
    "evaluate_identity": "evaluation",
    "evaluate_zeroshot": "evaluation",
    "export_model": "export",
    "load": "encoders.model",
    "train": "pipeline",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mmcontent' has no attribute '{name}'")
    return getattr(import_module(f"mmcontent.{_HOMES[name]}"), name)
