"""Mapping the user's columns to the manifest's: by the data's options, by the format, or by usual names."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from mmcontent.records.account import listing
from mmcontent.records.cells import PICTURE, Cells, Names, as_list, is_picture
from mmcontent.records.spec import PROPERTIES, VARIANT_COLUMNS, DataSpec
from mmcontent.utils.errors import UserError

FILES = ("image", "more_images", "mask", "negative_image", "source")  # our columns that hold pictures
USUAL_NAMES: Names = {
    "image": (
        *("image", "filepath", "file_name", "filename", "file_path", "image_path", "images", "image_name"),
        *("image_file", "image_filename", "imagepath", "img", "img_path", "img_name", "photo", "picture", "path"),
        *("file", "image_url", "image_urls", "imageurl", "img_url", "image_link", "image_src", "photo_url"),
        *("picture_url", "url", "image_id", "imageid", "product_image_url", "g:image_link"),
    ),
    "caption": (
        *("caption", "title", "text", "captions", "prompt", "sentence", "sentences", "product_title", "product_name"),
        *("name", "alt_text", "alt", "description", "product_description"),
    ),
    "instance": (
        *("instance", "instance_id", "sku", "product_id", "item_id", "object_id", "identity", "individual"),
        *("individual_id", "animal_id", "gtin", "ean", "upc", "asin", "barcode"),
    ),
    "class": (
        *("class", "class_name", "label", "category", "category_name", "cls", "product_type", "species", "labelname"),
    ),
    "mask": ("mask", "mask_path", "mask_file", "mask_url"),
    "group": ("group", "encounter", "encounter_id", "video_id"),
    **{ours: (ours,) for ours in ("domain", "box", "split", *VARIANT_COLUMNS)},
}
# Several columns may hold each of these.
PATTERNS = {
    "more_images": re.compile(r"(g:)?(more|additional)_image(s|_links?|_urls?)?(_?\d+)?"),
    "negative_image": re.compile(r"(hard_)?neg(ative)?_(image|img)s?(_?\d+)?"),
    "negative_caption": re.compile(r"(hard_)?neg(ative)?(_caption|_text|_prompt)?s?(_?\d+)?"),
}
# A `box` has two corners. A `bbox` has the top left corner, the width and the height, as in COCO.
BOX_NAMES = {
    "box": ("xmin ymin xmax ymax", "x_min y_min x_max y_max", "left top right bottom", "x1 y1 x2 y2", "x0 y0 x1 y1"),
    "bbox": (
        *("bbox", "x y w h", "x y width height", "left top width height", "bbox_x bbox_y bbox_width bbox_height"),
        *("xmin ymin width height", "x_min y_min width height"),
    ),
}
REPEATED = re.compile(r" \(\d+\)$")  # how a spreadsheet's second column of one name is marked


class ColumnMap(NamedTuple):
    sources: dict[str, list[str]]  # the user's columns for each of ours. Pictures, negatives and boxes may have several
    unused: list[str]

    def names(self, *ours: str) -> list[str]:
        return [name for one in ours for name in self.sources.get(one, ())]


def simplified(name: str) -> str:
    """`Image Src`, `image-src` and `image_src` are one name."""
    return re.sub(r"[\s_-]+", "_", name.lstrip("\ufeff").strip().lower())


def map_columns(names: Sequence[str], spec: DataSpec, preferred: Names | None = None) -> ColumnMap:
    """Decide what each column is for.

    Args:
        names: The columns as the user spelt them.
        spec: Has the user's mapping, which comes first.
        preferred: The names that this format gives to our columns. They come before the usual ones.
    """
    by_name: dict[str, str] = {}
    for name in names:
        by_name.setdefault(simplified(name), name)
    sources: dict[str, list[str]] = {}
    for ours, theirs in spec.columns.items():
        found = theirs if theirs in names else by_name.get(simplified(theirs)) or by_name.get(f"column_{theirs}")
        sources[ours] = [] if found is None else [found]
    free = {key: name for key, name in by_name.items() if [name] not in sources.values()}
    for ours, candidates in [*(preferred or {}).items(), *USUAL_NAMES.items()]:
        key = next((key for key in candidates if key in free), None)
        is_variants_only = ours in ("source", "mode") and "engine" not in by_name and "engine" not in sources
        if ours not in sources and key is not None and not is_variants_only:
            sources[ours] = [free.pop(key)]
    for name in free.values():
        if name.strip().lower().startswith(PROPERTIES):
            sources.setdefault(name.strip().lower(), [name])
    for ours, pattern in PATTERNS.items():
        sources.setdefault(ours, [one for one in free.values() if pattern.fullmatch(simplified(REPEATED.sub("", one)))])
    for ours, spellings in BOX_NAMES.items():
        for keys in map(str.split, spellings):
            if set(keys) <= set(free) and not sources.keys() & BOX_NAMES.keys():
                sources[ours] = [free[key] for key in keys]
    taken = {name for some in sources.values() for name in some}
    return ColumnMap({ours: some for ours, some in sources.items() if some}, [one for one in names if one not in taken])


def with_picture_column(rows: Sequence[Cells], spec: DataSpec, preferred: Names, where: object) -> Names:
    """`preferred`, with the one column that holds pictures in a table's first `rows` if no name says which it is."""
    names = list(dict.fromkeys(name for cells in rows for name in cells))
    columns = map_columns(names, spec, preferred)
    if not rows or "image" in columns.sources:
        return preferred
    texts = {name: [text for cells in rows for text in as_list(cells.get(name))] for name in columns.unused}
    found = [name for name in texts if texts[name] and all(map(PICTURE.fullmatch, texts[name]))]
    found = found or [name for name in texts if texts[name] and all(map(is_picture, texts[name]))]
    if len(found) != 1 or "image" in spec.columns:
        raise no_image_column(where, names, next(iter(found), None))
    return {**preferred, "image": [simplified(found[0])]}


def no_image_column(where: object, names: Sequence[str], likely: str | None = None) -> UserError:
    return UserError(
        f"{where} has no 'image' column; it has: {listing(name[:40] for name in names)}. "
        f"Name the column of pictures 'image', or add '#image={likely or 'COLUMN'}' to the data's name."
    )
