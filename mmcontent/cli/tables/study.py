"""What the `study` commands print."""

from collections.abc import Mapping, Sequence
from typing import Any

from mmcontent.cli.tables.base import print_table


def print_simulations(rows: Sequence[Mapping[str, Any]]) -> None:
    """A row for each simulation, and a column for each block of latents that any of them has."""
    keys = [f"{name}_r2" for name in ("content", "style", "style_from_content", "class", "identity", "private")]
    keys = [key for key in keys if any(row.get(key) is not None for row in rows)]

    def cell(row: Mapping[str, Any], key: str) -> str:
        if row.get(key) is None:
            return ""
        published = row.get(f"published_{key}")
        return f"{row[key]:z.2f}" if published is None else f"{row[key]:z.2f} ({published:.2f})"

    print_table(
        ["R² (published)", *(key.removesuffix("_r2").replace("_", " ") for key in keys)],
        [[f"{row['study']}: {row['setting']}", *(cell(row, key) for key in keys)] for row in rows],
    )
