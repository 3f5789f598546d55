"""The annotation files of object detection, read with globox: COCO, CVAT, YOLO, Pascal VOC and LabelMe.

Each becomes a table with a row for each box, and a row with no box for a scene that has no object.
"""

import math
import mmap
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from xml.etree import ElementTree

from mmcontent.config.documents import read_yaml
from mmcontent.records.account import Account
from mmcontent.records.cells import Rows, Table
from mmcontent.records.images import SUFFIXES, UnreadableImage, image_size
from mmcontent.records.paths import coco_paths, image_files
from mmcontent.records.record import split_kind
from mmcontent.utils.errors import UserError, first_line
from mmcontent.utils.outputs import RECEIPT
from mmcontent.utils.text import read_lines, read_text

# The extension of each format, and words that all of its files hold.
SIGNS = {
    "COCO": (".json", (b'"categories"', b'"images"', b'"annotations"', b'"bbox"')),
    "CVAT": (".xml", (b"<annotations", b"<image ")),
    "LabelMe": (".json", (b'"shapes"', b'"imagePath"')),
    "Pascal VOC": (".xml", (b"<annotation", b"</annotation>")),
}
YOLO_LINES = re.compile(rb"(?:\s*+\d++(?:[ \t]++-?[01]?\.?\d++(?:e-\d++)?){4,}+)++\s*+")
NOT_OBJECTS = re.compile("keypoints|panoptic|stuff")  # COCO's other files that have boxes
CLASS_LISTS = ("classes.txt", "obj.names", "_darknet.labels")
PARALLEL_FOLDERS = ("images", "jpegimages", "data", "labels", "annotations")  # whose files pair up by name


class Scene(NamedTuple):
    image: str  # its path from the table's folder
    place: str  # of its boxes, for messages
    boxes: Sequence[Any]  # globox's
    size: tuple[int, int] | None = None  # of the image on which they were drawn, if the file states it
    split: str | None = None


def box_format(path: Path) -> str | None:
    """The format of a file of boxes, or None for any other file."""
    if path.suffix.lower() not in (".json", ".xml", ".txt") or not path.is_file() or not path.stat().st_size:
        return None
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if path.suffix.lower() == ".txt":
            return "YOLO" if YOLO_LINES.fullmatch(content[: 2**20].removeprefix(b"\xef\xbb\xbf")) else None
        for form, (suffix, words) in SIGNS.items():
            if path.suffix.lower() == suffix and all(content.find(word) >= 0 for word in words):
                return form
    return None


def box_files(root: Path, files: set[Path]) -> list[Path]:
    """A folder's files that have the boxes of many images. They and the labels that they name leave `files`."""

    def holds_boxes(file: Path) -> bool:
        is_near = file.suffix in (".json", ".xml") and root in file.parents[:2] and not NOT_OBJECTS.search(file.name)
        is_ours = is_near and file.with_name(f".{file.name}{RECEIPT}").exists()  # such as what `identify` found
        return file.name == "_annotations.csv" or (is_near and not is_ours and box_format(file) in ("COCO", "CVAT"))

    yolo = _yolo_yaml(root, files)
    found = yolo or sorted(filter(holds_boxes, files))
    files.difference_update(found, [file for file in files if yolo and file.suffix == ".txt"])
    return found


def read_box_file(path: Path, form: str, account: Account) -> Table:
    """The boxes of one file in a format that `box_format` named."""
    from globox import AnnotationSet

    with _parsing(path, form), TemporaryDirectory() as scratch:
        if form in ("COCO", "CVAT"):
            copy = Path(scratch, f"boxes{path.suffix.lower()}")  # globox reads only the locale's encoding
            copy.write_text(read_text(path))
            annotations = list((AnnotationSet.from_coco if form == "COCO" else AnnotationSet.from_cvat)(copy))
        else:
            annotations = [_annotation(path, form)]
    images = coco_paths(path, [one.image_id for one in annotations])
    scenes = [Scene(at, one.image_id, one.boxes, one.image_size) for at, one in zip(images, annotations, strict=True)]
    return _table(form, scenes, path.parent, account)


