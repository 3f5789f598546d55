"""Crops, fresh for `train.augment` or fixed for the baselines. They keep hue and handedness, which may be identity."""

from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image, ImageEnhance

from mmcontent.records.images import load_image
from mmcontent.utils.hashing import digest
from mmcontent.utils.threads import threaded
from mmcontent.variants.sources import Sources
from mmcontent.variants.specs import VariantSpec
from mmcontent.variants.store import GeneratedImage


def random_crop(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """At least 40% of the picture, with a little change of brightness, contrast and saturation."""
    area, aspect = rng.uniform(0.4, 1), np.exp(rng.uniform(-0.29, 0.29))
    size = np.maximum(1, np.minimum(1, np.sqrt([area * aspect, area / aspect])) * image.size)
    corner = rng.random(2) * (image.size - size)
    left, top, right, bottom = np.concatenate([corner, corner + size]).astype(int).tolist()
    image = image.crop((left, top, right, bottom))
    for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
        image = enhancer(image).enhance(rng.uniform(0.75, 1.25))
    return image


class Cropper:
    """The crops engine: such crops as fixed files, which the cache can hold. Captions stay as they are."""

    def __init__(self, sources: Sources, size: int) -> None:
        self.sources, self.size = sources, size

    def order(self, source: int, position: int, series: int, mode: str) -> VariantSpec:
        rows = self.sources.rows[source]
        return VariantSpec.drawn(rows[position % len(rows)], source, position, series, mode, {})

    def file_name(self, order: VariantSpec) -> str:
        return f"{digest('crops', order.series, order.seed, self.size)[:20]}.jpg"

    def paint(self, orders: Sequence[VariantSpec]) -> Iterator[tuple[VariantSpec, GeneratedImage]]:
        return zip(orders, threaded(self._crop, orders), strict=True)

    def _crop(self, order: VariantSpec) -> GeneratedImage:
        source = load_image(self.sources.records[order.source].image, at_least=2 * self.size)
        crop = random_crop(source, np.random.default_rng(order.seed))
        crop.thumbnail((self.size, self.size), Image.Resampling.LANCZOS)
        return GeneratedImage(np.asarray(crop), np.array([[crop.width, 0, 0], [0, crop.height, 0]], dtype=float))
