"""Product exports of Shopify, WooCommerce and Google Merchant, in any kind of table, and Flickr30k's captions."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from mmcontent.records.account import Account, listing
from mmcontent.records.cells import as_text, clean
from mmcontent.records.columns import ColumnMap, Names, map_columns, simplified
from mmcontent.records.formats.table import Cells, Rows, Table
from mmcontent.records.spec import DataSpec
from mmcontent.utils.errors import UserError

Spelling = Mapping[str, str]  # a table's column names, by their simplified form

# The columns of a Shopify row that are its own, and not its product's.
OF_A_VARIANT = re.compile(r"variant_.*|option\d_.*|.*image.*|sku|barcode|price")


class Shop(NamedTuple):
    form: str
    signs: tuple[set[str], ...]  # an export has a column from each of these
    names: Names
    completed: Callable[[Rows, Spelling, ColumnMap], Rows]  # gives each row what it leaves to its product


def as_shop_export(table: Table, spec: DataSpec, account: Account) -> Table:
    """The table with whole rows that each have a picture, if a shop wrote it. Any other is returned as it is."""
    first, table = table.peek()
    spelling = {simplified(name): name for cells in first[:1] for name in cells}
    if {"comment_number", "comment"} <= set(spelling):
        return Table("Flickr30k's captions", _flickr30k(table.rows, spelling), {"caption": ["comment"]})
    shop = next((shop for shop in SHOPS if all(sign & set(spelling) for sign in shop.signs)), None)
    if shop is None or "image" in spelling:
        return table
    columns = map_columns(list(first[0]), spec, shop.names)
    rows = _with_pictures(shop.completed(table.rows, spelling, columns), spec, shop.names, account)
    return replace(table, form=f"{shop.form} in {table.form}", rows=rows, preferred=shop.names, is_shop=True)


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


def _shopify(rows: Rows, spelling: Spelling, columns: ColumnMap) -> Rows:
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
    shared = [name for ours in ("caption", "class", "instance") for name in columns.sources.get(ours, [])]
    for place, cells in table:
        parent = products.get(cells.get(spelling.get("parent", "")) or "")
        if parent is not None and columns.first("instance") in (sku, number):
            cells = {**cells, **{name: parent.get(name) for name in (*shared, number) if name}}
        if sku and not cells.get(sku) and cells.get(number):
            cells = {**cells, sku: f"id:{cells[number]}"}
        yield place, cells


def _with_pictures(rows: Rows, spec: DataSpec, names: Names, account: Account) -> Rows:
    maps: dict[tuple[str, ...], ColumnMap] = {}
    pictured = set()
    bare: dict[str, str] = {}
    count = 0
    for place, cells in rows:
        if (keys := tuple(cells)) not in maps:
            maps[keys] = map_columns(keys, spec, names)
        sources = maps[keys].sources
        product = as_text(cells[sources["instance"][0]]) if "instance" in sources else ""
        if any(cells[name] for ours in ("image", "more_images") for name in sources.get(ours, [])):
            pictured.add(product or place)
            yield place, _with_plain_class(cells, maps[keys].first("class"))
        else:
            bare.setdefault(product or place, place)
            count += 1
    if count:
        account.notes.append(f"Rows with no picture, such as those of sizes, were passed over: {count:,}.")
    if lost := [f"'{product}' ({place})" for product, place in bare.items() if product not in pictured]:
        account.warnings.append(f"{account.name}: products with no picture are left out: {listing(lost, 5)}.")


def _with_plain_class(cells: Cells, column: str | None) -> Cells:
    """Of `Food > Fruit, Sale > Food`, the class is `Fruit`."""
    if column is None or not isinstance(cells[column], str):
        return cells
    paths = cells[column]
    if simplified(column) == "categories":  # WooCommerce lists several, and escapes the commas within one
        paths = max(re.split(r"(?<!\\),", paths), key=lambda path: path.count(">")).replace("\\,", ",")
    return {**cells, column: paths.rpartition(">")[2]}


SHOPS = (
    Shop(
        "a Shopify export",
        ({"handle", "url_handle"}, {"image_src", "product_image_url"}),
        {
            "image": ("image_src", "product_image_url"),
            "more_images": ("variant_image", "variant_image_url"),
            "caption": ("title", "body_(html)"),
            "instance": ("handle", "url_handle"),
            "class": ("type", "product_category"),
        },
        _shopify,
    ),
    Shop(
        "a WooCommerce export",
        ({"images"}, {"name"}, {"sku", "id"}, {"type", "categories", "parent", "regular_price", "short_description"}),
        {"image": ("images",), "caption": ("name",), "instance": ("sku", "id"), "class": ("categories",)},
        _woocommerce,
    ),
    Shop(
        "a Google Merchant feed",
        ({"image_link", "g:image_link"}, {"id", "g:id"}),
        {
            "image": ("image_link", "g:image_link"),
            "caption": ("title", "g:title", "description"),
            "instance": ("id", "g:id"),
            "class": ("product_type", "g:product_type", "google_product_category"),
        },
        lambda rows, spelling, columns: rows,
    ),
)
