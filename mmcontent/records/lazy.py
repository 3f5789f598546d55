"""Pictures that have no file of their own: a boxed region, and a member of a tar file that a manifest names."""

import math
import tarfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from PIL import Image

from mmcontent.records.images import DECODING, LazyImage, UnreadableImage, image_size, load_image
from mmcontent.utils.cache import cache_home
from mmcontent.utils.errors import UserError, first_line
from mmcontent.utils.files import shared_folder
from mmcontent.utils.hashing import digest, file_digest

Box = tuple[float, float, float, float]  # left, top, right and bottom, in pixels of the upright image
OVERHANG = 0.02  # the share of an image by which a box may stick out, as rounding and annotation tools leave it


@dataclass(frozen=True)
class Crop(LazyImage):
    """The boxed region of an image file."""

    path: Path
    box: Box

    def __str__(self) -> str:
        return f"{self.path}#{','.join(f'{edge:g}' for edge in self.box)}"

    @property
    def cache_key(self) -> str:
        try:
            stat = self.path.stat()
            content = _file_digest(self.path, (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
        except OSError:  # `load` reports it
            content = str(self.path)
        return digest("crop", DECODING, content, list(map(float, self.box)))

    def load(self) -> Image.Image:
        scene = load_image(self.path)
        return self.cut_from(scene, scene.size)

    def load_reduced(self, at_least: int) -> Image.Image:
        size = image_size(self.path)
        return self.cut_from(load_image(self.path, self.side_needed(size, at_least)), size)

    def side_needed(self, size: tuple[int, int], at_least: int) -> int:
        """The shorter side to which an image of `size` may be reduced, if the region is to keep `at_least` pixels."""
        left, top, right, bottom = self.box
        return min(*size, math.ceil(min(size) * at_least / max(1, min(right - left, bottom - top))))

    def cut_from(self, scene: Image.Image, size: tuple[int, int]) -> Image.Image:
        """The region, from the image as it was decoded: perhaps smaller than its full `size`."""
        left, top, right, bottom = (edge * scene.size[axis % 2] / size[axis % 2] for axis, edge in enumerate(self.box))
        left, top = max(0, math.floor(left)), max(0, math.floor(top))
        right, bottom = min(scene.width, math.ceil(right)), min(scene.height, math.ceil(bottom))
        if left >= right or top >= bottom:
            raise UnreadableImage(f"{self} lies outside its image, which is {size[0]} × {size[1]}")
        return scene.crop((left, top, right, bottom))


def picture_of(path: Path, box: Sequence[float] | None) -> Path | Crop:
    """The boxed region of an image file, or the file itself if there is no box. Models and `load_image` take both."""
    if not box:
        return path
    left, top, right, bottom = map(float, box)
    return Crop(path, (left, top, right, bottom))


def box_in_pixels(box: Box, size: tuple[int, int], origin: str) -> Box:
    """A user's box, which may be in fractions of an image of `size`. One outside the image is refused."""
    width, height = size
    left, top, right, bottom = box
    if right <= 1 + OVERHANG and bottom <= 1 + OVERHANG:
        left, right = round(left * width, 2), round(right * width, 2)
        top, bottom = round(top * height, 2), round(bottom * height, 2)
    overhang = max(-left, -top, right - width, bottom - height)
    if overhang > max(2, OVERHANG * max(width, height)) or left >= width or top >= height or min(right, bottom) <= 0:
        raise UserError(
            f"{origin}: the box {left:g}, {top:g}, {right:g}, {bottom:g} lies outside its image, which is "
            f"{width} × {height}. Give xmin, ymin, xmax and ymax in pixels of the upright image."
        )
    return left, top, right, bottom


@lru_cache(maxsize=1024)
def _file_digest(path: Path, version: tuple[int, ...]) -> str:
    """Remembered for each version of a file, since one scene may have many boxes."""
    return file_digest(path)


def unpacked_member(path: Path) -> Path | None:
    """The file for a path of the form `ARCHIVE.tar/NAME`, or None if there is none.

    The archive is unpacked into the cache when its first member is asked for.
    """
    archive = path.parent
    if archive.suffix != ".tar" or not archive.is_file():
        return None
    stat = archive.stat()
    folder = cache_home() / "unpacked" / digest("members", archive.resolve(), stat.st_size, stat.st_mtime_ns)
    if not folder.exists():
        with shared_folder(folder) as draft:
            _unpack(archive, draft)
    member = folder / path.name
    return member if member.is_file() else None


def _unpack(archive: Path, folder: Path) -> None:
    """Only plain files at the top level are taken, so no member chooses a path."""
    try:
        with tarfile.open(archive) as members:
            for member in members:
                is_plain = member.isfile() and member.name == Path(member.name).name and member.name != ".."
                if is_plain and (content := members.extractfile(member)):
                    (folder / member.name).write_bytes(content.read())
    except tarfile.TarError as error:
        if not any(folder.iterdir()):  # otherwise a killed job cut its last member short, which no manifest lists
            raise UserError(f"{archive} cannot be unpacked: {first_line(error)}. Make or fetch it again.") from None
