"""The modes of the diffusion engine: what each asks of the generator, and what it makes of the answer."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from mmcontent.variants.edits import SCENE, Choice
from mmcontent.variants.engines.base import VariantSpec
from mmcontent.variants.engines.compose.canvas import resized, to_bytes
from mmcontent.variants.engines.compose.layout import FRAMINGS, place
from mmcontent.variants.engines.diffusion.generator import GRID
from mmcontent.variants.masks.cutouts import Source
from mmcontent.variants.store import GeneratedImage


class Plan(NamedTuple):
    """What the generator is given, and how its answer becomes the variant."""

    image: Image.Image
    mask: Image.Image  # white where the generator paints
    finish: Callable[[np.ndarray], GeneratedImage]


def choices_for(mode: str, allowed: Mapping[str, Sequence[Choice]]) -> dict[str, list[Choice]]:
    """The choices that a mode can make come true."""
    kept: dict[str, list[Choice]] = {}
    if mode == "scene":  # the object's own pixels stay, so it stays a photo, single and in full view
        kept = {name: [one for one in choices if one.words or not one.images] for name, choices in allowed.items()}
        kept |= {SCENE: [], "count": [], "occlusion": []}
        kept["medium"] = [one for one in allowed.get("medium", ()) if not (one.effect or one.removes)]
        poses = [one for one in allowed.get("pose", ()) if one.effect or not one.words]
        kept["pose"] = [one for one in poses if one.effect not in FRAMINGS]  # those leave no room for a scene
    elif mode == "restyle":  # where another photo would be no change, each medium is as likely as the next
        kept["medium"] = [one.model_copy(update={"weight": 1}) for one in allowed.get("medium", ()) if one.words]
        kept["light"] = [one for one in allowed.get("light", ()) if one.words]
    return {name: choices for name, choices in kept.items() if choices}


def scene(source: Source, spec: VariantSpec, native: int, size: int) -> Plan:
    """Move and scale the object, paint all around it, and put its own pixels back."""
    pose = spec.edit.choices.get("pose")
    cutout = source.cutout()
    placement = place(cutout, pose.effect if pose else None, size, spec.rng())
    large = placed(cutout, np.diag([native / size, native / size, 1]) @ placement, native)
    around = large[..., 3] < 0.5
    return Plan(
        Image.fromarray(_over(large, np.full((native, native, 3), 128, np.uint8))),
        Image.fromarray(around * np.uint8(255)),
        lambda pixels: GeneratedImage(_over(placed(cutout, placement, size), _scaled(pixels, (size, size))), placement),
    )


def restyle(source: Source, spec: VariantSpec, native: int, size: int) -> Plan:
    """Paint over all of the image, starting from its pixels."""
    canvas, small = _sizes(source, native, size)
    return Plan(
        Image.fromarray(_scaled(np.asarray(source.image), canvas)),
        Image.new("L", canvas, 255),
        lambda pixels: GeneratedImage(_scaled(pixels, small), source.placement(*small)),
    )


def lookalike(source: Source, spec: VariantSpec, native: int, size: int) -> Plan:
    """Keep the scene's own pixels, and paint another object where this one was."""
    assert source.mask is not None
    canvas, small = _sizes(source, native, size)
    reach = 1 + 2 * round(0.05 * max(source.bounds()[2:]))
    room = cv2.dilate(
        (source.mask > 0.1).astype(np.float32), cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (reach,) * 2)
    )
    kept = 1 - _scaled(cv2.blur(room, (1 + reach // 4,) * 2), small)[..., None]
    scenery = np.dstack([_scaled(source.pixels, small) * kept, kept])
    return Plan(
        Image.fromarray(_scaled(np.asarray(source.image), canvas)),
        Image.fromarray((_scaled(room, canvas) > 0.5) * np.uint8(255)),
        lambda pixels: GeneratedImage(_over(scenery, _scaled(pixels, small)), source.placement(*small)),
    )


def caption(source: Source, spec: VariantSpec, native: int, size: int) -> Plan:
    """Paint from the words alone. The generator gets nothing of the source, not even its shape."""
    placement = np.diag([size, size, 1.0])
    return Plan(*blank_canvas(native), lambda pixels: GeneratedImage(_scaled(pixels, (size, size)), placement))


PLANS = {"scene": scene, "restyle": restyle, "lookalike": lookalike, "caption": caption}
# An editor has no mask, so it is told what to change. The variant's caption goes into the braces.
INSTRUCTIONS = {
    "scene": "Replace the grey background so that the picture shows {}. "
    "Keep the object exactly as it is, in the same place and at the same size.",
    "restyle": "Edit the picture so that it shows {}. Keep the object's shape, markings and position.",
    "lookalike": "Replace the object with a different one: {}. Keep everything else as it is.",
    "caption": "Replace this blank picture with {}.",
}


def blank_canvas(side: int) -> tuple[Image.Image, Image.Image]:
    """An empty picture and a mask of all of it, for text-to-image."""
    return Image.new("RGB", (side, side), "white"), Image.new("L", (side, side), 255)


def edges(image: Image.Image) -> Image.Image:
    """What a Canny ControlNet takes."""
    return Image.fromarray(cv2.Canny(np.asarray(image), 100, 200)).convert("RGB")


def placed(cutout: np.ndarray, placement: np.ndarray, side: int) -> np.ndarray:
    """The cut-out on a clear canvas, as premultiplied RGBA."""
    corners = cv2.perspectiveTransform(np.array([[[0.0, 0], [1, 0], [0, 1]]]), placement)[0]
    sprite = resized(cutout, np.linalg.norm(corners[1:] - corners[0], axis=1).max())
    return cv2.warpPerspective(sprite, placement @ np.diag([1 / sprite.shape[1], 1 / sprite.shape[0], 1]), (side, side))


def _sizes(source: Source, native: int, size: int) -> tuple[tuple[int, int], tuple[int, int]]:
    """The generator's canvas, of its usual area and in few enough shapes to batch, and the variant's size."""
    height, width = source.pixels.shape[:2]
    stretch = np.clip(width / height, 0.5, 2) ** 0.5
    step = GRID * max(1, native // (8 * GRID))
    across, down = (step * max(1, round(native * factor / step)) for factor in (stretch, 1 / stretch))
    scale = size / max(width, height)
    return (across, down), (max(1, round(width * scale)), max(1, round(height * scale)))


def _over(layer: np.ndarray, ground: np.ndarray) -> np.ndarray:
    return to_bytes(255 * layer[..., :3] + (1 - layer[..., 3:]) * ground)


def _scaled(values: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return cv2.resize(values, size, interpolation=cv2.INTER_AREA if size[0] < values.shape[1] else cv2.INTER_LINEAR)
