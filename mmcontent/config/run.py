"""The layout of a run's folder, and access to the files in it."""

import json
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from mmcontent.config.migrate import FORMAT, migrate
from mmcontent.config.schema import SECTIONS, Recipe
from mmcontent.config.settings import build_recipe, read_settings
from mmcontent.utils import distributed
from mmcontent.utils.errors import UserError
from mmcontent.utils.files import atomic, remove, write_json
from mmcontent.utils.outputs import Inputs, claim_folder, mark_folder, output_folder

REPORT_FILES = ("results.json", "report.html", "report.json", "report.md", "predictions.csv")


@dataclass(frozen=True)
class Run:
    """A run's folder. docs/training.md lists what it holds."""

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
        return sorted(self.folder.glob(f"checkpoints/step-{'[0-9]' * 8}.safetensors"), reverse=True)

    def steps_done(self) -> int:
        """The step of the newest checkpoint, or 0."""
        return max((int(path.stem.removeprefix("step-")) for path in self.checkpoints()), default=0)

    def exists(self) -> bool:
        """Whether the folder is a run that has stored its recipe. Other tools write files called run.json too."""
        return self.facts_file.is_file() and self.recipe_file.is_file()

    def has_weights(self) -> bool:
        return self.weights_file.is_file() or bool(self.checkpoints())

    def recipe(self) -> Recipe:
        """The stored recipe, with every value that was chosen for the user."""
        return build_recipe(self._read()["recipe"])

    def facts(self) -> dict[str, Any]:
        """The format version, and fingerprints of what the run was made from."""
        return {key: value for key, value in self._read().items() if key != "recipe"}

    def model_file(self) -> Path:
        """The file of the run's weights. A migrated run may be unable to finish, so it loads its last checkpoint."""
        if self.weights_file.is_file():
            return self.weights_file
        if self.checkpoints() and self.facts().get("migrated"):
            return self.checkpoints()[0]
        raise UserError(f"{self.folder} has not finished training. Resume it: mmcontent train output={self.folder}")

    def require_resumable(self) -> None:
        """Refuse to resume a run whose remaining steps this version would take differently."""
        if not self.weights_file.is_file() and (reason := self.facts().get("cannot_resume")):
            raise self._cannot_resume(reason)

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
        """Refuse to resume with `data`, a `model` or a `vocabulary` that the stored weights did not come from."""
        if not self.has_weights() or self.facts().get(what, fingerprint) == fingerprint:
            return
        if what == "data" and self.facts().get("migrated"):
            raise self._cannot_resume(f"{where} has changed, or the version that trained the run read it differently")
        raise UserError(
            f"{self.folder} was trained with other {what} contents than {where} now has. "
            "Put the original back, or train into a new output."
        )

    def require_same_parts(self, names: Mapping[str, str]) -> None:
        """Refuse to resume without the Python objects that it began with, or with others."""
        if not self.checkpoints() or self.weights_file.exists():
            return
        stored = self.facts().get("parts", {})
        for key in sorted({*stored, *names}):
            if stored.get(key) != names.get(key):
                raise UserError(
                    f"Cannot resume {self.folder}: it began with {key}={stored.get(key)}, not {names.get(key)}. "
                    "Pass the same to mmcontent.train, or choose a new output."
                )

    def record(self, named: Recipe, completed: Recipe, facts: Mapping[str, Any]) -> None:
        """Store the completed recipe, which of its keys the user had left open, and what the run is made from."""
        given = named.flat()
        chosen = [key for key, value in completed.flat().items() if value != given[key]]
        if self.has_weights():  # what the weights were made from stays as it was recorded
            self.add_facts(chosen=sorted({*self.chosen(), *chosen}))
        else:
            write_json(self.facts_file, {"format": FORMAT, **facts, "chosen": chosen})
        with atomic(self.recipe_file) as draft:
            draft.write_text(yaml.safe_dump(_in_reading_order(completed), sort_keys=False, allow_unicode=True), "utf-8")

    def add_facts(self, **facts: Any) -> None:
        write_json(self.facts_file, self.facts() | facts)

    def reporting(self, overwrite: bool) -> AbstractContextManager[None]:
        """Guard the block that writes the run's results and report, so that a user's changes to them are not lost."""
        return output_folder(self.folder, "train", overwrite=overwrite, writes=REPORT_FILES)

    @contextmanager
    def held(self, inputs: Inputs = (), overwrite: bool = False) -> Iterator[None]:
        """Make the folder a run, and keep other jobs out. The system releases the lock however this one ends.

        A new folder is no more readable than `inputs`, the data that it is made from. It is removed again if the block
        writes nothing, as when the data has a mistake.
        """
        from filelock import FileLock, Timeout

        lock = FileLock(self.folder / ".lock", timeout=0)

        def acquire() -> bool:
            is_new = not self.folder.exists()
            if self.exists():  # it may have been copied without its hidden receipt
                mark_folder(self.folder, "train")
            claim_folder(self.folder, "train", inputs, overwrite)
            try:
                lock.acquire()
            except Timeout:
                raise UserError(f"Another job is writing to {self.folder}. Wait, or choose a new output.") from None
            for leftover in [*self.folder.glob(".partial-*"), *self.folder.glob("checkpoints/.partial-*")]:
                remove(leftover)
            return is_new

        is_new = distributed.on_main(acquire)
        try:
            yield
        finally:
            lock.release()
            if is_new and distributed.is_main() and not any(self.folder.glob("[!.]*")):
                remove(self.folder)

    def _cannot_resume(self, reason: str) -> UserError:
        return UserError(
            f"Cannot resume {self.folder} exactly: {reason}. To go on from its weights of step {self.steps_done()}, "
            f"start a new run: mmcontent train model={self.folder} data=DATA output=NEW_FOLDER"
        )

    def _read(self) -> dict[str, Any]:
        """The facts, with the stored settings under "recipe"."""
        try:
            stored = dict(json.loads(self.facts_file.read_bytes()))
        except (ValueError, TypeError):
            raise UserError(f"{self.facts_file} is damaged. Restore it, or train into a new output.") from None
        return migrate("run", stored | {"recipe": read_settings(self.recipe_file)}, self.facts_file)


def _in_reading_order(recipe: Recipe) -> dict[str, Any]:
    """The single keys, then the sections."""
    return dict(sorted(recipe.model_dump().items(), key=lambda item: item[0] in SECTIONS))
