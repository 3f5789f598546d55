"""German road signs: cut out in GTSRB (Stallkamp et al., 2011), and in whole scenes in GTSDB (Houben et al., 2013)."""

import csv
import re
from collections import defaultdict
from itertools import islice
from pathlib import Path

from mmcontent.records.images import image_size
from mmcontent.records.prepare.subset import Subset, find_images, shuffled
from mmcontent.records.record import Record
from mmcontent.utils.errors import UserError
from mmcontent.utils.hashing import stable_hash
from mmcontent.utils.text import decode_text

MIN_WIDTH = 40  # pixels
VAL_EACH = 5
TEST_EACH = 7
UNLABELLED = 400
SCENES = {"val": 50, "test": 70}
# By GTSRB's class number. These words are model-labelled.
MEANINGS = (
    *(f"speed limit {speed}" for speed in (20, 30, 50, 60, 70, 80)),
    "end of speed limit 80",
    "speed limit 100",
    "speed limit 120",
    "no overtaking",
    "no overtaking by trucks",
    "priority at the next junction",
    "priority road",
    "give way",
    "stop",
    "no vehicles",
    "no trucks",
    "no entry",
    "general danger",
    "a bend to the left",
    "a bend to the right",
    "a double bend",
    "an uneven road",
    "a slippery road",
    "a road that narrows on the right",
    "road works",
    "traffic lights",
    "pedestrians",
    "children",
    "cyclists",
    "ice or snow",
    "wild animals",
    "end of all restrictions",
    "turn right ahead",
    "turn left ahead",
    "ahead only",
    "ahead or right",
    "ahead or left",
    "keep right",
    "keep left",
    "a roundabout",
    "end of no overtaking",
    "end of no overtaking by trucks",
)


def select_signs(source: Path) -> Subset:
    """A track is the frames of one physical sign. No track is in two of the sets."""
    subset = Subset()
    templates = find_images(source, r"Meta/(\d+)\.png", "Meta/0.png")
    for number, file in sorted((int(match[1]), file) for file, match in templates if int(match[1]) < len(MEANINGS)):
        caption = f"the road sign for {MEANINGS[number]}"
        subset.add("catalog.csv", Record(subset.copy(file, f"catalog/{number}.png"), f"sign-{number}", caption))
    unlabelled = []
    for number, tracks in sorted(_tracks(source).items()):
        count = min(VAL_EACH, len(tracks) // 2)
        for frames in tracks[:count]:
            _add_photo(subset, "val", _wide_enough(frames, 1)[0], number)
        unlabelled += tracks[count:]
    for number, photos in sorted(_test_photos(source).items()):
        for photo in _wide_enough(photos, TEST_EACH):
            _add_photo(subset, "test", photo, number)
    unlabelled.sort(key=lambda frames: stable_hash("unlabelled", frames[0].name))
    for index, frames in enumerate(unlabelled[:UNLABELLED]):
        subset.copy(_wide_enough(frames, 1)[0], f"unlabelled/{index:03}.png")
    return subset


def select_roads(source: Path) -> Subset:
    """Street scenes with a box around each sign of `select_signs`' catalogue. Some scenes have none."""
    pattern = r"(?!\d\d/)[^/]+/(\d{5})\.(?:ppm|png|jpg)"  # the folders 00 to 42 hold cut-out signs
    scenes = {match[1]: file for file, match in find_images(source, pattern, "FullIJCNN2013/00000.ppm")}
    table = min(source.rglob("gt.txt"), default=None)
    if table is None:
        raise UserError(f"{source} has no gt.txt. Pass the unpacked FullIJCNN2013.zip.")
    signs = defaultdict(list)
    for number, line in enumerate(decode_text(table.read_bytes(), table).split(), start=1):
        if not (match := re.fullmatch(r"(\d{5})\.\w+;(\d+);(\d+);(\d+);(\d+);(\d+)", line)):
            raise UserError(f"{table}, line {number}: not NAME;LEFT;TOP;RIGHT;BOTTOM;CLASS. Unpack it again.")
        left, top, right, bottom, sign = map(int, match.groups()[1:])
        signs[match[1]].append((f"sign-{sign}", (left, top, right + 1, bottom + 1)))  # GTSDB names the last pixel
    order = iter(sorted(scenes, key=stable_hash))
    subset = Subset()
    for split, count in SCENES.items():
        for name in sorted(islice(order, count)):
            image = subset.copy(scenes[name], f"{split}/{name}.jpg")
            boxed = [Record(image, instance, box=box) for instance, box in signs[name]]
            for record in boxed or [Record(image, name, unknown=True)]:
                subset.add(f"{split}.csv", record)
    return subset


def _tracks(source: Path) -> dict[int, list[list[Path]]]:
    """The shuffled tracks of each class that have a frame of some width."""
    frames = defaultdict(list)
    for file, match in find_images(source, r"(\d{5})_(\d{5})_\d{5}\.png", "Train/0/00000_00000_00000.png"):
        frames[int(match[1]), int(match[2])].append(file)
    tracks = defaultdict(list)
    for key in sorted(frames, key=stable_hash):
        if _wide_enough(frames[key], 1):
            tracks[key[0]].append(frames[key])
    return tracks


def _test_photos(source: Path) -> dict[int, list[Path]]:
    files = {file.name: file for file, _ in find_images(source, r"Test/\d+\.png", "Test/00000.png")}
    table = min(source.rglob("Test.csv"), default=source / "Test.csv")
    rows = csv.DictReader(decode_text(table.read_bytes(), table).splitlines()) if table.is_file() else None
    if rows is None or not {"ClassId", "Path"} <= set(rows.fieldnames or ()):
        raise UserError(f"{table} is missing, or has no ClassId and Path. In a clone, run `git lfs pull`.")
    photos = defaultdict(list)
    for row in rows:
        name = Path(row["Path"] or "").name
        if name not in files or not row["ClassId"].isdecimal():
            raise UserError(f"{table}, line {rows.line_num}: no such picture or class. Unpack the test set again.")
        photos[int(row["ClassId"])].append(files[name])
    return photos


def _wide_enough(photos: list[Path], count: int) -> list[Path]:
    chosen: list[Path] = []
    for photo in shuffled(photos):
        if len(chosen) < count and image_size(photo)[0] >= MIN_WIDTH:
            chosen.append(photo)
    return chosen


def _add_photo(subset: Subset, split: str, photo: Path, number: int) -> None:
    index = len(subset.manifests.get(f"{split}.csv", ()))
    subset.add(f"{split}.csv", Record(subset.copy(photo, f"{split}/{index:03}.png"), f"sign-{number}"))
