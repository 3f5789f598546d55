"""Sets in which particular products, toys and animals are to be recognised."""

import csv
import json
import math
import re
from collections import defaultdict
from pathlib import Path

from mmcontent.records.cells import as_list
from mmcontent.records.prepare.subset import Subset, find_images, find_text, shuffled

BELONGINGS = (
    *("asian_doll", "billy_dog", "boy_funko_pop", "bull", "cat_statue", "ceramic_head", "chicken_bean_bag"),
    *("colorful_teapot", "dangling_child", "elephant_sphere", "elephant_statue", "espresso_cup", "gengar_toy"),
    *("gold_pineapple", "green_doll", "iverson_funko_pop", "maeve_dog", "minion_toy", "my_cat", "rabbit_toy"),
    *("red_chicken", "red_piggy_bank", "robot_toy", "running_shoes", "sheep_pillow", "sheep_plush", "sheep_toy"),
    *("skulls_mug", "small_penguin"),
)
PERSON = re.compile(r"\b(wo)?m[ae]n\b|\b(person|people|girl|boy|child|baby|lady|guy)\b", re.IGNORECASE)
ETH80_CAPTIONS = {
    **{"apple": "an apple", "car": "a toy car", "cow": "a toy cow", "cup": "a cup"},
    **{"dog": "a toy dog", "horse": "a toy horse", "pear": "a pear", "tomato": "a tomato"},
}
# By the camera's angle from the vertical, and its angle around the object.
ETH80_VIEWS = {
    **dict.fromkeys(("090-045", "090-180", "090-292", "068-090"), "from the side"),
    **dict.fromkeys(("066-207", "045-000", "035-135"), "from above at an angle"),
    "000-000": "from directly above",
}


def grocery(source: Path, few: bool = False) -> Subset:
    """The Grocery Store data set (Klasson, Zhang and Kjellström, WACV 2019). Its manifests point into the clone.

    With `few`, each product keeps 4 training and 8 test photos.
    """
    table, text = find_text(source, "classes.csv")
    subset = Subset()
    products = {}
    for name, number, coarse, _, picture, *_ in list(filter(any, csv.reader(text.splitlines())))[1:]:
        words, kind = name.replace("-", " "), coarse.replace("-", " ")
        caption = words if kind.lower() in words.lower() else f"{words} {kind}"  # "Anjou Pear"
        products[int(number)] = {"instance": name, "caption": caption, "label": kind.lower()}
        subset.add("catalog.csv", table.parent / picture.strip().lstrip("/"), **products[int(number)])
    for split, most in {"train": 4, "val": None, "test": 8}.items():
        lines = filter(any, csv.reader(find_text(table.parent, f"{split}.txt")[1].splitlines()))
        photos = {table.parent / photo: int(number) for photo, number, *_ in lines}
        by_product = defaultdict(list)
        for photo in shuffled(photos):
            by_product[photos[photo]].append(photo)
        for photo, product in photos.items():
            if not few or photo in by_product[product][:most]:
                subset.add(f"store_{split}.csv", photo, **products[product])
    return subset


