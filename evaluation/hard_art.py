"""Zero-shot validation data with room to fall or rise: SigLIP B/16 gets every picture of art/ right.

    python evaluation/hard_art.py datasets/art datasets/hard_art

Each picture is spoilt in one of four ways, in turn.
"""

import argparse
import random
from pathlib import Path

from PIL import Image, ImageFilter, ImageOps

from mmcontent.records.manifest import write_manifest
from mmcontent.records.reading import read_records
from mmcontent.records.record import Record

SIZE = (224, 224)
WAYS = ("contours", "blots", "blended", "pixelated")


def spoilt(picture: Image.Image, other: Image.Image, way: str) -> Image.Image:
    grey = ImageOps.autocontrast(picture.convert("L"))
    if way == "contours":
        edges = grey.filter(ImageFilter.GaussianBlur(3)).filter(ImageFilter.FIND_EDGES)
        return edges.point(lambda value: 0 if value > 6 else 255)
    if way == "blots":
        return grey.filter(ImageFilter.GaussianBlur(5)).point(lambda value: 255 if value > 128 else 0)
    if way == "blended":
        texture = other.crop((80, 80, 144, 144)).resize(SIZE)
        return Image.blend(picture.filter(ImageFilter.GaussianBlur(2)), texture, 0.6)
    return picture.resize((20, 20), Image.Resampling.BOX).resize(SIZE, Image.Resampling.NEAREST)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("art", type=Path)
    parser.add_argument("out", type=Path, help="a new folder")
    given = parser.parse_args()
    given.out.mkdir(parents=True)
    records = read_records(given.art)
    pictures = [Image.open(record.image).convert("RGB").resize(SIZE) for record in records]
    others = random.Random(0).sample(pictures, len(pictures))
    written = []
    for index, (record, picture, other) in enumerate(zip(records, pictures, others, strict=True)):
        way = WAYS[index % len(WAYS)]
        path = given.out.resolve() / f"{index}.png"
        spoilt(picture, other, way).save(path)
        written.append(Record(path, str(index), label=record.label, domain=way))
    write_manifest(given.out / "manifest.csv", written)


if __name__ == "__main__":
    main()
