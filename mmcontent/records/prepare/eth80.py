"""ETH-80 (Leibe and Schiele, CVPR 2003): ten objects in each of eight classes, from known angles, with masks."""

from collections import defaultdict
from pathlib import Path

from mmcontent.records.prepare.subset import Subset, find_images
from mmcontent.records.record import Record
from mmcontent.utils.errors import UserError

CAPTIONS = {
    **{"apple": "an apple", "car": "a toy car", "cow": "a toy cow", "cup": "a cup"},
    **{"dog": "a toy dog", "horse": "a toy horse", "pear": "a pear", "tomato": "a tomato"},
}
# By the camera's angle from the vertical, and its angle around the object.
VIEWS = {
    **dict.fromkeys(("090-045", "090-180", "090-292", "068-090"), "from the side"),
    **dict.fromkeys(("066-207", "045-000", "035-135"), "from above at an angle"),
    "000-000": "from directly above",
}
TRAINING_CARS = (1, 2, 3, 5, 11)  # the cars are not numbered 1 to 10. Of other classes, 1 to 5 are for training.


def select_eth80(source: Path) -> Subset:
    objects: dict[tuple[str, int], dict[str, Path]] = defaultdict(dict)
    pattern = rf"({'|'.join(CAPTIONS)})(\d+)-(\d{{3}}-\d{{3}}(?:-map)?)\.png"
    for file, match in find_images(source, pattern, "apple1-090-045.png"):
        objects[match[1].lower(), int(match[2])][match[3]] = file
    subset = Subset()
    for (label, number), files in sorted(objects.items()):
        instance = f"{label}{number}"
        is_for_training = number in TRAINING_CARS if label == "car" else number <= 5
        for view, words in VIEWS.items():
            if view not in files or f"{view}-map" not in files:
                raise UserError(f"{source} lacks {instance}-{view}.png or its map. Download the data set again.")
            image = subset.copy(files[view], f"images/{label}/{instance}/{view}.jpg")
            mask = subset.copy(files[f"{view}-map"], f"masks/{label}/{instance}/{view}.png")
            record = Record(image, instance, CAPTIONS[label], label, mask, style={"viewpoint": words})
            subset.add("train.csv" if is_for_training else "test.csv", record)
    return subset
