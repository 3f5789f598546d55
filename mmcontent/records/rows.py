"""From the rows of a table to records."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmcontent.records.account import Account
from mmcontent.records.answers import ANSWER_COLUMN, is_answers, review_of
from mmcontent.records.cells import (
    Row,
    as_box,
    as_list,
    as_numbers,
    as_pictures,
    as_text,
    clean,
    is_picture,
    is_rounded_id,
    plain_words,
)
from mmcontent.records.columns import ColumnMap, map_columns, require_unambiguous, simplified, with_picture_column
from mmcontent.records.formats.shops import as_shop_export
from mmcontent.records.formats.table import Cells, Table
from mmcontent.records.paths import Locator
from mmcontent.records.record import BOX_SUFFIX, UNKNOWN, Record, boxed_name, is_file_name
from mmcontent.records.spec import DataSpec
from mmcontent.utils import limits
from mmcontent.utils.errors import UserError

LISTS = ("image", "more_images", "caption", "negative_caption", "negative_image", "box", "bbox")
MARKUP_COLUMN = re.compile("html|description|body", re.IGNORECASE)
NO_NUMBER = ("", "na", "nan", "null", "none")  # how R, pandas and databases write an empty cell
SEVERAL = re.compile(r"[,;|\n\[]|\shttp")


def read_table(table: Table, folder: Path, name: str, spec: DataSpec, account: Account) -> list[Record]:
    """The records of a table. Its paths count from `folder`, and `name` is what messages call it."""
    first, table = as_shop_export(table, spec, account).peek()
    table = replace(table, preferred=with_picture_column(first, spec, table.preferred, name))
    account.form = table.form
    reader = _RowReader(table, Locator(folder, account), spec, account)
    some = [picture for cells in first for picture in reader.pictures(cells, reader.columns_of(cells), "image")]
    reader.locator.seek_image_folder(some, Path(name).stem)
    records: list[Record] = []
    starts = []
    for place, cells in table.rows:
        starts.append(len(records))
        records += reader.records(cells, f"{name}, {place}")
    reader.close()
    if reader.row_numbers:
        _find_negatives_by_row(records, starts, reader.row_numbers)
    if table.is_shop:  # which lists a product's picture again for each of its sizes
        distinct: dict[object, Record] = {}
        for record in records:
            distinct.setdefault((record.instance, record.image, record.caption), record)
        return list(distinct.values())
    return records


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


class _RowReader:
    def __init__(self, table: Table, locator: Locator, spec: DataSpec, account: Account) -> None:
        self.table = table
        self.locator = locator
        self.spec = spec
        self.account = account
        self.row_numbers: dict[str, list[int]] = {}  # of negative images, by the origin of the row that names them
        self._maps: dict[tuple[str, ...], ColumnMap] = {}
        self._answers: set[tuple[str, ...]] = set()
        self._filled: set[str] = set()
        self._unnamed = 0

    def columns_of(self, cells: Cells) -> ColumnMap:
        """Rows of JSON may each have their own columns."""
        names = tuple(cells)
        if (columns := self._maps.get(names)) is None:
            columns = self._maps[names] = map_columns(names, self.spec, self.table.preferred)
            require_unambiguous(columns, self.account.name)
            if is_answers(names):
                self._answers.add(names)
        return columns

    def pictures(self, cells: Cells, columns: ColumnMap, ours: str) -> list[str]:
        pictures = []
        for name in columns.sources.get(ours, ()):
            value = cells[name]
            if not isinstance(value, str):
                pictures += as_pictures(value)
            elif SEVERAL.search(value) and ("://" in value or not self.locator.find(value.strip())):
                pictures += as_pictures(value.strip())
            elif value.strip():
                pictures.append(value.strip())
        return pictures

    def records(self, cells: Cells, origin: str) -> list[Record]:
        """One for each picture and caption of a row."""
        columns = self.columns_of(cells)
        filled = [name for name, value in cells.items() if value or value == 0]
        self._filled.update(filled)
        pictures = self.pictures(cells, columns, "image") + self.pictures(cells, columns, "more_images")
        if not pictures:
            raise UserError(
                f"{origin}: no 'image' among {', '.join(filled)}. Give the picture's path, delete the row, "
                "or name the column of pictures with #image=COLUMN."
            )
        images = list(map(self.locator.locate, pictures))
        row = self._words(cells, columns, origin)
        captions = self._captions(cells, columns, origin)
        fields = self._other_fields(cells, columns, row, origin)
        if box_columns := columns.sources.get("box") or columns.sources.get("bbox"):
            texts = [as_text(cells[name]) for name in box_columns]
            text = "" if all(one.lower() in NO_NUMBER for one in texts) else " ".join(texts).strip()
            if text and not self._add_box(row, text, columns, origin):
                return []
            fields["unknown"] = not (text or "instance" in row or "class" in row or any(captions))
        if self._answers and tuple(cells) in self._answers:
            fields |= _review_fields(row, fields["extra"])
        self._name(row, images, fields)
        records = []
        for index, image in enumerate(images):
            for caption in [captions[index]] if len(captions) == len(images) else captions or [""]:
                words = {**row, "caption": caption} if caption else row
                address = self.account.addresses.get(image)
                records.append(words_as_record(words, Path(image), origin, address=address, **fields))
        return records

    def close(self) -> None:
        """Tell the account which columns held something."""
        for names, columns in self._maps.items():
            for ours, sources in columns.sources.items():
                for name in filter(self._filled.__contains__, sources):
                    self.account.use(ours, f"'{name}'")
            for name in filter(self._filled.__contains__, columns.unused):
                if not (names in self._answers and ANSWER_COLUMN.fullmatch(simplified(name))):
                    self.account.leave(name)
        if self._unnamed and "instance" in self.account.used:
            self.account.notes.append(f"Rows with no id, each an instance of its own: {self._unnamed:,}.")

    def _name(self, row: Row, images: list[str], fields: dict[str, Any]) -> None:
        """Give a row with no id the name of its picture."""
        if row.get("instance", "").casefold() == UNKNOWN:
            fields["unknown"] = True
        elif "instance" in row:
            is_name = is_file_name(row["instance"], fields.get("source") or images[0])
            is_address = "://" in row["instance"] and BOX_SUFFIX.sub("", row["instance"]) == self.locator.name_of(
                images[0]
            )
            fields["has_id"] = "review" in fields or not (is_name or is_address)
            return
        elif "review" not in fields and not fields.get("unknown"):
            self._unnamed += 1
        name = ", ".join(map(self.locator.name_of, images))
        row["instance"] = boxed_name(name, as_box(row["box"])) if "box" in row else name
        fields["has_id"] = len(images) > 1 and not fields.get("unknown")

    def _words(self, cells: Cells, columns: ColumnMap, origin: str) -> Row:
        row = {}
        for ours, names in columns.sources.items():
            if ours in LISTS:
                continue
            value = cells[names[0]]
            if isinstance(value, list | dict):
                if "." not in ours and names[0].lower() == ours and value:
                    raise UserError(f"{origin}: '{ours}' holds several values. Write one row for each.")
                self.account.tally(f"'{names[0]}' holds several values and is ignored, at {{cases}}.", origin)
            elif text := as_text(value):
                row[ours] = text
        for ours in ("instance", "group"):
            if "+" in row.get(ours, "") and is_rounded_id(row[ours]):
                raise UserError(
                    f"{origin}: a spreadsheet has cut the id to {row[ours]}, so different things would share it. "
                    f"Export the ids again, with the column '{columns.first(ours)}' formatted as text."
                )
        return row

    def _captions(self, cells: Cells, columns: ColumnMap, origin: str) -> list[str]:
        if (name := columns.first("caption")) is None:
            return []
        values = cells[name] if isinstance(cells[name], list) else [cells[name]]
        if any(isinstance(value, list | dict) for value in values):
            raise UserError(f"{origin}: '{name}' holds several values. Give a text, or a list of texts.")
        captions = list(map(as_text, values))
        return list(map(plain_words, captions)) if self.table.is_shop or MARKUP_COLUMN.search(name) else captions

    def _add_box(self, row: Row, text: str, columns: ColumnMap, origin: str) -> bool:
        """Put a box's corners into `row`. Returns False for a box with no area, whose row is left out."""
        names = columns.sources.get("box") or columns.sources["bbox"]
        numbers = as_numbers(text.replace(",", ".") if names[1:] else text)  # four cells may have decimal commas
        if len(numbers) != 4 and not names[1:]:  # a column called `box` may mean a carton
            self.account.tally(f"'{names[0]}' is ignored where it is not four numbers, at {{cases}}.", origin)
            return True
        if len(numbers) == 4 and "box" not in columns.sources:
            numbers[2:] = numbers[0] + numbers[2], numbers[1] + numbers[3]
        if len(numbers) != 4 or numbers[0] > numbers[2] or numbers[1] > numbers[3]:
            raise UserError(f"{origin}: '{text}' is no box. Give xmin, ymin, xmax and ymax, or leave all four empty.")
        row["box"] = " ".join(map(str, numbers))
        if not (has_area := as_box(row["box"]) is not None):
            self.account.tally("boxes with no area are left out, at {cases}.", origin)
        return has_area

    def _other_fields(self, cells: Cells, columns: ColumnMap, row: Row, origin: str) -> dict[str, Any]:
        """The record's fields that are not plain words. Their cells leave `row`, and lists of words join it."""
        fields: dict[str, Any] = {}
        if "mask" in row:
            fields["mask"] = Path(self.locator.locate_mask(row.pop("mask")))
        if "source" in row and "engine" in row:
            fields["source"] = Path(self.locator.locate(row.pop("source")))
        if columns.unused:
            texts = {name: as_text(cells[name]) for name in columns.unused if not isinstance(cells[name], list | dict)}
            fields["extra"] = {name: text for name, text in texts.items() if text}
        if "negative_caption" in columns.sources or "negative_image" in columns.sources:
            fields["negative_images"] = self._negatives(cells, columns, row, origin)
        return fields

    def _negatives(self, cells: Cells, columns: ColumnMap, row: Row, origin: str) -> tuple[Path, ...]:
        """A column called just `negative` may hold words or pictures. NegCLIP's `neg_image` holds numbers of rows."""
        texts = [text for name in columns.sources.get("negative_caption", ()) for text in as_list(cells[name])]
        pictures = self.pictures(cells, columns, "negative_image") + [text for text in texts if is_picture(text)]
        if captions := [text for text in texts if not is_picture(text)]:
            if max(map(len, captions)) > limits.CAPTION:
                raise UserError(f"{origin}: a negative is longer than {limits.CAPTION:,} characters. Shorten it.")
            row["negative_caption"] = as_text(captions)
        if pictures and all(picture.isdecimal() and not self.locator.find(picture) for picture in pictures):
            self.row_numbers[origin] = list(map(int, pictures))
            return ()
        return tuple(Path(self.locator.locate(picture)) for picture in pictures)


def _review_fields(row: Row, cells: Mapping[str, str]) -> dict[str, Any]:
    """The fields of a row of an answers file. An instance that no person has confirmed leaves `row`."""
    extra = {simplified(name) if ANSWER_COLUMN.fullmatch(simplified(name)) else name: cells[name] for name in cells}
    review = review_of(row.get("instance"), extra)
    if review == "unreviewed":
        extra.setdefault("accepted", "yes" if "instance" in row else "no")
    if review != "reviewed":
        row.pop("instance", None)
    extra.pop("reviewed", None)
    if review != "unreviewed":
        extra["reviewed"] = "yes" if review == "reviewed" else review
    return {"review": review, "extra": extra, "unknown": review == "reviewed" and "instance" not in row}


def _find_negatives_by_row(records: list[Record], starts: list[int], row_numbers: Mapping[str, list[int]]) -> None:
    for index, record in enumerate(records):
        if numbers := row_numbers.get(record.origin):
            if max(numbers) >= len(starts):
                raise UserError(f"{record.origin}: there is no row {max(numbers)}. Give paths, or rows counted from 0.")
            records[index] = replace(record, negative_images=tuple(records[starts[row]].image for row in numbers))
