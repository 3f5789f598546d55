"""A selection of pictures and manifests, and writing it to a folder."""

import re
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from PIL import Image

from mmcontent.records.images import load_image
from mmcontent.records.manifest import write_manifest
from mmcontent.records.paths import image_files
from mmcontent.records.record import Record
from mmcontent.utils.errors import UserError
from mmcontent.utils.files import atomic
from mmcontent.utils.hashing import stable_hash
from mmcontent.utils.outputs import output_folder
from mmcontent.utils.progress import bar
from mmcontent.utils.text import read_text

JPEG_QUALITY = 92


@dataclass
class Subset:
    """What to write.

    Attributes:
        files: The source of each picture, by its path in the output.
        manifests: The records of each manifest, by its name. A relative path is one in the output.
        longest: The size to which larger pictures are reduced, if any.
    """

    files: dict[Path, Path] = field(default_factory=dict)
    manifests: dict[str, list[Record]] = field(default_factory=dict)
    longest: int | None = None

    def copy(self, source: Path, name: str) -> Path:
        """Take a picture into the output under `name`, converted if that has another extension."""
        self.files[Path(name)] = source
        return Path(name)

    def add(self, manifest: str, image: Path, instance: str, caption: str | None = None, **fields: Any) -> None:
        self.manifests.setdefault(manifest, []).append(Record(image, instance, caption, **fields))


def prepare(name: str, select: Callable[[Path], Subset], source: Path, out: Path, overwrite: bool) -> dict[Path, int]:
    """Write what `select` picks from `source`. Returns the number of images in each manifest, or else in `out`."""
    if not source.is_dir():
        raise UserError(f"{source} is not a folder. Pass your unpacked copy of the data set.")
    try:
        subset = select(source.resolve())
    except (KeyError, ValueError, TypeError) as error:  # the selections take the published files' contents on trust
        raise UserError(f"{source} differs from the published data set ({error!r}). Download it again.") from None
    if subset.files and out.resolve().is_relative_to(source.resolve()):
        raise UserError(f"{out} lies inside {source}, where its copies would be read as data. Choose another --out.")
    writes = [*subset.manifests, *(["*"] if subset.files else [])]
    with output_folder(out, f"prepare {name}", inputs=[source], overwrite=overwrite, writes=writes):
        with bar("Copying pictures", len(subset.files), transient=True) as advance:
            for target, file in subset.files.items():
                _write_picture(file, out / target, subset.longest)
                advance()
        folder = out.resolve()
        for manifest, records in subset.manifests.items():
            placed = (replace(one, image=folder / one.image, mask=one.mask and folder / one.mask) for one in records)
            write_manifest(out / manifest, placed)
    counts = {out / name: len({one.image for one in records}) for name, records in subset.manifests.items()}
    return counts or {out: len(subset.files)}


def find_images(source: Path, pattern: str, expected: str) -> list[tuple[Path, re.Match[str]]]:
    """The images whose paths end in `pattern`, in any case, sorted. `expected` tells the user what was sought."""
    ending = re.compile(f"/{pattern}$", re.IGNORECASE)
    found = [(file, match) for file in sorted(image_files(source)) if (match := ending.search(file.as_posix()))]
    if not found:
        raise UserError(f"{source} has no pictures like {expected}. data/README.md says what to download.")
    return found


def find_text(source: Path, name: str) -> tuple[Path, str]:
    """The first file of that name below `source`, and its text."""
    if (file := min(source.rglob(name), default=None)) is None:
        raise UserError(f"{source} has no {name}. data/README.md says what to download.")
    return file, read_text(file)


def shuffled(files: Iterable[Path]) -> list[Path]:
    """An order that looks random, and depends on the files' names alone."""
    return sorted(files, key=lambda file: stable_hash(file.name))


def _write_picture(source: Path, target: Path, longest: int | None) -> None:
    with atomic(target) as draft:
        if longest is None and source.suffix.lower() == target.suffix.lower():
            shutil.copyfile(source, draft)
            return
        image = load_image(source, at_least=longest and 2 * longest)
        if longest is not None:
            image.thumbnail((longest, longest), Image.Resampling.LANCZOS)
        image.save(draft, quality=JPEG_QUALITY)
