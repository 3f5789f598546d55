"""Drift: how far a tuned model has moved from its base on things that it was not trained on. It needs no data.

Both models score some pictures against a general vocabulary, and their agreement is the mean correlation between
the two lists of scores for a picture. Training is meant to change how a run's own pictures score, so these are
pictograms of everyday things, painted in cloudy colours.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFilter, ImageOps
from torch import Tensor

from mmcontent.config.documents import read_yaml
from mmcontent.encoders.model import Model
from mmcontent.evaluation.bootstrap import Resampler
from mmcontent.evaluation.metrics import Metric, mean_metrics
from mmcontent.records.grid import dejavu_sans
from mmcontent.records.lazy import LazyImage
from mmcontent.search.inputs import fill
from mmcontent.utils.files import asset
from mmcontent.utils.hashing import digest

VERSION = 1  # names the cached activations: raise it when the pictures change
GLYPHS = "🐱🐭🐮🐵♞☘❀☕☺☹✌☞☠✈♿☸✂✎✒⚒⚔⚓⚙⚖☎⌨✉☂♕♜☃☁"
SIZE = 224
GLYPH_SIZE = 170
LOW_AGREEMENT = 0.9  # a run warns below it


@dataclass(frozen=True)
class Pictogram(LazyImage):
    """One of `GLYPHS`, a little turned, dark on light or light on dark."""

    index: int

    @property
    def cache_key(self) -> str:
        return digest("pictogram", VERSION, self.index)

    def load(self) -> Image.Image:
        rng = np.random.default_rng(self.index)
        dark = _clouds(rng, 0, 130)
        light = _clouds(rng, 110, 255)
        ink, ground = (light, dark) if self.index % 2 else (dark, light)
        mask = _glyph_mask(GLYPHS[self.index]).rotate(rng.uniform(-20, 20), Image.Resampling.BICUBIC)
        return Image.composite(ink, ground, mask).filter(ImageFilter.GaussianBlur(0.8))


class Drift:
    """Measures models against one base model, which must have a text tower."""

    def __init__(self, base: Model) -> None:
        self._base = _standardised_scores(base)

    def agreement(self, model: Model) -> Metric:
        """1 for the base itself, and near 0 for an unrelated model. The interval is over the pictures."""
        correlations = (self._base * _standardised_scores(model)).sum(dim=1)
        return mean_metrics(Resampler(range(len(GLYPHS))), {"agreement": correlations.numpy()})["agreement"]


def pictograms() -> list[Pictogram]:
    """The pictures that are scored."""
    return [Pictogram(index) for index in range(len(GLYPHS))]


@cache
def prompts() -> list[str]:
    """The texts that they are scored against."""
    vocabulary = read_yaml(asset("data/drift_vocabulary.yaml"))
    return [fill(vocabulary["template"], words) for topic in vocabulary["words"].values() for words in topic]


def _standardised_scores(model: Model) -> Tensor:
    """[pictures, prompts], with rows of mean 0 and length 1, so that the product of two is their correlation."""
    scores = (model.embed_images(pictograms()).double() @ model.embed_texts(prompts()).double().T).nan_to_num(0)
    return torch.nn.functional.normalize(scores - scores.mean(dim=1, keepdim=True), dim=1)


def _glyph_mask(glyph: str) -> Image.Image:
    sheet = Image.new("L", (2 * SIZE, 2 * SIZE))
    ImageDraw.Draw(sheet).text((SIZE, SIZE), glyph, 255, dejavu_sans(SIZE), anchor="mm")
    shape = ImageOps.contain(sheet.crop(sheet.getbbox()), (GLYPH_SIZE, GLYPH_SIZE))
    mask = Image.new("L", (SIZE, SIZE))
    mask.paste(shape, ((SIZE - shape.width) // 2, (SIZE - shape.height) // 2))
    return mask


def _clouds(rng: np.random.Generator, darkest: int, lightest: int) -> Image.Image:
    """Coloured noise at six scales, of which the coarser are stronger."""
    finest = 64
    total = np.zeros((finest, finest, 3))
    for side in (2, 4, 8, 16, 32, finest):
        noise = Image.fromarray(rng.integers(0, 256, (side, side, 3), dtype=np.uint8))
        total += np.asarray(noise.resize((finest, finest))) / side**0.5
    levels = darkest + (lightest - darkest) * (total - total.min()) / np.ptp(total)
    return Image.fromarray(levels.astype(np.uint8)).resize((SIZE, SIZE))
