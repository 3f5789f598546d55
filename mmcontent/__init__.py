"""Fine-tune CLIP and SigLIP to recognise one particular object in any setting."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mmcontent.utils.errors import UserError

if TYPE_CHECKING:
    from mmcontent.api import train
    from mmcontent.encoders.model import Model, load
    from mmcontent.evaluation.api import evaluate_identity, evaluate_zeroshot
    from mmcontent.evaluation.report.suite import evaluate_suite
    from mmcontent.export.api import export_model
    from mmcontent.losses.instance import InstanceLoss
    from mmcontent.search.clusters import cluster
    from mmcontent.search.gallery import Gallery
    from mmcontent.search.subspaces import Subspace

__version__ = "0.2.0"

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
    "Gallery": "search.gallery",
    "Subspace": "search.subspaces",
    "cluster": "search.clusters",
    "evaluate_suite": "evaluation.report.suite",
    "InstanceLoss": "losses.instance",
    "Model": "encoders.model",
    "evaluate_identity": "evaluation.api",
    "evaluate_zeroshot": "evaluation.api",
    "export_model": "export.api",
    "load": "encoders.model",
    "train": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mmcontent' has no attribute '{name}'")
    return getattr(import_module(f"mmcontent.{_HOMES[name]}"), name)
