"""Fresh augmentation for `train.augment`. It keeps hue and handedness, which may be identity."""

import numpy as np
from PIL import Image, ImageEnhance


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
