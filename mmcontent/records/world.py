"""A rendered world of patterned objects, for the demo and for tests. It shares no scene with `compose`.

`world:train` is a catalogue. `world:gallery` is a catalogue of other instances of the same classes, and
`world:queries` shows those in busy settings. A last part, as in `world:train:500`, sets the number of instances.
"""

import colorsys
import re
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFilter

from mmcontent.records.manifest import write_manifest
from mmcontent.records.record import Record
from mmcontent.utils.cache import cache_home
from mmcontent.utils.errors import UserError
from mmcontent.utils.files import shared_folder

VERSION = 1  # names the cached files: raise it when the pictures change
SIZE, UNIT = 224, 4  # shapes are drawn on a grid of 100, at UNIT pixels a step
QUERIES_EACH = 4

COLOURS = {
    "red": "#cf2e2e", "orange": "#ef8a1f", "yellow": "#f1d232", "green": "#35a04a", "blue": "#2b62cf",
    "purple": "#8a42b8", "pink": "#f08fb8", "brown": "#7d4f2a", "black": "#26262a", "teal": "#1fa9a6",
}  # fmt: skip
PATTERNS = ("stripes", "dots", "checks", "zigzags", "rings", "crosses")

# Each class is a patterned body, then plain parts: (method of ImageDraw, points, colour).
Part = tuple[str, tuple[int, ...], str]
SHAPES: dict[str, list[Part]] = {
    "mug": [
        ("polygon", (12, 20, 70, 20, 68, 80, 62, 86, 20, 86, 14, 80), ""),
        ("ellipse", (12, 13, 70, 27), "#4b3527"),
        ("line", (69, 32, 84, 31, 91, 40, 91, 58, 83, 68, 68, 70), "#777777"),
    ],
    "bottle": [
        ("polygon", (44, 10, 56, 10, 57, 28, 69, 42, 69, 93, 66, 96, 34, 96, 31, 93, 31, 42, 43, 28), ""),
        ("rectangle", (42, 3, 58, 11), "#8d8d92"),
    ],
    "t-shirt": [
        ("polygon", (38, 12, 45, 20, 55, 20, 62, 12, 78, 17, 96, 38, 83, 48, 74, 39, 74, 90, 26, 90, 26, 39,
                     17, 48, 4, 38, 22, 17), ""),
    ],
    "fish": [
        ("polygon", (4, 52, 14, 38, 32, 28, 40, 17, 56, 30, 76, 46, 96, 28, 90, 51, 96, 74, 76, 56, 56, 70,
                     46, 82, 36, 73, 16, 66), ""),
        ("ellipse", (14, 43, 23, 52), "#f4f4f4"),
        ("ellipse", (16, 45, 21, 50), "#111111"),
    ],
    "car": [
        ("polygon", (3, 68, 4, 50, 22, 45, 33, 27, 66, 27, 78, 45, 95, 50, 97, 68), ""),
        ("polygon", (29, 45, 37, 32, 63, 32, 71, 45), "#bfe0ee"),
        ("ellipse", (15, 58, 34, 77), "#1b1b1b"),
        ("ellipse", (66, 58, 85, 77), "#1b1b1b"),
    ],
    "umbrella": [
        ("polygon", (4, 50, 9, 33, 21, 19, 36, 11, 50, 9, 64, 11, 79, 19, 91, 33, 96, 50, 84, 46, 73, 51,
                     61, 46, 50, 51, 39, 46, 27, 51, 16, 46), ""),
        ("line", (50, 52, 50, 88, 46, 94, 39, 94, 35, 87), "#55402e"),
    ],
}  # fmt: skip


class Thing(NamedTuple):
    label: str
    colour: str
    ink: str
    pattern: str
    number: int

    @property
    def caption(self) -> str:
        return f"{'an' if self.colour == 'orange' else 'a'} {self.colour} {self.label} with {self.ink} {self.pattern}"


def world_manifest(name: str) -> Path:
    """Render the named set, unless it is cached, and return its manifest."""
    if not (match := re.fullmatch(r"world:(train|gallery|queries)(?::([1-9]\d*))?", name)):
        raise UserError(f"Unknown data set '{name}'. Use world:train, world:gallery or world:queries.")
    split, count = match[1], int(match[2] or (30 if match[1] == "train" else 24))
    folder = cache_home() / f"world-{VERSION}" / f"{split}-{count}"
    if not folder.exists():
        with shared_folder(folder) as draft:
            write_manifest(draft / "manifest.csv", _render(split, count, draft.resolve()))
    return folder / "manifest.csv"


