"""What an engine paints, and the folder that keeps it."""

import json
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from mmcontent.records.images import UnreadableImage, load_image
from mmcontent.utils.files import atomic, write_json


class GeneratedImage(NamedTuple):
    pixels: np.ndarray  # RGB bytes
    placement: np.ndarray  # maps the unit square to the bounds of the object, or of its foremost copy


class GenerationFailure(NamedTuple):
    """In place of a painting that must not be kept, gate or no gate."""

    reason: str


class Store:
    """A file's name covers all that shapes its pixels, so what exists is finished work and is never stale."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def image_file(self, name: str) -> Path:
        return self.folder / "images" / name

    def save(self, name: str, outcome: GeneratedImage | GenerationFailure) -> None:
        if isinstance(outcome, GenerationFailure):
            write_json(self._note_file(name), {"spoilt": outcome.reason})
            return
        with atomic(self.image_file(name)) as draft:
            Image.fromarray(outcome.pixels).save(draft, quality=92, subsampling=0)
        write_json(self._note_file(name), {"placement": outcome.placement.tolist()})

    def load(self, name: str) -> GeneratedImage | GenerationFailure | None:
        """None if it is yet to be painted, or was damaged since."""
        try:
            note = json.loads(self._note_file(name).read_bytes())
            if "spoilt" in note:
                return GenerationFailure(note["spoilt"])
            return GeneratedImage(np.asarray(load_image(self.image_file(name))), np.array(note["placement"]))
        except (OSError, ValueError, KeyError, UnreadableImage):
            return None

    def copy_to(self, other: "Store", name: str) -> None:
        """If there is such a painting here, and room for it there."""
        with suppress(OSError):
            for ours, theirs in zip(self._files(name), other._files(name), strict=True):
                content = ours.read_bytes()
                with atomic(theirs) as draft:
                    draft.write_bytes(content)

    def has(self, name: str) -> bool:
        return self._note_file(name).exists()

    def _files(self, name: str) -> tuple[Path, Path]:
        return self.image_file(name), self._note_file(name)

    def _note_file(self, name: str) -> Path:
        return self.folder / "notes" / f"{name}.json"
