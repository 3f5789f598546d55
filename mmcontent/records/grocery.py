"""Manifests for a clone of the Grocery Store data set (Klasson, Zhang and Kjellström, WACV 2019)."""

import csv
from dataclasses import replace
from pathlib import Path

from mmcontent.records.manifest import write_manifest
from mmcontent.records.record import Record
from mmcontent.utils.errors import UserError
from mmcontent.utils.text import decode_text


def prepare_grocery(clone: Path, out: Path) -> dict[Path, int]:
    """Write the catalogue and the three sets of store photos. Returns each manifest's number of rows."""
    root = next((path for path in (clone / "dataset", clone) if (path / "classes.csv").is_file()), None)
    if root is None:
        raise UserError(
            f"{clone} has no dataset/classes.csv. Pass a clone of github.com/marcusklasson/GroceryStoreDataset."
        )
    root = root.resolve()
    products = {}
    for line, row in _rows(root / "classes.csv", columns=5)[1:]:
        name, number, coarse, _, picture = row[:5]
        products[number] = Record(
            root / picture.lstrip("/"),
            instance=name,
            caption=_caption(name, coarse),
            label=coarse.replace("-", " ").lower(),
            origin=line,
        )
    manifests = {out / "catalog.csv": list(products.values())}
    for split in ("train", "val", "test"):
        photos = manifests[out / f"store_{split}.csv"] = []
        for line, (photo, number, *_) in _rows(root / f"{split}.txt", columns=2):
            if number not in products:
                raise UserError(f"{line}: classes.csv has no product {number}. Clone the data set again.")
            photos.append(replace(products[number], image=root / photo))
    for path, records in manifests.items():
        write_manifest(path, records)
    return {path: len(records) for path, records in manifests.items()}


def _caption(name: str, coarse: str) -> str:
    """The product's name, followed by its kind where the name leaves that out: "Anjou Pear"."""
    name, coarse = name.replace("-", " "), coarse.replace("-", " ")
    return name if coarse.lower() in name.lower() else f"{name} {coarse}"


def _rows(path: Path, columns: int) -> list[tuple[str, list[str]]]:
    if not path.is_file():
        raise UserError(f"{path} is missing. Clone the data set again.")
    table = csv.reader(decode_text(path.read_bytes()).splitlines(), skipinitialspace=True)
    rows = [(f"{path}, line {number}", row) for number, row in enumerate(table, start=1) if any(row)]
    for line, row in rows:
        if len(row) < columns:
            raise UserError(f"{line}: fewer than {columns} values. Clone the data set again.")
    return rows
