"""Emoji for recipes/shapes.yaml and recipes/robust.yaml, and restyled photos and other emoji to choose settings on.

    apt-get install fonts-noto-color-emoji unicode-data
    python evaluation/shape_data.py datasets/eth80/train.csv datasets/shapes

Training gets nothing that is, or resembles, a class of shape16 or of ETH-80. objects.csv also has no class of PACS.
"""

import argparse
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from mmcontent.records.manifest import write_manifest
from mmcontent.records.reading import read_records
from mmcontent.records.record import Record
from mmcontent.variants.engines.compose.layout import alone
from mmcontent.variants.engines.compose.shapes import SHAPES
from mmcontent.variants.lookalikes import Look, LookAlikes
from mmcontent.variants.masks.cutouts import load_source

GROUPS = re.compile(
    "animal-(?!bird)|plant|food-(fruit|vegetable|marine|sweet)|drink|dishware|place-religious|sport|game|clothing"
    "|sound|music|phone|computer|light|writing|lock|tool|science|medical|household"
)
BARRED = re.compile(
    r"\b(dog|poodle|wolf|fox|cat|lion|tiger|leopard|elephant|mammoth|bear|panda|koala|bottle|sake|knife|dagger|swords"
    r"|keyboard|laptop|desktop|chair|couch|toilet|cart|horse|donkey|unicorn|zebra|cow|ox|buffalo|bison|apple|pear"
    r"|tomato|cup|teacup|beverage|face|suit|volume|with|and)\b"
)
OF_PACS = re.compile(r"\b(giraffe|guitar|banjo|violin|house|person|church|mosque|temple|synagogue|shrine)\b")
HELD_OUT = 6  # one emoji in so many
SIDE = 256


def emoji(names: Path, font_file: Path, folder: Path) -> Iterator[Record]:
    font, group = ImageFont.truetype(font_file, 109), ""  # the one size that the font holds
    folder.mkdir(parents=True, exist_ok=True)
    for line in names.read_text("utf-8").splitlines():
        group = line.removeprefix("# subgroup: ") if line.startswith("# subgroup: ") else group
        found = re.search(r"; fully-qualified +# (\S+) E[\d.]+ ([a-z -]+)$", line)
        if found and GROUPS.match(group) and not BARRED.search(name := found[2]):
            picture = Image.new("RGBA", (152, 152))
            ImageDraw.Draw(picture).text((8, 12), found[1], font=font, embedded_color=True)
            picture.resize((SIDE, SIDE), Image.Resampling.LANCZOS).save(folder / f"{name}.png")
            yield Record(folder / f"{name}.png", name, f"a photo of a {name}", name)


def distinct(records: list[Record]) -> list[Record]:
    """One of each outline, since edits may not take the colour from an object that has a look-alike."""
    alike = LookAlikes(records, [Look.of(load_source(record, SIDE)) for record in records])
    kept: list[int] = []
    for index in sorted(range(len(records)), key=lambda at: alike.resembling(at).sum()):
        if not alike.resembling(index)[kept].any():
            kept.append(index)
    return [records[index] for index in sorted(kept)]


def restyled(records: list[Record], folder: Path) -> Iterator[Record]:
    """Each object in each medium, with textures made of objects of the other classes."""
    cutouts = [load_source(record, SIDE).cutout() for record in records]
    folder.mkdir(parents=True, exist_ok=True)
    for index, (record, cutout) in enumerate(zip(records, cutouts, strict=True)):
        others = [one for one, owner in zip(cutouts, records, strict=True) if owner.label != record.label]
        for turn, medium in enumerate([*SHAPES, "retextured"]):
            rng, path = np.random.default_rng([index, turn]), folder / f"{index}-{turn}.jpg"
            canvas = SHAPES[medium](alone(cutout, None, SIDE, rng)[0], others, rng)
            Image.fromarray((255 * canvas.clip(0, 1)).astype(np.uint8)).save(path, quality=95)
            yield Record(path, record.instance, label=record.label, domain=medium)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path, help="a manifest with classes and masks")
    parser.add_argument("out", type=Path)
    parser.add_argument("--font", type=Path, default="/usr/share/fonts/truetype/noto/NotoColorEmoji.ttf")
    parser.add_argument("--names", type=Path, default="/usr/share/unicode/emoji/emoji-test.txt")
    given = parser.parse_args()
    out = given.out.resolve()
    drawn = distinct(list(emoji(given.names, given.font, out / "emoji")))
    unseen = drawn[::HELD_OUT]
    manifests = {
        "train": [record for record in drawn if record not in unseen],
        "objects": [record for record in drawn if not OF_PACS.search(record.instance)],
        "val_emoji": list(restyled(unseen, out / "val_emoji")),
        "val_photos": list(restyled(read_records(given.photos)[::7], out / "val_photos")),
    }
    for name, records in manifests.items():
        write_manifest(out / f"{name}.csv", records)
        print(f"{out / name}.csv: {len(records)} images")


if __name__ == "__main__":
    main()
