"""Toys, ornaments and pets at home: the objects of MyVLM (Alaluf et al., 2024), with a sentence for each photo."""

import json
import math
import re
from pathlib import Path

from mmcontent.records.cells import as_list
from mmcontent.records.prepare.subset import Subset, shuffled
from mmcontent.records.record import Record
from mmcontent.utils.errors import UserError
from mmcontent.utils.text import decode_text

LONGEST = 448
TRAIN_EACH = 3
OBJECTS = (
    *("asian_doll", "billy_dog", "boy_funko_pop", "bull", "cat_statue", "ceramic_head", "chicken_bean_bag"),
    *("colorful_teapot", "dangling_child", "elephant_sphere", "elephant_statue", "espresso_cup", "gengar_toy"),
    *("gold_pineapple", "green_doll", "iverson_funko_pop", "maeve_dog", "minion_toy", "my_cat", "rabbit_toy"),
    *("red_chicken", "red_piggy_bank", "robot_toy", "running_shoes", "sheep_pillow", "sheep_plush", "sheep_toy"),
    *("skulls_mug", "small_penguin"),
)
PERSON = re.compile(r"\b(wo)?m[ae]n\b|\b(person|people|girl|boy|child|baby|lady|guy)\b", re.IGNORECASE)


def select_belongings(source: Path) -> Subset:
    """A copy may hold an object's folder twice, and the one with more photos is read."""
    photos: dict[str, dict[Path, str]] = {}
    for file in sorted(source.rglob("captions.json")):
        name = file.parent.name
        if name in OBJECTS:
            photos[name] = max(photos.get(name, {}), _captioned_photos(file), key=len)
    if not any(photos.values()):
        raise UserError(
            f"{source} has no photos with an asian_doll/captions.json. data/README.md says what to download."
        )
    subset = Subset(longest=LONGEST)
    for name, captions in sorted(photos.items()):
        kept = {photo: text for photo, text in captions.items() if not PERSON.search(text)}
        numbers = {photo: number for number, photo in enumerate(kept)}
        val_end = TRAIN_EACH + math.ceil((len(kept) - TRAIN_EACH) / 3)
        for place, photo in enumerate(shuffled(kept)):
            split = "train" if place < TRAIN_EACH else "val" if place < val_end else "test"
            image = subset.copy(photo, f"{name}/{numbers[photo]:02}.jpg")
            subset.add(f"{split}.csv", Record(image, name.replace("_", " "), kept[photo].replace("_", " ")))
    return subset


def _captioned_photos(file: Path) -> dict[Path, str]:
    """The first sentence of each photo that is there. It has the folder's name in it, as one word."""
    try:
        listed = dict(json.loads(decode_text(file.read_bytes(), file)))
    except (ValueError, TypeError):
        raise UserError(f"{file} is not the JSON that the data set has there. Download it again.") from None
    sentences = {file.parent / name: as_list(texts) for name, texts in listed.items()}
    return {photo: texts[0] for photo, texts in sentences.items() if texts and photo.is_file()}
