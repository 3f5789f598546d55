"""Decoding: any image file becomes upright 8-bit pixels, the same way for training, variants and evaluation."""

import io
import math
import struct
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import Image, PngImagePlugin, UnidentifiedImageError

from mmcontent.utils import limits
from mmcontent.utils.cache import entry_path
from mmcontent.utils.errors import UserError, first_line
from mmcontent.utils.files import atomic
from mmcontent.utils.hashing import digest

DECODING = 1  # part of every cache key: raise it when the same bytes would decode to other pixels

SUFFIXES = {
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif"),
    *(".tif", ".tiff", ".avif", ".heic", ".heif", ".ppm"),
}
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

# Only JPEG decodes at a reduced size. Of any other large picture, a reduced copy in the cache stands in.
REDUCE_ABOVE = 16_000_000  # pixels
REDUCED_SIDE = 1152  # the least that a copy's shorter side has

MAX_CLASSES = 32  # in one mask; more values than these are shades of grey

ImageSource = Path | BinaryIO | Image.Image


class UnreadableImage(UserError):
    """The pixels of a file cannot be had."""


class LazyImage(ABC):
    """An image that is read from a shard, or painted, when it is needed. A loader's worker may do that."""

    @property
    @abstractmethod
    def cache_key(self) -> str:
        """A hash of everything that shapes the pixels."""

    @abstractmethod
    def load(self) -> Image.Image:
        """The pixels, in RGB."""

    def load_reduced(self, at_least: int) -> Image.Image:
        """As `load`, but perhaps reduced to sides of `at_least` pixels. Override it where that saves time."""
        return self.load()


class Decoded(NamedTuple):
    image: Image.Image  # upright RGB or RGBA
    orientation: int | None  # the EXIF tag, if the file has one


def load_image(source: ImageSource | LazyImage, at_least: int | None = None, name: str | None = None) -> Image.Image:
    """Upright RGB, with anything transparent on white.

    Args:
        source: A path, an open file, a PIL image, or a lazy image such as `record.picture`.
        at_least: The shorter side that the caller needs. A large picture may then come out smaller, and sooner.
        name: What to call the source in messages.
    """
    if isinstance(source, LazyImage):
        return source.load_reduced(at_least) if at_least else source.load()
    return on_white(decode(source, at_least, name).image)


def on_white(image: Image.Image) -> Image.Image:
    """RGB, from a decoded picture in RGB or RGBA."""
    if image.mode == "RGB":
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")


def upright(image: Image.Image) -> Image.Image:
    """A copy in 8-bit RGB or RGBA, turned as its EXIF tag says."""
    return _upright(image).image


def image_size(source: Path | BinaryIO) -> tuple[int, int]:
    """The width and height of the whole upright picture, in which boxes are measured."""
    with _opened(source, None) as image:
        # Pillow turns a TIFF itself. It would decode a whole PNG to look for a late tag.
        if image.format == "TIFF" or (image.format == "PNG" and "exif" not in image.info):
            return image.size
        return (image.height, image.width) if (_orientation(image) or 1) in range(5, 9) else image.size


def is_image(file: BinaryIO) -> bool:
    """Whether a file starts like a picture."""
    try:
        with _opened(file, None):
            return True
    except UnreadableImage:
        return False


def ending_of(file: BinaryIO) -> str:
    """The extension for a picture's format, without the dot. It is `jpg` for an unknown one."""
    with suppress(UnreadableImage), _opened(file, None) as image:
        if f".{image.format}".lower() in SUFFIXES:
            return str(image.format).lower()
    return "jpg"


def load_with_mask(path: Path, mask_path: Path | None, longest: int) -> tuple[Image.Image, Image.Image | None]:
    """The image, at most `longest` pixels a side, and its mask: from `mask_path`, else from transparency."""
    image, orientation = decode(path, longest)
    mask = None
    if mask_path is not None:
        mask, own_orientation = _load_mask(mask_path)
        if own_orientation is None and orientation in UPRIGHT:
            mask = _better_fit(image, mask, mask.transpose(UPRIGHT[orientation]))
    elif _is_partly_clear(image):
        mask = image.getchannel("A")
    image = image.convert("RGB")
    image.thumbnail((longest, longest), Image.Resampling.LANCZOS)
    return image, mask.resize(image.size, Image.Resampling.BILINEAR) if mask else None


