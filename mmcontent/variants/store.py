"""What an engine paints, and the places that keep it: files, shards or nowhere.

A variant's name is a hash of everything that shapes its pixels, so a stored variant is never out of date.
"""

import hashlib
import io
import json
import tarfile
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from mmcontent.records.images import UnreadableImage, load_image
from mmcontent.records.lazy import ArchivedImage
from mmcontent.utils import distributed
from mmcontent.utils.files import atomic, write_json
from mmcontent.utils.outputs import Inputs, output_folder

IMAGES_PER_SHARD = 5000
FAILURE = "spoilt"  # the key of a note that holds a failure's reason
RESULTS = ("manifest.csv", "verdicts.csv", "contact_sheet.png", "gate.html", "shards/*")


def variants_folder(
    folder: Path, command: str, *, inputs: Inputs = (), overwrite: bool = False
) -> AbstractContextManager[None]:
    """Guard a block that writes variants into a folder, so that it replaces no file that a user made or changed."""
    return output_folder(folder, command, inputs=inputs, overwrite=overwrite, writes=RESULTS)


class GeneratedImage(NamedTuple):
    """A painted variant.

    Attributes:
        pixels: uint8 [height, width, 3].
        placement: The 3 x 3 matrix from the unit square to the bounds of the object, or of its foremost copy.
    """

    pixels: np.ndarray
    placement: np.ndarray


class GenerationFailure(NamedTuple):
    """What an engine returns for a picture that must not be kept, even when the gate is off."""

    reason: str


Outcome = GeneratedImage | GenerationFailure


def encode(name: str, pixels: np.ndarray) -> bytes:
    """The contents of the image file `name`."""
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, Image.registered_extensions()[Path(name).suffix], quality=92, subsampling=0)
    return content.getvalue()


class Store:
    """The base of stores, which keeps nothing. It serves for variants that are painted on the fly."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def has(self, name: str) -> bool:
        return False

    def load(self, name: str) -> Outcome | None:
        """None if the variant is yet to be painted, or was damaged since."""
        return None

    def save(self, name: str, outcome: Outcome) -> Outcome:
        """Returns the outcome as `load` would give it, so that a resumed run judges the same pixels."""
        if isinstance(outcome, GenerationFailure):
            self._write(name, None, {FAILURE: outcome.reason})
            return outcome
        content = encode(name, outcome.pixels)
        note = {"placement": outcome.placement.tolist()}
        self._write(name, content, note)
        return _decoded(content, note)

    def locate(self, name: str) -> Path | ArchivedImage:
        """Where the picture is, or would be."""
        return self.folder / "images" / name

    def close(self) -> None:
        """Finish any file that is open."""

    def _write(self, name: str, content: bytes | None, note: dict[str, Any]) -> None:
        """Keep the picture, unless it failed, and then its note."""


class FileStore(Store):
    """A picture in `images/` and a note in `notes/` for each variant."""

    def has(self, name: str) -> bool:
        return self._note_file(name).exists()

    def load(self, name: str) -> Outcome | None:
        try:
            note = json.loads(self._note_file(name).read_bytes())
            if FAILURE in note:
                return GenerationFailure(note[FAILURE])
            return _decoded(self.image_file(name).read_bytes(), note)
        except (OSError, ValueError, KeyError, UnreadableImage):
            return None

    def image_file(self, name: str) -> Path:
        return self.folder / "images" / name

    def copy_to(self, other: "FileStore", name: str) -> None:
        """Copy a variant, if it is here and there is room for it there."""
        with suppress(OSError, ValueError):
            other._write(name, self.image_file(name).read_bytes(), json.loads(self._note_file(name).read_bytes()))

    def _write(self, name: str, content: bytes | None, note: dict[str, Any]) -> None:
        if content is not None:
            with atomic(self.image_file(name)) as draft:
                draft.write_bytes(content)
        write_json(self._note_file(name), note)

    def _note_file(self, name: str) -> Path:
        return self.folder / "notes" / f"{name}.json"


class ShardStore(FileStore):
    """Pictures in tar files in `images/`, each with one file of notes in `notes/`. Single files are still read.

    Each process appends to a shard of its own, and a note follows its picture, so a killed job loses no finished work.
    """

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._notes: dict[str, dict[str, Any]] = {}
        self._archive: tarfile.TarFile | None = None
        self._shard = ""
        self._number = 0
        self._count = 0
        for file in sorted(folder.glob("notes/shard-*.jsonl")):
            self._number = int(file.stem.split("-")[1]) + 1
            for line in file.read_bytes().splitlines():
                with suppress(ValueError, KeyError):
                    note = json.loads(line)
                    self._notes[note["name"]] = note

    def has(self, name: str) -> bool:
        return name in self._notes or super().has(name)

    def load(self, name: str) -> Outcome | None:
        if name not in self._notes:
            return super().load(name)
        note = self._notes[name]
        if FAILURE in note:
            return GenerationFailure(note[FAILURE])
        with suppress(OSError, UnreadableImage):
            content = self._archived(note).read_bytes()
            if _digest(content) == note["digest"]:
                return _decoded(content, note)
        return None

    def locate(self, name: str) -> Path | ArchivedImage:
        note = self._notes.get(name, {})
        return self._archived(note) if "offset" in note else super().locate(name)

    def close(self) -> None:
        if self._archive:
            self._archive.close()
        self._archive = None

    def _write(self, name: str, content: bytes | None, note: dict[str, Any]) -> None:
        if self._archive is None or self._count == IMAGES_PER_SHARD:
            self._archive = self._next_shard()
        note = {"name": name, "shard": self._shard, **note}
        if content is not None:
            header = tarfile.TarInfo(name)
            header.size = len(content)
            offset = self._archive.offset + tarfile.BLOCKSIZE
            self._archive.addfile(header, io.BytesIO(content))
            self._archive.fileobj.flush()  # type: ignore[attr-defined]
            note |= {"offset": offset, "size": len(content), "digest": _digest(content)}
        with (self.folder / "notes" / f"{self._shard}.jsonl").open("a") as file:
            file.write(json.dumps(note) + "\n")
        self._notes[name] = note
        self._count += 1

    def _next_shard(self) -> tarfile.TarFile:
        self.close()
        self._shard = f"shard-{self._number:06}-{distributed.rank()}"
        self._number += 1
        self._count = 0
        for part in ("images", "notes"):
            (self.folder / part).mkdir(parents=True, exist_ok=True)
        return tarfile.open(self.folder / "images" / f"{self._shard}.tar", "w", format=tarfile.USTAR_FORMAT)

    def _archived(self, note: dict[str, Any]) -> ArchivedImage:
        archive = self.folder / "images" / f"{note['shard']}.tar"
        return ArchivedImage(archive, note["name"], note["offset"], note["size"], note["digest"])


STORES = {"files": FileStore, "shards": ShardStore, "none": Store}


def _decoded(content: bytes, note: dict[str, Any]) -> GeneratedImage:
    return GeneratedImage(np.asarray(load_image(io.BytesIO(content))), np.array(note["placement"]))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
