"""`mmcontent.train`, which turns Python arguments into a recipe and runs it."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from torch import nn

from mmcontent.config.resolve import resolve_recipe
from mmcontent.config.run import Run
from mmcontent.config.schema import Recipe
from mmcontent.config.settings import merge, named_settings
from mmcontent.encoders.loading import LOADED_MODEL
from mmcontent.encoders.model import Model, wrap
from mmcontent.losses.terms import OwnLoss
from mmcontent.pipeline import Parts, run_recipe
from mmcontent.records.formats.memory import is_table, store_table
from mmcontent.records.spec import anchored
from mmcontent.training.loader import Augmentation
from mmcontent.training.loop import Callback
from mmcontent.training.preparation import with_python_parts
from mmcontent.utils import distributed
from mmcontent.variants.engines.base import engine_names

DATA_KEYS = ("data", "validation.queries", "validation.gallery", "validation.zeroshot")


def train(
    recipe: str | Path | Recipe | Mapping[str, Any] | None = None,
    /,
    *,
    data: Any = None,
    output: str | Path | None = None,
    model: str | Path | Model | nn.Module | None = None,
    processor: Any = None,
    tune: str | None = None,
    seed: int | None = None,
    loss: OwnLoss | None = None,
    augment: bool | Augmentation | None = None,
    callbacks: Iterable[Callback] = (),
    overwrite: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Make variants, fine-tune, and compare the result with the base model. Calling it again resumes.

    Args:
        recipe: A YAML file, a `Recipe` or a mapping. The keywords override it.
        data: What to train on: a name or a path, a DataFrame, a `datasets.Dataset`, or a list of any of these.
        output: The run's folder, from which `load` and `export_model` then read the model.
        model: The base model: a name, what `load` returned, or a transformers model. It is not changed.
        processor: That of a transformers model, if it cannot be loaded from where the model came from.
        tune: What trains, such as `head` or `last:2`.
        seed: Decides batches, crops and dropout.
        loss: In place of the built-in loss: an `InstanceLoss`, a `LossTerm`, or any module or function that takes
            embeddings [batch, width] and integer labels [batch]. Pass it again to resume.
        augment: `train.augment`: True for a fresh random crop of each image at every step, or your own function from a
            PIL image to another in its place. Pass a function again to resume.
        callbacks: Hooks into the training loop.
        overwrite: Whether to replace files in `output` that are not the run's, or that you have changed.
        **settings: Any other recipe keys, nested or dotted, as in `train={"steps": 50}`.

    Returns:
        What the run's `results.json` holds: the scores `before` and `after`, and the interpolation.
    """
    keywords = {"data": data, "output": output, "model": model, "tune": tune, "seed": seed}
    named = merge(named_settings(recipe), settings) | {key: one for key, one in keywords.items() if one is not None}
    named = with_python_parts(named, loss, augment)
    encoder = None
    if isinstance(named.get("model"), Model | nn.Module):
        encoder = wrap(named["model"], processor).encoder
        named["model"] = LOADED_MODEL
    if named.get("variants.engine"):
        named["variants.engine"] = engine_names(named["variants.engine"])
    with distributed.init_distributed():
        resolved = resolve_recipe(_with_tables_stored(named, overwrite), anchored)
        return run_recipe(
            resolved, Parts(encoder, loss, augment if callable(augment) else None, list(callbacks)), overwrite
        )


def _with_tables_stored(named: Mapping[str, Any], overwrite: bool) -> dict[str, Any]:
    """Each table in memory becomes a file in the run, so that the run resumes and is scored without it."""
    given = {key: _as_list(named[key]) for key in DATA_KEYS if named.get(key) is not None}
    given = {key: items for key, items in given.items() if any(map(is_table, items))}
    if not given:
        return dict(named)
    recipe = resolve_recipe({**named, **dict.fromkeys(given, "-")}, anchored)
    run = Run.of(recipe)

    def stored(key: str) -> list[str] | str:
        names = [store_table(item, run.folder / "data") if is_table(item) else item for item in given[key]]
        return names if key == "data" else names[0]

    with run.held(overwrite=overwrite):
        return {**named, **distributed.on_main(lambda: {key: stored(key) for key in given})}


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) and not is_table(value) else [value]
