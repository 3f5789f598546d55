"""From the cells that are words to a record. Tables and samples share this."""

import unicodedata
from pathlib import Path
from typing import Any

from mmcontent.records.cells import as_box, as_list
from mmcontent.records.record import Record
from mmcontent.utils import limits
from mmcontent.utils.errors import UserError

Row = dict[str, str]  # the non-empty cells of one record, under our column names


def words_as_record(row: Row, image: Path, origin: str, **fields: Any) -> Record:
    """A record from the cells that are not paths, which must name its instance, and any further `fields`."""
    if len(row.get("caption", "")) > limits.CAPTION:
        raise UserError(f"{origin}: the caption is longer than {limits.CAPTION:,} characters. Shorten it.")
    joined = " ".join(row.values())
    if not (joined.isascii() and joined == " ".join(joined.split())):  # most rows are clean as they are
        row = {name: clean(cell) for name, cell in row.items()}
    if "." in "".join(row):
        for kind in ("content", "style"):
            prefix = f"{kind}."
            fields[kind] = {name.removeprefix(prefix): cell for name, cell in row.items() if name.startswith(prefix)}
    if "negative_caption" in row:
        fields["negative_captions"] = tuple(map(clean, as_list(row["negative_caption"])))
    if "box" in row:
        fields["box"] = as_box(row["box"])
    return Record(
        image=image,
        instance=row["instance"],
        caption=row.get("caption"),
        label=row.get("class"),
        domain=row.get("domain"),
        engine=row.get("engine"),
        seed=row.get("seed"),
        mode=row.get("mode") if "engine" in row else None,
        group=row.get("group"),
        split=row.get("split"),
        origin=origin,
        **fields,
    )


def clean(text: str) -> str:
    return unicodedata.normalize("NFC", " ".join(text.split()))