def read_yolo_yaml(path: Path, account: Account) -> Table:
    """The splits that an Ultralytics `data.yaml` names: folders of images, or text files that list them."""
    settings = read_yaml(path)
    splits = {split: settings[split] for split in ("train", "val", "test") if settings.get(split)}
    if not splits or not isinstance(settings.get("names"), list | dict):
        raise UserError(f"{path} is no YOLO data file: it needs `names`, and `train`, `val` or `test`.")
    listed = settings["names"] if isinstance(settings["names"], dict) else dict(enumerate(settings["names"]))
    names = {str(number): str(name) for number, name in listed.items()}
    folder = path.parent.resolve()
    images: dict[Path, str] = {}
    for split, places in splits.items():
        for place in places if isinstance(places, list) else [places]:
            for image in _yolo_images(folder, str(settings.get("path") or "."), str(place), path, account):
                images.setdefault(image, split)  # one folder often serves as both train and val
    labels = {one: Path("/labels/".join(one.as_posix().rsplit("/images/", 1))).with_suffix(".txt") for one in images}
    labelled = {file.parent for file in labels.values() if file.is_file()}
    scenes = []
    for image, file in labels.items():
        if file.parent in labelled:  # where an image with no file of labels shows no object, as Ultralytics has it
            boxes = _yolo_boxes(file, image, names, "kpt_shape" in settings) if file.is_file() else []
            name, place = os.path.relpath(image, folder), os.path.relpath(file, folder)
            scenes.append(Scene(name, place, boxes, split=images[image]))
        else:
            account.tally("images in a folder that has no labels are left out: {cases}.", str(image))
    return _table("YOLO", scenes, folder, account)


def read_boxes_beside(root: Path, files: set[Path], account: Account) -> Table | None:
    """The boxes of a folder that has a file of them for each image, or else None. The files used leave `files`."""
    pairs = {} if _yolo_yaml(root, files) else _paired(root, files)
    forms = {file: box_format(file) for file in pairs}
    form = next(filter(None, forms.values()), None)
    if form not in ("YOLO", "Pascal VOC", "LabelMe"):
        return None
    if form == "YOLO":  # an empty file is a scene with no object, and a file of words means that all are captions
        forms |= {file: form for file in pairs if file.suffix == ".txt" and not forms[file]}
        if any(file.read_bytes().strip()[:1].isalpha() for file in forms if forms[file] == form):
            return None
    lists = sorted(file for file in files if file.name in CLASS_LISTS)[:1]
    lines = [line.strip() for file in lists for line in read_text(file).splitlines()]
    names = {str(number): name for number, name in enumerate(lines)}
    listed = _voc_splits(files)
    scenes = []
    for file, image in pairs.items():
        if forms[file] == form:
            with _parsing(file, form):
                stated = None if form == "YOLO" else _annotation(file, form)
            boxes, size = (
                (_yolo_boxes(file, image, names), None) if stated is None else (stated.boxes, stated.image_size)
            )
            name = image.relative_to(root)
            split = listed.get(image.stem) or split_of(name)
            scenes.append(Scene(name.as_posix(), file.relative_to(root).as_posix(), boxes, size, split))
            files.discard(file)
    files.difference_update(lists)
    return _table(form, scenes, root, account)


def one_box_each(rows: Rows) -> Rows:
    """Hugging Face's detection sets list an image's boxes in one row, as `objects.bbox`, beside lists of labels."""
    for place, cells in rows:
        objects = cells.get("objects")
        if not (isinstance(objects, dict) and isinstance(objects.get("bbox"), list)):
            yield place, cells
            continue
        shared = {name: value for name, value in cells.items() if name != "objects"}
        lists = {name: some for name, some in objects.items() if isinstance(some, list)}
        names = ["category" if name == "categories" else name for name in lists]
        for number, values in enumerate(zip_longest(*lists.values()) if lists["bbox"] else [[None] * len(names)], 1):
            yield f"{place}, box {number}", shared | dict(zip(names, values, strict=True))


def split_of(path: Path) -> str | None:
    """The split that a path within a data set names: `valid/a.jpg`, or `instances_val2017.json`."""
    return next((part for part in (*path.parts[:-1], *re.findall("_([a-z]+)", path.stem)) if split_kind(part)), None)


def _table(form: str, scenes: Sequence[Scene], folder: Path, account: Account) -> Table:
    """A box with a confidence is a model's guess, so it gets the columns of an answers file that nobody reviewed."""
    is_found = any(box.confidence not in (None, 1) for scene in scenes for box in scene.boxes)

    def rows() -> Rows:
        for scene in scenes:
            shared = {"image": scene.image, "split": scene.split, "instance": ""}
            if not scene.boxes:
                yield scene.place, shared | {"class": "", "box": ""} | ({"guess": "", "score": ""} if is_found else {})
            scale = _scale(scene, folder, account)
            for number, box in enumerate(scene.boxes, start=1):
                cells = shared | {"class": box.label, "box": " ".join(str(round(scale * at, 2)) for at in box.ltrb)}
                if is_found and box.confidence is not None:
                    cells |= {"instance": box.label, "guess": box.label, "score": box.confidence}
                yield f"{scene.place}, box {number}", cells

    return Table(f"{form} boxes", rows())


