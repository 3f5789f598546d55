"""GroZi-120 (Merler, Galleguillos and Belongie, 2007): products on the web, and in videos of shelves."""

from collections import defaultdict
from pathlib import Path

from mmcontent.records.prepare.subset import Subset, find_images
from mmcontent.records.record import Record
from mmcontent.utils.errors import UserError
from mmcontent.utils.text import decode_text

SPLITS = {1: "val.csv", 2: "test.csv"}  # by the product's number modulo 3. The other third is left out.
FRAMES_EACH = 6


def select_grozi(source: Path) -> Subset:
    pictures = _by_product(source, r"(\d+)/web/JPEG/web(\d+)\.jpg", "inVitro/1/web/JPEG/web1.jpg")
    frames = _by_product(source, r"(\d+)/video/video(\d+)\.png", "inSitu/1/video/video1.png")
    names = _names(source)
    subset = Subset()
    for number in sorted(number for number in pictures if number % 3 in SPLITS):
        if number not in names or number not in frames:
            raise UserError(f"{source} has no name or no frames for product {number}. Unpack the data set again.")
        instance = f"grozi-{number}"
        subset.add(
            "catalog.csv", Record(subset.copy(pictures[number][0], f"catalog/{number}.jpg"), instance, names[number])
        )
        video = frames[number]
        count = min(FRAMES_EACH, len(video))
        for index in range(count):
            frame = video[len(video) * (2 * index + 1) // (2 * count)]  # the middle of each of `count` equal parts
            subset.add(SPLITS[number % 3], Record(subset.copy(frame, f"shelf/{number}-{index}.png"), instance))
    return subset


def _by_product(source: Path, pattern: str, expected: str) -> dict[int, list[Path]]:
    """Each product's files, in the order of their numbers."""
    files = defaultdict(list)
    for file, match in sorted(find_images(source, pattern, expected), key=lambda found: int(found[1][2])):
        files[int(match[1])].append(file)
    return files


def _names(source: Path) -> dict[int, str]:
    """The index gives each product three lines: its number, its bar code and its name."""
    index = min(source.rglob("UPC_index.txt"), default=None)
    if index is None:
        raise UserError(f"{source} has no UPC_index.txt, which names the products. Add it from GroZi-120's index.")
    lines = [line.strip() for line in decode_text(index.read_bytes(), index).splitlines() if line.strip()]
    entries = zip(lines, lines[2:], strict=False)
    return {int(number): " ".join(name.split()) for number, name in entries if number.isdecimal() and len(number) < 4}
