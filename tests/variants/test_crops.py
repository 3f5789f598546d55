import io

import numpy as np
import pytest
from PIL import Image, ImageEnhance

from mmcontent.records.lazy import LazyImage
from mmcontent.records.record import Record
from mmcontent.variants.engines.crops import random_crop
from support.drawings import scene
from support.variants import vary


def view(image, size, seed):
    return random_crop(image, size, np.random.default_rng(seed))


def test_a_view_is_a_large_unmirrored_crop_of_the_asked_size():
    board = np.kron(np.indices((20, 20)).sum(axis=0) % 2, np.ones((20, 20)))
    ramp = np.linspace(0, 60, 400)[None] * np.ones((400, 1))
    image = Image.fromarray(np.dstack([70 + ramp, 70 + ramp.T, 60 + 100 * board]).astype(np.uint8))
    areas = []
    for seed in range(30):
        pixels = np.asarray(view(image, (200, 160), seed), int)
        assert pixels.shape == (160, 200, 3)
        assert (
            pixels[:, -30:, 0].mean() > pixels[:, :30, 0].mean()
            and pixels[-30:, :, 1].mean() > pixels[:30, :, 1].mean()
        )
        squares = pixels[..., 2] > pixels[..., 2].mean()
        areas.append(np.diff(squares, axis=0).sum(axis=0).max() * np.diff(squares, axis=1).sum(axis=1).max() / 400)
    assert 0.33 < min(areas) < 0.55 and max(areas) > 0.75
    assert view(image, 64, 1).tobytes() == view(image, 64, 1).tobytes() != view(image, 64, 2).tobytes()


@pytest.mark.parametrize("seed", range(4))
def test_the_colour_changes_are_pillows(seed):
    expected = image = Image.new("RGB", (50, 50), (160, 90, 60))
    factors = np.random.default_rng(seed).uniform(0.75, 1.25, 7)[4:]  # after the four draws for the crop
    enhancers = (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color)
    for enhancer, factor in zip(enhancers, factors, strict=True):
        expected = enhancer(expected).enhance(factor)
    assert view(image, 8, seed).getpixel((4, 4)) == pytest.approx(expected.getpixel((4, 4)), abs=3)


@pytest.mark.parametrize("size", [(1, 1), (3, 900), (683, 512)])
def test_any_shape_from_any_source(size):
    file = io.BytesIO()
    Image.new("RGB", size, "teal").save(file, "JPEG")

    class Lazy(LazyImage):
        cache_key = "a"

        def load(self):
            return Image.open(file)

    assert view(file, (24, 32), 0).size == view(Lazy(), (24, 32), 0).size == (24, 32)
    assert min(view(file, 24, 0).size) == 24


def test_the_engine_stores_the_crops_that_training_draws(tmp_path):
    record = Record(scene(tmp_path / "a.png", {"red": (20, 20, 200, 160)}), "a", "a ball")
    for variant in vary([record], tmp_path / "out", engine="crops", per_image=3, size=96).variants:
        stored = Image.open(variant.image)
        expected = view(record.image, 96, int(variant.seed)).resize(stored.size, Image.Resampling.LANCZOS)
        assert max(stored.size) == 96 and variant.caption == "a ball"
        assert np.abs(np.asarray(stored, int) - np.asarray(expected)).mean() < 4
