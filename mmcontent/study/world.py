"""The world study: what encoders learn under each kind of positives, where every latent is known."""

import json
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from mmcontent.config.sections.objective import CONTENT
from mmcontent.evaluation.inputs import FORMAT
from mmcontent.study.learners import METHODS, PROPERTIES, SLOTS, Learner, train
from mmcontent.study.scenes import TRAINING, UNSEEN, Laws, Shots, World
from mmcontent.study.simulator import r2
from mmcontent.study.summary import over_seeds
from mmcontent.study.world_plots import write_samples, write_world
from mmcontent.utils.files import write_json
from mmcontent.utils.hashing import digest

VERSION = 1  # names the stored trials: raise it when a seed would give other figures


def study_world(
    worlds: Sequence[Laws], methods: Sequence[str], lost: Sequence[float], steps: int, seeds: int, out: Path
) -> dict[str, Any]:
    """Every method in every world. In the last world, instance positives also run with each `lost` share."""
    plan = [(laws, name, 0.0) for laws in worlds for name in methods]
    plan += [(worlds[-1], "instance", share) for share in sorted(set(lost) - {0}) if "instance" in methods]
    write_samples(out / "samples.png", World(worlds[-1], 0))
    rows = [
        {
            **asdict(laws),
            "name": name,
            "lost": share,
            "figures": over_seeds([_trial(laws, name, share, steps, seed, out) for seed in range(seeds)]),
        }
        for laws, name, share in plan
    ]
    summary = {"format": FORMAT, "steps": steps, "seeds": seeds, "rows": rows}
    write_world(out, summary)
    return summary


@torch.no_grad()
def scores(learner: Learner, world: World) -> dict[str, float]:
    """All on objects that training never showed."""
    rng, unseen = np.random.default_rng(5), np.arange(TRAINING, TRAINING + UNSEEN)

    def embed(shots: Shots) -> list[torch.Tensor]:
        return learner.images(world.render(shots))

    gallery, queries = world.shots(unseen, rng), world.shots(unseen, rng)
    spaces = embed(queries)
    figures = {"instance": ((spaces[0] @ embed(gallery)[0].T).argmax(dim=1).numpy() == np.arange(UNSEEN)).mean()}
    probe = _probe(embed(world.photos)[0], world.labels[:TRAINING])
    for name, swapped in (("class, same tie", False), ("class, tie swapped", True)):
        figures[name] = probe.score(embed(world.shots(unseen, rng, world.laws.tie, swapped))[0], world.labels[unseen])
    half = UNSEEN // 2
    truths = {"class": world.labels[unseen], "background": queries.backgrounds, "light": queries.lights}
    for place, (space, points) in enumerate(zip([CONTENT, *PROPERTIES], spaces, strict=False)):
        figures[f"{space}/colours"] = r2(points, torch.tensor(world.colours[unseen]).flatten(1), linear=True)
        for name, truth in truths.items():
            figures[f"{space}/{name}"] = _probe(points[:half], truth[:half]).score(points[half:], truth[half:])
        if place:  # each value's word alone, against the pictures
            words = np.where(np.arange(len(PROPERTIES)) == place - 1, np.arange(SLOTS[place - 1])[:, None], -1)
            guesses = (points @ learner.texts(words)[place].T).argmax(dim=1).numpy()
            figures[f"{space}/by words"] = (guesses == truths[space]).mean()
    return {name: float(value) for name, value in figures.items()}


def _trial(laws: Laws, name: str, lost: float, steps: int, seed: int, out: Path) -> dict[str, float]:
    path = out / "trials" / f"{name}-{digest(VERSION, asdict(laws), lost, steps, seed)[:12]}.json"
    with suppress(OSError, ValueError):
        return json.loads(path.read_bytes())
    world, title = World(laws, seed), f"Model {laws.model}, {name}{f', {lost:.0%} lost' if lost else ''}, seed {seed}"
    figures = scores(train(world, METHODS[name], lost, steps, seed, title), world)
    write_json(path, figures)
    return figures


def _probe(points: torch.Tensor, labels: np.ndarray) -> Any:
    with warnings.catch_warnings(action="ignore"):  # of a fit that has not quite converged
        return make_pipeline(StandardScaler(), LogisticRegression(max_iter=300)).fit(points.numpy(), labels)
