"""From the rows of a table to records."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmcontent.records.account import Account
from mmcontent.records.cells import as_box, as_list, as_pictures, as_text, is_picture, is_rounded_id, plain_words
from mmcontent.records.columns import ColumnMap, map_columns, require_unambiguous, simplified
from mmcontent.records.formats.table import Cells, Table
from mmcontent.records.paths import Locator
from mmcontent.records.record import UNKNOWN, Record, Review, boxed_name, is_file_name, is_yes, model_answer
from mmcontent.records.spec import DataSpec
from mmcontent.records.words import Row, words_as_record
from mmcontent.utils import limits
from mmcontent.utils.errors import UserError

LISTS = ("image", "more_images", "caption", "negative_caption", "negative_image", "box")
MARKUP_COLUMN = re.compile("html|description|body", re.IGNORECASE)
ANSWER_COLUMN = re.compile(r"(guess|score)(_\d+)?|margin|accepted|reviewed")  # what `identify` adds to a manifest
SEVERAL = re.compile(r"[,;|\n\[]|\shttp")
FIRST_ROWS = 20  # by which the folder of the pictures is found


def read_table(table: Table, folder: Path, stem: str, name: str, spec: DataSpec, account: Account) -> list[Record]:
    """The records of a table.

    Args:
        folder: Where its paths count from.
        stem: The name of its file, without the extension.
        name: What to call it in messages.
    """
    reader = _RowReader(table, Locator(folder, account), spec, account)
    first, table = table.peek(FIRST_ROWS)
    some = [picture for cells in first for picture in reader.pictures(cells, reader.columns_of(cells), "image")]
    reader.locator.seek_image_folder(some, stem)
    records: list[Record] = []
    starts = []
    for place, cells in table.rows:
        starts.append(len(records))
        records += reader.records(cells, f"{name}, {place}" if place else name)
    reader.close()
    if reader.row_numbers:
        _find_negatives_by_row(records, starts, reader.row_numbers)
    return _without_repeats(records) if table.is_shop else records


class _RowReader:
    def __init__(self, table: Table, locator: Locator, spec: DataSpec, account: Account) -> None:
        self.table = table
        self.locator = locator
        self.spec = spec
        self.account = account
        self.row_numbers: dict[str, list[int]] = {}  # of negative images, by the origin of the row that names them
        self._maps: dict[tuple[str, ...], ColumnMap] = {}
        self._filled: set[str] = set()
        self._unnamed = 0

    def columns_of(self, cells: Cells) -> ColumnMap:
        """Rows of JSON may each have their own columns."""
        names = tuple(cells)
        if (columns := self._maps.get(names)) is None:
            columns = self._maps[names] = map_columns(names, self.spec, self.table.preferred)
            require_unambiguous(columns, self.account.name)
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
        fields = self._other_fields(cells, columns, row, origin)
        captions = self._captions(cells, columns, origin)
        if _is_answer(cells):
            extra = {
                simplified(n) if ANSWER_COLUMN.fullmatch(simplified(n)) else n: c for n, c in fields["extra"].items()
            }
            review = fields["review"] = _review(row.get("instance"), extra)
            fields["extra"] = extra | {"reviewed": {"reviewed": "yes", "unsure": "unsure", "unreviewed": ""}[review]}
            fields["unknown"] = review == "reviewed" and "instance" not in row
            if review != "reviewed":
                row.pop("instance", None)
        elif "box" in columns.sources:
            fields["unknown"] = not (row.keys() & {"box", "instance", "class"} or any(captions))
        if row.get("instance", "").casefold() == UNKNOWN:
            fields["unknown"] = bool(row.pop("instance"))
        if "instance" in row:
            fields["has_id"] = _is_answer(cells) or not is_file_name(row["instance"], fields.get("source") or images[0])
        else:
            row["instance"] = boxed_name(", ".join(map(self.locator.name_of, images)), as_box(row.get("box", "")))
            fields["has_id"] = len(images) > 1
            self._unnamed += not (_is_answer(cells) or fields.get("unknown"))
        records = []
        for index, image in enumerate(images):
            for caption in [captions[index]] if len(captions) == len(images) else captions or [""]:
                words = {**row, "caption": caption} if caption else row
                records.append(words_as_record(words, Path(image), origin, **fields))
        return records

    def close(self) -> None:
        """Tell the account which columns held something."""
        for names, columns in self._maps.items():
            for ours, sources in columns.sources.items():
                for name in filter(self._filled.__contains__, sources):
                    self.account.use(ours, f"'{name}'")
            is_answer = _is_answer(dict.fromkeys(names))
            for name in columns.unused:
                if name in self._filled and not (is_answer and ANSWER_COLUMN.fullmatch(simplified(name))):
                    self.account.leave(name)
        if self._unnamed and "instance" in self.account.used:
            self.account.notes.append(f"Rows with no id, each an instance of its own: {self._unnamed:,}.")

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
            if "+" in row.get(ours, "") and is_rounded_id(row[ours]) and not self.spec.is_format_1:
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
        if not self.spec.is_format_1 and (self.table.is_shop or MARKUP_COLUMN.search(name)):
            captions = list(map(plain_words, captions))
        return captions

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
        if "box" in columns.sources and (
            box := " ".join(as_text(cells[one]) for one in columns.sources["box"]).strip()
        ):
            row["box"] = box
            if as_box(box) is None:
                self.account.tally("a box that is not left, top, right and bottom is ignored, at {cases}.", origin)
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


def _is_answer(cells: Cells) -> bool:
    return {"guess", "score", "instance"} <= {name.strip().lower() for name in cells}


def _review(instance: str | None, cells: Mapping[str, str]) -> Review:
    if cells.get("reviewed", "").casefold() == "unsure":
        return "reviewed" if instance and instance != cells.get("guess") else "unsure"
    own = model_answer(cells) if "accepted" in cells else instance and cells.get("guess")
    if is_yes(cells.get("reviewed")) or (instance and instance != own):
        return "reviewed"
    return "unreviewed" if instance == own else "unsure"


def _find_negatives_by_row(records: list[Record], starts: list[int], row_numbers: Mapping[str, list[int]]) -> None:
    for index, record in enumerate(records):
        if numbers := row_numbers.get(record.origin):
            if max(numbers) >= len(starts):
                raise UserError(f"{record.origin}: there is no row {max(numbers)}. Give paths, or rows counted from 0.")
            records[index] = replace(record, negative_images=tuple(records[starts[row]].image for row in numbers))


def _without_repeats(records: list[Record]) -> list[Record]:
    """A shop lists a product's picture again for each of its sizes."""
    distinct: dict[tuple[object, ...], Record] = {}
    for record in records:
        distinct.setdefault((record.instance, record.image, record.caption), record)
    return list(distinct.values())
