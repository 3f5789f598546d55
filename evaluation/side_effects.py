"""What the validation score cannot show of an ablation, measured without test data.

    python evaluation/side_effects.py DATASETS OUT

OUT is that of positives.py, and DATASETS holds the emoji of shape_data.py.
"""

import argparse
from itertools import cycle
from pathlib import Path
from statistics import fmean

import mmcontent
from mmcontent.records.reading import read_records

ROWS = ("all_terms", "no_keep", "no_text_text", "image_edits_alone")
SETTINGS = (
    "at a bus stop",
    "in a laundromat",
    "on a balcony at dusk",
    "next to a bicycle",
    "inside a tent",
    "on a piano",
)


def wordy_accuracy(model: mmcontent.Model, grocery: Path) -> float:
    """Store photo to caption, where each caption also names a setting that is not the photo's."""
    photos, products = read_records(grocery / "store_val.csv"), read_records(grocery / "catalog.csv")
    texts = [f"a photo of {product.caption} {setting}." for product, setting in zip(products, cycle(SETTINGS))]
    scores = model.embed_images([photo.image for photo in photos]) @ model.embed_texts(texts).T
    return fmean(products[at].instance == one.instance for at, one in zip(scores.argmax(1), photos, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    given = parser.parse_args()
    for name in ("grocery", "eth80"):
        for row in ROWS:
            emoji, wordy = [], []
            for run in sorted((given.out / f"{name}-ablations/runs" / row).iterdir()):
                model = mmcontent.load(run)
                emoji.append(mmcontent.evaluate_zeroshot(given.data / "shapes/train.csv", model)["metrics"]["acc1"])
                wordy += [wordy_accuracy(model, given.data / "grocery")] if name == "grocery" else []
            print(
                f"{name}, {row}: emoji {fmean(emoji):.1%}" + (f", wordy captions {fmean(wordy):.1%}" if wordy else "")
            )


if __name__ == "__main__":
    main()
