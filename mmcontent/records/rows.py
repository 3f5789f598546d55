"""From the rows of a table to records."""

import re
from collections import defaultdict
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from mmcontent.records.account import Account
from mmcontent.records.answers import ANSWER_COLUMN, is_answers, review_fields
from mmcontent.records.cells import (
    Cells,
    Table,
    Words,
    as_box,
    as_list,
    as_numbers,
    as_text,
    clean,
    is_picture,
    plain_words,
)
from mmcontent.records.columns import FILES, REPEATED, ColumnMap, map_columns, simplified, with_picture_column
from mmcontent.records.paths import Locator
from mmcontent.records.record import BOX_SUFFIX, UNKNOWN, Record, boxed_name, is_file_name
from mmcontent.records.spec import DataSpec
from mmcontent.utils import limits
from mmcontent.utils.errors import UserError

NOT_ONE_WORD = (*FILES, "caption", "negative_caption", "box", "bbox")
MARKUP_COLUMN = re.compile("html|description|body", re.IGNORECASE)
NO_NUMBER = ("", "na", "nan", "null", "none")  # how R, pandas and databases write an empty cell
SCIENTIFIC = re.compile(r"\d(?:[.,](?P<decimals>\d+))?E\+(?P<exponent>\d{2})", re.IGNORECASE)


def read_table(table: Table, folder: Path, name: str, spec: DataSpec, account: Account) -> list[Record]:
    """The records of a table. Its paths count from `folder`, and `name` is what messages call it."""
    head = table.head()
    preferred = with_picture_column(head, spec, table.preferred, name)

    @cache  # rows of JSON may each have their own columns
    def columns_of(names: tuple[str, ...]) -> ColumnMap:
        columns = map_columns(names, spec, preferred)
        repeated = {REPEATED.sub("", one).lower() for one in columns.unused if REPEATED.search(one)}
        if twice := [one for one in columns.names(*columns.sources) if one.lower() in repeated]:
            raise UserError(f"{name}: the column '{twice[0]}' appears twice. Rename or delete one.")
        return columns

    locator = Locator(folder, account)
    first = [cells[one] for cells in head for one in columns_of(tuple(cells)).names("image")]
    locator.seek_image_folder(locator.pictures(first), Path(name).stem)
    records: list[Record] = []
    starts = []
    filled: dict[tuple[str, ...], set[str]] = defaultdict(set)
    for place, cells in table.rows:
        names = tuple(cells)
        filled[names].update(one for one, value in cells.items() if value or value == 0)
        starts.append(len(records))
        records += _row_records(cells, columns_of(names), f"{name}, {place}", locator, account)
    account.form = table.form
    for names, some in filled.items():
        theirs = {one for one in some if not (is_answers(names) and ANSWER_COLUMN.fullmatch(simplified(one)))}
        account.note_columns(*columns_of(names), theirs)
    return [_with_negatives_by_row(record, records, starts) if record.negative_images else record for record in records]


def words_of(cells: Cells, columns: ColumnMap, origin: str, account: Account) -> Words:
    """The cells of a row under our names, but for its pictures and captions. A box is given by its corners."""
    row = {}
    for ours, (name, *_) in columns.sources.items():
        if ours in NOT_ONE_WORD:
            continue
        if not isinstance(cells[name], list | dict):
            row[ours] = as_text(cells[name])
        elif "." not in ours and name.lower() == ours and cells[name]:
            raise UserError(f"{origin}: '{ours}' holds several values. Give each a row, or add #{ours}=- to the name.")
        else:
            account.tally(f"'{name}' holds several values and is ignored, at {{cases}}.", origin)
    for ours in ("instance", "group"):
        if (cut := SCIENTIFIC.fullmatch(row.get(ours, ""))) and len(cut["decimals"] or "") < int(cut["exponent"]):
            raise UserError(
                f"{origin}: a spreadsheet has cut the id to {row[ours]}, so different things would share it. "
                f"Export the ids again, with the column '{columns.sources[ours][0]}' formatted as text."
            )
    if negatives := [one for one in _negatives(cells, columns) if not is_picture(one)]:
        row["negative_caption"] = as_text([_limited(one, origin) for one in negatives])
    if text := _box_text(cells, columns):
        names = columns.names("box", "bbox")
        numbers = as_numbers(text.replace(",", ".") if names[1:] else text)  # four cells may have decimal commas
        if len(numbers) == 4 and "bbox" in columns.sources:
            numbers[2:] = numbers[0] + numbers[2], numbers[1] + numbers[3]
        if len(numbers) != 4 and not names[1:] and not text.startswith("["):  # `box` may mean a carton
            account.tally(f"'{names[0]}' is ignored where it is not four numbers, at {{cases}}.", origin)
        elif len(numbers) != 4 or numbers[0] > numbers[2] or numbers[1] > numbers[3]:
            raise UserError(f"{origin}: '{text}' is no box. Give xmin, ymin, xmax and ymax, or leave all four empty.")
        else:
            row["box"] = " ".join(map(str, numbers))
    return {ours: text for ours, text in row.items() if text}


def captioned(row: Words, cells: Cells, columns: ColumnMap, pictures: int, origin: str) -> list[list[Words]]:
    """For each picture of a row, a copy of `row` for each caption. As many captions as pictures go one to each."""
    captions = []
    for name in columns.names("caption"):
        for value in cells[name] if isinstance(cells[name], list) else [cells[name]]:
            if isinstance(value, list | dict):
                raise UserError(f"{origin}: '{name}' holds several values. Give a text, or a list of texts.")
            captions.append(plain_words(as_text(value)) if MARKUP_COLUMN.search(name) else as_text(value))
    each = [[caption] for caption in captions] if len(captions) == pictures else [captions] * pictures
    return [[row | {"caption": _limited(one, origin)} for one in some if one] or [row] for some in each]


