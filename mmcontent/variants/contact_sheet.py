"""The contact sheet: source images beside their variants and captions, to check by eye."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from mmcontent.records.grid import Cell, draw_grid
from mmcontent.records.lazy import LazyImage
from mmcontent.records.record import Record

ROWS = 12
COLUMNS = 8


def write_contact_sheet(
    path: Path, variants_by_source: Sequence[Sequence[Record]], lazy: Mapping[Path, LazyImage]
) -> None:
    """Draw a row for each of some evenly spaced sources. `lazy` has the variants that are not files."""
    step = max(1.0, len(variants_by_source) / ROWS)
    rows = []
    for row in range(min(ROWS, len(variants_by_source))):
        variants = variants_by_source[int(row * step)]
        cells = [Cell(variants[0].source, variants[0].instance, "black")]
        for variant in variants[:COLUMNS]:
            image = lazy[variant.image].load() if variant.image in lazy else variant.image
            cells.append(Cell(image, variant.caption or ", ".join(variant.style.values())))
        rows.append(cells)
    draw_grid(path, rows, {0: "Source", 1: "Variants"}, lines=4)
