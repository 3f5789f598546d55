"""Which latents each kind of positives recovers: three published simulations, then models A and B."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mmcontent.encoders.loading import best_device
from mmcontent.evaluation.inputs import FORMAT
from mmcontent.study.latents import ContentAndStyle, Objects, Process, Sphere, TwoModalities
from mmcontent.study.simulator import Size, simulate


class Setting(NamedTuple):
    study: str
    name: str
    process: Callable[[np.random.Generator], Process]
    published: tuple[float, float] | None = None  # content and style R²


SETTINGS = [
    Setting("zimmermann", "sphere", partial(Sphere, concentration=10)),
    *(
        Setting("kugelgen", name, partial(ContentAndStyle, chance=chance, statistical=tied, causal=causal), published)
        for name, chance, tied, causal, published in [
            ("independent", 1, False, False, (1.00, 0.07)),
            ("p=0.75", 0.75, False, False, (1.00, 0.06)),
            ("p=0.75, statistical", 0.75, True, False, (0.98, 0.37)),
            ("p=0.75, statistical, causal", 0.75, True, True, (0.99, 0.80)),
        ]
    ),
    Setting("daunhawer", "independent", TwoModalities),
    *(
        Setting(f"model_{model.lower()}", f"{positives} positives", partial(Objects, model=model, positives=positives))
        for model in "AB"
        for positives in ("class", "caption", "instance")
    ),
]


def study_identifiability(studies: Sequence[str], size: Size, seed: int) -> Iterator[dict[str, Any]]:
    """A row for each setting of the named studies, or of all."""
    for setting in (one for one in SETTINGS if one.study in studies or not studies):
        process, title = setting.process(np.random.default_rng([seed, 1])), f"{setting.study}, {setting.name}"
        figures = simulate(process, size, seed, best_device(), title)
        published = dict(zip(("published_content_r2", "published_style_r2"), setting.published or (), strict=False))
        names = {"format": FORMAT, "study": setting.study, "setting": setting.name, "seed": seed, "steps": size.steps}
        yield names | {"content_r2": None, "style_r2": None} | figures | published
