"""Random crops: fresh at each step under `train.augment`, or as fixed variants from the `crops` engine."""

import math
from pathlib import Path
from typing import BinaryIO

import cv2
import numpy as np
from PIL import Image

from mmcontent.records.images import load_image
from mmcontent.records.lazy import LazyImage
from mmcontent.variants.engines.base import Engine, VariantSpec
from mmcontent.variants.masks.cutouts import Source
from mmcontent.variants.store import GeneratedImage

MIN_AREA = 0.4
MAX_LOG_ASPECT = 0.29
COLOUR_CHANGE = 0.25
LUMA = np.array([0.299, 0.587, 0.114])


def random_crop(
    image: Path | BinaryIO | Image.Image | LazyImage, size: int | tuple[int, int], rng: np.random.Generator
) -> Image.Image:
    """A random crop with a little change of brightness, contrast and saturation, as in SimCLR (Chen et al., 2020).

    Hue and handedness stay, since they may be identity. A JPEG is decoded at the smallest scale that leaves the
    crop its detail, the crop is resized in the same step, and the colour changes are one matrix on the result.

    Args:
        image: The picture.
        size: The view's width and height; or its shorter side, to keep the crop's shape.
        rng: The source of randomness.
    """
    area = rng.uniform(MIN_AREA, 1)
    aspect = math.exp(rng.uniform(-MAX_LOG_ASPECT, MAX_LOG_ASPECT))
    shares = np.minimum(1, np.sqrt([area * aspect, area / aspect]))
    corner = rng.random(2) * (1 - shares)
    at_least = math.ceil(np.max(size) / shares.max())
    decoded = load_image(image, at_least)
    extent = np.maximum(1, shares * decoded.size).round().astype(int)
    left, top = np.minimum(corner * decoded.size, decoded.size - extent).astype(int)
    crop = np.asarray(decoded)[top : top + extent[1], left : left + extent[0]]
    if isinstance(size, int):
        width, height = np.minimum(extent * size / extent.min(), 8 * size).round().astype(int).tolist()
        size = (width, height)
    is_much_larger = extent[0] > 1.5 * size[0] or extent[1] > 1.5 * size[1]  # then interpolation would alias
    view = cv2.resize(crop, size, interpolation=cv2.INTER_AREA if is_much_larger else cv2.INTER_LINEAR)
    return Image.fromarray(cv2.transform(view, _colour_matrix(view, rng)))


def _colour_matrix(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Brightness, then contrast about the mean grey, then saturation, as one affine map [3, 4]."""
    brightness, contrast, saturation = rng.uniform(1 - COLOUR_CHANGE, 1 + COLOUR_CHANGE, 3)
    grey = brightness * LUMA @ cv2.mean(pixels)[:3]
    mixing = saturation * np.eye(3) + (1 - saturation) * LUMA
    return np.column_stack([brightness * contrast * mixing, np.full(3, (1 - contrast) * grey)])


class Cropper(Engine):
    """Random crops as files, for baselines whose activations can be cached. Captions stay as they are."""

    is_cheap = True

    def paint(self, source: Source, spec: VariantSpec) -> GeneratedImage:
        return self.paint_one(spec)

    def paint_one(self, spec: VariantSpec) -> GeneratedImage:
        """Crop the picture that training sees, so no mask is loaded."""
        crop = random_crop(self.sources.row(spec.source, spec.position).picture, self.size, spec.rng())
        crop.thumbnail((self.size, self.size), Image.Resampling.LANCZOS)
        return GeneratedImage(np.asarray(crop), np.diag([crop.width, crop.height, 1.0]))