def _scale(scene: Scene, folder: Path, account: Account) -> float:
    """By how much an image was resized after its boxes were drawn."""
    with suppress(UnreadableImage):  # the scan reports it
        if scene.boxes and scene.size and (size := image_size(folder / scene.image)) != scene.size:
            across, down = size[0] / scene.size[0], size[1] / scene.size[1]
            if math.isclose(across, down, rel_tol=0.02):
                return across
            account.tally("boxes were drawn on an image of another shape, and may miss: {cases}.", scene.place)
    return 1


def _paired(root: Path, files: set[Path]) -> dict[Path, Path]:
    """The image of each text, XML or JSON file that has its name, beside it or in the matching folder of labels."""

    def key(file: Path) -> tuple[str, ...]:
        folders = (part.lower() for part in file.relative_to(root).parts[:-1])
        return *("images" if folder in PARALLEL_FOLDERS else folder for folder in folders), file.stem

    labels = sorted(file for file in files if file.suffix.lower() in (".txt", ".xml", ".json"))
    images = {key(file): file for file in sorted(files) if file.suffix.lower() in SUFFIXES} if labels else {}
    return {file: images[key(file)] for file in labels if key(file) in images}


def _voc_splits(files: set[Path]) -> dict[str, str]:
    """The split of each image by its stem, from `ImageSets/Main/train.txt` and its like. Those leave `files`."""
    lists = sorted(
        file for file in files if file.parent.match("ImageSets/Main") and file.stem in ("train", "val", "test")
    )
    files.difference_update(lists)
    return {stem: file.stem for file in lists for stem in read_text(file).split()}


def _annotation(file: Path, form: str) -> Any:
    from globox import Annotation, BoundingBox

    if form == "LabelMe":
        return Annotation.from_labelme(file, include_poly=True)
    root = ElementTree.fromstring(read_text(file).lstrip())
    # globox's reader of whole files refuses the size of 0 that labelImg often writes.
    size = tuple(round(float(root.findtext(f"size/{side}") or 0)) for side in ("width", "height"))
    boxes = list(map(BoundingBox.from_xml, root.iter("object")))
    return Annotation(root.findtext("filename") or file.stem, size if all(size) else None, boxes)


def _yolo_yaml(root: Path, files: set[Path]) -> list[Path]:
    """The folder's Ultralytics `data.yaml`, under any name, if it has one."""
    keys = (rb"(?m)^names *:", rb"(?m)^(train|val|test) *:")
    candidates = sorted(file for file in files if file.suffix in (".yaml", ".yml") and file.parent == root)
    return [file for file in candidates if all(re.search(key, file.read_bytes()) for key in keys)][:1]


def _yolo_images(folder: Path, base: str, place: str, path: Path, account: Account) -> list[Path]:
    """`base` is often a folder of another machine, and Roboflow writes `../train` for what lies beside the file."""
    candidates = (folder / base / place, folder / place.removeprefix("../"), folder / place)
    found = next((one.resolve() for one in candidates if one.exists()), None)
    if found is None:
        account.warnings.append(f"{path} names {place}, which does not exist.")
        return []
    if found.is_dir():
        return sorted(image_files(found))
    return [
        next((one for one in (found.parent / line, found.parent.parent / line) if one.exists()), found.parent / line)
        for line in read_lines(found)
    ]


def _yolo_boxes(file: Path, image: Path, names: Mapping[str, str], has_keypoints: bool = False) -> list[Any]:
    """A line holds a box or a polygon, in fractions of the upright image."""
    from globox import BoundingBox

    try:
        size = image_size(image)
    except UnreadableImage:  # the scan reports it
        size = (1, 1)
    boxes = []
    for number, line in enumerate(read_text(file).splitlines(), start=1):
        if words := line.split()[: 5 if has_keypoints else None]:
            with _parsing(f"{file}, line {number}", "YOLO"):
                parse = BoundingBox.from_yolo_seg if len(words) > 6 else BoundingBox.from_yolo_v5
                box = parse(" ".join(words), image_size=size)
            if names and box.label not in names:
                raise UserError(f"{file}, line {number}: there is no class {box.label} among the {len(names)} names.")
            box.label = names.get(box.label, box.label)
            boxes.append(box)
    return boxes


@contextmanager
def _parsing(where: object, form: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # globox raises its own errors, assertions, and those of JSON and XML
        cause = f"an entry lacks or misspells {error}" if isinstance(error, KeyError) else first_line(error)
        raise UserError(f"{where} is not valid as {form} boxes: {cause}. Correct it, or export it again.") from None