def things(count: int, unseen: bool) -> list[Thing]:
    """Instances, class by class in turn. No unseen one has the colours and pattern of a seen one of its class."""
    designs = [design for design in product(COLOURS, COLOURS, PATTERNS) if design[0] != design[1]]
    pools = [
        [designs[index] for index in np.random.default_rng(seed).permutation(len(designs))[unseen::2]]
        for seed in range(len(SHAPES))
    ]
    made = []
    for index in range(count):
        turn, shape = divmod(index, len(SHAPES))
        colour, ink, pattern = pools[shape][turn % len(pools[shape])]
        made.append(Thing(list(SHAPES)[shape], colour, ink, pattern, 2 * index + unseen))
    return made


def _render(split: str, count: int, folder: Path) -> Iterator[Record]:
    for thing in things(count, unseen=split != "train"):
        instance, rng = f"{thing.label}-{thing.number}", np.random.default_rng(thing.number)
        cloth = fabric(thing.pattern, COLOURS[thing.colour], COLOURS[thing.ink], rng.uniform(11, 17), rng.random())
        picture = sprite(thing.label, cloth)
        for view in range(QUERIES_EACH if split == "queries" else 1):
            path = folder / f"{instance}-{view}.png"
            if split == "queries":
                _in_a_setting(picture, np.random.default_rng([thing.number, view])).save(path)
            else:
                picture.resize((SIZE, SIZE), Image.Resampling.LANCZOS).save(path, compress_level=1)
            yield Record(path, instance, thing.caption, thing.label)


def sprite(label: str, cloth: Image.Image) -> Image.Image:
    """An object of a class, cut from a `fabric`, on a transparent ground."""
    (_, body, _), *parts = SHAPES[label]
    picture, outline = cloth.convert("RGBA"), Image.new("L", cloth.size)
    ImageDraw.Draw(outline).polygon([value * UNIT for value in body], 255)
    picture.putalpha(outline)
    draw = ImageDraw.Draw(picture)
    draw.polygon([value * UNIT for value in body], outline="#333333", width=UNIT // 2)
    for method, points, colour in parts:
        extra = {"width": 5 * UNIT, "joint": "curve"} if method == "line" else {}
        getattr(draw, method)([value * UNIT for value in points], fill=colour, **extra)
    return picture


def fabric(pattern: str, ground: str, ink: str, period: float, phase: float) -> Image.Image:
    side = 100 * UNIT
    y, x = np.mgrid[:side, :side] / (UNIT * period) + phase
    across, down = np.abs(x % 1 - 0.5), np.abs(y % 1 - 0.5)
    radius = np.hypot(across, down)
    inked = {
        "stripes": down < 0.2,
        "dots": radius < 0.27,
        "checks": (across < 0.25) ^ (down < 0.25),
        "zigzags": (y + across) % 1 < 0.35,
        "rings": (radius > 0.22) & (radius < 0.38),
        "crosses": (np.minimum(across, down) < 0.09) & (np.maximum(across, down) < 0.33),
    }[pattern]
    over, under = (Image.new("RGB", (side, side), colour) for colour in (ink, ground))
    return Image.composite(over, under, Image.fromarray(inked))


def _in_a_setting(picture: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Small and turned, among bright blobs, beams or blocks, under tinted light."""

    def colour(least: float, most: float) -> tuple[int, ...]:
        hsv = rng.random(), rng.uniform(least, most), rng.uniform(0.85 - most / 2, 1)
        return tuple(round(255 * value) for value in colorsys.hsv_to_rgb(*hsv))

    scene, kind = (
        Image.new("RGB", (SIZE, SIZE), colour(0.2, 0.7)),
        rng.choice(["ellipse", "line", "rectangle"]),
    )
    draw = ImageDraw.Draw(scene)
    for x, y, width, height in rng.uniform((-30, -30, 15, 15), (SIZE, SIZE, 80, 80), (24, 4)).tolist():
        if kind == "line":
            draw.line((x, -10, y, SIZE + 10), colour(0.2, 0.9), round(width / 5))
        else:
            getattr(draw, kind)((x, y, x + width, y + height), fill=colour(0.2, 0.9))
    scene = scene.filter(ImageFilter.GaussianBlur(rng.uniform(0.5, 2.5)))
    side = round(SIZE * rng.uniform(0.45, 0.7))
    placed = picture.rotate(rng.uniform(-50, 50), Image.Resampling.BICUBIC, expand=True)
    placed = placed.resize((side * placed.width // picture.width,) * 2, Image.Resampling.LANCZOS)
    left, top = ((SIZE - placed.width) / 2 + rng.uniform(-30, 30, 2)).astype(int).tolist()
    scene.paste(placed, (left, top), placed)
    lit = ImageChops.multiply(scene, Image.new("RGB", scene.size, colour(0, 0.25)))
    return lit.filter(ImageFilter.GaussianBlur(rng.uniform(0, 1)))
