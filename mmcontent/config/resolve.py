"""From the settings that a user names to the recipe of a run, new or resumed."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from mmcontent.config.fields import MAY_CHANGE, PATH
from mmcontent.config.migrate import migrate
from mmcontent.config.run import Run
from mmcontent.config.schema import Recipe, keys_marked, recipe_fields
from mmcontent.config.sections.variants import VOCABULARIES
from mmcontent.config.settings import build_recipe, merge
from mmcontent.utils.errors import UserError


def resolve_recipe(named: Mapping[str, Any], anchor: Callable[[str], str]) -> Recipe:
    """The recipe for these settings. If their output is a run, unnamed keys come from it.

    Args:
        named: Keys, dotted or nested.
        anchor: Makes the paths in a name absolute, so that the stored recipe means the same from any folder.
    """
    named = migrate("recipe", merge(named), "The recipe")
    run = Run(Path(str(named.get("output") or "")).expanduser())
    if not named.get("output") or not run.exists():
        return _anchored(build_recipe(named), anchor)
    stored = run.recipe().flat()
    defaults = {key: field.default for key, field in recipe_fields()}
    if not run.has_weights():  # nothing is trained yet, so the defaults are computed again for the new settings
        stored |= {key: defaults[key] for key in run.chosen()}
        return _anchored(build_recipe(merge(stored, named)), anchor)
    run.require_resumable()
    left_to_us = [key for key in run.chosen() if key in named and named[key] == defaults[key]]
    named = {key: value for key, value in named.items() if key not in left_to_us}
    recipe = _anchored(build_recipe(merge(stored, named)), anchor)
    _require_resumable(run, stored, recipe.flat())
    return recipe


def _require_resumable(run: Run, stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
    may_change = keys_marked(MAY_CHANGE)
    changes = [
        f"{key} was {stored[key]} and is now {value}".replace(" None", " null")
        for key, value in wanted.items()
        if value != stored[key] and key not in may_change
    ]
    if changes:
        raise UserError(f"Cannot resume {run.folder}: {'; '.join(changes)}. Change it back, or choose a new output.")


def _anchored(recipe: Recipe, anchor: Callable[[str], str]) -> Recipe:
    def anchored(name: str) -> str:
        library, _, rest = name.partition(":")
        kind, _, place = rest.partition(":")
        is_path = library == "open_clip" and (kind == "local-dir" or Path(place).expanduser().is_file())
        prefix = f"{library}:{kind}:" if is_path else ""
        return prefix + anchor(name.removeprefix(prefix))

    settings = recipe.flat()
    for key in keys_marked(PATH):
        if key == "variants.vocabulary" and settings[key] in VOCABULARIES:  # even beside a folder of that name
            continue
        if isinstance(settings[key], list):
            settings[key] = [anchored(name) for name in settings[key]]
        elif settings[key]:
            settings[key] = anchored(settings[key])
    return build_recipe(settings | {"output": str(Path(recipe.output).expanduser())})
