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
from torch import Tensor

from mmcontent.config.migrate import FORMAT
from mmcontent.config.sections.objective import CONTENT
from mmcontent.study.scenes import TEST_OBJECTS, TRAIN_OBJECTS, Scenes, World, WorldConfig
from mmcontent.study.simulator import r2
from mmcontent.study.summary import over_seeds, save_plot, study_folder, write_summary
from mmcontent.study.world_plots import markdown, plot_results, plot_samples
from mmcontent.study.world_training import METHODS, PROPERTIES, SLOT_SIZES, SmallEncoder, train_encoder
from mmcontent.utils.files import write_json
from mmcontent.utils.hashing import digest

VERSION = 1  # names the stored trials: raise it when a seed would give other metrics


def study_world(
    worlds: Sequence[WorldConfig],
    methods: Sequence[str],
    lost: Sequence[float],
    steps: int,
    seeds: int,
    out: Path,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Train every method in every world, and write `world.json`, `.md` and `.png`. Finished trials are reused.

    In the last world, instance positives also run with each `lost` share of variants that show another object.
    """
    plan = [(config, name, 0.0) for config in worlds for name in methods]
    if "instance" in methods:
        plan += [(worlds[-1], "instance", share) for share in sorted(set(lost) - {0})]
    with study_folder(out, "world", (), overwrite):
        save_plot(out / "samples.png", lambda: plot_samples(World(worlds[-1], 0)))
        rows = []
        for config, name, share in plan:
            trials = [_trial(config, name, share, steps, seed, out / "trials") for seed in range(seeds)]
            rows.append({**asdict(config), "name": name, "lost": share, "figures": over_seeds(trials)})
        summary = {"format": FORMAT, "steps": steps, "seeds": seeds, "rows": rows}
        write_summary(out / "world", summary, markdown(summary), plot_results)
    return summary


@torch.no_grad()
def evaluate(encoder: SmallEncoder, world: World) -> dict[str, float]:
    """Instance retrieval, class probes, and what a probe reads from each space. All are scored on unseen objects."""
    rng = np.random.default_rng(5)
    objects = np.arange(TRAIN_OBJECTS, TRAIN_OBJECTS + TEST_OBJECTS)
    labels = world.labels[objects]

    def content(scenes: Scenes) -> Tensor:
        return encoder.encode_images(world.render(scenes))[0]

    gallery = world.sample_scenes(objects, rng)
    queries = world.sample_scenes(objects, rng)
    spaces = encoder.encode_images(world.render(queries))
    nearest = (spaces[0] @ content(gallery).T).argmax(dim=1).numpy()
    metrics = {"instance": (nearest == np.arange(TEST_OBJECTS)).mean()}

    class_probe = _fit_probe(content(world.photos), world.labels[:TRAIN_OBJECTS])
    for name, swapped in (("class, same tie", False), ("class, tie swapped", True)):
        metrics[name] = class_probe.score(content(world.sample_scenes(objects, rng, world.config.tie, swapped)), labels)

    half = TEST_OBJECTS // 2
    targets = {"class": labels, "background": queries.backgrounds, "light": queries.lights}
    for space, embeddings in zip([CONTENT, *PROPERTIES], spaces, strict=False):
        metrics[f"{space}/colours"] = r2(embeddings, torch.tensor(world.colours[objects]).flatten(1), linear=True)
        for name, target in targets.items():
            probe = _fit_probe(embeddings[:half], target[:half])
            metrics[f"{space}/{name}"] = probe.score(embeddings[half:], target[half:])
        if space != CONTENT:
            metrics[f"{space}/by words"] = (_classify_by_words(encoder, space, embeddings) == targets[space]).mean()
    return {name: float(value) for name, value in metrics.items()}


def _classify_by_words(encoder: SmallEncoder, space: str, embeddings: Tensor) -> np.ndarray:
    """Zero-shot classification in a style space, against the word for each of the property's values."""
    slot = PROPERTIES.index(space)
    texts = np.full((SLOT_SIZES[slot], len(PROPERTIES)), -1)
    texts[:, slot] = np.arange(SLOT_SIZES[slot])
    return (embeddings @ encoder.encode_texts(texts)[1 + slot].T).argmax(dim=1).numpy()


def _trial(config: WorldConfig, name: str, lost: float, steps: int, seed: int, folder: Path) -> dict[str, float]:
    path = folder / f"{name}-{digest(VERSION, asdict(config), lost, steps, seed)[:12]}.json"
    with suppress(OSError, ValueError):
        return json.loads(path.read_bytes())
    world = World(config, seed)
    method = f"{name}, {lost:.0%} lost" if lost else name
    encoder = train_encoder(world, METHODS[name], lost, steps, seed, f"Model {config.model}, {method}, seed {seed}")
    metrics = evaluate(encoder, world)
    write_json(path, metrics)
    return metrics


def _fit_probe(embeddings: Tensor, labels: np.ndarray) -> Any:
    with warnings.catch_warnings(action="ignore"):  # of a fit that has not quite converged
        return make_pipeline(StandardScaler(), LogisticRegression(max_iter=300)).fit(embeddings.numpy(), labels)
