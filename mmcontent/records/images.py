"""Decoding: any image file becomes upright 8-bit pixels, the same way for training, variants and evaluation."""

import warnings
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pi_heif
from PIL import Image, UnidentifiedImageError

from mmcontent.utils import limits
from mmcontent.utils.errors import UserError, first_line

DECODING = 1  # part of every cache key: raise it when the same bytes would decode to other pixels

ORIENTATION_TAG = 0x0112
UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

warnings.filterwarnings("ignore", message="(Possibly c|C)orrupt EXIF")
pi_heif.register_heif_opener()
if Image.MAX_IMAGE_PIXELS:  # Pillow's own limit would refuse the largest phone photos
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, limits.PIXELS)

ImageSource = Path | BinaryIO | Image.Image


class UnreadableImage(UserError):
    """The pixels of a file cannot be had."""


def load_image(source: ImageSource, at_least: int | None = None, name: str | None = None) -> Image.Image:
    """Upright RGB, with anything transparent on white. `at_least` lets a large JPEG decode smaller."""
    image, _ = _decode(source, at_least, name)
    if image.mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return image.convert("RGB")


def load_with_mask(path: Path, mask_path: Path | None, longest: int) -> tuple[Image.Image, Image.Image | None]:
    """The image, at most `longest` pixels a side, and its mask: from `mask_path`, else from transparency."""
    image, orientation = _decode(path, longest)
    mask = None
    if mask_path is not None:
        mask = _load_mask(mask_path, UPRIGHT.get(orientation or 1), image.width / image.height)
    elif _is_partly_clear(image):
        mask = image.getchannel("A")
    image = image.convert("RGB")
    image.thumbnail((longest, longest), Image.Resampling.LANCZOS)
    return image, mask.resize(image.size, Image.Resampling.BILINEAR) if mask else None


def _load_mask(path: Path, image_turn: Image.Transpose | None, image_aspect: float) -> Image.Image:
    decoded, orientation = _decode(path, None)
    is_oriented = orientation is not None
    mask = decoded.getchannel("A") if _is_partly_clear(decoded) else decoded.convert("L")
    # A mask with no orientation of its own follows its image, unless its shape shows it is upright already.
    if image_turn is not None and not is_oriented:
        turned = mask.transpose(image_turn)
        mask = min(turned, mask, key=lambda one: abs(one.width / one.height - image_aspect))
    values = np.asarray(mask, dtype=np.float32)
    values = values / max(values.max(), 1)  # masks of 0 and 1 are as common as masks of 0 and 255
    border = np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]])
    if border.mean() > 0.75 and not _is_partly_clear(decoded):
        values = 1 - values  # drawn black on white
    return Image.fromarray((values * 255).round().astype(np.uint8))


def _is_partly_clear(image: Image.Image) -> bool:
    return image.mode == "RGBA" and np.asarray(image.getchannel("A")).min() < 128


def _decode(source: ImageSource, at_least: int | None, name: str | None = None) -> tuple[Image.Image, int | None]:
    """Upright RGB or RGBA, and the EXIF orientation if the file states one."""
    try:
        if isinstance(source, Image.Image):
            return _upright(source)
        with Image.open(source) as image:
            if image.width * image.height > limits.PIXELS:
                raise Image.DecompressionBombError
            if at_least:
                image.draft(None, (at_least, at_least))
            return _upright(image)
    except FileNotFoundError:
        raise UnreadableImage(f"{name or source} does not exist") from None
    except UnidentifiedImageError:
        raise UnreadableImage(f"{name or source} is not an image that Pillow can read") from None
    except Image.DecompressionBombError:
        raise UnreadableImage(f"{name or source} has more than {limits.PIXELS:,} pixels") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        raise UnreadableImage(f"{name or source} cannot be decoded: {first_line(error)}") from None


def _upright(image: Image.Image) -> tuple[Image.Image, int | None]:
    image.load()
    try:
        orientation = int(image.getexif()[ORIENTATION_TAG])
    except Exception:  # broken metadata fails in many ways, and none is a reason to lose the pixels
        orientation = None
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        values = np.asarray(image, dtype=np.float32)
        white = 1 if image.mode == "F" and values.max() <= 1 else 65535
        if image.mode in ("I", "F") and 1 < values.max() <= 255:
            white = 255
        image = Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))
    image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    image.info.clear()  # so that no later reader turns it again
    return (image.transpose(UPRIGHT[orientation]) if orientation in UPRIGHT else image), orientation
