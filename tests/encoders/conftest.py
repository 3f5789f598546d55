from functools import cache

import pytest

from mmcontent.encoders.loading import load_encoder
from mmcontent.encoders.tiny import tiny_folder
from mmcontent.encoders.tower import Tower
from support.helpers import noise_image


@pytest.fixture(scope="session")
def encoder_of(models):
    """A new frozen encoder of a kind of tiny model. All share one load, so change no weight in place."""
    loaded = cache(lambda kind: load_encoder(models(kind)))
    return lambda kind: loaded(kind).merged_copy()


@pytest.fixture
def pictures(tmp_path):
    paths = [tmp_path / f"{seed}.png" for seed in range(12)]
    for seed, path in enumerate(paths):
        noise_image(seed).save(path)
    return paths


@pytest.fixture
def computed(monkeypatch, tmp_path, encoder_of):
    """A cache with no activations, and a list that grows with each row that frozen stages compute."""
    for family in ("clip", "siglip"):
        encoder_of(f"tiny:{family}")
    tiny_models = tiny_folder("clip").parent
    (tmp_path / "cache/mmcontent").mkdir(parents=True)
    (tmp_path / "cache/mmcontent/models").symlink_to(tiny_models)
    monkeypatch.setenv("MMCONTENT_CACHE", str(tmp_path / "cache"))
    rows = []
    run_frozen = Tower.run_frozen
    monkeypatch.setattr(Tower, "run_frozen", lambda tower, inputs: rows.extend(inputs) or run_frozen(tower, inputs))
    return rows
