"""Zero-shot classification and identity retrieval."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmcontent.encoders.model import Model, load
from mmcontent.evaluation import identity, zeroshot
from mmcontent.evaluation.overlap import overlap_warnings
from mmcontent.records.record import Record
from mmcontent.utils.logging import warn


def evaluate_zeroshot(
    data: str | Path,
    model: str | Path | Model,
    *,
    template: str | Sequence[str] = (),
    folders: str | None = None,
) -> dict[str, Any]:
    """Classify each image by its class's name. Several templates are averaged into one classifier.

    By default they are those that came with the data, or else "a photo of a {}."
    """
    task = zeroshot.ZeroShotTask.read(data, [template] if isinstance(template, str) else template, folders)
    return _evaluate(task, task.records, data, model)


def evaluate_identity(
    queries: str | Path,
    model: str | Path | Model,
    *,
    gallery: str | Path | None = None,
    template: str = identity.TEMPLATE,
    folders: str | None = None,
) -> dict[str, Any]:
    """Search the gallery's pictures and captions with each query. With no gallery, search the other queries."""
    task = identity.IdentityTask.read(queries, gallery, template, folders)
    return _evaluate(task, task.queries, queries, model)


def _evaluate(task: Any, records: Sequence[Record], data: str | Path, model: str | Path | Model) -> dict[str, Any]:
    for warning in overlap_warnings(model, records, str(data)):
        warn(warning)
    return task.evaluate(model if isinstance(model, Model) else load(model))
