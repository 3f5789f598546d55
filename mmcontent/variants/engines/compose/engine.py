"""The compose engine: variants made by cutting and pasting, with no generator weights."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from mmcontent.utils.errors import UserError
from mmcontent.utils.hashing import digest, file_digest
from mmcontent.variants.captions.prompts import SETTING
from mmcontent.variants.edits import Choice, Edit, Vocabulary
from mmcontent.variants.engines.base import Engine, VariantSpec
from mmcontent.variants.engines.compose.backgrounds import BACKGROUNDS, background_photos, paint_background
from mmcontent.variants.engines.compose.canvas import to_bytes
from mmcontent.variants.engines.compose.clutter import OCCLUDERS, scatter, surround
from mmcontent.variants.engines.compose.finishes import EXPOSURES, LIGHTS, MEDIA, expose, relight
from mmcontent.variants.engines.compose.layout import (
    COUNTS,
    FRAMINGS,
    POSES,
    arrange,
    frame_object,
    frame_photo,
    reframe,
)
from mmcontent.variants.masks.cutouts import Source
from mmcontent.variants.store import GeneratedImage

EFFECTS = {
    "background": [*BACKGROUNDS],
    "clutter": ["scattered", "surrounded"],
    "count": [*COUNTS],
    "pose": [*POSES],
    "occlusion": [*OCCLUDERS],
    "light": [*LIGHTS, *EXPOSURES],
    "medium": [*MEDIA],
}
NEED_CUTOUT = {"background", "clutter", "count"}  # properties that a whole image keeps
STRANGERS_DRAWN = 16  # sources, among which `surrounded` looks for unlike objects
MAX_STRANGERS = 4


class Composer(Engine):
    """Pastes the object into painted scenes, and changes their light, camera and medium."""

    needs_masks = True
    is_cheap = True
    version = 2
    may_surround = True  # whether a vocabulary may put other instances around the object

    def choices(self, index: int, mode: str | None) -> Mapping[str, Sequence[Choice]]:
        allowed = self.sources.allowed(self.sources.records[index].instance)
        has_strangers = self.may_surround and bool(self._strangers(index, 0))
        return paintable(allowed, self.sources.looks[index].is_cut_out, has_strangers)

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
        clutter = [self.sources.load(other, 256).cutout() for other in self._clutter(spec)]
        return compose(source, spec.edit, clutter, spec.seed, self.size)

    @cached_property
    def _photos(self) -> dict[str, list[str]]:
        """The digests of the photos in each folder of backgrounds."""
        background_photos.cache_clear()  # the folders may have changed since this process's last job
        properties = self.sources.vocabulary.properties
        folders = {choice.images for choices in properties.values() for choice in choices if choice.images}
        return {folder: [file_digest(path) for path in background_photos(folder)] for folder in folders}

    def _clutter(self, spec: VariantSpec) -> list[int]:
        """The other sources that a variant shows. Only the effect `surrounded` has any."""
        if spec.edit.effect("clutter") != "surrounded":
            return []
        return self._strangers(spec.source, spec.seed) or self._strangers(spec.source, 0)

    def _strangers(self, source: int, seed: int) -> list[int]:
        """A few cut-out sources that could not be mistaken for this one."""
        drawn = np.random.default_rng(seed).integers(len(self.sources.records), size=STRANGERS_DRAWN)
        unlike = drawn[~self.sources.lookalikes.resembling(source, drawn)]
        return [int(index) for index in unlike if self.sources.looks[index].is_cut_out][:MAX_STRANGERS]


def compose(source: Source, edit: Edit, clutter: Sequence[np.ndarray], seed: int, size: int) -> GeneratedImage:
    """Paint one variant, from back to front.

    Args:
        source: The image and its mask.
        edit: What to paint.
        clutter: For the effect `surrounded`: cut-outs of other things, as premultiplied RGBA.
        seed: Decides all that the edit leaves open.
        size: The result's longer side.
    """
    rng = np.random.default_rng(seed)
    pose = edit.effect("pose")
    if source.mask is None:
        if pose in FRAMINGS:
            canvas, spot = frame_photo(source.pixels, pose, size, rng)
        else:
            canvas, spot = reframe(source.pixels, pose, size, rng)
    else:
        canvas = paint_background(edit.choices.get("background"), size, rng)
        if edit.effect("clutter") == "scattered":
            canvas = scatter(canvas, rng)
        if edit.effect("clutter") == "surrounded":
            canvas = surround(canvas, clutter, rng)
        if pose in FRAMINGS and not edit.effect("count"):
            canvas, spot = frame_object(canvas, source.cutout(), pose, rng)
        else:
            canvas, spot = arrange(canvas, source.cutout(), edit.effect("count"), pose, rng)
    if occluder := edit.effect("occlusion"):
        OCCLUDERS[occluder](canvas, spot, rng)
    light = edit.effect("light")
    pixels = to_bytes(255 * (expose(canvas, light, rng) if light in EXPOSURES else relight(canvas, light, rng)))
    if medium := edit.effect("medium"):
        pixels = MEDIA[medium](pixels, rng)
    return GeneratedImage(pixels, spot.placement)


def check_vocabulary(vocabulary: Vocabulary, path: str) -> None:
    """Refuse an effect that does not exist, and a background folder with no images."""
    for name, choices in vocabulary.properties.items():
        for choice in choices:
            if choice.images:
                background_photos(choice.images)
            if choice.effect and choice.effect not in EFFECTS.get(name, ()):
                known = ", ".join(EFFECTS.get(name, ())) or "no effect for that property"
                raise UserError(f"{path}: compose cannot paint the {name} '{choice.effect}'. It has: {known}.")


def paintable(
    allowed: Mapping[str, Sequence[Choice]], is_cut_out: bool, has_strangers: bool = False
) -> dict[str, list[Choice]]:
    """The choices that compose can make come true for one source. Any others are words for prompts alone."""
    properties = set(EFFECTS)
    impossible = set()
    if not is_cut_out:
        properties -= NEED_CUTOUT
        impossible |= {"small", "tiny"}
    if not has_strangers:
        impossible.add("surrounded")

    def can_paint(name: str, choice: Choice) -> bool:
        if name not in properties:
            return name not in EFFECTS and bool(choice.name) and not choice.words  # it only steers other choices
        is_painted = bool(choice.effect or choice.images) or not choice.words or name == "medium"
        return is_painted and choice.effect not in impossible

    kept = {name: [choice for choice in choices if can_paint(name, choice)] for name, choices in allowed.items()}
    return {name: choices for name, choices in kept.items() if choices}


def is_camera_shot(edit: Edit) -> bool:
    """Whether the edit only crops and degrades the picture, so that nothing can take the object's place."""
    hides_object = edit.effect("count") or edit.effect("occlusion") or edit.changes_medium
    return edit.effect("pose") in FRAMINGS and not hides_object
