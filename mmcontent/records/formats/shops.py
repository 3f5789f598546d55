"""Product exports of Shopify, WooCommerce and Google Merchant, in any kind of table, and Flickr30k's captions."""

import re
from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from xml.etree import ElementTree

from mmcontent.records.account import Account, listing
from mmcontent.records.cells import Names, Rows, Table, as_pictures, as_text, clean, plain_words
from mmcontent.records.columns import ColumnMap, map_columns, simplified
from mmcontent.records.spec import DataSpec
from mmcontent.utils.errors import UserError

Spelling = Mapping[str, str]  # a table's column names, by their simplified form

SHOPIFY = {
    "image": ("image_src", "product_image_url"),
    "more_images": ("variant_image", "variant_image_url"),
    "caption": ("title", "body_(html)"),
    "instance": ("handle", "url_handle"),
    "class": ("type", "product_category"),
}
WOOCOMMERCE = {"image": ("images",), "caption": ("name",), "instance": ("sku", "id"), "class": ("categories",)}
WOOCOMMERCE_SIGNS = {"type", "categories", "parent", "regular_price", "short_description"}
GOOGLE = {
    "image": ("image_link", "g:image_link"),
    "caption": ("title", "g:title", "description"),
    "instance": ("id", "g:id"),
    "class": ("product_type", "g:product_type", "google_product_category"),
}
# The columns of a Shopify row that are its own, and not its product's.
OF_A_VARIANT = re.compile(r"variant_.*|option\d_.*|.*image.*|sku|barcode|price")


def as_shop_export(table: Table, spec: DataSpec, account: Account) -> Table:
    """The table with whole rows that each have a picture, if a shop wrote it. Any other is returned as it is."""
    spelling = {simplified(name): name for cells in table.head()[:1] for name in cells}

    def has(names: Names) -> bool:
        return "image" not in spelling and all(spelling.keys() & names[ours] for ours in ("image", "instance"))

    if {"comment_number", "comment"} <= set(spelling):
        return Table("Flickr30k's captions", _flickr30k(table.rows, spelling), {"caption": ["comment"]})
    names: Names
    if has(SHOPIFY):
        form, names, rows = "a Shopify export", SHOPIFY, _shopify(table.rows, spelling)
    elif has(WOOCOMMERCE) and "name" in spelling and spelling.keys() & WOOCOMMERCE_SIGNS:
        columns = map_columns(list(spelling.values()), spec, WOOCOMMERCE)
        form, names, rows = "a WooCommerce export", WOOCOMMERCE, _woocommerce(table.rows, spelling, columns)
    elif has(GOOGLE):
        form, names, rows = "a Google Merchant feed", GOOGLE, table.rows
    else:
        return table
    return Table(f"{form} in {table.form}", _tidied(rows, spec, names, account), names)


def read_xml_feed(text: str, path: Path) -> Table:
    """Google Merchant's product feeds, in RSS 2.0 or Atom."""
    if "<!ENTITY" in text:
        raise UserError(f"{path} defines XML entities, which no product feed needs. Remove its DOCTYPE.")
    try:
        root = ElementTree.fromstring(text.lstrip())
    except ElementTree.ParseError as error:
        raise UserError(f"{path}, line {error.position[0]}: not valid XML ({error}). Correct it there.") from None
    rows = []
    for number, item in enumerate(root.findall(".//{*}item") or root.findall(".//{*}entry"), start=1):
        values = defaultdict(list)
        for child in item:
            values[child.tag.rpartition("}")[2]].append("".join(child.itertext()).strip())
        # Of other repeated elements, such as `product_type`, Google too uses only the first.
        cells = {name: texts if name == "additional_image_link" else texts[0] for name, texts in values.items()}
        rows.append((f"item {number}", dict.fromkeys(("id", "title", "description", "image_link"), "") | cells))
    if not rows:
        raise UserError(f"{path} has no <item> or <entry>. Of XML, product feeds, Pascal VOC and CVAT are read.")
    return Table("XML", rows)


def _flickr30k(rows: Rows, spelling: Spelling) -> Rows:
    """One line of the published file lacks the separator before its caption."""
    for place, cells in rows:
        number, _, caption = str(cells.get(spelling["comment_number"], "")).partition(" ")
        if caption and not cells.get(spelling["comment"]):
            cells = {**cells, spelling["comment_number"]: number, spelling["comment"]: caption}
        yield place, cells


def _shopify(rows: Rows, spelling: Spelling) -> Rows:
    """Only a product's first row describes it. The others repeat its handle, and add a size or a picture."""
    handle = spelling.get("handle") or spelling["url_handle"]
    shared = [name for key, name in spelling.items() if not OF_A_VARIANT.fullmatch(key)]
    products: dict[str, dict[str, str]] = {}
    for place, cells in rows:
        described = {name: cells[name] for name in shared if cells.get(name)}
        if product := clean(as_text(cells.get(handle))):
            products.setdefault(product, described)
        yield place, {**cells, **products.get(product, {}), **described}


def _woocommerce(rows: Rows, spelling: Spelling, columns: ColumnMap) -> Rows:
    """A product need not have a SKU. A variation, which names its `Parent`, counts as that product."""
    table = list(rows)
    sku = spelling.get("sku", "")
    number = spelling.get("id", "")
    products = {key: cells for _, cells in table for key in (cells.get(sku), f"id:{cells.get(number)}") if key}
    shared = [*columns.names("caption", "class", "instance"), number]
    for place, cells in table:
        parent = products.get(cells.get(spelling.get("parent", "")) or "")
        if parent is not None and columns.names("instance") in ([sku], [number]):
            cells = {**cells, **{name: parent.get(name) for name in shared if name}}
        if sku and not cells.get(sku) and cells.get(number):
            cells = {**cells, sku: f"id:{cells[number]}"}
        yield place, cells


def _tidied(rows: Rows, spec: DataSpec, names: Names, account: Account) -> Rows:
    """With each picture of a product once, though every size lists it, and with plain captions and classes."""
    columns_of = cache(lambda keys: map_columns(keys, spec, names))
    listed: set[tuple[str, str, str]] = set()
    first_places: dict[str, str] = {}
    for place, original in rows:
        cells = dict(original)
        columns = columns_of(tuple(cells))
        product = "".join(as_text(cells[name]) for name in columns.names("instance")) or place
        first_places.setdefault(product, place)
        for name in columns.names("caption"):
            cells[name] = plain_words(cells[name]) if isinstance(cells[name], str) else cells[name]
        for name in columns.names("class"):
            cells[name] = _last_category(cells[name], name) if isinstance(cells[name], str) else cells[name]
        caption = "".join(as_text(cells[name]) for name in columns.names("caption"))
        for name in columns.names("image", "more_images"):
            pictures = dict.fromkeys(as_pictures(cells[name]))
            cells[name] = [picture for picture in pictures if (product, caption, picture) not in listed]
            listed.update((product, caption, picture) for picture in pictures)
        if any(cells[name] for name in columns.names("image", "more_images")):
            yield place, cells
    pictured = {product for product, _, _ in listed}
    if lost := [f"'{product}' ({place})" for product, place in first_places.items() if product not in pictured]:
        account.warnings.append(f"{account.name}: products with no picture are left out: {listing(lost, 5)}.")


def _last_category(paths: str, column: str) -> str:
    """Of `Food > Fruit, Sale > Food`, the class is `Fruit`."""
    if simplified(column) == "categories":  # WooCommerce lists several, and escapes the commas within one
        paths = max(re.split(r"(?<!\\),", paths), key=lambda path: path.count(">")).replace("\\,", ",")
    return paths.rpartition(">")[2]
