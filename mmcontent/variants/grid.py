"""A picture of labelled thumbnails in rows."""

import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont, ImageOps

from mmcontent.records.images import load_image
from mmcontent.utils.files import atomic

TILE = 160  # pixels, as are the others
GAP = 10
LINE = 13
HEADING = 36


class Thumbnail(NamedTuple):
    """A thumbnail, or an empty place, with its label."""

    image: Path | Image.Image | None
    label: str = ""
    frame: str | None = None  # a colour


def draw_grid(path: Path, rows: Sequence[Sequence[Thumbnail]], headings: Mapping[int, str], lines: int) -> None:
    """Each heading starts a group of columns. Labels wrap to at most `lines` lines."""

    def left(column: int) -> int:
        return GAP + column * (TILE + GAP) + 2 * GAP * sum(0 < start <= column for start in headings)

    pitch = TILE + lines * LINE + 2 * GAP
    sheet = Image.new("RGB", (left(max(map(len, rows))), HEADING + len(rows) * pitch), "white")
    draw = ImageDraw.Draw(sheet)
    small = dejavu_sans(11)
    for column, heading in headings.items():
        draw.text((left(column), GAP), heading, "black", dejavu_sans(16))
    for index, row in enumerate(rows):
        for column, cell in enumerate(row):
            x = left(column)
            y = HEADING + index * pitch
            if cell.image:
                sheet.paste(ImageOps.pad(load_image(cell.image, TILE), (TILE, TILE), color="white"), (x, y))
            if cell.frame:
                draw.rectangle((x - 2, y - 2, x + TILE + 1, y + TILE + 1), outline=cell.frame, width=3)
            for number, line in enumerate(textwrap.wrap(cell.label, 27, max_lines=lines, placeholder="…")):
                draw.text((x, y + TILE + 4 + number * LINE), line, "#333333", small)
    with atomic(path) as draft:
        sheet.save(draft, compress_level=3)


def dejavu_sans(size: int) -> ImageFont.FreeTypeFont:
    """matplotlib's DejaVu Sans, which has the accented, Greek and Cyrillic letters that Pillow's own lacks."""
    import matplotlib

    return ImageFont.truetype(Path(matplotlib.get_data_path()) / "fonts/ttf/DejaVuSans.ttf", size)
