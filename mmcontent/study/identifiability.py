"""Which latents each kind of positives recovers: three published simulations, then models A and B."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mmcontent.config.migrate import FORMAT
from mmcontent.study.latents import ContentAndStyle, LatentProcess, Objects, Sphere, TwoModalities
from mmcontent.study.simulator import SimulationSize, simulate
from mmcontent.study.summary import TextTable
from mmcontent.utils.devices import best_device


class Setting(NamedTuple):
    """One row of a study. `published` is the paper's R² of content and of style."""

    study: str
    name: str
    make_process: Callable[[np.random.Generator], LatentProcess]
    published: tuple[float, float] | None = None


def _kugelgen(name: str, published: tuple[float, float], probability: float, correlated: bool, causal: bool) -> Setting:
    process = partial(ContentAndStyle, change_probability=probability, correlated=correlated, causal=causal)
    return Setting("kugelgen", name, process, published)


SETTINGS = [
    Setting("zimmermann", "sphere", partial(Sphere, concentration=10)),
    _kugelgen("independent", (1.00, 0.07), 1, correlated=False, causal=False),
    _kugelgen("p=0.75", (1.00, 0.06), 0.75, correlated=False, causal=False),
    _kugelgen("p=0.75, statistical", (0.98, 0.37), 0.75, correlated=True, causal=False),
    _kugelgen("p=0.75, statistical, causal", (0.99, 0.80), 0.75, correlated=True, causal=True),
    Setting("daunhawer", "independent", TwoModalities),
    *(
        Setting(f"model_{model.lower()}", f"{positives} positives", partial(Objects, model=model, positives=positives))
        for model in "AB"
        for positives in ("class", "caption", "instance")
    ),
]


def study_identifiability(studies: Sequence[str], size: SimulationSize, seed: int) -> Iterator[dict[str, Any]]:
    """Yield a row of metrics for each setting of the named studies, or of all if none is named."""
    for setting in SETTINGS:
        if studies and setting.study not in studies:
            continue
        process = setting.make_process(np.random.default_rng([seed, 1]))
        row = {"format": FORMAT, "study": setting.study, "setting": setting.name, "seed": seed, "steps": size.steps}
        row |= {"content_r2": None, "style_r2": None}
        row |= simulate(process, size, seed, best_device(), f"{setting.study}, {setting.name}")
        if setting.published:
            row["published_content_r2"], row["published_style_r2"] = setting.published
        yield row


def table(rows: Sequence[Mapping[str, Any]]) -> TextTable:
    """A row for each simulation, and a column for each block of latents that any of them has."""
    keys = [f"{name}_r2" for name in ("content", "style", "style_from_content", "class", "identity", "private")]
    keys = [key for key in keys if any(row.get(key) is not None for row in rows)]

    def cell(row: Mapping[str, Any], key: str) -> str:
        if row.get(key) is None:
            return ""
        published = row.get(f"published_{key}")
        return f"{row[key]:z.2f}" if published is None else f"{row[key]:z.2f} ({published:.2f})"

    return (
        ["R² (published)", *(key.removesuffix("_r2").replace("_", " ") for key in keys)],
        [[f"{row['study']}: {row['setting']}", *(cell(row, key) for key in keys)] for row in rows],
    )
