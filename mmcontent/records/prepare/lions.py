"""Lions, with a few small photos of each: the `Lion_Data_Zero` of github.com/tvanzyl/wildlife_reidentification."""

from collections import defaultdict
from pathlib import Path

from mmcontent.records.prepare.subset import Subset, find_images
from mmcontent.records.record import Record

SPLITS = ("train.csv", "train.csv", "val.csv", "train.csv", "test.csv")  # the lions take these in turn, by name


def select_lions(source: Path) -> Subset:
    pattern = r"Lion_Data_Zero/[^/]+/([^/]+)/[^/]+"
    photos = defaultdict(list)
    for file, match in find_images(source, pattern, "Lion_Data_Zero/train/Ayo/Ayo_Nose.png"):
        photos[match[1]].append(file)
    subset = Subset()
    for index, name in enumerate(sorted(photos)):
        for photo in photos[name]:
            subset.add(SPLITS[index % len(SPLITS)], Record(subset.copy(photo, f"{name}/{photo.stem}.jpg"), name))
    return subset
