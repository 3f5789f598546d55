"""German road signs: cut out in GTSRB (Stallkamp et al., 2011), and in whole scenes in GTSDB (Houben et al., 2013)."""

import csv
from collections import defaultdict
from itertools import islice
from pathlib import Path

from mmcontent.records.images import image_size
from mmcontent.records.lazy import Box
from mmcontent.records.prepare.subset import Subset, find_images, find_text, shuffled
from mmcontent.utils.hashing import stable_hash

MIN_WIDTH = 40  # pixels
VAL_EACH = 5
TEST_EACH = 7
UNLABELLED = 400
SCENES = {"val": 50, "test": 70}
# By GTSRB's class number. These words are model-labelled.
MEANINGS = (
    *(f"speed limit {speed}" for speed in (20, 30, 50, 60, 70, 80)),
    *("end of speed limit 80", "speed limit 100", "speed limit 120", "no overtaking", "no overtaking by trucks"),
    *("priority at the next junction", "priority road", "give way", "stop", "no vehicles", "no trucks", "no entry"),
    *("general danger", "a bend to the left", "a bend to the right", "a double bend", "an uneven road"),
    *("a slippery road", "a road that narrows on the right", "road works", "traffic lights", "pedestrians"),
    *("children", "cyclists", "ice or snow", "wild animals", "end of all restrictions", "turn right ahead"),
    *("turn left ahead", "ahead only", "ahead or right", "ahead or left", "keep right", "keep left", "a roundabout"),
    *("end of no overtaking", "end of no overtaking by trucks"),
)


def signs(source: Path) -> Subset:
    """Drawn templates, and street photos. A track is the frames of one physical sign. None is in two sets."""
    subset = Subset()

    def add_photo(split: str, photo: Path, number: int) -> None:
        index = len(subset.manifests.get(f"{split}.csv", ()))
        subset.add(f"{split}.csv", subset.copy(photo, f"{split}/{index:03}.png"), f"sign-{number}")

    templates = find_images(source, r"Meta/(\d+)\.png", "Meta/0.png")
    for number, file in sorted((int(match[1]), file) for file, match in templates if int(match[1]) < len(MEANINGS)):
        caption = f"the road sign for {MEANINGS[number]}"
        subset.add("catalog.csv", subset.copy(file, f"catalog/{number}.png"), f"sign-{number}", caption)
    unlabelled = []
    for number, tracks in sorted(_tracks(source).items()):
        count = min(VAL_EACH, len(tracks) // 2)
        for frames in tracks[:count]:
            add_photo("val", _wide_enough(frames, 1)[0], number)
        unlabelled += tracks[count:]
    files = {file.name: file for file, _ in find_images(source, r"Test/\d+\.png", "Test/00000.png")}
    tests = defaultdict(list)
    for row in csv.DictReader(find_text(source, "Test.csv")[1].splitlines()):
        tests[int(row["ClassId"])].append(files[Path(row["Path"]).name])
    for number, photos in sorted(tests.items()):
        for photo in _wide_enough(photos, TEST_EACH):
            add_photo("test", photo, number)
    unlabelled.sort(key=lambda frames: stable_hash("unlabelled", frames[0].name))
    for index, frames in enumerate(unlabelled[:UNLABELLED]):
        subset.copy(_wide_enough(frames, 1)[0], f"unlabelled/{index:03}.png")
    return subset


def roads(source: Path) -> Subset:
    """Street scenes with a box around each sign of the catalogue of `signs`. Some scenes have none."""
    pattern = r"(?!\d\d/)[^/]+/(\d{5})\.(?:ppm|png|jpg)"  # the folders 00 to 42 hold cut-out signs
    scenes = {match[1]: file for file, match in find_images(source, pattern, "FullIJCNN2013/00000.ppm")}
    boxes: dict[str, list[tuple[str, Box | None]]] = defaultdict(list)
    for name, *numbers in csv.reader(find_text(source, "gt.txt")[1].split(), delimiter=";"):
        left, top, right, bottom, sign = map(int, numbers)
        boxes[Path(name).stem].append(
            (f"sign-{sign}", (left, top, right + 1, bottom + 1))
        )  # GTSDB names the last pixel
    order = iter(sorted(scenes, key=stable_hash))
    subset = Subset()
    for split, count in SCENES.items():
        for name in sorted(islice(order, count)):
            image = subset.copy(scenes[name], f"{split}/{name}.jpg")
            for instance, box in boxes[name] or [(name, None)]:
                subset.add(f"{split}.csv", image, instance, box=box, unknown=box is None)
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


def _wide_enough(photos: list[Path], count: int) -> list[Path]:
    return list(islice((photo for photo in shuffled(photos) if image_size(photo)[0] >= MIN_WIDTH), count))