def _load_mask(path: Path) -> Decoded:
    """A mask in which the object is white, from transparency, from shades of grey or from class numbers."""
    with _opened(path, None) as file:
        decoded, orientation = _upright(file)
        is_clear = _is_partly_clear(decoded)
        values = np.asarray(decoded.getchannel("A") if is_clear else decoded.convert("L"))
        if not is_clear and file.mode == "P" and np.ptp(np.asarray(decoded)[..., :3], axis=2).any():
            indices = file.transpose(UPRIGHT[turn]) if (turn := _orientation(file)) in UPRIGHT else file
            values = np.asarray(indices)  # a palette's colours only stand for the classes
    if not is_clear and (objects := _of_class_numbers(values)) is not None:
        values = objects
    shares = values.astype(np.float32) / max(values.max(), 1)
    if not is_clear and border(shares).mean() > 0.75:
        shares = 1 - shares  # drawn black on white
    return Decoded(Image.fromarray((shares * 255).round().astype(np.uint8)), orientation)


def _of_class_numbers(values: np.ndarray) -> np.ndarray | None:
    """Where any class is, if a mask holds a few numbers. Among small ones, 255 means "ignore"."""
    counts = np.bincount(values.ravel(), minlength=256)
    levels = np.flatnonzero(counts[:255])
    if not 1 < len(levels) <= MAX_CLASSES or (counts[255] and levels[-1] >= 127):  # such as a trimap of 0, 128 and 255
        return None
    background = 0 if levels[0] == 0 else np.bincount(border(values)).argmax()
    objects = (values != background) & (values != 255)
    return objects.astype(np.uint8) if 20 * objects.sum() > counts[255] else None  # else specks in a white mask


def border(values: np.ndarray) -> np.ndarray:
    """The pixels along the four edges of an array."""
    return np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]])


def _better_fit(image: Image.Image, *masks: Image.Image) -> Image.Image:
    """Tools draw a mask either on the upright image or on the stored one. Its shape or its outline shows which."""
    errors = [abs(math.log(mask.width / mask.height * image.height / image.width)) for mask in masks]
    if max(errors) - min(errors) > 0.02:
        return masks[errors.index(min(errors))]

    def gradient(picture: Image.Image) -> np.ndarray:
        pixels = np.atleast_3d(np.asarray(picture.resize((96, 96), Image.Resampling.BILINEAR), dtype=np.float32))
        return np.array(np.gradient(pixels, axis=(0, 1)))

    def contrast_across_outline(mask: Image.Image) -> float:
        """Local edges count, and so does a change of colour that holds all along the outline."""
        steps = (gradient(on_white(image)) * gradient(mask)).sum(axis=0)
        return np.abs(steps).max(axis=2).sum() + np.abs(steps.sum(axis=(0, 1))).max()

    return max(masks, key=contrast_across_outline)


def _is_partly_clear(image: Image.Image) -> bool:
    return image.mode == "RGBA" and np.asarray(image.getchannel("A")).min() < 128


def decode(source: ImageSource, at_least: int | None, name: str | None = None, keep_reduced: bool = False) -> Decoded:
    """The pixels with their transparency. They are the same whether or not a reduced copy is in the cache.

    Args:
        keep_reduced: Whether to put a reduced copy of a very large picture into the cache, for later calls.
            The other arguments are `load_image`'s.
    """
    with _opened(source, name) as image:
        if at_least is None or isinstance(source, Image.Image):
            return _upright(image)
        if image.format in ("JPEG", "MPO"):
            image.draft(None, (at_least, at_least))
            return _upright(image)
        factor = min(image.size) // REDUCED_SIDE
        is_large = image.width * image.height > REDUCE_ABOVE and factor > 1
        if not is_large or min(image.size) // factor < at_least:
            return _upright(image)
        copy = _reduced_path(source) if isinstance(source, Path) else None
        if copy is not None and (stored := _read_reduced(copy)):
            return stored
        whole = _upright(image)
        reduced = Decoded(whole.image.reduce(factor), whole.orientation)
        if copy is not None and keep_reduced:
            _write_reduced(copy, reduced)
        return reduced