def grozi(source: Path) -> Subset:
    """GroZi-120 (Merler, Galleguillos and Belongie, 2007): products on the web, and in videos of shelves."""

    def by_product(pattern: str, expected: str) -> dict[int, list[Path]]:
        files = defaultdict(list)
        for file, match in sorted(find_images(source, pattern, expected), key=lambda found: int(found[1][2])):
            files[int(match[1])].append(file)
        return dict(files)

    pictures = by_product(r"(\d+)/web/JPEG/web(\d+)\.jpg", "inVitro/1/web/JPEG/web1.jpg")
    videos = by_product(r"(\d+)/video/video(\d+)\.png", "inSitu/1/video/video1.png")
    # The index gives each product three lines: its number, its bar code and its name.
    lines = [" ".join(line.split()) for line in find_text(source, "UPC_index.txt")[1].splitlines() if line.strip()]
    names = {int(one): name for one, name in zip(lines, lines[2:], strict=False) if one.isdecimal() and len(one) < 4}
    subset = Subset()
    for number in sorted(number for number in pictures if number % 3):  # a third is left out
        instance, video = f"grozi-{number}", videos[number]
        subset.add("catalog.csv", subset.copy(pictures[number][0], f"catalog/{number}.jpg"), instance, names[number])
        count = min(6, len(video))
        for index in range(count):
            frame = video[len(video) * (2 * index + 1) // (2 * count)]  # the middle of each of `count` equal parts
            image = subset.copy(frame, f"shelf/{number}-{index}.png")
            subset.add("val.csv" if number % 3 == 1 else "test.csv", image, instance)
    return subset


def belongings(source: Path) -> Subset:
    """Toys, ornaments and pets at home: the objects of MyVLM (Alaluf et al., 2024), with a sentence for each photo."""
    find_text(source, "captions.json")
    photos: dict[str, dict[Path, str]] = {}
    for file in sorted(file for file in source.rglob("captions.json") if file.parent.name in BELONGINGS):
        listed = {file.parent / name: as_list(texts) for name, texts in dict(json.loads(file.read_bytes())).items()}
        captions = {photo: texts[0] for photo, texts in listed.items() if texts and photo.is_file()}
        photos[file.parent.name] = max(photos.get(file.parent.name, {}), captions, key=len)  # a copy may have it twice
    subset = Subset(longest=448)
    for name, captions in sorted(photos.items()):
        kept = [photo for photo, text in captions.items() if not PERSON.search(text)]
        val_end = 3 + math.ceil((len(kept) - 3) / 3)
        for place, photo in enumerate(shuffled(kept)):
            split = "train" if place < 3 else "val" if place < val_end else "test"
            image = subset.copy(photo, f"{name}/{kept.index(photo):02}.jpg")
            subset.add(f"{split}.csv", image, name.replace("_", " "), captions[photo].replace("_", " "))
    return subset


def eth80(source: Path) -> Subset:
    """ETH-80 (Leibe and Schiele, CVPR 2003): ten objects in each of eight classes, from known angles, with masks."""
    things: dict[tuple[str, int], dict[str, Path]] = defaultdict(dict)
    pattern = rf"({'|'.join(ETH80_CAPTIONS)})(\d+)-(\d{{3}}-\d{{3}}(?:-map)?)\.png"
    for file, match in find_images(source, pattern, "apple1-090-045.png"):
        things[match[1].lower(), int(match[2])][match[3]] = file
    subset = Subset()
    for (label, number), files in sorted(things.items()):
        instance = f"{label}{number}"
        trained = (1, 2, 3, 5, 11) if label == "car" else (1, 2, 3, 4, 5)  # the cars are not numbered 1 to 10
        for view, words in ETH80_VIEWS.items():
            image = subset.copy(files[view], f"images/{label}/{instance}/{view}.jpg")
            mask = subset.copy(files[f"{view}-map"], f"masks/{label}/{instance}/{view}.png")
            fields = {"label": label, "mask": mask, "style": {"viewpoint": words}}
            subset.add(
                "train.csv" if number in trained else "test.csv", image, instance, ETH80_CAPTIONS[label], **fields
            )
    return subset


def lions(source: Path) -> Subset:
    """Lions, with a few small photos of each: the `Lion_Data_Zero` of github.com/tvanzyl/wildlife_reidentification."""
    photos = defaultdict(list)
    for file, match in find_images(source, "Lion_Data_Zero/[^/]+/([^/]+)/[^/]+", "Lion_Data_Zero/train/Ayo/NAME.png"):
        photos[match[1]].append(file)
    subset = Subset()
    for index, name in enumerate(sorted(photos)):
        split = ("train", "train", "val", "train", "test")[index % 5]
        for photo in photos[name]:
            subset.add(f"{split}.csv", subset.copy(photo, f"{name}/{photo.stem}.jpg"), name)
    return subset
