"""Google Merchant's product feeds in XML: RSS 2.0 or Atom."""

from collections import defaultdict
from xml.etree import ElementTree

from mmcontent.records.account import Account
from mmcontent.records.formats.table import Rows, Table
from mmcontent.records.formats.text_file import TextFile
from mmcontent.records.spec import DataSpec
from mmcontent.utils.errors import UserError

REQUIRED = ("id", "title", "description", "image_link")


def read_xml_feed(file: TextFile, spec: DataSpec, account: Account) -> Table:
    text = file.whole().lstrip("\ufeff \t\n")
    if "<!ENTITY" in text:
        raise UserError(f"{file.path} defines XML entities, which no product feed needs. Remove its DOCTYPE.")
    try:
        root = ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise UserError(f"{file.path}, line {error.position[0]}: not valid XML ({error}). Correct it there.") from None
    items = [element for element in root.iter() if _name(element) in ("item", "entry")]
    if not items:
        raise UserError(f"{file.path} has no <item> or <entry>. Of XML, only Google Merchant's feeds are read.")
    return Table("XML", _rows(items))


def _rows(items: list[ElementTree.Element]) -> Rows:
    for number, item in enumerate(items, start=1):
        values = defaultdict(list)
        for child in item:
            values[_name(child)].append("".join(child.itertext()).strip())
        # Of other repeated elements, such as `product_type`, Google too uses only the first.
        cells = {name: texts if name == "additional_image_link" else texts[0] for name, texts in values.items()}
        yield f"item {number}", dict.fromkeys(REQUIRED, "") | cells


def _name(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2]
