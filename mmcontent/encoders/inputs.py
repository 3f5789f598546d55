"""The kinds of image and text that a tower accepts, and how an image becomes pixels."""

import io
import os
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from mmcontent.records.images import LazyImage, load_image
from mmcontent.utils.errors import UserError

T = TypeVar("T")

ImageItem = Path | Image.Image | LazyImage | bytes | Tensor
Item = ImageItem | str
"""One input of a tower. `bytes` are an image file's, a tensor is uint8 pixels of the input size, a `str` is a text."""

ImageLike = str | os.PathLike[str] | Image.Image | bytes | BinaryIO | np.ndarray | Tensor | LazyImage
"""One image as a user may hold it. Here a `str` is a path."""

Images = ImageLike | Iterable[ImageLike]

DETAIL = 3  # a large JPEG decodes at a reduced size, but at no less than this many times the model's
CHANNELS = (1, 3, 4)


@dataclass
class ImagePreprocessor:
    """A model's preprocessing in two steps, so that bytes travel to the device and are normalised there.

    Attributes:
        resize: From an RGB image to uint8 pixels, `[3, height, width]`.
        mean: What is taken from each channel, on the scale of 0 to 255.
        std: What each channel is then divided by, on the same scale.
    """

    resize: Callable[[Image.Image], Tensor]
    mean: Sequence[float]
    std: Sequence[float]

    def __call__(self, image: Image.Image) -> Tensor:
        return self.normalize(self.resize(image))

    def normalize(self, pixels: Tensor) -> Tensor:
        """From uint8 pixels, `[..., 3, height, width]`, to the model's input."""
        channels = zip(pixels.float().unbind(-3), self.mean, self.std, strict=True)
        return torch.stack([(channel - mean) / std for channel, mean, std in channels], dim=-3)


def input_size(transform: Callable[[Image.Image], Tensor]) -> tuple[int, int]:
    """The height and width of the pixels that an image tower's transform makes."""
    height, width = transform(Image.new("RGB", (32, 32))).shape[-2:]
    return height, width


def to_pixels(image: ImageItem, transform: Callable[[Image.Image], Tensor], size: tuple[int, int]) -> Tensor:
    """Decode and resize an image for a tower whose input has this size. An `ImagePreprocessor` gives uint8 pixels."""
    if isinstance(image, Tensor):
        if image.dtype != torch.uint8 or image.shape != (3, *size):
            raise UserError(
                f"The model takes uint8 pixels of shape {[3, *size]}, "
                f"not {image.dtype} of shape {list(image.shape)}. Resize them, or pass the image."
            )
        return image if isinstance(transform, ImagePreprocessor) else transform(_from_array(image))
    decoded = _decode(image, DETAIL * max(size))
    return transform.resize(decoded) if isinstance(transform, ImagePreprocessor) else transform(decoded)


def _decode(image: Path | Image.Image | LazyImage | bytes, at_least: int) -> Image.Image:
    if isinstance(image, bytes):
        return load_image(io.BytesIO(image), at_least, f"A file of {len(image):,} bytes")
    return load_image(image, at_least)


def as_images(images: Images) -> list[ImageItem]:
    """One image or many, of any kind that `ImageLike` names, as a list of items. An array may be a batch."""
    given: Any = images
    if isinstance(given, np.ndarray | Tensor):
        is_one = given.ndim in (2, 3)
    else:
        is_one = isinstance(given, str | bytes | bytearray | memoryview) or hasattr(given, "read")
    if is_one or not isinstance(given, Iterable):
        return [_as_image(given)]
    return [_as_image(image) for image in given]


def as_texts(texts: str | Iterable[str]) -> list[str]:
    """One text or many, as a list."""
    listed = [texts] if isinstance(texts, str) or not isinstance(texts, Iterable) else list(texts)
    for index, text in enumerate(listed):
        if not isinstance(text, str):
            raise UserError(f"Text {index} is of type {type(text).__name__}. Pass strings.")
    return listed


def require_items(items: Sequence[T]) -> Sequence[T]:
    """The items, unless there are none."""
    if not items:
        raise UserError("There is nothing to embed. Pass at least one image or text.")
    return items


def item_id(item: Item) -> Hashable:
    """Equal for repeats of an item. For pixels in memory, it holds only as long as the item lives."""
    if isinstance(item, LazyImage):
        return LazyImage, item.cache_key
    return id(item) if isinstance(item, Image.Image | Tensor) else item


def _as_image(image: Any) -> ImageItem:
    if isinstance(image, Image.Image | LazyImage):
        return image
    if isinstance(image, str | os.PathLike):
        return Path(image)
    if isinstance(image, np.ndarray | Tensor):
        return _from_array(image)
    if isinstance(image, io.TextIOBase):
        raise UserError("An image file was opened as text. Open it with mode 'rb'.")
    content = image.read() if hasattr(image, "read") else image
    if not isinstance(content, bytes | bytearray | memoryview):
        raise UserError(
            f"Cannot read a {type(image).__name__} as an image. Pass a path, a PIL image, bytes, a file or an array."
        )
    return bytes(content)


def _from_array(array: np.ndarray | Tensor) -> Image.Image:
    """Grey, RGB or RGBA, with the channels first or last; bytes, or fractions from 0 to 1."""
    if isinstance(array, Tensor):
        array = (array.float() if array.is_floating_point() else array).numpy(force=True)
    if array.ndim == 3 and array.shape[2] not in CHANNELS and array.shape[0] in CHANNELS:
        array = array.transpose(1, 2, 0)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[:, :, 0]
    if not array.size or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in CHANNELS)):
        raise UserError(f"An array of shape {list(array.shape)} is not an image. Pass [height, width, 3].")
    white = 1 if array.dtype.kind in "fb" else 255
    if array.dtype.kind not in "fbiu" or not (array.min() >= 0 and array.max() <= white):
        raise UserError(
            f"An array of {array.dtype} is not an image unless its values lie from 0 to {white}. "
            "Pass uint8 pixels, before any normalisation."
        )
    pixels = (array * 255.0).round() if white == 1 else array
    return Image.fromarray(np.ascontiguousarray(pixels, dtype=np.uint8))
