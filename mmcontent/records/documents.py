"""Manifests that are read whole: Excel workbooks, JSON arrays and COCO captions."""

import datetime
import json
import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mmcontent.utils import limits
from mmcontent.utils.errors import UserError, first_line
from mmcontent.utils.text import decode_text


def parse_json(text: str) -> Any:
    """Numbers stay as they were typed."""
    return json.loads(text.lstrip("\ufeff"), parse_int=str, parse_float=str)


def json_objects(path: Path) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """The place and values of each record of an array, or of a COCO captions file."""
    if path.stat().st_size > limits.DOCUMENT:
        raise UserError(f"{path} is one JSON document of over {limits.DOCUMENT >> 20} MB. Write it as JSON Lines.")
    try:
        document = parse_json(decode_text(path.read_bytes()))
    except RecursionError:
        raise UserError(f"{path} is nested deeper than {limits.NESTING} levels. Write one flat object a row.") from None
    except json.JSONDecodeError as error:
        raise UserError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}). Correct it there.") from None
    if is_coco(document):
        yield from _coco(path, document)
        return
    for index, values in enumerate(document if isinstance(document, list) else [document], start=1):
        if not isinstance(values, dict):
            raise UserError(f'{path}, item {index}: not a JSON object. Write each like {{"image": "a.jpg"}}.')
        yield f"item {index}", values


def is_coco(document: object) -> bool:
    return isinstance(document, dict) and all(isinstance(document.get(key), list) for key in ("images", "annotations"))


def _coco(path: Path, document: Mapping[str, Any]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    captions = defaultdict(list)
    try:
        files = {image["id"]: str(image["file_name"]) for image in document["images"]}
        for annotation in document["annotations"]:
            captions[annotation["image_id"]].append(annotation["caption"])
    except (KeyError, TypeError) as error:
        raise UserError(f"{path} is not COCO captions: an entry lacks {error}. Use a captions_*.json file.") from None
    if strays := captions.keys() - files.keys():
        raise UserError(f"{path}: a caption names the image {min(map(str, strays))}, which is not listed. Add it.")
    split = path.stem.rpartition("_")[2]  # annotations/captions_val2017.json goes with val2017/
    folders = [f"{up}{name}" for up in ("", "../") for name in (f"{split}/", f"images/{split}/", "images/", "")]
    some = list(files.values())[:20]
    folder = next((one for one in folders if any((path.parent / one / file).is_file() for file in some)), "")
    for key, file in files.items():
        yield f"image {key}", {"image": folder + file, "caption": captions[key]}


def sheets(path: Path) -> Iterator[Iterator[list[str]]]:
    """The rows of each visible sheet of a workbook, with cells as they are shown."""
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > limits.DOCUMENT:
                raise UserError(f"{path} unpacks to over {limits.DOCUMENT >> 20} MB. Save it as CSV.")
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                if sheet.sheet_state == "visible":
                    sheet.reset_dimensions()  # some writers state them wrongly
                    yield iter([list(map(_shown, row)) for row in sheet.iter_rows()])
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError, OSError) as error:
        raise UserError(f"{path} is not a text file or a workbook ({first_line(error)}). Save it as CSV.") from None


def _shown(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if type(value) in (int, float) and value == int(value):
        return str(int(value)).zfill(len(cell.number_format) if re.fullmatch("0+", cell.number_format) else 0)
    return "" if value is None else str(value)
