"""The contact sheet: source images beside their variants and captions, to check by eye."""

from collections.abc import Sequence
from pathlib import Path

from mmcontent.records.grid import Cell, draw_grid
from mmcontent.records.record import Record

ROWS, COLUMNS = 12, 8


def write_contact_sheet(path: Path, variants_by_source: Sequence[Sequence[Record]]) -> None:
    step = max(1.0, len(variants_by_source) / ROWS)
    shown = [variants_by_source[int(row * step)] for row in range(min(ROWS, len(variants_by_source)))]
    rows = [
        [
            Cell(variants[0].source, variants[0].instance, "black"),
            *(Cell(v.image, v.caption or ", ".join(v.style.values())) for v in variants[:COLUMNS]),
        ]
        for variants in shown
    ]
    draw_grid(path, rows, {0: "Source", 1: "Variants"}, lines=4)
