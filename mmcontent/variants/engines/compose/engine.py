"""The compose engine: variants made by cutting and pasting, with no generator weights."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from mmcontent.utils.hashing import digest, file_digest
from mmcontent.variants.captions.prompts import SETTING
from mmcontent.variants.edits import BORROWED, Choice
from mmcontent.variants.engines.base import Engine, VariantSpec
from mmcontent.variants.engines.compose.backgrounds import background_photos
from mmcontent.variants.engines.compose.effects import NEED_OTHERS, compose, is_camera_shot, paintable
from mmcontent.variants.masks.cutouts import Source
from mmcontent.variants.store import GeneratedImage

STRANGERS_DRAWN = 16
MAX_STRANGERS = 4


class Composer(Engine):
    """Pastes the object into painted scenes, and changes their light, camera and medium."""

    needs_masks = True
    is_cheap = True
    version = 2

    def choices(self, index: int, mode: str | None) -> Mapping[str, Sequence[Choice]]:
        allowed = self.sources.allowed(self.sources.records[index].instance)
        return paintable(allowed, self.sources.looks[index].is_cut_out, bool(self.sources.unlike(index)))

    def shows(self, name: str, choice: Choice) -> bool:
        return bool(name == SETTING or choice.effect or choice.images)

    def is_gated(self, spec: VariantSpec) -> bool:
        return not is_camera_shot(spec.edit)

    def file_name(self, spec: VariantSpec) -> str:
        painted = {
            name: (choice.effect, choice.colours, choice.images and self._photos[choice.images])
            for name, choice in spec.edit.choices.items()
        }
        clutter = [self.sources.digests[other] for other in self._clutter(spec)]
        return f"{digest(self.version, spec.series, spec.seed, self.size, painted, clutter)[:20]}.jpg"

    def paint(self, source: Source, spec: VariantSpec) -> GeneratedImage:
        others = self._clutter(spec)
        lender = None
        if others and spec.edit.effect("background") == BORROWED:
            lender = self.sources.load(others[0], 2 * self.size)
        return compose(source, spec.edit, list(map(self.sources.cutout, others)), spec.seed, self.size, lender)

    @cached_property
    def _photos(self) -> dict[str, list[str]]:
        """The digests of the photos in each folder of backgrounds."""
        properties = self.sources.vocabulary.properties
        folders = {choice.images for choices in properties.values() for choice in choices if choice.images}
        return {folder: [file_digest(path) for path in background_photos(folder)] for folder in folders}

    def _clutter(self, spec: VariantSpec) -> list[int]:
        if spec.edit.effect("clutter") == "surrounded":
            return self._strangers(spec)
        is_needed = any(choice.effect in NEED_OTHERS for choice in spec.edit.choices.values())
        return self.sources.clutter(spec.source, spec.seed) if is_needed else []

    def _strangers(self, spec: VariantSpec) -> list[int]:
        """Unlike objects from all of the data. From a small pool, a model would learn to overlook just those."""
        drawn = np.random.default_rng(spec.seed).integers(len(self.sources.records), size=STRANGERS_DRAWN)
        unlike = drawn[~self.sources.lookalikes.resembling(spec.source, drawn)]
        found = [int(index) for index in unlike if self.sources.looks[index].is_cut_out]
        return found[:MAX_STRANGERS] or self.sources.clutter(spec.source, spec.seed)
