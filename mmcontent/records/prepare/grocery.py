"""The Grocery Store data set (Klasson, Zhang and Kjellström, WACV 2019). Its manifests point into the clone."""

import csv
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from mmcontent.records.prepare.subset import Subset, shuffled
from mmcontent.records.record import Record
from mmcontent.utils.errors import UserError
from mmcontent.utils.text import decode_text

PHOTOS_EACH = {"store_train.csv": 4, "store_test.csv": 8}  # of a product, in the subset


def select_grocery(clone: Path) -> Subset:
    """The catalogue, and the authors' three sets of store photos."""
    root = next((path for path in (clone / "dataset", clone) if (path / "classes.csv").is_file()), None)
    if root is None:
        raise UserError(
            f"{clone} has no dataset/classes.csv. Pass a clone of github.com/marcusklasson/GroceryStoreDataset."
        )
    products = {}
    for _, (name, number, coarse, _, picture, *_) in _rows(root / "classes.csv", columns=5)[1:]:
        label = coarse.replace("-", " ").lower()
        products[number] = Record(root / picture.lstrip("/"), name, _caption(name, coarse), label)
    subset = Subset(manifests={"catalog.csv": list(products.values())})
    for split in ("train", "val", "test"):
        for line, (photo, number, *_) in _rows(root / f"{split}.txt", columns=2):
            if number not in products:
                raise UserError(f"{line}: classes.csv has no product {number}. Clone the data set again.")
            subset.add(f"store_{split}.csv", replace(products[number], image=root / photo))
    return subset


def select_grocery_subset(clone: Path) -> Subset:
    """With only a few training and test photos of each product."""
    subset = select_grocery(clone)
    for manifest, count in PHOTOS_EACH.items():
        records = subset.manifests.get(manifest, [])
        photos = defaultdict(list)
        for record in records:
            photos[record.instance].append(record.image)
        chosen = {photo for some in photos.values() for photo in shuffled(some)[:count]}
        subset.manifests[manifest] = [record for record in records if record.image in chosen]
    return subset


def _caption(name: str, coarse: str) -> str:
    """The product's name, followed by its kind where the name leaves that out: "Anjou Pear"."""
    name = name.replace("-", " ")
    coarse = coarse.replace("-", " ")
    return name if coarse.lower() in name.lower() else f"{name} {coarse}"


def _rows(path: Path, columns: int) -> list[tuple[str, list[str]]]:
    if not path.is_file():
        raise UserError(f"{path} is missing. Clone the data set again.")
    table = csv.reader(decode_text(path.read_bytes(), path).splitlines(), skipinitialspace=True)
    rows = [(f"{path}, line {number}", row) for number, row in enumerate(table, start=1) if any(row)]
    for line, row in rows:
        if len(row) < columns:
            raise UserError(f"{line}: fewer than {columns} values. Clone the data set again.")
    return rows
