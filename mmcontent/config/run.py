"""What a run folder holds, for all who read or write one."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from mmcontent.config.documents import check_format
from mmcontent.config.schema import Recipe, values_when_absent
from mmcontent.config.settings import build_recipe, read_settings
from mmcontent.utils import distributed
from mmcontent.utils.errors import UserError
from mmcontent.utils.files import atomic, remove, write_json

FORMAT = 1


@dataclass(frozen=True)
class Run:
    """A run's folder. docs/recipes.md lists what it holds."""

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
        """Whether the folder is a run. Other tools write files called `run.json` too."""
        if not self.facts_file.is_file():
            return False
        return self.recipe_file.is_file() or self.has_weights() or self._is_only_claimed()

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

    def chosen(self) -> list[str]:
        """The keys of the recipe whose values were chosen for the user."""
        return self.facts().get("chosen", [])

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
        if self.has_weights() and self.facts().get(what) != fingerprint:
            raise UserError(
                f"{self.folder} was trained with other {what} contents than {where} now has. "
                "Put the original back, or train into a new output."
            )

    def record(self, recipe: Recipe, **facts: Any) -> None:
        """Store the recipe, and facts about what the run is made from."""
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

    def _is_only_claimed(self) -> bool:
        """Whether `run.json` is as `held` first writes it."""
        with suppress(OSError, ValueError):
            return json.loads(self.facts_file.read_bytes()) == {"format": FORMAT}
        return False


def resolve_recipe(named: Mapping[str, Any]) -> Recipe:
    from mmcontent.config.resolve import resolve_recipe as resolve

    return resolve(named, lambda name: str(Path(name).resolve()) if Path(name).exists() else name)