def words_as_record(row: Words, image: Path, origin: str, **fields: Any) -> Record:
    """A record from the cells that are not paths, which must name its instance, and any further `fields`."""
    joined = " ".join(row.values())
    if not (joined.isascii() and joined == " ".join(joined.split())):  # most rows are clean as they are
        row = {name: clean(cell) for name, cell in row.items()}
    for name in row:
        kind, dot, key = name.partition(".")
        if dot:  # `content.colour` or `style.light`
            fields[kind] = {**fields.get(kind, {}), key: row[name]}
    if "negative_caption" in row:
        fields["negative_captions"] = tuple(map(clean, as_list(row["negative_caption"])))
    if row["instance"].casefold() == UNKNOWN:  # in a stream, whose samples do not pass through `read_table`
        row = row | {"instance": origin}
        fields |= {"unknown": True, "has_id": False}
    return Record(
        image=image,
        instance=row["instance"],
        caption=row.get("caption"),
        label=row.get("class"),
        domain=row.get("domain"),
        engine=row.get("engine"),
        seed=row.get("seed"),
        mode=row.get("mode") if "engine" in row else None,
        box=as_box(row["box"]) if "box" in row else None,
        group=row.get("group"),
        split=row.get("split"),
        origin=origin,
        **fields,
    )


def _row_records(cells: Cells, columns: ColumnMap, origin: str, locator: Locator, account: Account) -> list[Record]:
    """One for each picture and caption of a row."""

    def pictures(*ours: str) -> list[str]:
        return locator.pictures([cells[name] for name in columns.names(*ours)])

    if not (images := list(map(locator.locate, pictures("image", "more_images")))):
        raise UserError(
            f"{origin}: no 'image' among {', '.join(name for name in cells if cells[name])}. Give the picture's path, "
            "delete the row, or name the column of pictures with #image=COLUMN."
        )
    row = words_of(cells, columns, origin, account)
    if "box" in row and not as_box(row["box"]):
        account.tally("boxes with no area are left out, at {cases}.", origin)
        return []
    fields: dict[str, Any] = {}
    if masks := pictures("mask"):
        fields["mask"] = Path(locator.locate_mask(masks[0]))
    if "engine" in row and (sources := pictures("source")):
        fields["source"] = Path(locator.locate(sources[0]))
    if negatives := pictures("negative_image") + list(filter(is_picture, _negatives(cells, columns))):
        fields["negative_images"] = tuple(Path(locator.locate(one)) for one in negatives)
    others = {name: as_text(cells[name]) for name in columns.unused if not isinstance(cells[name], list | dict)}
    if extra := {name: text for name, text in others.items() if text}:
        fields["extra"] = extra
    if columns.names("box", "bbox") and not _box_text(cells, columns):  # a scene with no object, unless it is labelled
        fields["unknown"] = not any(as_text(cells[name]) for name in columns.names("instance", "class", "caption"))
    if is_answers(tuple(cells)):
        fields |= review_fields(row, extra)
    _settle_id(row, images, fields, locator)
    return [
        words_as_record(words, Path(image), origin, address=account.addresses.get(image), **fields)
        for image, rows in zip(images, captioned(row, cells, columns, len(images), origin), strict=True)
        for words in rows
    ]


def _settle_id(row: Words, images: list[str], fields: dict[str, Any], locator: Locator) -> None:
    """Give a row with no id one made from its picture and box. When read again, such an id counts as none."""
    if row.get("instance", "").casefold() == UNKNOWN:
        fields["unknown"] = True
    elif "instance" in row:
        is_name = is_file_name(row["instance"], fields.get("source") or images[0])
        is_address = "://" in row["instance"] and BOX_SUFFIX.sub("", row["instance"]) == locator.name_of(images[0])
        fields["has_id"] = "review" in fields or not (is_name or is_address)
        return
    row["instance"] = boxed_name(", ".join(map(locator.name_of, images)), as_box(row["box"]) if "box" in row else None)
    fields["has_id"] = len(images) > 1 and not fields.get("unknown")


def _negatives(cells: Cells, columns: ColumnMap) -> list[str]:
    """A column called just `negative` may hold words or pictures."""
    return [text for name in columns.names("negative_caption") for text in as_list(cells[name])]


def _with_negatives_by_row(record: Record, records: list[Record], starts: list[int]) -> Record:
    """NegCLIP's `neg_image` holds numbers of rows. `starts` has the index of each row's first record."""
    if not all(path.name.isdecimal() and not path.is_file() for path in record.negative_images):
        return record
    numbers = [int(path.name) for path in record.negative_images]
    if max(numbers) >= len(starts):
        raise UserError(f"{record.origin}: there is no row {max(numbers)}. Give paths, or rows counted from 0.")
    return replace(record, negative_images=tuple(records[starts[number]].image for number in numbers))


def _box_text(cells: Cells, columns: ColumnMap) -> str:
    texts = [as_text(cells[name]) for name in columns.names("box", "bbox")]
    return "" if all(text.lower() in NO_NUMBER for text in texts) else " ".join(texts).strip()


def _limited(caption: str, origin: str) -> str:
    if len(caption) > limits.CAPTION:
        raise UserError(f"{origin}: the caption is longer than {limits.CAPTION:,} characters. Shorten it.")
    return caption
