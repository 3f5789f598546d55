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
    from mmcontent.report import evaluate_suite
    from mmcontent.sphere.clusters import cluster
    from mmcontent.sphere.gallery import Gallery
    from mmcontent.sphere.subspaces import Subspace

__all__ = [
    "Gallery",
    "InstanceLoss",
    "Model",
    "Subspace",
    "UserError",
    "cluster",
    "evaluate_identity",
    "evaluate_suite",
    "evaluate_zeroshot",
    "export_model",
    "load",
    "train",
]

# Loaded on first use, so that `--help` does not wait for torch.
_HOMES = {
    "Gallery": "sphere.gallery",
    "Subspace": "sphere.subspaces",
    "cluster": "sphere.clusters",
    "evaluate_suite": "report",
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