def _reduced_path(path: Path) -> Path:
    stat = path.stat()
    key = digest(DECODING, path.resolve(), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    return entry_path("reduced", key, ".png")


def _read_reduced(path: Path) -> Decoded | None:
    with suppress(OSError, ValueError, SyntaxError), Image.open(path) as image:
        orientation = image.info.pop("source_orientation", None)
        return Decoded(image.copy(), None if orientation is None else int(orientation))
    return None


def _write_reduced(path: Path, reduced: Decoded) -> None:
    notes = PngImagePlugin.PngInfo()
    if reduced.orientation is not None:
        notes.add_text("source_orientation", str(reduced.orientation))
    with suppress(OSError), atomic(path) as draft:  # if the cache is full, the work is only repeated later
        reduced.image.save(draft, "PNG", compress_level=1, pnginfo=notes)


@contextmanager
def _opened(source: ImageSource, name: str | None) -> Iterator[Image.Image]:
    """The picture, not yet decoded. Whatever goes wrong with it in the block becomes `UnreadableImage`."""
    try:
        if isinstance(source, Image.Image):
            yield source
            return
        with Path(source).open("rb") if isinstance(source, str | Path) else nullcontext(source) as file:
            image = _identify(file if file.seekable() else io.BytesIO(file.read()))
            if image.width * image.height > limits.PIXELS:
                raise UnreadableImage(f"{name or source} has more than {limits.PIXELS:,} pixels")
            yield image
    except FileNotFoundError:
        raise UnreadableImage(f"{name or source} does not exist") from None
    except UnidentifiedImageError:
        raise UnreadableImage(f"{name or source} is not an image that Pillow can read") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, Image.DecompressionBombError) as error:
        raise UnreadableImage(f"{name or source} cannot be decoded: {first_line(error)}") from None


def _identify(file: BinaryIO) -> Image.Image:
    """`Image.open`, whose pixel limit and list of formats could only be changed for the whole process.

    That limit would refuse the largest phone photos, and the list lacks HEIF.
    """
    file.seek(0)
    start = file.read(16)
    for load_plugins in (Image.preinit, Image.init):
        load_plugins()
        for factory, accept in list(Image.OPEN.values()):
            with suppress(SyntaxError, IndexError, TypeError, struct.error):  # how a plugin declines a file
                verdict = accept is None or accept(start)
                if verdict and not isinstance(verdict, str):
                    file.seek(0)
                    return factory(file, "")
    if start[4:8] != b"ftyp":
        raise UnidentifiedImageError
    from pi_heif import HeifImageFile

    file.seek(0)
    return HeifImageFile(file)


def _orientation(image: Image.Image) -> int | None:
    try:
        return int(image.getexif()[ORIENTATION_TAG])
    except Exception:  # broken metadata fails in many ways, and none is a reason to lose the pixels
        return None


def _as_8_bits(values: np.ndarray, mode: str) -> Image.Image:
    """Cameras store 10, 12 or 14 bits in 16 and do not say so. The depth is the least that holds the picture."""
    values = values.astype(np.float32)
    brightest = values.max()
    depths = (255 * 2 ** (bits - 8) for bits in (8, 10, 12, 14) if brightest < 2**bits)
    white = 1 if mode == "F" and brightest <= 1 else next(depths, 65535)
    return Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))


def _dark_16_bit_colour(image: Image.Image) -> Image.Image | None:
    """Pillow keeps only the high byte of 16-bit colour, in which 10 to 14 bits are nearly black. OpenCV keeps both."""
    tiles, file = getattr(image, "tile", None), getattr(image, "fp", None)
    if image.mode != "RGB" or not tiles or not file or "RGB;16" not in str(tiles[0].args) or image.format == "BMP":
        return None
    import cv2

    file.seek(0)
    values = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_UNCHANGED)
    return None if values is None or values.max() >= 2**14 else _as_8_bits(values[..., 2::-1], image.mode)


def _upright(image: Image.Image) -> Decoded:
    turned_by_pillow = _orientation(image) if image.format == "TIFF" else None  # which then drops the tag
    deep = _dark_16_bit_colour(image)
    image.load()
    orientation = _orientation(image)
    if deep is not None:
        image = deep
    elif image.mode in ("I", "F") or image.mode.startswith("I;16"):
        image = _as_8_bits(np.asarray(image), image.mode)
    image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    image.info.clear()  # so that no later reader turns it again
    return Decoded(
        image.transpose(UPRIGHT[orientation]) if orientation in UPRIGHT else image, turned_by_pillow or orientation
    )
