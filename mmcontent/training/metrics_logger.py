"""The log of a run: always JSON Lines, and any of Accelerate's trackers that the recipe asks for."""

import importlib.util
import json
import math
from collections.abc import Mapping
from typing import Any

from mmcontent.config.run import Run
from mmcontent.config.schema import Recipe
from mmcontent.utils import distributed
from mmcontent.utils.errors import UserError
from mmcontent.utils.files import atomic


def require_trackers(recipe: Recipe) -> None:
    """Accelerate would drop a tracker that is not installed without a word."""
    for name in recipe.log.trackers:
        if importlib.util.find_spec(name) is None:
            raise UserError(f"log.trackers names {name}, which is not installed. Run: pip install {name}")


class MetricsLogger:
    def __init__(self, accelerator: Any, recipe: Recipe, run: Run, step: int) -> None:
        """Opens the log as it stood after `step` steps, since later ones are about to be taken again."""
        self.accelerator, self.path = accelerator, run.log_file
        if recipe.log.trackers:
            settings = {key: v if isinstance(v, int | float) else str(v) for key, v in recipe.flat().items()}
            accelerator.init_trackers(recipe.log.project, settings)
        if distributed.is_main():
            lines = self.path.read_bytes().splitlines(keepends=True) if self.path.exists() and step else []
            with atomic(self.path) as draft:
                draft.write_bytes(b"".join(line for line in lines if _step_of(line) <= step))

    def write(self, step: int, figures: Mapping[str, float]) -> None:
        if distributed.is_main():
            entry = {name: value if math.isfinite(value) else None for name, value in figures.items()}
            with self.path.open("a", encoding="utf-8") as file:
                file.write(json.dumps({"step": step, **entry}) + "\n")
            self.accelerator.log(dict(figures), step=step)

    def close(self) -> None:
        if distributed.is_main():
            for tracker in self.accelerator.trackers:
                tracker.finish()


def _step_of(line: bytes) -> float:
    try:
        return json.loads(line)["step"] if line.endswith(b"\n") else math.inf
    except (ValueError, KeyError, TypeError):  # cut short by a crash
        return math.inf
