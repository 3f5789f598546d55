"""The effects that a vocabulary may name, and painting them one over another."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from mmcontent.utils.errors import UserError
from mmcontent.variants.edits import Choice, Edit, Vocabulary
from mmcontent.variants.engines.compose.backgrounds import BACKGROUNDS, background_photos, paint_background
from mmcontent.variants.engines.compose.finishes import LIGHTS, MEDIA, relight
from mmcontent.variants.engines.compose.layout import COUNTS, POSES, alone, arrange, reframe, scatter
from mmcontent.variants.engines.compose.occluders import OCCLUDERS
from mmcontent.variants.engines.compose.shapes import SHAPES
from mmcontent.variants.masks.cutouts import Source
from mmcontent.variants.store import GeneratedImage

EFFECTS = {
    "background": [*BACKGROUNDS],
    "clutter": ["scattered"],
    "count": [*COUNTS],
    "pose": [*POSES],
    "occlusion": [*OCCLUDERS],
    "light": [*LIGHTS],
    "medium": [*MEDIA, *SHAPES],
}
NEED_OTHERS = {"scattered", "retextured"}  # effects that are made of other things


def check_vocabulary(vocabulary: Vocabulary, path: str | Path | None) -> None:
    for name, choices in vocabulary.properties.items():
        for choice in choices:
            if choice.images:
                background_photos(choice.images)
            if choice.effect and choice.effect not in EFFECTS.get(name, ()):
                known = ", ".join(EFFECTS.get(name, ())) or "no effect for that property"
                raise UserError(f"{path}: compose cannot paint the {name} '{choice.effect}'. It has: {known}.")


def paintable(allowed: Mapping[str, Sequence[Choice]], is_cut_out: bool, has_clutter: bool) -> dict[str, list[Choice]]:
    """The choices that compose can make come true. Any others are words for prompts alone."""
    names = set(EFFECTS) - (set() if is_cut_out else {"background", "clutter", "count"})
    names -= set() if has_clutter else {"clutter"}
    beyond = set() if is_cut_out and has_clutter else {"retextured"} if is_cut_out else set(SHAPES)
    kept = {
        name: [
            choice
            for choice in choices
            if (choice.effect or choice.images or not choice.words or name == "medium") and choice.effect not in beyond
        ]
        for name, choices in allowed.items()
        if name in names
    }
    return {name: choices for name, choices in kept.items() if choices}


def compose(source: Source, edit: Edit, clutter: Sequence[np.ndarray], seed: int, size: int) -> GeneratedImage:
    """Paint one variant. `clutter` holds cut-outs of things that do not resemble the object."""
    rng = np.random.default_rng(seed)
    effect = {name: choice.effect for name, choice in edit.choices.items()}
    if draw := SHAPES.get(effect.get("medium") or ""):
        layer, placement = alone(source.cutout(), effect.get("pose"), size, rng)
        return GeneratedImage(_pixels(draw(layer, clutter, rng)), placement)
    if source.mask is None:
        canvas, spot = reframe(source.pixels, effect.get("pose"), size, rng)
    else:
        canvas = paint_background(edit.choices.get("background"), size, rng)
        if effect.get("clutter"):
            canvas = scatter(canvas, clutter, rng)
        canvas, spot = arrange(canvas, source.cutout(), effect.get("count"), effect.get("pose"), rng)
    if occluder := effect.get("occlusion"):
        OCCLUDERS[occluder](canvas, spot, rng)
    pixels = _pixels(relight(canvas, effect.get("light"), rng))
    if medium := effect.get("medium"):
        pixels = MEDIA[medium](pixels, rng)
    return GeneratedImage(pixels, spot.placement)


def _pixels(canvas: np.ndarray) -> np.ndarray:
    return (canvas.clip(0, 1) * 255).round().astype(np.uint8)
