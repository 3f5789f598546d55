"""Finding files: the one that a cell means, and those in a folder.

A `Locator` works on strings, since `Path` would triple the time that a large manifest takes.
"""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from mmcontent.records.account import Account, listing
from mmcontent.records.cells import ADDRESS, PICTURE, as_pictures
from mmcontent.records.downloads import download_path
from mmcontent.records.images import SUFFIXES
from mmcontent.records.lazy import unpacked_member
from mmcontent.utils.cache import cache_home
from mmcontent.utils.errors import UserError
from mmcontent.utils.hashing import digest
from mmcontent.utils.outputs import RECEIPT

IMAGE_FOLDER = re.compile(r"image|img|photo|picture|jpe?g|_dataset", re.IGNORECASE)
# Beside a table's own folder, only a name that leaves no doubt counts: the others may hold other data.
NEIGHBOUR = re.compile(r"(jpeg|all_?)?(images?|imgs?|photos|pictures)|flicke?r.*", re.IGNORECASE)
LIKELY_ENDINGS = (".jpg", ".png", ".jpeg", ".webp", ".JPG", ".JPEG")
MAX_FOLDERS = 300
SEVERAL = re.compile(r"[,;|\n\[]|\shttp")  # in a cell that may list pictures


class Locator:
    """Finds files beside a table, in the working directory or in an image folder nearby, however they are spelt."""

    def __init__(self, folder: Path, account: Account) -> None:
        self.folder = str(folder)
        self.account = account
        self.image_folder: str | None = None
        self.endings: Sequence[str] = ("",)

    def pictures(self, cells: Sequence[Any]) -> list[str]:
        """The pictures that some cells name. A comma in the name of a file that exists separates nothing."""
        pictures = []
        for cell in cells:
            text = cell.strip() if isinstance(cell, str) else ""
            is_one = text and (not SEVERAL.search(text) or ("://" not in text and self.find(text)))
            pictures += [text] if is_one else as_pictures(text or cell)
        return pictures

    def locate(self, written: str) -> str:
        """The file's path, or where it was expected. A picture at an address gets its place in the cache."""
        return self.find(written) or os.path.normpath(Path(self.folder, written.replace("\\", "/")))

    def locate_mask(self, written: str) -> str:
        """Not in the image folder, where a file of that name would be the picture itself."""
        return Locator(Path(self.folder), self.account).locate(written)

    def find(self, written: str) -> str | None:
        if "://" in written:
            if ADDRESS.fullmatch(written):
                path = str(download_path(written))
                self.account.addresses[path] = written
                return path
            if written.startswith("file://"):
                written = unquote(urlsplit(written).path)
        if self.image_folder is None and not written.startswith("/"):
            usual = os.path.normpath(f"{self.folder}/{written}")
            if os.path.exists(usual):  # noqa: PTH110
                return usual
        if ".tar/" in written and (member := unpacked_member(Path(self.folder, written))):
            return str(member)
        return next(filter(os.path.exists, self._candidates(written)), None)

    def name_of(self, path: str) -> str:
        """The id of an image that has none: its path from the table, or its address without a token or password."""
        if address := self.account.addresses.get(path):
            public = re.sub(r"(?<=://)[^/]*@", "", re.split("[?#]", address)[0], count=1)
            return address if public == address else f"{public}#{digest(address)[:8]}"
        inside = f"{self.folder}{os.sep}"
        name = path.removeprefix(inside) if path.startswith(inside) else os.path.relpath(path, self.folder)
        return name.replace(os.sep, "/")

    def seek_image_folder(self, some: Sequence[str], stem: str) -> None:
        """If none of a table's first pictures is where it says, look for them in the folders around it.

        Args:
            some: Those pictures, as they are written.
            stem: The table's name. `train.csv` goes with `train/`, not with `test/`.
        """
        if not some or any(map(self.find, some)):
            return
        names = [_without_caption_number(name.replace("\\", "/")) for name in some]
        endings = ("",) if all(map(PICTURE.fullmatch, names)) else ("", *LIKELY_ENDINGS)
        ranks = {}
        for folder in islice(self._nearby_folders(), MAX_FOLDERS):
            if hits := sum(any(os.path.isfile(f"{folder}/{name}{end}") for end in endings) for name in names):  # noqa: PTH113
                relative = os.path.relpath(folder, self.folder).lower()
                is_inside, is_named = not relative.startswith(".."), stem.lower() in relative
                ranks[folder] = hits, is_inside, is_named, "mask" not in relative, bool(IMAGE_FOLDER.search(relative))
        best = [folder for folder, rank in ranks.items() if rank == max(ranks.values())]
        if best[1:]:
            raise UserError(
                f"{self.account.name} names {some[0]}, which lies in each of {listing(best, 3)}. "
                "Write the folder into the paths."
            )
        if best:
            self.image_folder = str(best[0])
            self.endings = endings
            self.account.notes.append(f"The pictures are in {best[0]}.")

    def _candidates(self, written: str) -> Iterator[str]:
        slashed = written.replace("\\", "/")
        spellings = dict.fromkeys([written, slashed, *(unicodedata.normalize(one, slashed) for one in ("NFC", "NFD"))])
        if self.image_folder is not None:
            for spelling in spellings:
                for ending in self.endings:
                    yield os.path.normpath(f"{self.image_folder}/{_without_caption_number(spelling)}{ending}")
        for base in (self.folder, ""):
            for spelling in spellings:
                yield os.path.abspath(os.path.join(base, os.path.expanduser(spelling)))  # noqa: PTH100, PTH111, PTH118

    def _nearby_folders(self) -> Iterator[Path]:
        folder = Path(self.folder)
        yield folder
        children = _subfolders(folder)
        yield from sorted(children, key=lambda child: not IMAGE_FOLDER.search(child.name))[: MAX_FOLDERS // 2]
        yield from (one for one in _subfolders(folder.parent) if one != folder and NEIGHBOUR.fullmatch(one.name))
        for child in children:
            yield from _subfolders(child)


def coco_paths(path: Path, names: Sequence[str]) -> list[str]:
    """Paths for the image names of an annotation file: `annotations/captions_val2017.json` goes with `val2017/`."""
    split = path.stem.rpartition("_")[2]
    folders = [f"{up}{name}" for up in ("", "../") for name in (f"{split}/", f"images/{split}/", "images/", "")]
    folder = next((one for one in folders if any((path.parent / one / name).is_file() for name in names[:20])), "")
    return [name if "://" in name or Path(name).is_absolute() else folder + name for name in names]


def visible_files(root: Path) -> Iterator[Path]:
    """Every file below `root` that is not hidden, nor in a run or another folder of our output.

    Links are followed, but not in circles.
    """
    for folder, subfolders, names in os.walk(root, followlinks=True):
        here = Path(folder)
        skipped = {path.resolve() for path in (here, *here.parents, cache_home())} if subfolders else set()
        subfolders[:] = [
            name
            for name in subfolders
            if not name.startswith((".", "__MACOSX"))
            and (here / name).resolve() not in skipped
            and not _is_output(here / name)
        ]
        yield from (here / name for name in names if not name.startswith("."))


def image_files(root: Path) -> Iterator[Path]:
    """Every image among the `visible_files`, in no particular order."""
    return (file for file in visible_files(root) if file.suffix.lower() in SUFFIXES)


def _is_output(folder: Path) -> bool:
    """Whether a command wrote this folder, so that it is not read as data. What `prepare` writes is data."""
    with suppress(OSError):
        return b'"command": "prepare' not in (folder / RECEIPT).read_bytes()
    return False


def _subfolders(folder: Path) -> list[Path]:
    _, names, _ = next(os.walk(folder), ("", [], []))
    return [folder / name for name in sorted(names) if not name.startswith((".", "__"))]


def _without_caption_number(name: str) -> str:
    """Flickr8k writes `a.jpg#0` for the first caption of `a.jpg`."""
    return re.sub(r"#\d+$", "", name)
