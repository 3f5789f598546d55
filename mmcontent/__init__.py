"""Fine-tune CLIP and SigLIP to recognise one particular object in any setting."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mmcontent.utils.errors import UserError

if TYPE_CHECKING:
    from mmcontent.api import train
    from mmcontent.config.schema import Recipe
    from mmcontent.encoders.encoder import Encoder
    from mmcontent.encoders.families import FAMILIES
    from mmcontent.encoders.loading import load_encoder
    from mmcontent.encoders.model import Model, load, wrap
    from mmcontent.encoders.tower import Stage, Tower
    from mmcontent.encoders.tuning import TUNING_MODES, TuningMode
    from mmcontent.evaluation.api import (
        evaluate_boxes,
        evaluate_identity,
        evaluate_suite,
        evaluate_zeroshot,
    )
    from mmcontent.export.api import export_model
    from mmcontent.export.base import EXPORTERS, Exporter, ExportOptions, ExportOutput
    from mmcontent.losses.instance import InstanceLoss
    from mmcontent.losses.terms import LOSS_TERMS, LossInputs, LossTerm
    from mmcontent.sampling.sampler import InstanceSampler
    from mmcontent.search.clusters import cluster
    from mmcontent.search.gallery import Gallery
    from mmcontent.search.identification import identify
    from mmcontent.search.matches import Match
    from mmcontent.search.subspaces import Subspace
    from mmcontent.training.loop import Callback
    from mmcontent.training.trainer import Trainer
    from mmcontent.variants.api import make_variants
    from mmcontent.variants.engines.base import ENGINES, Engine, VariantSpec
    from mmcontent.variants.generation import VariantSet
    from mmcontent.variants.masks.cutouts import Source
    from mmcontent.variants.store import GeneratedImage, GenerationFailure

__version__ = "0.2.0"

__all__ = [
    "ENGINES",
    "EXPORTERS",
    "FAMILIES",
    "LOSS_TERMS",
    "TUNING_MODES",
    "Callback",
    "Encoder",
    "Engine",
    "ExportOptions",
    "ExportOutput",
    "Exporter",
    "Gallery",
    "GeneratedImage",
    "GenerationFailure",
    "InstanceLoss",
    "InstanceSampler",
    "LossInputs",
    "LossTerm",
    "Match",
    "Model",
    "Recipe",
    "Source",
    "Stage",
    "Subspace",
    "Tower",
    "Trainer",
    "TuningMode",
    "UserError",
    "VariantSet",
    "VariantSpec",
    "__version__",
    "cluster",
    "evaluate_boxes",
    "evaluate_identity",
    "evaluate_suite",
    "evaluate_zeroshot",
    "export_model",
    "identify",
    "load",
    "load_encoder",
    "make_variants",
    "train",
    "wrap",
]

# Each is loaded on first use, so that `--help` does not wait for torch.
_MODULES = {
    "Recipe": "config.schema",
    "train": "api",
    "Trainer": "training.trainer",
    "Callback": "training.loop",
    "InstanceSampler": "sampling.sampler",
    "InstanceLoss": "losses.instance",
    "LossTerm": "losses.terms",
    "LossInputs": "losses.terms",
    "LOSS_TERMS": "losses.terms",
    "make_variants": "variants.api",
    "VariantSet": "variants.generation",
    "Engine": "variants.engines.base",
    "ENGINES": "variants.engines.base",
    "VariantSpec": "variants.engines.base",
    "GeneratedImage": "variants.store",
    "GenerationFailure": "variants.store",
    "Source": "variants.masks.cutouts",
    "load": "encoders.model",
    "wrap": "encoders.model",
    "Model": "encoders.model",
    "load_encoder": "encoders.loading",
    "Encoder": "encoders.encoder",
    "Tower": "encoders.tower",
    "Stage": "encoders.tower",
    "FAMILIES": "encoders.families",
    "TuningMode": "encoders.tuning",
    "TUNING_MODES": "encoders.tuning",
    "evaluate_boxes": "evaluation.api",
    "evaluate_identity": "evaluation.api",
    "evaluate_zeroshot": "evaluation.api",
    "evaluate_suite": "evaluation.api",
    "Gallery": "search.gallery",
    "Match": "search.matches",
    "identify": "search.identification",
    "cluster": "search.clusters",
    "Subspace": "search.subspaces",
    "export_model": "export.api",
    "Exporter": "export.base",
    "ExportOptions": "export.base",
    "ExportOutput": "export.base",
    "EXPORTERS": "export.base",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'mmcontent' has no attribute '{name}'")
    return getattr(import_module(f"mmcontent.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
