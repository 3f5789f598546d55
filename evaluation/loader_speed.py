"""How many freshly augmented views a second the training loader gives, by the number of its worker processes.

    python evaluation/loader_speed.py [--photos DATA] [--workers 1 2] [--model ID]

The photos are first stored as JPEGs of 683 x 512 pixels. The model only sets the size of a view, and never runs.
It needs Linux and an idle machine.
"""

import argparse
import statistics
import tempfile
import time
from contextlib import closing
from itertools import cycle, islice
from pathlib import Path

import mmcontent
from mmcontent.records.images import load_image
from mmcontent.records.manifest import write_manifest
from mmcontent.records.reading import read_records
from mmcontent.records.record import Record
from mmcontent.training.loader import BatchLoader, BatchReader

PHOTOS = 192
SIZE = (683, 512)
WARM_UP = 4  # batches
BATCHES = 20


def write_photos(data: str, folder: Path) -> Path:
    """A manifest with two photos of each instance."""
    records = []
    for index, source in enumerate(islice(cycle(read_records(data)), PHOTOS)):
        path = folder / f"{index}.jpg"
        load_image(source.image).resize(SIZE).save(path, quality=90)
        records.append(Record(path, str(index // 2), f"object {index // 2}"))
    write_manifest(folder / "manifest.csv", records)
    return folder / "manifest.csv"


def views_per_second(reader: BatchReader, workers: int) -> float:
    with closing(BatchLoader(reader, step=0, workers=workers)) as loader:
        for _ in range(WARM_UP):
            loader.take()
        started = time.perf_counter()
        views = sum(len(loader.take().images) for _ in range(BATCHES))
        return views / (time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--photos", default=f"world:queries:{PHOTOS // 4}", help="any data; by default rendered")
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--model", default="google/siglip-base-patch16-224")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        settings = {"train.augment": True, "train.steps": 1000, "cache": False}
        trainer = mmcontent.Trainer(options.model, write_photos(options.photos, Path(folder)), settings)
        rounds = [[views_per_second(trainer.reader, count) for count in options.workers] for _ in range(options.rounds)]
    rates = [statistics.median(one) for one in zip(*rounds, strict=True)]
    for count, rate in zip(options.workers, rates, strict=True):
        each = 1000 * max(1, count) / rate
        print(f"workers={count}: {rate:.0f} views a second, {each:.1f} ms each, {rate / rates[0]:.2f} times the first")


if __name__ == "__main__":
    main()
