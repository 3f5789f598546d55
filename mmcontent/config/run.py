"""What a run folder holds, for all who read or write one."""

import json
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from mmcontent.config.documents import check_format
from mmcontent.config.schema import SECTIONS, Recipe, values_when_absent
from mmcontent.config.settings import build_recipe, read_settings
from mmcontent.utils import distributed
from mmcontent.utils.errors import UserError
from mmcontent.utils.files import atomic, remove, write_json
from mmcontent.utils.outputs import Inputs, output_folder, require_no_input

FORMAT = 1
REPORT_FILES = ("results.json", "report.html", "report.json", "report.md", "predictions.csv", "searches.png")
WORK = ("variants", "held_out", "checkpoints", "data", "base", "export")  # folders that have guards of their own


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
        return sorted(self.folder.glob(f"checkpoints/step-{'[0-9]' * 8}.safetensors"), reverse=True)

    def steps_done(self) -> int:
        """By the newest checkpoint."""
        return max((int(path.stem.removeprefix("step-")) for path in self.checkpoints()), default=0)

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

    def require_same_parts(self, names: Mapping[str, str]) -> None:
        """Refuse to go on training without the Python objects that it began with, or with others."""
        if not self.checkpoints() or self.weights_file.exists():
            return
        stored = self.facts().get("parts", {})
        for key in sorted({*stored, *names}):
            if stored.get(key) != names.get(key):
                raise UserError(
                    f"Cannot resume {self.folder}: it began with {key}={stored.get(key)}, not {names.get(key)}. "
                    "Pass the same to mmcontent.train, or choose a new output."
                )

    def require_available(self, inputs: Inputs, overwrite: bool) -> None:
        """Refuse a folder that is neither new, empty nor a run."""
        if self.exists() or not self.folder.exists():
            return
        if not self.folder.is_dir():
            raise UserError(f"output={self.folder} is a file. Choose a new or empty folder.")
        require_no_input(self.folder, inputs)
        if not overwrite and (other := min(self.folder.glob("[!.]*"), default=None)):
            raise UserError(
                f"output={self.folder} holds {other.name} and is not a run. "
                "Choose a new or empty folder, or add --overwrite."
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
        has_report = (self.folder / "results.json").exists()  # runs of format 1 have no receipt for theirs
        ours = REPORT_FILES if has_report else [self.facts_file.name]
        return output_folder(self.folder, "train", overwrite=overwrite, writes=REPORT_FILES, scratch=WORK, adopt=ours)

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


def _in_reading_order(recipe: Recipe) -> dict[str, Any]:
    """The single keys, then the sections."""
    return dict(sorted(recipe.model_dump().items(), key=lambda item: item[0] in SECTIONS))
