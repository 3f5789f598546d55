"""Images that have no file of their own."""

import io
import tarfile
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from mmcontent.records.images import UnreadableImage, load_image
from mmcontent.utils.cache import cache_home
from mmcontent.utils.errors import UserError, first_line
from mmcontent.utils.files import shared_folder
from mmcontent.utils.hashing import digest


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
        """The same, perhaps smaller but with sides of `at_least` pixels. Override it where that saves time."""
        return self.load()


@dataclass(frozen=True)
class ArchivedImage(LazyImage):
    """A member of an uncompressed tar file, which is read by its offset."""

    archive: Path
    name: str
    offset: int
    size: int
    digest: str  # of its bytes, as `file_digest` would give it

    @property
    def path(self) -> Path:
        """How a manifest names it: `ARCHIVE.tar/NAME`."""
        return self.archive / self.name

    @property
    def cache_key(self) -> str:
        return self.digest

    def read_bytes(self) -> bytes:
        try:
            with self.archive.open("rb") as file:
                file.seek(self.offset)
                return file.read(self.size)
        except FileNotFoundError:
            raise UnreadableImage(f"{self.archive} does not exist") from None

    def load(self) -> Image.Image:
        return load_image(io.BytesIO(self.read_bytes()), name=str(self.path))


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
