"""Settings under dotted keys, from files and `key=value` words, and the recipe that they add up to."""

import difflib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from flatten_dict import unflatten

from mmcontent.config.documents import read_yaml, validate
from mmcontent.config.migrate import migrate
from mmcontent.config.schema import Recipe, flatten, recipe_fields
from mmcontent.utils.errors import UserError
from mmcontent.utils.files import own_or_shipped

REQUIRED = {"data": "catalog.csv", "output": "runs/shop"}


def read_settings(path: Path) -> dict[str, Any]:
    """The dotted keys that a recipe file names."""
    return flatten(read_yaml(own_or_shipped(path)))


def named_settings(recipe: str | Path | Recipe | Mapping[str, Any] | None) -> Mapping[str, Any]:
    """The keys that a recipe names, in whichever form it is given."""
    if isinstance(recipe, str | Path):
        return read_settings(Path(recipe))
    if isinstance(recipe, Recipe):
        return recipe.model_dump(exclude_unset=True)
    return recipe or {}


def parse_settings(words: Iterable[str]) -> dict[str, Any]:
    """The keys that `key=value` words name. A value is text, `null`, or a `[list, of, texts]`."""
    settings: dict[str, Any] = {}
    for word in words:
        key, equals, value = word.partition("=")
        if not equals:
            raise UserError(f"Cannot read '{word}'. Give one recipe file, then settings such as train.lr=1e-4.")
        if value.startswith("[") and value.endswith("]"):
            settings[key] = [item.strip(" '\"") for item in value[1:-1].split(",") if item.strip()]
        else:
            settings[key] = None if value in ("", "null") else value
    return settings


def merge(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers win. Naming one of steps and epochs withdraws the other from the layers below."""
    merged: dict[str, Any] = {}
    for layer in layers:
        named = flatten(layer)
        if any(named.get(key) is not None for key in ("train.steps", "train.epochs")):
            merged |= {"train.steps": None, "train.epochs": None}
        merged |= named
    return merged


def build_recipe(settings: Mapping[str, Any]) -> Recipe:
    """The recipe that dotted keys add up to, with its data and output named."""
    recipe = build_settings(settings)
    for key, example in REQUIRED.items():
        if not getattr(recipe, key):
            raise UserError(f"'{key}' is not set. Add {key}={example}.")
    return recipe


def build_settings(settings: Mapping[str, Any]) -> Recipe:
    """As `build_recipe`, but `data` and `output` may be unset."""
    settings = migrate("recipe", settings, "The recipe")
    _check_keys(settings)
    recipe = validate(Recipe, unflatten(settings, "dot"))
    _check_together(recipe)
    return recipe


def _check_keys(settings: Iterable[str]) -> None:
    known = [key for key, _ in recipe_fields()]
    for key in settings:
        if key not in known:
            last = key.rpartition(".")[2].lstrip("-")
            meant = [name for name in known if name.rpartition(".")[2] == last or name.startswith(f"{key}.")]
            meant = meant or difflib.get_close_matches(key, known, n=1)
            fix = f"Did you mean {' or '.join(meant[:3])}?" if meant else "docs/reference.md lists the keys."
            raise UserError(f"Unknown recipe key '{key}'. {fix}")


def _check_together(recipe: Recipe) -> None:
    train = recipe.train
    objective = recipe.objective
    if train.steps and train.epochs:
        raise UserError("Both train.steps and train.epochs are set. Keep one.")
    if train.batch_size and train.batch_size < 2 * train.views:
        raise UserError(
            f"train.batch_size={train.batch_size} holds fewer than two instances of train.views={train.views} "
            f"images. Raise it to at least {2 * train.views}."
        )
    if not (objective.image_image or objective.image_text or objective.text_text or objective.terms):
        raise UserError("objective.image_image, image_text and text_text are all 0. Give one of them a weight.")
    if recipe.style.properties and not recipe.variants.describe:
        raise UserError(
            "Style heads learn from the words for each edit, which variants.describe=false drops. Unset it."
        )
    if recipe.export and recipe.tune == "clap":
        raise UserError("No stock model has a place for the adapter of tune=clap. Set export=false.")
    if recipe.cache is True and (train.augment or recipe.tune == "full"):
        raise UserError("cache=true has nothing to store with tune=full or train.augment=true. Use cache=auto.")
