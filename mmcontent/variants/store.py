"""An engine's results, and the folder that stores them.

A variant's name is a hash of everything that shapes its pixels, so a stored variant is never out of date.
"""

import io
import json
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from mmcontent.records.images import UnreadableImage, load_image
from mmcontent.utils.files import atomic, write_json
from mmcontent.utils.outputs import Inputs, output_folder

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


class Store:
    """A folder with a picture in `images/` and a note in `notes/` for each variant."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()

    def image_file(self, name: str) -> Path:
        return self.folder / "images" / name

    def has(self, name: str) -> bool:
        return self._note_file(name).exists()

    def load(self, name: str) -> Outcome | None:
        """None if the variant is yet to be painted, or was damaged since."""
        try:
            note = json.loads(self._note_file(name).read_bytes())
            if FAILURE in note:
                return GenerationFailure(note[FAILURE])
            return _decoded(self.image_file(name).read_bytes(), note)
        except (OSError, ValueError, KeyError, UnreadableImage):
            return None

    def save(self, name: str, outcome: Outcome) -> Outcome:
        """Returns the outcome as `load` would give it, so that a resumed run judges the same pixels."""
        if isinstance(outcome, GenerationFailure):
            write_json(self._note_file(name), {FAILURE: outcome.reason})
            return outcome
        file = io.BytesIO()
        kind = Image.registered_extensions()[Path(name).suffix]
        Image.fromarray(outcome.pixels).save(file, kind, quality=92, subsampling=0)
        note = {"placement": outcome.placement.tolist()}
        self._write(name, file.getvalue(), note)
        return _decoded(file.getvalue(), note)

    def copy_to(self, other: "Store", name: str) -> None:
        """Copy a variant, if it is here and there is room for it there."""
        with suppress(OSError, ValueError):
            other._write(name, self.image_file(name).read_bytes(), json.loads(self._note_file(name).read_bytes()))

    def _write(self, name: str, content: bytes, note: dict[str, Any]) -> None:
        with atomic(self.image_file(name)) as draft:
            draft.write_bytes(content)
        write_json(self._note_file(name), note)  # last, since it marks the variant as finished

    def _note_file(self, name: str) -> Path:
        return self.folder / "notes" / f"{name}.json"


def _decoded(content: bytes, note: dict[str, Any]) -> GeneratedImage:
    return GeneratedImage(np.asarray(load_image(io.BytesIO(content))), np.array(note["placement"]))
