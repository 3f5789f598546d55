"""Scoring models on one data set from Python. The `eval` commands call these."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmcontent.config.sections.objective import CONTENT
from mmcontent.encoders.model import Model, load
from mmcontent.evaluation.identity import COSINE, TEMPLATE, IdentityTask
from mmcontent.evaluation.metrics import Metrics, compare_metrics
from mmcontent.evaluation.overlap import OverlapCheck
from mmcontent.evaluation.zeroshot import ZeroShotTask
from mmcontent.search.inputs import Data, name_of
from mmcontent.search.scoring import require_scoring
from mmcontent.utils.errors import UserError

AnyModel = str | Path | Model


def evaluate_zeroshot(
    data: Data,
    model: AnyModel,
    *,
    template: str | Sequence[str] = (),
    folders: str | None = None,
    precision: str | None = None,
) -> dict[str, Any]:
    """Classify each image by the name of its class, as in CLIP (Radford et al., 2021).

    Args:
        data: Images with classes: a manifest, a folder, shards, a hub id, a DataFrame or a `datasets.Dataset`.
        model: A loaded model, or the name of one. A named model keeps its activations in the cache if they fit.
        template: A prompt with `{}` for the class, or several to average into one classifier. By default, those
            that came with the data, or else "a photo of a {}."
        folders: What the levels of an image folder mean, such as `domain/class`.
        precision: That of a named model's frozen layers, as in `load`. The default is fp32.

    Returns:
        `metrics`, with `acc1`, `acc5` and `mean_per_class_recall` as fractions and the count `n`; their 95%
        `intervals`; and the same metrics for each of the `domains`.
    """
    task = ZeroShotTask.read(data, [template] if isinstance(template, str) else template, folders)
    loaded = load_for_scoring(model, precision)
    OverlapCheck(task.records, name_of(data)).of(loaded.lineage, _model_name(model)).log()
    return task.evaluate(loaded)


def evaluate_identity(
    queries: Data,
    model: AnyModel,
    *,
    gallery: Data | None = None,
    template: str = TEMPLATE,
    folders: str | None = None,
    scoring: str = COSINE,
    precision: str | None = None,
) -> dict[str, Any]:
    """Search a gallery's pictures and captions with each query, for the query's own instance.

    Args:
        queries: Photos with `instance` ids, in any form that `evaluate_zeroshot` takes.
        model: A loaded model, or the name of one. A named model keeps its activations in the cache if they fit.
        gallery: What they search. By default, the other queries.
        template: Wraps each of the gallery's captions. With `{instance}` in place of `{}`, it wraps the ids.
        folders: What the levels of an image folder mean, such as `class/instance`.
        scoring: "cosine" compares pictures alone. "fused" and "full" score as `Gallery.search` does.
        precision: That of a named model's frozen layers, as in `load`. The default is fp32.

    Returns:
        `metrics`, with `recall@1`, `recall@5`, `map`, `text_acc1` and whatever else the data allows as fractions,
        and the count `n`; and their 95% `intervals`. docs/evaluation.md defines each.
    """
    require_scoring(scoring)
    task = IdentityTask.read(queries, gallery, template, folders)
    loaded = load_for_scoring(model, precision)
    OverlapCheck(task.all_queries, name_of(queries)).of(loaded.lineage, _model_name(model)).log()
    return task.evaluate(loaded, scoring) | {"scoring": scoring}


def compare_identity(
    queries: Data,
    gallery: Data | None,
    systems: Mapping[str, tuple[AnyModel, str]],
    *,
    template: str = TEMPLATE,
    folders: str | None = None,
) -> dict[str, dict[str, dict[str, Any]]]:
    """Score several pairs of a model and a scoring on the same queries, with paired bootstrap intervals.

    Args:
        queries: As in `evaluate_identity`, and so are `gallery`, `template` and `folders`.
        systems: A model and a scoring for each name. The first is the one that the others are compared with.

    Returns:
        For each metric and name: `value`, `low` and `high`, and the same for its `change` from the first, which has
        None there. So `result["recall@1"]["tuned"]["change"]["low"] > 0` says that a gain is clear.
    """
    if not systems:
        raise UserError('There is nothing to compare. Pass systems such as {"base": (model, "cosine")}.')
    for _, scoring in systems.values():
        require_scoring(scoring)
    task = IdentityTask.read(queries, gallery, template, folders)
    overlap = OverlapCheck(task.all_queries, name_of(queries))
    metrics: dict[str, Metrics] = {}
    for model in dict.fromkeys(model for model, _ in systems.values()):  # each is loaded once, and not kept
        loaded = load_for_scoring(model).remembering()
        overlap.of(loaded.lineage, _model_name(model)).log()
        metrics |= {name: task.score(loaded, how).metrics for name, (own, how) in systems.items() if own == model}
    return {
        key: {
            name: value | {"change": change}
            for name, value, change in zip(systems, row["values"], [None, *row["changes"]], strict=True)
        }
        for key, row in compare_metrics([metrics[name] for name in systems]).items()
    }


def load_for_scoring(model: AnyModel, precision: str | None = None, space: str = CONTENT) -> Model:
    """A named model with its cache on, or a loaded one as it is."""
    if not isinstance(model, Model):
        return load(model, cache=True, precision=precision or "fp32", space=space)
    if precision or space != CONTENT:
        raise UserError("A loaded model keeps its precision and space. Give them to mmcontent.load instead.")
    return model


def _model_name(model: AnyModel) -> str:
    return "The model" if isinstance(model, Model) else str(model)
