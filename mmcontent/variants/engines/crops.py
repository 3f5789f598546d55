"""The crops engine: plain crops as fixed files, for baselines. They keep hue and handedness, which may be identity."""

import numpy as np
from PIL import Image, ImageEnhance

from mmcontent.records.images import load_image
from mmcontent.utils.hashing import digest
from mmcontent.variants.engines.base import Engine
from mmcontent.variants.masks.cutouts import Source
from mmcontent.variants.specs import VariantSpec
from mmcontent.variants.store import GeneratedImage


def random_crop(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """At least 40% of the picture, with a little change of brightness, contrast and saturation."""
    area = rng.uniform(0.4, 1)
    aspect = np.exp(rng.uniform(-0.29, 0.29))
    size = np.maximum(1, np.minimum(1, np.sqrt([area * aspect, area / aspect])) * image.size)
    corner = rng.random(2) * (image.size - size)
    left, top, right, bottom = np.concatenate([corner, corner + size]).astype(int).tolist()
    image = image.crop((left, top, right, bottom))
    for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
        image = enhancer(image).enhance(rng.uniform(0.75, 1.25))
    return image


class Cropper(Engine):
    """Random crops, which the activation cache can hold. Captions stay as they are."""

    is_cheap = True

    def file_name(self, spec: VariantSpec) -> str:
        return f"{digest('crops', spec.series, spec.seed, self.size)[:20]}.jpg"

    def paint(self, source: Source, spec: VariantSpec) -> GeneratedImage:
        return self._crop(source.image, spec)

    def paint_one(self, spec: VariantSpec) -> GeneratedImage:
        """From the picture as decoded, since a crop needs no mask and all the detail that there is."""
        return self._crop(load_image(self.sources.records[spec.source].image, at_least=2 * self.size), spec)

    def _crop(self, image: Image.Image, spec: VariantSpec) -> GeneratedImage:
        crop = random_crop(image, spec.rng())
        crop.thumbnail((self.size, self.size), Image.Resampling.LANCZOS)
        return GeneratedImage(np.asarray(crop), np.diag([crop.width, crop.height, 1.0]))
