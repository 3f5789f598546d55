"""The files in which caption and label sets are published: COCO's, Karpathy's, FiftyOne's and Flickr's."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmcontent.records.account import Account, listing
from mmcontent.records.cells import PICTURE, flattened, is_picture
from mmcontent.records.columns import simplified
from mmcontent.records.formats.table import Rows, Table
from mmcontent.utils.errors import UserError

Document = Mapping[str, Any]


def is_caption_set(document: object) -> bool:
    """Whether a JSON value is a whole data set, and not one row."""
    return isinstance(document, dict) and _kind(document) is not None


def as_caption_set(document: Document, path: Path, account: Account) -> Table:
    form = str(_kind(document))
    try:
        return Table(form, list(READERS[form](document, path, account)))
    except (KeyError, TypeError, IndexError, ValueError, AttributeError) as error:
        fix = "Use a captions_*.json file" if form == "COCO captions" else "Fetch the file again"
        raise UserError(f"{path} is not valid as {form}: an entry lacks or misspells {error}. {fix}.") from None


def as_flickr30k(table: Table) -> Table:
    """Flickr30k's `results.csv` has its captions under `comment`. Any other table is returned as it is."""
    first, table = table.peek(1)
    names = {simplified(name): name for cells in first for name in cells}
    if not {"comment_number", "comment"} <= set(names):
        return table

    def mended() -> Rows:
        for place, cells in table.rows:
            number, _, caption = str(cells.get(names["comment_number"], "")).partition(" ")
            if caption and not cells.get(names["comment"]):  # one line of the published file lacks a separator
                cells = {**cells, names["comment_number"]: number, names["comment"]: caption}
            yield place, cells

    return replace(table, form="Flickr30k's captions", rows=mended(), preferred={"caption": ["comment"]})


def _kind(document: Document) -> str | None:
    images = document.get("images")
    if isinstance(images, list) and isinstance(document.get("annotations"), list):
        return "COCO captions"
    if _is_list_of_objects(images) and "sentences" in document["images"][0]:
        return "Karpathy's captions"
    if isinstance(document.get("labels"), dict) and set(document) <= {"classes", "labels"}:
        return "FiftyOne's labels"
    if document and all(map(PICTURE.fullmatch, document)):
        return "JSON by file name"
    has_picture = any(isinstance(value, str) and is_picture(value) for value in document.values())
    if not has_picture and "image" not in document and sum(map(_is_list_of_objects, document.values())) == 1:
        return "a list in JSON"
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
    split = path.stem.rpartition("_")[2]  # annotations/captions_val2017.json goes with val2017/
    folders = [f"{up}{name}" for up in ("", "../") for name in (f"{split}/", f"images/{split}/", "images/", "")]
    some = list(files.values())[:20]
    folder = next((one for one in folders if any((path.parent / one / file).is_file() for file in some)), "")
    for key, file in files.items():
        yield f"image {key}", {"file_name": folder + file, "caption": captions[key]}


def _karpathy(document: Document, path: Path, account: Account) -> Rows:
    for number, image in enumerate(document["images"], start=1):
        others = {key: value for key, value in image.items() if key not in ("filepath", "sentids", "imgid")}
        file = "/".join(filter(None, [image.get("filepath"), image["filename"]]))
        sentences = [sentence.get("raw") or " ".join(sentence["tokens"]) for sentence in image["sentences"]]
        yield f"image {number}", others | {"filename": file, "sentences": sentences}


def _fiftyone(document: Document, path: Path, account: Account) -> Rows:
    """Its keys are the names of the files in `data/`, without their endings."""
    files = {
        file.stem: f"data/{file.name}" for file in sorted((path.parent / "data").glob("*")) if is_picture(file.name)
    }
    for key, label in document["labels"].items():
        label = label["label"] if isinstance(label, dict) else label
        if isinstance(label, list):
            raise UserError(f"{path}: '{key}' has several labels or boxes. Export it as a classification data set.")
        if document.get("classes") and str(label).isdecimal():
            label = document["classes"][int(label)]
        yield f"'{key}'", {"file": files.get(key, f"data/{key}"), "label": label}


def _by_file_name(document: Document, path: Path, account: Account) -> Rows:
    for file, value in document.items():
        cells = flattened(value, f"{path}, '{file}'") if isinstance(value, dict) else {"caption": value}
        yield f"'{file}'", {**cells, "image": file}


def _wrapped_list(document: Document, path: Path, account: Account) -> Rows:
    key = next(key for key, value in document.items() if _is_list_of_objects(value))
    if others := [repr(other) for other in document if other != key]:
        account.notes.append(f"The rows are those under '{key}'. Unused: {listing(others)}.")
    for number, cells in enumerate(document[key], start=1):
        yield f"item {number}", flattened(cells, f"{path}, item {number}")


READERS = {
    "COCO captions": _coco,
    "Karpathy's captions": _karpathy,
    "FiftyOne's labels": _fiftyone,
    "JSON by file name": _by_file_name,
    "a list in JSON": _wrapped_list,
}
