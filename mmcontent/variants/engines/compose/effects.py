"""The effects that a vocabulary may name, and painting them one over another."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from mmcontent.utils.errors import UserError
from mmcontent.variants.edits import BORROWED, Choice, Edit, Vocabulary
from mmcontent.variants.engines.compose.backgrounds import (
    BACKGROUNDS,
    background_photos,
    borrow_background,
    paint_background,
)
from mmcontent.variants.engines.compose.camera import CAMERAS, EXPOSURES, expose
from mmcontent.variants.engines.compose.canvas import Rng, Spot
from mmcontent.variants.engines.compose.clutter import scatter, surround
from mmcontent.variants.engines.compose.finishes import LIGHTS, MEDIA, relight
from mmcontent.variants.engines.compose.framing import FRAMINGS, frame_object, frame_photo
from mmcontent.variants.engines.compose.layout import COUNTS, POSES, alone, arrange, reframe
from mmcontent.variants.engines.compose.occluders import OCCLUDERS
from mmcontent.variants.engines.compose.shapes import SHAPES
from mmcontent.variants.masks.cutouts import Source
from mmcontent.variants.store import GeneratedImage

FINISHES = MEDIA | CAMERAS
EFFECTS = {
    "background": [*BACKGROUNDS],
    "clutter": ["scattered", "surrounded"],
    "count": [*COUNTS],
    "pose": [*POSES],
    "occlusion": [*OCCLUDERS],
    "light": [*LIGHTS, *EXPOSURES],
    "medium": [*FINISHES, *SHAPES],
}
NEED_OTHERS = {"surrounded", "retextured", BORROWED}  # effects that are made of other source images
NEED_CUTOUT = {"background", "clutter", "count"}  # properties that a whole image keeps


def check_vocabulary(vocabulary: Vocabulary, path: str | Path | None) -> None:
    """Refuse an effect that does not exist, and a background folder with no images."""
    background_photos.cache_clear()  # every job starts here, and the folders may have changed since the last
    for name, choices in vocabulary.properties.items():
        for choice in choices:
            if choice.images:
                background_photos(choice.images)
            if choice.effect and choice.effect not in EFFECTS.get(name, ()):
                known = ", ".join(EFFECTS.get(name, ())) or "no effect for that property"
                raise UserError(f"{path}: compose cannot paint the {name} '{choice.effect}'. It has: {known}.")


def paintable(allowed: Mapping[str, Sequence[Choice]], is_cut_out: bool, has_clutter: bool) -> dict[str, list[Choice]]:
    """The choices that compose can make come true for one source. Any others are words for prompts alone."""
    properties = set(EFFECTS)
    impossible = set()
    if not is_cut_out:
        properties -= NEED_CUTOUT
        impossible |= {*SHAPES, "small", "tiny"}
    if not has_clutter:
        impossible |= {"surrounded", "retextured"}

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


def compose(
    source: Source, edit: Edit, clutter: Sequence[np.ndarray], seed: int, size: int, other: Source | None = None
) -> GeneratedImage:
    """Paint one variant.

    Args:
        source: The image and its mask.
        edit: What to paint.
        clutter: Cut-outs of things that do not resemble the object, as premultiplied RGBA.
        seed: Decides all that the edit leaves open.
        size: The result's longer side.
        other: Another instance's image, to borrow the background of.
    """
    rng = np.random.default_rng(seed)
    medium = edit.effect("medium")
    if medium in SHAPES:
        layer, placement = alone(source.cutout(), edit.effect("pose"), size, rng)
        return GeneratedImage(_pixels(SHAPES[medium](layer, clutter, rng)), placement)
    if source.mask is None:
        canvas, spot = _whole_image(source, edit, size, rng)
    else:
        canvas, spot = _scene(source, edit, clutter, other, size, rng)
    if occluder := edit.effect("occlusion"):
        OCCLUDERS[occluder](canvas, spot, rng)
    light = edit.effect("light")
    pixels = _pixels(expose(canvas, light, rng) if light in EXPOSURES else relight(canvas, light, rng))
    if medium:
        pixels = FINISHES[medium](pixels, rng)
    return GeneratedImage(pixels, spot.placement)


def _whole_image(source: Source, edit: Edit, size: int, rng: Rng) -> tuple[np.ndarray, Spot]:
    pose = edit.effect("pose")
    if pose in FRAMINGS:
        return frame_photo(source.pixels, pose, size, rng)
    return reframe(source.pixels, pose, size, rng)


def _scene(
    source: Source, edit: Edit, clutter: Sequence[np.ndarray], other: Source | None, size: int, rng: Rng
) -> tuple[np.ndarray, Spot]:
    canvas = None
    if other is not None and edit.effect("background") == BORROWED:
        canvas = borrow_background(other, size, rng)
    if canvas is None:
        canvas = paint_background(edit.choices.get("background"), size, rng)
    if edit.effect("clutter") == "scattered":
        canvas = scatter(canvas, rng)
    if edit.effect("clutter") == "surrounded":
        canvas = surround(canvas, clutter, rng)
    pose = edit.effect("pose")
    count = edit.effect("count")
    if pose in FRAMINGS and not count:
        return frame_object(canvas, source.cutout(), pose, rng)
    return arrange(canvas, source.cutout(), count, pose, rng)


def _pixels(canvas: np.ndarray) -> np.ndarray:
    return (canvas.clip(0, 1) * 255).round().astype(np.uint8)
