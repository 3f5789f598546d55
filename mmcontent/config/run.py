"""What a run folder holds, for all who read or write one."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from mmcontent.config.documents import check_format
from mmcontent.config.fields import MAY_CHANGE, PATH
from mmcontent.config.schema import Recipe, keys_marked, values_when_absent
from mmcontent.config.settings import build_recipe, check_keys, merge, read_settings
from mmcontent.utils import distributed
from mmcontent.utils.errors import UserError
from mmcontent.utils.files import atomic, remove, split_columns, write_json

FORMAT = 1
LOCAL_OPEN_CLIP = "open_clip:local-dir:"


@dataclass(frozen=True)
class Run:
    folder: Path

    @classmethod
    def of(cls, recipe: Recipe) -> "Run":
        return cls(Path(recipe.output))

    @property
    def recipe_file(self) -> Path:
        return self.folder / "recipe.yaml"

    @property
    def facts_file(self) -> Path:
        return self.folder / "run.json"

    @property
    def weights_file(self) -> Path:
        """The trained weights alone, before interpolation. It appears when training ends."""
        return self.folder / "weights.safetensors"

    @property
    def log_file(self) -> Path:
        return self.folder / "log.jsonl"

    def checkpoint_file(self, step: int) -> Path:
        return self.folder / "checkpoints" / f"step-{step:08}.safetensors"

    def checkpoints(self) -> list[Path]:
        """Newest first."""
        return sorted(self.folder.glob("checkpoints/step-*.safetensors"), reverse=True)

    def exists(self) -> bool:
        return self.facts_file.is_file()

    def has_weights(self) -> bool:
        return self.weights_file.is_file() or bool(self.checkpoints())

    def recipe(self) -> Recipe:
        """The stored recipe. A key that is newer than the run gets the value under which the run was made."""
        self.facts()
        return build_recipe(values_when_absent() | read_settings(self.recipe_file))

    def facts(self) -> dict[str, Any]:
        """The format version, and fingerprints of what the run was made from."""
        try:
            facts = dict(json.loads(self.facts_file.read_bytes()))
        except (ValueError, TypeError):
            raise UserError(f"{self.facts_file} is damaged. Restore it, or train into a new output.") from None
        check_format(facts.get("format"), FORMAT, self.facts_file)
        return facts

    def alpha(self) -> float:
        """The degree of interpolation: the recipe's, or the one that `auto` chose."""
        named = self.recipe().train.interpolate
        if (alpha := named if isinstance(named, float) else self.facts().get("interpolate")) is None:
            raise UserError(
                f"{self.folder} has not chosen its interpolation. Resume it: mmcontent train output={self.folder}"
            )
        return alpha

    def trained_on(self) -> dict[str, list[str]] | None:
        """The digests of the training images and the ids of their instances. A stream's are not known."""
        try:
            return json.loads((self.folder / "trained_on.json").read_bytes())
        except (OSError, ValueError):
            return None

    def log(self) -> list[dict[str, Any]]:
        entries = []
        for line in self.log_file.read_bytes().splitlines() if self.log_file.exists() else ():
            with suppress(ValueError):
                entries.append(json.loads(line))
        return entries

    def require_same(self, what: str, fingerprint: str, where: object) -> None:
        """Refuse to go on with `data`, a `model` or a `vocabulary` that the stored weights did not come from."""
        if self.has_weights() and self.facts()[what] != fingerprint:
            raise UserError(
                f"{self.folder} was trained with other {what} contents than {where} now has. "
                "Put the original back, or train into a new output."
            )

    def record(self, recipe: Recipe, **facts: Any) -> None:
        write_json(self.facts_file, {"format": FORMAT, **facts})
        with atomic(self.recipe_file) as draft:
            draft.write_text(yaml.safe_dump(recipe.model_dump(), sort_keys=False, allow_unicode=True), "utf-8")

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep other jobs out. The system releases the lock however this one ends."""
        from filelock import FileLock, Timeout

        lock = FileLock(self.folder / ".lock", timeout=0)

        def acquire() -> None:
            self.folder.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except Timeout:
                raise UserError(f"Another job is writing to {self.folder}. Wait, or choose a new output.") from None
            for leftover in [*self.folder.glob(".partial-*"), *self.folder.glob("checkpoints/.partial-*")]:
                remove(leftover)
            if not self.exists():
                write_json(self.facts_file, {"format": FORMAT})

        distributed.on_main(acquire)
        try:
            yield
        finally:
            lock.release()


def resolve_recipe(named: Mapping[str, Any]) -> Recipe:
    """The recipe for these settings. If its output holds weights, unnamed keys come from that run."""
    named = merge(named)
    check_keys(named)
    run = Run(Path(str(named.get("output") or "")).expanduser())
    if not named.get("output") or not (run.exists() and run.recipe_file.exists()):
        recipe = build_recipe(named)
        if run.folder.exists() and not run.exists() and not _is_empty_folder(run.folder):
            raise UserError(f"output={run.folder} exists and is not a run. Choose a new or empty folder.")
        return _anchored(recipe)
    stored = run.recipe().flat()
    recipe = _anchored(build_recipe(merge(stored, named)))
    changes = [
        f"{key} was {stored[key]} and is now {value}".replace(" None", " null")
        for key, value in recipe.flat().items()
        if value != stored[key] and key not in keys_marked(MAY_CHANGE)
    ]
    if changes and run.has_weights():
        raise UserError(f"Cannot resume {run.folder}: {'; '.join(changes)}. Change it back, or choose a new output.")
    return recipe


def _is_empty_folder(path: Path) -> bool:
    return path.is_dir() and all(child.name.startswith(".") for child in path.iterdir())


def _anchored(recipe: Recipe) -> Recipe:
    """With absolute paths, so that the stored recipe means the same from any working directory."""

    def anchor(name: str) -> str:
        if (file := split_columns(name)[0]) != name:
            return anchor(file) + name.removeprefix(file)
        if "::" in name:
            return "::".join(map(anchor, name.split("::")))
        for prefix in (LOCAL_OPEN_CLIP, "words:"):
            if name.startswith(prefix):
                return prefix + anchor(name.removeprefix(prefix))
        path = Path(name).expanduser()
        is_pattern = "://" not in name and any(sign in name for sign in "{*")
        return str(path.resolve()) if (name and os.path.exists(path)) or is_pattern else name  # noqa: PTH110

    settings = recipe.flat()
    for key in keys_marked(PATH):
        value = settings[key]
        settings[key] = [anchor(name) for name in value] if isinstance(value, list) else value and anchor(value)
    output = str(Path(recipe.output).expanduser())
    return build_recipe(settings | {"output": output})
