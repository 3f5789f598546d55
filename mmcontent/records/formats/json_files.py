"""JSON Lines, JSON arrays, and the documents in which COCO, Karpathy and FiftyOne publish captions and labels."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from mmcontent.records.account import Account, listing
from mmcontent.records.cells import PICTURE, Rows, Table, is_picture, lines_of, plain_cells
from mmcontent.records.paths import coco_paths
from mmcontent.utils.errors import UserError

Document = Mapping[str, Any]


def read_json(text: str, path: Path, account: Account) -> Table:
    """Numbers stay as they were typed. `NaN`, which Python writes for an empty cell of a DataFrame, is no value."""

    def as_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(values := dict(pairs)) < len(pairs):
            key = Counter(key for key, _ in pairs).most_common(1)[0][0]
            account.tally("a key is given twice, and its last value counts: {cases}.", f"'{key}'")
        return values

    decoder = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None, object_pairs_hook=as_dict)
    try:
        document, end = decoder.raw_decode(text, len(text) - len(text.lstrip()))
    except RecursionError:
        raise UserError(f"{path} is nested too deeply. Write flat objects.") from None
    except json.JSONDecodeError as error:
        raise UserError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}). Correct it there.") from None
    if text[end:].strip():
        return Table("JSON Lines", _lines(text, decoder, path))
    if isinstance(document, dict) and (layout := _layout(document)):
        form, rows = layout
        try:
            return Table(form, list(rows(document, path, account)))
        except (KeyError, TypeError, IndexError, ValueError, AttributeError) as error:
            raise UserError(f"{path} is not valid as {form}: an entry lacks or misspells {error}.") from None
    return Table("JSON", _items(document if isinstance(document, list) else [document], path))


def _lines(text: str, decoder: json.JSONDecoder, path: Path) -> Rows:
    for number, line in enumerate(lines_of(text), start=1):
        if line.strip():
            try:
                cells = decoder.decode(line.lstrip("\ufeff"))
            except (ValueError, RecursionError):
                cells = None
            yield f"line {number}", _as_cells(cells, f"{path}, line {number}")


def _items(items: list[Any], path: Path) -> Rows:
    for number, cells in enumerate(items, start=1):
        yield f"item {number}", _as_cells(cells, f"{path}, item {number}")


def _as_cells(value: Any, where: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise UserError(f'{where}: not a JSON object. Write each row like {{"image": "a.jpg"}}.')
    return plain_cells(value)


def _layout(document: Document) -> tuple[str, Callable[[Document, Path, Account], Rows]] | None:
    """The name and the reader of a document that is a whole data set. None for one that is a single row."""
    if isinstance(document.get("images"), list) and isinstance(document.get("annotations"), list):
        return "COCO captions", _coco
    if _is_list_of_objects(document.get("images")) and "sentences" in document["images"][0]:
        return "Karpathy's captions", _karpathy
    if isinstance(document.get("labels"), dict) and set(document) <= {"classes", "labels"}:
        return "FiftyOne's labels", _fiftyone
    if document and all(map(PICTURE.fullmatch, document)):
        return "JSON by file name", _by_file_name
    has_picture = any(isinstance(value, str) and is_picture(value) for value in document.values())
    if not has_picture and "image" not in document and sum(map(_is_list_of_objects, document.values())) == 1:
        return "a list in JSON", _wrapped_list
    return None


def _is_list_of_objects(value: object) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _coco(document: Document, path: Path, account: Account) -> Rows:
    files = {image["id"]: str(image["file_name"]) for image in document["images"]}
    if len(files) < len(document["images"]):
        raise UserError(f"{path} lists two images under one id. Give each its own.")
    captions = defaultdict(list)
    for annotation in document["annotations"]:
        captions[annotation["image_id"]].append(annotation["caption"])
    if strays := captions.keys() - files.keys():
        raise UserError(f"{path}: a caption names the image {min(map(str, strays))}, which is not listed. Add it.")
    for key, file in zip(files, coco_paths(path, list(files.values())), strict=True):
        yield f"image {key}", {"file_name": file, "caption": captions[key]}


def _karpathy(document: Document, path: Path, account: Account) -> Rows:
    for number, image in enumerate(document["images"], start=1):
        others = {key: value for key, value in image.items() if key not in ("filepath", "sentids", "imgid")}
        file = "/".join(filter(None, [image.get("filepath"), image["filename"]]))
        sentences = [sentence.get("raw") or " ".join(sentence["tokens"]) for sentence in image["sentences"]]
        yield f"image {number}", others | {"filename": file, "sentences": sentences}


def _fiftyone(document: Document, path: Path, account: Account) -> Rows:
    """Its keys are the names of the files in `data/`, without their extensions."""
    files = {file.stem: file.name for file in sorted((path.parent / "data").glob("*")) if is_picture(file.name)}
    for key, label in document["labels"].items():
        label = label["label"] if isinstance(label, dict) else label
        if isinstance(label, list):
            raise UserError(f"{path}: '{key}' has several labels or boxes. Export it as COCO, or for classification.")
        if document.get("classes") and str(label).isdecimal():
            label = document["classes"][int(label)]
        yield f"'{key}'", {"file": f"data/{files.get(key, key)}", "label": label}


def _by_file_name(document: Document, path: Path, account: Account) -> Rows:
    for file, value in document.items():
        cells = plain_cells(value) if isinstance(value, dict) else {"caption": value}
        yield f"'{file}'", {**cells, "image": file}


def _wrapped_list(document: Document, path: Path, account: Account) -> Rows:
    key = next(key for key, value in document.items() if _is_list_of_objects(value))
    if others := [repr(other) for other in document if other != key]:
        account.notes.append(f"The rows are those under '{key}'. Unused: {listing(others)}.")
    return _items(document[key], path)
